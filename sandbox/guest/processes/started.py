"""Keeps the processes that clients have started, with their input and output, whether or not a daemon is listening."""

from __future__ import annotations

import os
import signal
import time

from pinfold.sandbox.guest import loop
from pinfold.sandbox.guest.errors import Refusal
from pinfold.sandbox.guest.processes import children, commands, listing
from pinfold.sandbox.guest.processes.output import Log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pinfold.sandbox.guest.link.channels import Channel, Json
    from pinfold.sandbox.guest.processes.terminal import Terminal

# How far a process may run ahead of a reader that it waits for. On a terminal, all this still shows after Ctrl-C.
_LEAD_BYTES, _TERMINAL_LEAD_BYTES = 1024 * 1024, 64 * 1024
_UNWRITTEN_BYTES = 256 * 1024  # past this, a call that gives input waits
_MAX_PARTS = 1000
_REMEMBERED_KEYS = 256
_COMMAND_CHARS = 1024  # that are listed
_CTRL_D = b"\x04"

_started: dict[str, Started] = {}


class Started:
    """One process, from its start until its output is forgotten."""

    def __init__(self, request: Json, lineage: int) -> None:
        self.log = Log()
        self.exit_code: int | None = None  # set once all its output is in the log
        self.timed_out = False
        self.followers = 0
        self.changed = loop.Signal()
        self.terminal: Terminal | None = None
        self.child: children.Child | None = None
        self._about = {
            "processId": request["id"],
            "name": request["name"],
            "command": "\0".join(request["argv"])[:_COMMAND_CHARS].split("\0"),
            "tty": bool(request["tty"]),
            "startedAt": time.time(),
        }
        self._limits: Json = request["limits"]
        self._reader_timeout: float = request["readerTimeout"] or 0
        self._read_to = 0
        self._read_at = time.monotonic()
        self._unwritten = bytearray()
        self._input_ended = False
        self._input_changed = loop.Signal()
        self._input_keys: list[str] = []
        try:
            stdin, outputs = self._spawn(request, lineage)
        except commands.CannotRun as failure:
            self.log.append(0 if request["tty"] else 1, failure.said + (b"\r\n" if request["tty"] else b"\n"))
            self.exit_code = failure.exit_code
        else:
            loop.Task(self._live(stdin, outputs, request["timeout"]))

    def describe(self) -> Json:
        return {
            **self._about,
            "pid": self.child and self.child.pid,
            "exitCode": self.exit_code,
            "timedOut": self.timed_out,
            "outputBytes": self.log.end,
            "modes": self.terminal.modes.switched if self.terminal else {},
            "followed": self.followers > 0,
        }

    async def wait(self) -> None:
        while self.exit_code is None:
            await self.changed.wait()

    def note_read(self, offset: int) -> None:
        """Asking for an offset shows that the reader has all before it."""
        self._read_to, self._read_at = max(self._read_to, offset), time.monotonic()
        self.changed.notify()

    def forget_reader(self) -> None:
        self._reader_timeout = 0
        self.changed.notify()

    def patience(self) -> float:
        """The seconds for which unread output is still kept for its reader."""
        if self._read_to >= self.log.end:
            return 0
        return max(self._read_at + self._reader_timeout - time.monotonic(), 0)

    async def write(self, data: bytes, eof: bool, key: str | None) -> None:
        """The input is queued at once, so that calls keep their order, and none is ever half done."""
        if key not in self._input_keys:
            self._queue(data, eof)
            if key is not None:
                self._input_keys = [*self._input_keys[1 - _REMEMBERED_KEYS :], key]
        while len(self._unwritten) > _UNWRITTEN_BYTES:
            await self._input_changed.wait()

    def _queue(self, data: bytes, eof: bool) -> None:
        if self._input_ended or self.exit_code is not None:
            if data:
                raise Refusal("conflict", "the process has ended, or its input is closed")
            return
        if len(self._unwritten) + len(data) > self._limits["inputBytes"] + _UNWRITTEN_BYTES:
            raise Refusal("overloaded", "the process has not read its earlier input; wait for those calls to answer")
        self._unwritten += data + (_CTRL_D if eof and self.terminal else b"")
        self._input_ended = eof and not self.terminal
        self._input_changed.notify()
        if not self.terminal or b"\r" in data or b"\n" in data:  # other keys rarely start any work
            children.activity.set()

    def _spawn(self, request: Json, lineage: int) -> tuple[int, list[int]]:
        with commands.Starting(request):
            if not request["tty"]:
                self.child, stdin, *outputs = children.spawn(request["argv"], request["env"], lineage)
                return stdin, outputs
            from pinfold.sandbox.guest.processes.terminal import Terminal  # most sessions never have one

            terminal = Terminal(*request["tty"])
            try:
                self.child = children.spawn_on(terminal.path, request["argv"], request["env"], lineage)
            except BaseException:
                terminal.close()
                raise
            self.terminal = terminal
            return terminal.master, [terminal.master]

    async def _live(self, stdin: int, outputs: list[int], timeout: float | None) -> None:
        assert self.child
        # Its exit ends the output, not the closing of a pipe that a child of it may hold.
        collectors = [loop.Task(self._collect(stream, fd)) for stream, fd in enumerate(outputs)]
        with loop.Task(self._feed(stdin)), loop.Task(self._enforce(timeout)):
            code = await self.child.wait()
        if self.timed_out:
            await listing.exterminate(commands.family_of(self.child))
        for stream, fd in enumerate(outputs):
            collectors[stream].cancel()
            self._keep(stream, loop.read_held(fd))
            if not self.terminal:
                commands.Capture(fd, 0)  # so that a process left behind gets no SIGPIPE
        if self.terminal:
            self.terminal.close()
            self.terminal = None
        self.exit_code = children.shell_exit_code(code)
        self.changed.notify()

    async def _enforce(self, timeout: float | None) -> None:
        if timeout is not None and self.child:
            await loop.sleep(timeout)
            self.timed_out = True
            self.child.kill()

    async def _collect(self, stream: int, fd: int) -> None:
        lead = _TERMINAL_LEAD_BYTES if self.terminal else _LEAD_BYTES
        while data := await loop.read(fd):
            self._keep(stream, data)
            while self.log.end - self._read_to >= lead and (seconds := self.patience()):
                await self.changed.wait_at_most(seconds)

    def _keep(self, stream: int, data: bytes) -> None:
        if self.followers:  # a reader that waits for output is not late
            self._read_at = time.monotonic()
        if self.terminal:
            self.terminal.modes.feed(data)
        self.log.append(stream, data)
        self.log.forget(self.log.end - self._limits["logBytes"])
        self.changed.notify()

    async def _feed(self, stdin: int) -> None:
        try:
            while self._unwritten or not self._input_ended:
                if not (part := bytes(self._unwritten[:65536])):
                    await self._input_changed.wait()
                elif await loop.write(stdin, part):
                    del self._unwritten[: len(part)]
                    self._input_changed.notify()
                else:
                    break
        finally:
            self._input_ended = True
            self._unwritten.clear()
            self._input_changed.notify()
            if not self.terminal:
                os.close(stdin)


