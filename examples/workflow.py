"""A model plans. Then the real `claude` and `codex` each work in a sandbox, side by side, until the tests pass.

Only the models are scripted, so no key is needed. For real ones, leave out `model_api`, `base_url` and `api_key`.
"""

import sys
import tempfile
from pathlib import Path

import anyio

import pinfold
from pinfold.runtime import (
    Agent,
    AgentRunner,
    AnthropicLLM,
    CheckGoalEvaluator,
    ClaudeCodeRunner,
    CodexRunner,
    Parallel,
    Sequential,
    Step,
    TaskLoop,
    filesystem,
)
from pinfold.testing import Reply, ScriptedModel

FILES = {
    ".gitignore": "__pycache__/\n",
    "slug.py": 'def slug(title):\n    return title.replace(" ", "-")\n',
    "test_slug.py": """\
import unittest

from slug import slug


class Slug(unittest.TestCase):
    def test_case(self):
        self.assertEqual(slug("Hello World"), "hello-world")

    def test_spaces(self):
        self.assertEqual(slug(" a  b "), "a-b")
""",
}
PLAN = "In slug.py, lower the case, and join the words with single hyphens."
HALF_FIX = "sed -i 's/title.replace/title.lower().replace/' slug.py"
WHOLE_FIX = """sed -i 's/return .*/return "-".join(title.lower().split())/' slug.py"""
PLANNER_SCRIPT = [Reply(calls=[("read_file", {"path": "test_slug.py"})]), Reply(PLAN, when="hello-world")]
CODEX_SCRIPT = [Reply(shell=WHOLE_FIX, when=PLAN), Reply("Fixed both.")]
CLAUDE_SCRIPT = [
    Reply(shell=HALF_FIX, when=PLAN),
    Reply("That should do it."),
    Reply(shell=f"grep -q lower slug.py && {WHOLE_FIX}", when="FAIL: test_spaces"),
    Reply("I had missed the spaces."),
]


async def fix(
    client: pinfold.Client, repository: Path, planning: ScriptedModel, anthropic: ScriptedModel, openai: ScriptedModel
) -> bool:
    claude = ClaudeCodeRunner(client=client, cwd=repository, model_api=anthropic.model_api("claude-code"))
    codex = CodexRunner(client=client, cwd=repository, model_api=openai.model_api("codex"))
    llm = AnthropicLLM("claude-sonnet-4-6", base_url=planning.base_url("claude-code"), api_key="scripted-key")

    reading = [tool for tool in filesystem(repository) if tool.kind != "edit"]
    planner = Agent("planner", "Read the code, and say in one sentence what to change.", tools=reading)
    tests = CheckGoalEvaluator("python3 -m unittest", client=client)
    until_green = TaskLoop(Agent("fixer", "Leave the tests as they are."), tests, max_iterations=3)
    fixers = [Step(until_green, name=name, runner=runner) for name, runner in (("claude", claude), ("codex", codex))]
    workflow = Sequential([Step(planner, runner=AgentRunner(llm)), Parallel(fixers)])

    result = await workflow.run("Make the tests pass.", budget_usd=2)
    if not result.succeeded:
        print(f"The workflow ended with {result.exit_reason}: {result.error}")
        return False
    plan, fixing = result.steps
    print(f"Plan: {plan.content}")
    for fixer in fixing.value.steps:
        print(f"\n{fixer.name}: {fixer.value.exit_reason} in round {fixer.value.iterations}")
        print((await client.workspace.diff(fixer.session_id)).patch.decode())
    print(f"The SCRIPTED token counts would cost ${result.usage.cost_usd:.4f} at list prices. Nothing was spent.")
    return True


async def main() -> int:
    print("The models are SCRIPTED: their words and token counts are made up.")
    print("The agents, the sandboxes and the tests are real.\n")
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedModel(PLANNER_SCRIPT) as planning,
        ScriptedModel(CLAUDE_SCRIPT) as anthropic,
        ScriptedModel(CODEX_SCRIPT) as openai,
    ):
        for name, content in FILES.items():
            Path(folder, name).write_text(content)
        async with pinfold.embedded(config={"sandbox": {"backend": "bubblewrap"}}) as client:
            return 0 if await fix(client, Path(folder), planning, anthropic, openai) else 1


if __name__ == "__main__":
    sys.exit(anyio.run(main))
