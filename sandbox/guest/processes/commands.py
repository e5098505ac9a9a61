"""Runs a client's command and collects its output."""

from __future__ import annotations

import errno
import os
import signal

from pinfold.sandbox.guest import loop
from pinfold.sandbox.guest.errors import Refusal
from pinfold.sandbox.guest.processes import children, listing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pinfold.sandbox.guest.link.channels import Channel, Json

_CUT = b"\n[...]\n"
_CANNOT_RUN = {errno.ENOENT: 127, errno.ENOTDIR: 127, errno.EACCES: 126, errno.ENOEXEC: 126}  # as a shell says it


class Capture:
    """Drains a pipe to its end, and keeps at most `limit` bytes: the first and the last."""

    def __init__(self, fd: int, limit: int) -> None:
        self._fd: int | None = fd
        self._limit = limit
        self._kept = bytearray()
        self.truncated = False
        loop.Task(self._drain(fd))

    def finish(self) -> bytes:
        """What has been written by now. Draining goes on, so that a process left behind gets no SIGPIPE."""
        if self._fd is not None:
            self._keep(loop.read_held(self._fd))
        kept, self._kept = self._kept, bytearray()
        if self.truncated:
            kept[self._limit // 2 : self._limit // 2 + len(_CUT)] = _CUT
        self._limit = 0
        return bytes(kept)

    def _keep(self, data: bytes) -> None:
        if self._limit:
            self._kept += data
            excess = len(self._kept) - self._limit
            if excess > 0:
                del self._kept[self._limit // 2 : self._limit // 2 + excess]
                self.truncated = True

    async def _drain(self, fd: int) -> None:
        while data := await loop.read(fd):
            self._keep(data)
        self._fd = None
        os.close(fd)


async def run(channel: Channel, request: Json) -> Json:
    """Sends stdout, then stderr; the result says where one ends."""
    try:
        child, stdin, stdout, stderr = children.spawn(request["argv"], request.get("env", {}), children.new_lineage())
    except OSError as error:
        if error.errno == errno.EAGAIN:
            raise Refusal("overloaded", "the sandbox is at its process limit; kill some, or raise 'pids'") from None
        if error.errno not in _CANNOT_RUN:
            raise
        await channel.send(f"{request['argv'][0]}: {error.strerror}\n".encode())
        return {"exitCode": _CANNOT_RUN[error.errno], "stdoutBytes": 0, "timedOut": False, "truncated": False}

    out, err = Capture(stdout, request["outputBytes"]), Capture(stderr, request["outputBytes"])
    timed_out = False
    open_stdin = [stdin]

    def its_own(table: listing.Table) -> set[int]:
        return listing.with_descendants(table, listing.of_lineage(table, child.lineage) | {child.pid} & set(table))

    async def feed() -> None:
        if request["hasInput"]:
            await channel.copy_to(stdin)
        os.close(open_stdin.pop())

    async def enforce_timeout() -> None:
        nonlocal timed_out
        if request["timeout"] is not None:
            await loop.sleep(request["timeout"])
            timed_out = True
            child.kill()

    try:
        with loop.Task(feed()), loop.Task(enforce_timeout()):
            code = await child.wait()
    finally:
        children.close(*open_stdin)
        if child.exit_code is None:  # the caller has gone
            listing.signal_all(its_own, signal.SIGKILL)
    if timed_out:
        await listing.exterminate(its_own)
    output, errors = out.finish(), err.finish()
    await channel.send(output + errors)
    return {
        "exitCode": None if timed_out else children.shell_exit_code(code),
        "stdoutBytes": len(output),
        "timedOut": timed_out,
        "truncated": out.truncated or err.truncated,
    }
