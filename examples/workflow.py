"""A model plans. The real `claude` and `codex` each fix a file, side by side. Their work is merged and checked.

    python examples/workflow.py [FOLDER]

Kill it at any moment, even with `kill -9`, and run it again: it carries on. Until it is done, FOLDER (by default
build/workflow) holds the repository, the run's records and a daemon's state.

Only the models are scripted, so no key is needed. For real ones, leave out `model_api`, `base_url` and `api_key`.
"""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from pinfold.runtime import (
    Agent,
    AgentRunner,
    AnthropicLLM,
    CheckGoalEvaluator,
    ClaudeCodeRunner,
    CodexRunner,
    Parallel,
    PatternEvent,
    PatternHooks,
    Sequential,
    SQLiteStore,
    Step,
    StepResult,
    TaskLoop,
    filesystem,
)
from pinfold.testing import Reply, ScriptedModel

FILES = {
    ".gitignore": "__pycache__/\n",
    "slug.py": 'def slug(title):\n    return title.replace(" ", "-")\n',
    "initials.py": "def initials(name):\n    return name[0]\n",
    "test_text.py": """\
import unittest

from initials import initials
from slug import slug


class Slug(unittest.TestCase):
    def test_case(self):
        self.assertEqual(slug("Hello World"), "hello-world")

    def test_spaces(self):
        self.assertEqual(slug(" a  b "), "a-b")


class Initials(unittest.TestCase):
    def test_words(self):
        self.assertEqual(initials("Ada Lovelace"), "AL")
""",
}
PLAN = "A slug is the lower-case words with single hyphens; initials are each word's first letter."
HALF_SLUG = "sed -i 's/title.replace/title.lower().replace/' slug.py && cat slug.py"
WHOLE_SLUG = """sed -i 's/return .*/return "-".join(title.lower().split())/' slug.py && cat slug.py"""
INITIALS = """sed -i 's/return .*/return "".join(word[0] for word in name.split())/' initials.py && cat initials.py"""
# The first reply whose text is in the request answers it. So the script has no state for a kill to lose.
SCRIPT = [
    Reply("I had missed the spaces.", when='def slug(title):\n    return "-".join', times=None),
    Reply(shell=WHOLE_SLUG, when="FAIL: test_spaces", times=None),
    Reply("That should do it.", when="def slug(title):", times=None),
    Reply(shell=HALF_SLUG, when="Fix slug.py", times=None),
    Reply("It takes every word now.", when="def initials(name):", times=None),
    Reply(shell=INITIALS, when="Fix initials.py", times=None),
    Reply(PLAN, when="hello-world", times=None),
    Reply(calls=[("read_file", {"path": "test_text.py"})], when="Read the tests", times=None),
]


def build_workflow(repository: Path, model: ScriptedModel) -> Sequential:
    claude = ClaudeCodeRunner(cwd=repository, model_api=model.model_api("claude-code"))
    codex = CodexRunner(cwd=repository, model_api=model.model_api("codex"))
    llm = AnthropicLLM("claude-sonnet-4-6", base_url=model.base_url("claude-code"), api_key="scripted-key")

    reading = [tool for tool in filesystem(repository) if tool.kind != "edit"]
    planner = Agent("planner", "Read the tests, and say in one sentence what they expect.", tools=reading)

    def fixing(name: str, runner: ClaudeCodeRunner | CodexRunner) -> Step:
        tests = CheckGoalEvaluator(f"python3 -m unittest test_text.{name.title()}")
        loop = TaskLoop(Agent("fixer"), tests, max_iterations=3, runner=runner)
        return Step(loop, lambda context: f"Fix {name}.py. {context['plan']}", name=name)

    return Sequential(
        [
            Step(planner, name="plan", output_key="plan", runner=AgentRunner(llm)),
            Parallel([fixing("slug", claude), fixing("initials", codex)], name="fix"),
            Step(CheckGoalEvaluator("python3 -m unittest"), name="verify"),
        ]
    )


def show(event: PatternEvent) -> None:
    if isinstance(step := event.result, StepResult) and step.name in ("plan", "slug", "initials", "verify"):
        said = step.content or f"the merged patch has the verdict {step.require_output().verdict}"
        print(f"{step.name}{' (replayed)' * step.replayed}: {said}", flush=True)


async def fix(folder: Path, model: ScriptedModel) -> bool:
    workflow, store = build_workflow(folder / "repository", model), SQLiteStore(folder / "runs.db")
    hooks = PatternHooks(on_step_complete=show)
    result = await workflow.run("Make the tests pass.", run_id="example", store=store, budget_usd=2, hooks=hooks)
    if not result.succeeded:
        print(f"The workflow ended with {result.exit_reason}: {result.error}")
        return False
    print(f"\n{(await result.diff()).patch.decode()}")  # `await result.apply()` would write it to the repository
    print(f"The SCRIPTED token counts would cost ${result.usage.cost_usd:.4f} at list prices. Nothing was spent.")
    return True


def prepare(folder: Path) -> None:
    """A daemon of the example's own, which outlives a kill of this program, and keeps the sessions' files."""
    (folder / "repository").mkdir(parents=True, exist_ok=True)
    for name, content in FILES.items():
        if not (path := folder / "repository" / name).exists() or path.read_text() != content:
            path.write_text(content)
    (folder / "config.toml").write_text('[sandbox]\nbackend = "bubblewrap"\n')
    for name, place in ("STATE_DIR", "state"), ("SOCKET", "daemon.sock"), ("CONFIG", "config.toml"):
        os.environ[f"PINFOLD_{name}"] = str(folder / place)


def main() -> int:
    print("The models are SCRIPTED: their words and token counts are made up.")
    print("The agents, the sandboxes and the checks are real.\n", flush=True)
    around = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent / "build/workflow"
    prepare(folder := around.resolve() / "run")
    # A session that is rejoined calls the address that it began with.
    (port := folder / "port").touch()
    with ScriptedModel(SCRIPT, port=int(port.read_text() or 0)) as model:
        port.write_text(str(urlsplit(model.base_url("codex")).port))
        is_fixed = asyncio.run(fix(folder, model))
    subprocess.run([sys.executable, "-m", "pinfold", "daemon", "stop", "--all"], capture_output=True)
    if is_fixed:
        (folder / "runs.db").unlink()  # first, so that no record outlasts its sessions
        shutil.rmtree(folder, ignore_errors=True)
    return 0 if is_fixed else 1


if __name__ == "__main__":
    sys.exit(main())
