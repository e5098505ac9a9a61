import pinfold
from pinfold.runtime import (
    Agent,
    CheckGoalEvaluator,
    ClaudeCodeRunner,
    CodexRunner,
    Parallel,
    Sequential,
    Step,
    TaskLoop,
)
from pinfold.testing import Reply, ScriptedModel

CODER, SANDBOX = Agent("coder"), {"backend": "bubblewrap"}


async def test_two_vendors_fork_an_earlier_steps_files_and_one_loops_until_a_check_passes(daemon, model):
    model.add(Reply(shell="touch base"), "Set up.", Reply(shell="touch one"), "TASK_COMPLETE")
    model.add(Reply(shell="touch two"), "Now it is.")
    with ScriptedModel(api_key="sk-made-up-key-for-the-other-one") as other:
        other.add(Reply(shell="cp base copy"), "Copied.")
        async with pinfold.Client(daemon.socket) as client:
            claude = ClaudeCodeRunner(client=client, model_api=model.model_api("claude-code"), sandbox=SANDBOX)
            codex = CodexRunner(client=client, model_api=other.model_api("codex"), sandbox=SANDBOX)
            loop = TaskLoop(CODER, CheckGoalEvaluator("ls base one two", client=client, sandbox=SANDBOX))
            fixes = [Step(loop, "Fix it.", name="claude"), Step(CODER, "Copy it.", name="codex", runner=codex)]
            steps = [Step(CODER, "Set up.", name="setup"), Parallel(fixes)]
            result = await Sequential(steps).run(runner=claude, budget_usd=5)
            assert (result.exit_reason, result.error) == ("completed", None)
            for name, paths in ("claude", ["base", "one", "two"]), ("codex", ["base", "copy"]):
                assert [file.path for file in (await claude.diff(result.sessions[name])).files] == paths
            assert [file.path for file in (await result.diff()).files] == ["base", "copy", "one", "two"]
    assert result.total_input_tokens == 8 * 100  # each model call once
