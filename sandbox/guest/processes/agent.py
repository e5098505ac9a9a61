"""Keeps the agent's process and its streams, whether or not a daemon is listening.

Stdout stays here until the daemon says that it has committed it; past a bound the agent blocks. Stdin comes with
offsets, and what was seen before is dropped. So a new daemon carries on with no gap and no repeat.

A helper of the agent, such as a hook, can ask the daemon something through the door: its line joins the agent's
stdout, and the answer is picked out of the agent's stdin. Questions thus last as the rest does. An agent's own
screen has a terminal in place of those streams, so its questions and their answers are all that passes here.
"""

from __future__ import annotations

import json
import os

from pinfold.sandbox.guest import loop
from pinfold.sandbox.guest.errors import Refusal
from pinfold.sandbox.guest.files.renames import rename
from pinfold.sandbox.guest.link import sockets
from pinfold.sandbox.guest.processes import children, dialogs, listing, oom, started
from pinfold.sandbox.guest.processes.commands import Capture
from pinfold.sandbox.guest.snapshots import jobs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pinfold.sandbox.guest.link.channels import Channel, Json

_DOOR = "\0pinfold-ask"
_ANSWER = b'{"pinfoldAnswer":'
_STDERR_BYTES = 4096

_current: Agent | None = None
_spared: set[tuple[int, float]] = set()  # what earlier turns left running


class Agent:
    """One process of the agent, with the output that the daemon has not yet acknowledged."""

    def __init__(self, request: Json) -> None:
        self.generation: int = request["generation"]
        self._spool_limit: int = request["spoolBytes"]
        self._stdout: int | None = None
        self._dialogs: list[loop.Task] = []
        self._spool = bytearray()
        self._spool_offset = 0
        self._mid_line = False
        self._questions: list[bytes] = []
        self._answers: dict[int, bytes] = {}
        self._last_question = 0
        self._stdin_offset = 0
        self._unwritten: list[bytes] = []
        self._exit: Json | None = None
        self._changed = loop.Signal()
        if "screen" in request:
            screen = started.add(request["screen"], children.AGENT_LINEAGE)
            if screen.child is None:
                raise FileNotFoundError(f"{request['argv'][0]} cannot be run")
            self.child = screen.child
            loop.Task(self._live_on(screen))
            self._dialogs = [loop.Task(dialogs.answer(screen, *each)) for each in request["dialogs"].items()]
        else:
            self.child, stdin, stdout, stderr = children.spawn(request["argv"], request["env"], children.AGENT_LINEAGE)
            self._stdout = stdout
            loop.Task(self._live(stdin, stdout, Capture(stderr, _STDERR_BYTES)))
        oom.note_alive(self.child)

    async def stream(self, channel: Channel, offset: int) -> Json:
        while True:
            start = offset - self._spool_offset
            if start < len(self._spool):
                data = bytes(self._spool[start : start + 256 * 1024])
                await channel.send(data)
                offset += len(data)
            elif self._exit is not None:
                return self._exit
            else:
                await self._changed.wait()

    def forget(self, offset: int) -> None:
        if offset > self._spool_offset:
            del self._spool[: offset - self._spool_offset]
            self._spool_offset = offset
            self._changed.notify()

    def write(self, offset: int, lines: bytes) -> None:
        unseen = lines[self._stdin_offset - offset :]
        self._stdin_offset += len(unseen)
        for line in unseen.split(b"\n")[:-1]:
            if line.startswith(_ANSWER):
                self._answers[json.loads(line)["pinfoldAnswer"]] = line + b"\n"
            else:
                self._unwritten.append(line + b"\n")
        self._changed.notify()
        children.activity.set()

    async def ask(self, question: bytes) -> bytes:
        while self._dialogs:  # From a hook on, the model can choose what the screen shows.
            self._dialogs.pop().cancel()
        while len(self._spool) + sum(map(len, self._questions)) >= self._spool_limit and self._exit is None:
            await self._changed.wait()
        if self._exit is not None:
            return b""
        number = self._last_question = self._last_question + 1
        self._catch_up()
        self._questions.append(b'{"pinfoldAsk":%d,"request":%b}\n' % (number, question))
        self._append(b"")
        while number not in self._answers and self._exit is None:
            await self._changed.wait()
        return self._answers.pop(number, b"")

    async def _live_on(self, screen: started.Started) -> None:
        await screen.wait()
        self._exit = {"exitCode": self.child.exit_code, "stderr": ""}
        self._changed.notify()

    async def _live(self, stdin: int, stdout: int, stderr: Capture) -> None:
        # Its exit ends the stream, not the closing of a pipe that a child of it may hold.
        with loop.Task(self._collect(stdout)), loop.Task(self._feed(stdin)):
            code = await self.child.wait()
        self._catch_up()
        children.close(stdin, stdout)
        self._exit = {"exitCode": code, "stderr": stderr.finish().decode(errors="replace")}
        self._changed.notify()

    async def _collect(self, stdout: int) -> None:
        while data := await loop.read(stdout):
            oom.note_alive(self.child)
            children.activity.set()
            self._append(data)
            while len(self._spool) >= self._spool_limit:
                await self._changed.wait()

    async def _feed(self, stdin: int) -> None:
        while True:
            while not self._unwritten:
                await self._changed.wait()
            await loop.write(stdin, self._unwritten.pop(0))

    def _catch_up(self) -> None:
        if self._stdout is not None:
            self._append(loop.read_held(self._stdout))

    def _append(self, data: bytes) -> None:
        line_end = data.rfind(b"\n") + 1
        if line_end or not self._mid_line:
            self._spool += data[:line_end] + b"".join(self._questions)
            self._questions.clear()
            self._mid_line = line_end < len(data)
        self._spool += data[line_end:]
        self._changed.notify()


