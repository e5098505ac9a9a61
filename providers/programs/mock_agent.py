"""The mock agent: plays the steps that come with each prompt. Usage: mock_agent.py HISTORY_FILE (new | resume)"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import sys
import time
from collections import deque

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_OUTPUT_BYTES = 1 << 20
MAX_TEXT_CHARS = 1 << 20
REMEMBERED_CHARS = 200
CHUNKS_PER_WRITE = 256
READ_BYTES = 1 << 16


class Interrupted(Exception):
    pass


class Failed(Exception):
    pass


def encode(kind: str, **fields: object) -> str:
    return json.dumps({"mock": kind, **fields}) + "\n"


def emit(kind: str, **fields: object) -> None:
    print(encode(kind, **fields), end="", flush=True)


class Agent:
    def __init__(self, history_path: str, resume: bool) -> None:
        os.makedirs(os.path.dirname(history_path), exist_ok=True)
        self.history_path = history_path
        with open(history_path, "r" if resume else "w+") as history:
            self.turns = sum(1 for _ in history)
        self.inbox: deque[dict[str, Any]] = deque()
        self.unread = bytearray()
        # Each command's pipe is drained until its last holder has gone, so that a background child never blocks.
        self.outputs: dict[int, bytearray] = {}
        self.child_exited, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve(self) -> None:
        emit("ready")
        while True:
            with contextlib.suppress(Interrupted):  # when idle there is nothing to end
                message = self.receive()
                if "prompt" in message:
                    self.play(message)

    def play(self, turn: dict[str, Any]) -> None:
        self.turns += 1
        with open(self.history_path, "a") as history:
            history.write(json.dumps(turn["prompt"][:REMEMBERED_CHARS]) + "\n")
        steps = turn.get("steps", [{"say": f"Mock turn {self.turns}: {turn['prompt']}"}])
        try:
            for index, step in enumerate(steps):
                self.poll(0)
                self.perform(f"mock-{turn['number']}-{index}", step)
        except Interrupted:
            emit("end", reason="interrupted")
        except Failed as failure:
            emit("end", reason="failed", error=str(failure))
        else:
            emit("end", reason="completed")

    def perform(self, step_id: str, step: dict[str, Any]) -> None:
        if "say" in step:
            emit("chunk", id=step_id, delta=step["say"])
            emit("text", id=step_id, text=step["say"])
        elif "think" in step:
            emit("think", text=step["think"])
        elif "chunks" in step:
            self.stream(step_id, step["chunks"], step.get("per_second"))
        elif "run" in step:
            if arguments := self.ask(step_id, "shell", {"command": step["run"]}):
                self.run(step_id, arguments["command"])
        elif "write" in step:
            if arguments := self.ask(step_id, "write", {"paths": [step["write"]], "content": step.get("content", "")}):
                self.write(step_id, arguments["paths"][0], arguments["content"])
        elif "sleep" in step:
            self.sleep_until(time.monotonic() + step["sleep"])
        elif "raw" in step:
            stream = sys.stderr if step.get("stream") == "stderr" else sys.stdout
            stream.buffer.write(step["raw"].encode(errors="replace") + b"\n")
            stream.buffer.flush()
        elif "fail" in step:
            raise Failed(step["fail"])
        else:
            sys.exit(step["exit"])

    def stream(self, block_id: str, count: int, per_second: float | None) -> None:
        start, sent, text = time.monotonic(), 0, ""
        while sent < count:
            due = min(count, sent + CHUNKS_PER_WRITE)
            if per_second:
                self.sleep_until(start + sent / per_second)
                due = min(due, max(sent, int((time.monotonic() - start) * per_second)) + 1)
            self.poll(0)
            deltas = [f"{n} " for n in range(sent, due)]
            print("".join(encode("chunk", id=block_id, delta=delta) for delta in deltas), end="", flush=True)
            if len(text) < MAX_TEXT_CHARS:
                text += "".join(deltas)
            sent = due
        emit("text", id=block_id, text=text)

    def ask(self, call_id: str, tool: str, arguments: dict[str, Any]) -> dict[str, Any] | None:
        """The arguments to run with, or None if the call is denied."""
        emit("call", id=call_id, tool=tool, arguments=arguments)
        while (answer := self.receive()).get("call") != call_id:
            pass
        return {**arguments, **answer["changes"]} if answer["allow"] else None

    def run(self, call_id: str, command: str) -> None:
        reader, writer = os.pipe()
        output = self.outputs[reader] = bytearray()
        streams = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, writer, 1),
            (os.POSIX_SPAWN_DUP2, writer, 2),
        ]
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        try:
            argv = ["/bin/sh", "-c", command]
            pid = os.posix_spawn(argv[0], argv, os.environ, file_actions=streams, setsigdef=ignored_by_python)
        except (OSError, ValueError) as error:
            emit("result", id=call_id, result="", error=str(error))
            return
        finally:
            os.close(writer)
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            self.poll(None)
        self.poll(0)  # one read takes all that a pipe holds
        code = os.waitstatus_to_exitcode(ended[1])
        failure = f"exit code {code if code > 0 else 128 - code}" if code else None
        emit("result", id=call_id, result=output.decode(errors="replace"), error=failure)

    def write(self, call_id: str, path: str, content: str) -> None:
        try:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            with open(path, "wb") as file:
                file.write(content.encode(errors="replace"))
        except (OSError, ValueError) as error:
            emit("result", id=call_id, result="", error=str(error))
        else:
            emit("result", id=call_id, result=f"wrote {path}")

    def receive(self) -> dict[str, Any]:
        while not self.inbox:
            self.poll(None)
        if "interrupt" in (message := self.inbox.popleft()):
            raise Interrupted
        return message

    def sleep_until(self, deadline: float) -> None:
        while (left := deadline - time.monotonic()) > 0:
            self.poll(min(left, 3600))

    def poll(self, timeout: float | None) -> None:
        """Take in whatever is ready: input, commands' output, a child's exit."""
        if self.inbox and "interrupt" in self.inbox[0]:
            self.receive()
        for ready in select.select([0, self.child_exited, *self.outputs], [], [], timeout)[0]:
            data = os.read(ready, READ_BYTES)
            if ready == 0:
                if not data:
                    sys.exit(0)
                self.unread += data
                if b"\n" in data:
                    *lines, self.unread = self.unread.split(b"\n")
                    self.inbox.extend(map(json.loads, lines))
            elif ready in self.outputs:
                self.outputs[ready] += data[: MAX_OUTPUT_BYTES - len(self.outputs[ready])]
                if not data:
                    del self.outputs[ready]
                    os.close(ready)


if __name__ == "__main__":
    Agent(sys.argv[1], resume=sys.argv[2] == "resume").serve()
