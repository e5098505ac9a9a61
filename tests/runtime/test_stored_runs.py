"""A run that a release recorded still resumes. `runs-1.sql` is such a run.

A record names each class by its module, so moving one of ours changes the format. For a new format, add its file by
running this one with `PYTHONPATH=tests`; never change an old one.
"""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from pinfold.patterns import PatternAgent, PatternBuilder, PatternWorkflow
from pinfold.runtime import (
    Agent,
    ConversationLoop,
    EvaluatorLoop,
    FixedBackoff,
    LLMError,
    Parallel,
    RetryLoop,
    RunResult,
    Sequential,
    SimpleGoalEvaluator,
    SQLiteStore,
    TaskLoop,
    ToolCallRecord,
    supervisor,
)
from pinfold.runtime.workflows.files import Files
from pinfold.runtime.workflows.forks import WithFiles
from support.workflows import ScriptedRunner

STORED = Path(__file__).with_name("runs-1.sql")


class Satisfied:
    def evaluate(self, task, output):
        return 1.0, "good"


async def run_all_kinds(path, runner):
    async def voter(task):
        await runner.run(Agent(task.agent), "Vote")
        return {"result": "yes", "confidence": 0.9}

    async def inner(task):
        return await loops.run(task, runner=runner)

    def with_files():
        return [WithFiles("kept", Files.of("session"))]

    said, agent = iter(["Hi", None]), Agent("a")
    loops = Sequential(
        [
            RetryLoop(agent, backoff=FixedBackoff(0), retryable_errors=[LLMError]),
            TaskLoop(agent, SimpleGoalEvaluator()),
            EvaluatorLoop(agent, Satisfied()),
            ConversationLoop(agent, input_fn=lambda: next(said)),
            Parallel([supervisor(Agent("lead"), [agent], max_rounds=1)]),
        ]
    )
    pattern = PatternBuilder("vote").agents().parallel().voting().build()
    workflow = Sequential([inner, with_files, PatternWorkflow(pattern, [PatternAgent("voter", [], voter)])])
    return await workflow.run("Go", runner=runner, run_id="r1", store=SQLiteStore(path))


@pytest.mark.parametrize("has_finished", [True, False])
async def test_a_stored_run_of_every_kind_of_step_is_replayed_whole(tmp_path, has_finished):
    with closing(sqlite3.connect(path := tmp_path / "runs.db")) as database:
        database.executescript(STORED.read_text())
        if not has_finished:  # The first step runs again, and each step inside it is replayed by itself.
            database.executescript("DELETE FROM run_records_1 WHERE key = '/inner/call'")
    result = await run_all_kinds(path, runner := ScriptedRunner())
    assert (result.exit_reason, result.final_content, runner.calls) == ("completed", "yes", [])
    assert [step.replayed for step in result.steps] == [has_finished, True, True]
    failed, answered = result.steps[0].value.steps[0].value.steps
    assert (failed.error.status, answered.value.tool_calls[0].result) == (429, 5)


def record():
    answer = RunResult("TASK_COMPLETE", tool_calls=[ToolCallRecord("1", "add", {"a": 2, "b": 3}, result=5)])
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(run_all_kinds, f"{folder}/runs.db", ScriptedRunner(LLMError("busy", status=429), answer))
        with closing(sqlite3.connect(f"{folder}/runs.db")) as database:
            marks = [
                (name, *database.execute(f"PRAGMA {name}").fetchone()) for name in ("application_id", "user_version")
            ]
            lines = [*database.iterdump(), *(f"PRAGMA {name} = {value};" for name, value in marks)]
    STORED.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    record()