def process() -> children.Child | None:
    return _current.child if _current else None


async def start(channel: Channel, request: Json) -> Json:
    global _current
    outside = await channel.receive_all() if "instructions" in request else b""
    warnings = []
    if "screen" in request and _current and _current.generation != request["generation"]:
        await kill(channel, request)  # Only one process at a time may have the conversation.
    if _current is None or _current.generation != request["generation"]:
        if outside:
            from pinfold.sandbox.guest.instructions import preparing  # only a real agent needs it

            warnings = preparing.prepare(children.environment["HOME"], request["instructions"], outside)
        for name, content in request["homeFiles"].items():
            _replace_file(os.path.join(children.environment["HOME"], name), content.encode())
        first = _current is None
        _current = Agent(request)
        if first:
            loop.Task(_keep_door(sockets.listen_unix(_DOOR), request["spoolBytes"]))
            jobs.load()  # while the agent starts, and not when its turn ends
    return {"warnings": warnings}


async def read(channel: Channel, request: Json) -> Json:
    return await _agent(request).stream(channel, request["offset"])


async def acknowledge(_: Channel, request: Json) -> Json:
    _agent(request).forget(request["offset"])
    return {}


async def write(channel: Channel, request: Json) -> Json:
    lines = await channel.receive_all()
    _agent(request).write(request["offset"], lines)
    return {}


async def settle(_: Channel, request: Json) -> Json:
    """A turn is over: what it left running on its own is no part of the next."""
    table = listing.table()
    attached = listing.with_descendants(table, {_current.child.pid} if _current else set())
    _spared.clear()
    _spared.update((pid, process.started_at) for pid, process in table.items() if pid not in attached)
    return {}


async def kill(_: Channel, request: Json) -> Json:
    """Ends the agent and all that the running turn has started."""

    def of_this_turn(table: listing.Table) -> set[int]:
        own = {
            pid
            for pid, process in table.items()
            if (pid, process.started_at) not in _spared and not children.is_command(process.lineage())
        }
        return own - {pid for pid, child in children.running.items() if child.lineage != children.AGENT_LINEAGE}

    await listing.exterminate(of_this_turn)
    return {}


def _agent(request: Json) -> Agent:
    if _current is None or _current.generation != request["generation"]:
        raise Refusal("not_found", "that process of the agent is gone")
    return _current


def _replace_file(path: str, content: bytes) -> None:
    # Never opens what is there: an earlier process of the agent may have left a FIFO.
    os.makedirs(os.path.dirname(path), exist_ok=True)
    temporary = f"{path}.{os.urandom(6).hex()}"
    with open(temporary, "xb") as file:
        file.write(content)
    rename(os.fsencode(temporary), os.fsencode(path))


async def _keep_door(listener: sockets.Socket, limit: int) -> None:
    async def serve(asker: sockets.Socket) -> None:
        try:
            question = bytearray()
            while not question.endswith(b"\n"):
                data = await loop.read(asker.fileno())
                if not data or len(question) > limit:
                    return
                question += data
            if _current is not None:
                await loop.write(asker.fileno(), await _current.ask(bytes(question).replace(b"\n", b" ")))
        finally:
            asker.close()

    while True:
        loop.Task(serve(await sockets.accept(listener)))
