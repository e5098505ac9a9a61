"""What recording a workflow's step adds to it."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anyio
from harness import Row, expect, interleave, under

from pinfold.runtime import Agent, Message, RunResult, Sequential, SQLiteStore, ToolCallRecord, Usage

STEPS = 50
REPLY = "A line of the reply, or of a file that a tool has read.\n" * 40


class Instant:
    """Answers at once, with the transcript of a run that has made five tool calls."""

    async def run(self, agent: Any, message: str, **options: Any) -> RunResult:
        calls = [ToolCallRecord(str(number), "read_file", {"path": "a.py"}, result=REPLY) for number in range(5)]
        results = [Message("tool", REPLY, tool_call_id=call.id) for call in calls]
        messages = [Message("user", message), *results, Message("assistant", REPLY)]
        return RunResult(REPLY, usage=Usage(input_tokens=100), tool_calls=calls, messages=messages)


def workflow_step(socket: Path) -> Iterator[Row]:
    workflow, numbers = Sequential([Agent("writer")] * STEPS, runner=Instant()), itertools.count()

    async def run(options: dict[str, Any]) -> None:
        result = await workflow.run("Write.", **options)
        expect((result.final_content, result.total_input_tokens), (REPLY, 100 * STEPS))

    with tempfile.TemporaryDirectory(dir=socket.parent) as folder:
        store = SQLiteStore(Path(folder, "runs.db"))
        recorded, plain = interleave(
            15,
            lambda: anyio.run(run, {"run_id": str(next(numbers)), "store": store}),
            lambda: anyio.run(run, {}),
        )
    added, bare = (recorded.median - plain.median) * 1000 / STEPS, plain.median * 1000 / STEPS
    yield under("Recording a workflow step of 28 kB", added, 5, "ms", f"the step alone: {bare:.2f} ms")
