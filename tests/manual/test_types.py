"""mypy reads the manual's Python as a user's program, with none of this project's settings."""

import re
import subprocess
import sys
import textwrap

import pytest

from support.manual import ROOT, blocks_of, pages

# What a page's text says that its examples take from elsewhere.
GIVEN = {
    "docs/runtime/loop.md": "url = key = ''",
    "docs/runtime/events.md": "import pinfold.runtime; url = key = ''; helper = pinfold.runtime.Agent('helper')",
}
# Each `ignore` is a mistake that mypy must find, since it reports one that is not needed.
PROMISES = """
from dataclasses import dataclass
from typing import Any, assert_type

import pinfold
from pinfold.runtime import Agent, AgentRunner, MockRunner, RunContext, RunResult, Runtime, SessionRunner, tool


@dataclass
class Bug:
    line: int


class Shop:
    @tool
    def look(self, context: RunContext[Bug], item: str) -> int:
        return context.deps.lien  # type: ignore[attr-defined]


async def results(runner: AgentRunner, mock: MockRunner, front: Runtime, agent: Agent) -> None:
    assert_type(await runner.run(agent, "", output_schema=Bug), RunResult[Bug])
    assert_type(runner.run_sync(agent, "", output_schema=list[Bug]).require_output(), list[Bug])
    assert_type(mock.stream(agent, "", output_schema=Bug).result.output, Bug | None)
    assert_type(front.run_sync("", output_schema=dict[str, int]), RunResult[dict[str, int]])
    assert_type(await runner.run(agent, "", output_schema={"type": "object"}), RunResult[Any])
    assert_type(await runner.run(agent, ""), RunResult[Any])
    assert_type(Shop().look(RunContext(deps=Bug(1)), "tea"), int)
    await runner.run(agent, "", max_iteration=3)  # type: ignore[call-arg]


async def events(runner: AgentRunner, agent: Agent, client: pinfold.Client) -> None:
    async for event in runner.stream(agent, ""):
        if event.type == "agent.message.chunk":
            assert_type(event.delta, str)
            print(event.tool_name)  # type: ignore[attr-defined]
    async for logged in client.stream_events(""):
        if logged.type == "agent.turn.completed":
            assert_type(logged.files_changed, list[str])


def settings(client: pinfold.SyncClient) -> None:
    client.create_session("mock", sandbox={"memory_mb": "2g"}, budget={"pool": {"name": "audit", "usd": 1}})
    client.create_session("mock", sandbox={"memory": 512})  # type: ignore[arg-type]
    client.create_session("mock", policy={"rules": [{"action": "refuse"}]})  # type: ignore[arg-type]
    pinfold.Job(prompt="", budget={"dollars": 1})  # type: ignore[arg-type]
    pinfold.Job(prompt="", model_api={"api_kye": ""})  # type: ignore[dict-item]
"""


def as_program(page):
    """Each block is a function inside the one before, so it may use earlier names or bind them anew.

    Its lines keep their numbers in the page.
    """
    lines = [GIVEN.get(str(page.relative_to(ROOT)), "")]
    for depth, block in enumerate(each for each in blocks_of(page) if each.language == "python"):
        fence = int(block.place.rpartition(":")[2])
        lines += [""] * (fence - 1 - len(lines))
        lines += [" " * depth + "async def example() -> None:", *textwrap.indent(block, " " * (depth + 1)).splitlines()]
    return "\n".join(lines)


@pytest.mark.timeout(600)
def test_the_examples_pass_mypy_and_mistakes_do_not(tmp_path):
    (tmp_path / "promises.py").write_text(PROMISES)
    for page in pages():
        name = re.sub(r"\W", "_", str(page.relative_to(ROOT)))
        (tmp_path / f"{name}.py").write_text(as_program(page), "utf-8")
    assert "AgentRunner" in (tmp_path / "docs_runtime_loop_md.py").read_text("utf-8")
    flags = [
        "--config-file=",
        "--check-untyped-defs",
        "--warn-unused-ignores",
        f"--cache-dir={ROOT}/.mypy_cache/manual",
    ]
    ran = subprocess.run([sys.executable, "-m", "mypy", *flags, "."], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