def describe_all() -> list[Json]:
    return [process.describe() for process in _started.values()]


def add(request: Json, lineage: int) -> Started:
    limits = request["limits"]
    if sum(process.exit_code is None for process in _started.values()) >= limits["running"]:
        raise Refusal("overloaded", f"a session may have {limits['running']} started processes running; kill some")
    _forget_ended(limits["ended"], limits["endedBytes"])
    process = _started[request["id"]] = Started(request, lineage)
    return process


async def start(_: Channel, request: Json) -> Json:
    """Starting the same id again has no effect."""
    if request["id"] not in _started:
        add(request, children.new_lineage())
    return _started[request["id"]].describe()


async def logs(channel: Channel, request: Json) -> Json:
    """Sends the bytes; the result says which of them are of which stream."""
    process, asked = _find(request), request["offset"]
    if asked > process.log.end:
        raise Refusal("invalid_params", f"'offset' is past the {process.log.end} bytes that the process has written")
    process.note_read(asked)
    process.followers += 1
    try:
        while request["follow"] and asked == process.log.end and process.exit_code is None:
            await process.changed.wait()
    finally:
        process.followers -= 1
    offset = max(asked, process.log.start)
    parts = process.log.read(offset, request["length"], _MAX_PARTS)
    data = b"".join(part for _, part in parts)
    eof = process.exit_code is not None and offset + len(data) == process.log.end
    await channel.send(data)
    return {"parts": [(stream, len(part)) for stream, part in parts], "dropped": offset - asked, "eof": eof}


async def take_input(channel: Channel, request: Json) -> Json:
    data = await channel.receive_all()
    await _find(request).write(data, request["eof"], request["key"])
    return {}


async def resize(_: Channel, request: Json) -> Json:
    if (terminal := _find(request).terminal) is None:
        raise Refusal("conflict", "the process has ended, or was started without 'tty'")
    terminal.resize(*request["tty"])
    return {}


async def wait(_: Channel, request: Json) -> Json:
    await (process := _find(request)).wait()
    return process.describe()


async def describe(_: Channel, request: Json) -> Json:
    return _find(request).describe()


async def kill(_: Channel, request: Json) -> Json:
    """With `tree`, this also reaches what an ended process has left behind."""
    process = _find(request)
    if request["signal"] == signal.SIGKILL:
        process.forget_reader()
    if (child := process.child) is None:
        return {"killed": []}

    def alone(table: listing.Table) -> set[int]:
        return {child.pid} & set(table) if child.exit_code is None else set()

    return await listing.signal_and_linger(commands.family_of(child) if request["tree"] else alone, request["signal"])


def _find(request: Json) -> Started:
    if request["id"] not in _started:
        cause = f"the sandbox has started no process {request['id'][:100]!r}, or has forgotten it since it ended"
        raise Refusal("not_found", cause, "processes.list")
    return _started[request["id"]]


def _forget_ended(most: int, most_bytes: int) -> None:
    """The oldest go first, and those whose reader is still expected go last."""
    ended = [name for name, process in _started.items() if process.exit_code is not None]
    ended.sort(key=lambda name: _started[name].patience() > 0)
    held = sum(_started[name].log.end - _started[name].log.start for name in ended)
    for count, name in enumerate(ended):
        process = _started[name]
        if len(ended) - count > most or (held > most_bytes and not process.patience()):
            held -= process.log.end - process.log.start
            del _started[name]
