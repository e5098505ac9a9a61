import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from pinfold.contract.options import Options
from pinfold.providers.base import AgentSetup, Ready, ToolCall, ToolResult, TurnEnd
from pinfold.providers.programs import mock_agent
from support.agent_lines import Driver, sent


class Mock(Driver):
    def __init__(self, folder, turns, conversation_id):
        super().__init__("mock", AgentSetup("", options=Options.from_python({"script": turns})), conversation_id)
        argv = [sys.executable, "-I", "-S", mock_agent.__file__, folder / "history", self.launch(self.setup).argv[-1]]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(argv, cwd=folder, stdin=pipe, stdout=pipe, start_new_session=True)
        assert self.until(Ready) == [Ready()]

    def send(self, outputs):
        for message in sent(outputs):
            self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def start(self, text="go"):
        self.send(self.prompt(self.setup, text, 0))
        return self

    def until(self, wanted):
        outputs = []
        while not outputs or not isinstance(outputs[-1], wanted):
            outputs += self.feed(json.loads(self.process.stdout.readline()))
        return outputs

    def allow_next(self, changes=None):
        self.send(self.allow(self.until(ToolCall)[-1].call_id, changes))


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(*steps, conversation_id=None):
            mock = Mock(tmp_path, [list(steps)] if steps else [], conversation_id)
            stack.enter_context(mock.process)
            stack.callback(os.killpg, mock.process.pid, signal.SIGKILL)
            return mock.start()

        yield start


def test_a_command_ends_when_it_exits_whoever_holds_its_pipe(start):
    mock = start({"run": "cat; echo out; sleep 1000 & exit 3"})
    mock.allow_next()
    assert mock.until(TurnEnd) == [ToolResult("mock-0-0", "out\n", "exit code 3"), TurnEnd("completed")]


def test_a_commands_output_is_bounded(start):
    mock = start({"run": "yes | head -c 5000000"})
    mock.allow_next()
    assert len(mock.until(ToolResult)[-1].result) == mock_agent.MAX_OUTPUT_BYTES


def test_only_what_was_allowed_runs(start, tmp_path):
    mock = start({"run": "touch denied"}, {"run": "touch old"}, {"write": "a/b", "content": "x\r\n"})
    mock.send(mock.deny(mock.until(ToolCall)[-1].call_id, "no"))
    mock.allow_next({"command": "touch new"})
    mock.allow_next()
    mock.until(TurnEnd)
    assert sorted(os.listdir(tmp_path)) == ["a", "history", "new"]
    assert (tmp_path / "a/b").read_bytes() == b"x\r\n"


@pytest.mark.parametrize(
    "step", [{"sleep": 1000}, {"run": "yes"}, {"chunks": 10**9}, {"chunks": 9, "per_second": 0.01}]
)
def test_an_interrupt_ends_any_step(start, step):
    mock = start({"think": "begun"}, step)
    mock.until(object)
    if "run" in step:
        mock.allow_next()
    mock.send(mock.interrupt())
    assert mock.until(TurnEnd)[-1] == TurnEnd("interrupted")


def test_chunks_add_up_and_a_failure_ends_the_turn(start):
    *chunks, text, unknown, end = start({"chunks": 600}, {"raw": "{}"}, {"fail": "no"}, {"say": "x"}).until(TurnEnd)
    assert [chunk.delta for chunk in chunks] == [f"{n} " for n in range(600)]
    assert text.text == "".join(chunk.delta for chunk in chunks)
    assert (unknown.raw, end) == ("{}", TurnEnd("failed", "no"))


def test_a_resumed_conversation_counts_on(start):
    first = start()
    assert first.until(TurnEnd)[-2].text == "Mock turn 1: go"
    assert start(conversation_id=first.conversation_id).until(TurnEnd)[-2].text == "Mock turn 2: go"
    assert start().until(TurnEnd)[-2].text == "Mock turn 1: go"
