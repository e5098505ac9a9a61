import subprocess
import sys

PROGRAM = """
from dataclasses import dataclass
from typing import assert_type

from pinfold.runtime import *


@dataclass
class Bug:
    line: int


async def fetch() -> bytes:
    return b""


async def main(agent: Agent, judge: LLMRefinementEvaluator) -> None:
    find = Step(agent, output_schema=list[Bug])
    assert_type((await TaskLoop(find).run()).output, list[Bug] | None)
    assert_type((await EvaluatorLoop(find, judge).run()).require_output(), list[Bug])
    assert_type(Sequential((agent, fetch, find)).run_sync().require_output(), list[Bug])
    assert_type((await RetryLoop().run(fetch)).require_output(), bytes)
    assert_type((await Parallel([find, agent], consolidator=collect_by_name).run()).require_output(), dict[str, str])
    assert_type((await Parallel([find], consolidator=len).run()).require_output(), int)
    assert_type(ClaudeCodeRunner().run_sync(agent, "Go", output_schema=Bug).require_output(), Bug)
    Sequential([find, Step(agent, output_schema=Bug), {"agent": agent, "output_key": "text"}, Parallel([agent])])
    Sequential([{"agent": agent, "output_kye": "text"}])  # type: ignore
    ClaudeCodeRunner(defaults={"modle": "sonnet"})  # type: ignore
    CheckGoalEvaluator("true", sandbox={"set_up": "make"})  # type: ignore
"""


def test_a_results_type_follows_its_steps_and_a_mistyped_key_is_an_error(tmp_path, pytestconfig):
    """Under --strict, an ignore that is not needed is an error too."""
    (tmp_path / "use.py").write_text(PROGRAM)
    mypy = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", pytestconfig.cache.mkdir("mypy")]
    done = subprocess.run([*mypy, "use.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
