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
    from collections.abc import Callable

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


class CannotRun(Exception):
    """The program is missing or not executable. That is no refusal: it ends as it would in a shell."""

    def __init__(self, program: str, error: OSError) -> None:
        self.said = f"{program}: {error.strerror}".encode()
        self.exit_code = _CANNOT_RUN[error.errno or 0]


class Starting:
    """Around the start of a client's command: enters its folder, and explains a failure."""

    def __init__(self, request: Json) -> None:
        self._program: str = request["argv"][0]
        self._cwd: str | None = request.get("cwd")
        self._workspace = -1

    def __enter__(self) -> None:
        if self._cwd:
            self._workspace = os.open(".", os.O_PATH)
            try:
                os.chdir(self._cwd)
            except OSError as error:
                os.close(self._workspace)
                raise Refusal("not_found", f"nothing can run in {self._cwd[:300]!r}: {error.strerror}") from None

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._cwd:
            os.fchdir(self._workspace)
            os.close(self._workspace)
        if isinstance(error, OSError) and error.errno == errno.EAGAIN:
            raise Refusal("overloaded", "the sandbox is at its process limit; kill some, or raise 'pids'") from None
        if isinstance(error, OSError) and error.errno in _CANNOT_RUN:
            raise CannotRun(self._program, error) from None


def family_of(child: children.Child) -> Callable[[listing.Table], set[int]]:
    """Chooses the child, while it lives, and all that stems from it."""

    def choose(table: listing.Table) -> set[int]:
        itself = {child.pid} & set(table) if child.exit_code is None else set()
        return listing.with_descendants(table, listing.of_lineage(table, child.lineage) | itself)

    return choose


async def run(channel: Channel, request: Json) -> Json:
    """Sends stdout, then stderr; the result says where one ends."""
    try:
        with Starting(request):
            lineage = children.new_lineage()
            child, stdin, stdout, stderr = children.spawn(request["argv"], request.get("env", {}), lineage)
    except CannotRun as failure:
        await channel.send(failure.said + b"\n")
        return {"exitCode": failure.exit_code, "stdoutBytes": 0, "timedOut": False, "truncated": False}

    out, err = Capture(stdout, request["outputBytes"]), Capture(stderr, request["outputBytes"])
    timed_out = False
    open_stdin = [stdin]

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
            listing.signal_all(family_of(child), signal.SIGKILL)
    if timed_out:
        await listing.exterminate(family_of(child))
    output, errors = out.finish(), err.finish()
    await channel.send(output + errors)
    return {
        "exitCode": None if timed_out else children.shell_exit_code(code),
        "stdoutBytes": len(output),
        "timedOut": timed_out,
        "truncated": out.truncated or err.truncated,
    }
