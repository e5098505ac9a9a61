"""One sandbox as the daemon sees it: a link that reconnects, and the guest's calls with their answers checked."""

import base64
import math
import time
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from typing import TypeVar

import anyio
from anyio.abc import ByteStream

from pinfold.common.wakeup import Signal
from pinfold.contract import files, layout, processes
from pinfold.contract.errors import InvalidParams, SandboxUnavailable
from pinfold.contract.limits import MAX_CHUNK_BYTES, MAX_OUTPUT_BYTES
from pinfold.sandbox.backends.base import Backend, Marks, SandboxGone
from pinfold.sandbox.link.channels import Channel, GuestMisbehaved, Json, Link, LinkBroken, Relay

T = TypeVar("T")

_ANSWER_SECONDS = 60
_RECONNECT_SECONDS = 30
_LAST_DATE = 253402300799  # the end of the year 9999


class Unreachable(SandboxUnavailable):
    """The way to a sandbox is down, which says nothing of the sandbox. It is worth `patience` seconds of waiting."""

    def __init__(self, message: str, patience: float = _RECONNECT_SECONDS) -> None:
        super().__init__(message)
        self.patience = patience


class GuestClient:
    def __init__(self, backend: Backend, name: str, token: str) -> None:
        self._backend = backend
        self._name = name
        self._token = token
        self._link: Link | None = None
        self._changed = Signal()
        self._awaited: dict[object, float] = {}  # since when, for each answer that has a deadline
        self._reachable_since = 0.0  # infinite while it is not: the guest is not to blame for that time
        self.loss: SandboxUnavailable | None = None

    async def stay_connected(self, relay: Relay) -> None:
        """Returns when the sandbox is lost; `loss` then says how."""
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._end_if_silent, tasks.cancel_scope)
                self.loss = await self._connect_until_lost(relay)
                tasks.cancel_scope.cancel()
        finally:
            self.loss = self.loss or SandboxGone("the sandbox has ended")
            self._changed.notify()

    async def _connect_until_lost(self, relay: Relay) -> SandboxUnavailable:
        lost_at = anyio.current_time()
        give_up_at, pause = lost_at + _RECONNECT_SECONDS, 0.005
        while True:
            try:
                with anyio.fail_after(_ANSWER_SECONDS):
                    stream = await self._backend.connect(self._name)
                self._reachable_since = min(self._reachable_since, time.monotonic())
                async with stream:
                    link = Link(stream, self._token)
                    with anyio.fail_after(_ANSWER_SECONDS):
                        await link.greet()
                    self._link = link
                    self._changed.notify()
                    failure = await link.run(relay)
                lost_at = anyio.current_time()
                give_up_at, pause = lost_at + _RECONNECT_SECONDS, 0.005
            except TimeoutError:
                return GuestMisbehaved(f"the sandbox's guest did not answer within {_ANSWER_SECONDS} s")
            except Unreachable as error:
                failure = error
                self._reachable_since = math.inf
                if anyio.current_time() < lost_at + error.patience:
                    give_up_at = anyio.current_time() + _RECONNECT_SECONDS
            except SandboxUnavailable as error:
                failure = error
            if isinstance(failure, SandboxGone | GuestMisbehaved) or anyio.current_time() > give_up_at:
                return failure
            await anyio.sleep(pause)
            pause = min(pause * 2, 1)

    async def _end_if_silent(self, connecting: anyio.CancelScope) -> None:
        """One timer for all calls, as one for each would slow them."""
        waited = 0.0
        while waited < _ANSWER_SECONDS:
            await anyio.sleep(_ANSWER_SECONDS - waited)
            since = max(min(self._awaited.values(), default=math.inf), self._reachable_since)
            waited = max(time.monotonic() - since, 0)
        self.loss = self._condemn(f"did not answer within {_ANSWER_SECONDS} s")
        connecting.cancel()

    async def open(self, call: str, request: Json) -> Channel:
        """Waits out a reconnect."""
        while not self.loss:
            if self._link and not self._link.failure:
                return self._link.open(call, request)
            await self._changed.wait()
        raise self.loss

    @asynccontextmanager
    async def job(self, name: str, request: Json) -> AsyncIterator[Channel]:
        async with await self.open("job", {"name": name, "request": request}) as channel:
            yield channel

    async def call(self, call: str, request: Json | None = None, data: bytes | None = None) -> Json:
        """For a call that the guest answers by itself, and that is safe to repeat over a new link."""
        return await self._promptly(self.wait_for(call, request or {}, data))

    async def wait_for(self, call: str, request: Json, data: bytes | None = None) -> Json:
        """The same, for one that takes as long as it takes."""
        while True:
            try:
                return (await self._exchange(call, request, data, 0))[0]
            except LinkBroken:
                if self.loss:
                    raise self.loss from None

    async def configure(
        self,
        env: Mapping[str, str] | None = None,
        *,
        options: Mapping[str, str] | None = None,
        marks: Marks | None = None,
        cwd: str = layout.WORKSPACE,
        root: str = layout.WORKSPACE,
        ports: Sequence[int | Json] = (),
        needs: Sequence[str] = (),
        no_setuid: bool = False,
    ) -> Json:
        """Only the first call has an effect.

        `options` go before the values of their variables. `root` is one more name for the workspace in `fs` calls.
        """
        settings = {"env": env or {"HOME": layout.HOME}, "ports": ports, "needs": needs, "noSetuid": no_setuid}
        places = {"cwd": cwd, "rootNames": [layout.WORKSPACE, root], "holdRenames": marks == "user"}
        return await self.call("configure", settings | places | {"options": options or {}})

    async def list_processes(self) -> processes.ProcessList:
        result = await self.call("processes.list")
        with self.checking():
            return processes.ProcessList.from_wire(result)

    async def kill(self, params: processes.KillParams) -> processes.Killed:
        if params.pid == 1:
            raise InvalidParams("PID 1 is the sandbox itself; end it with sessions.stop")
        request = {
            "pid": params.pid,
            "signal": processes.signal_number(params.signal),
            "tree": params.tree,
            "startedAt": params.started_at and params.started_at.timestamp(),
        }
        result, _ = await self._promptly(self._exchange("processes.kill", request, None, 0))
        with self.checking():
            return processes.Killed.from_wire(result)

    async def run(
        self, command: str | list[str], stdin: str | None, timeout: float | None, env: Mapping[str, str] | None = None
    ) -> processes.RunResult:
        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
        request: Json = {"argv": argv, "timeout": timeout, "outputBytes": MAX_OUTPUT_BYTES, "hasInput": bool(stdin)}
        request |= {"env": env} if env else {}
        result, output = await self._exchange("run", request, stdin.encode() if stdin else None, 2 * MAX_OUTPUT_BYTES)
        with self.checking():
            return processes.RunResult(
                exit_code=result["exitCode"],
                stdout=output[: result["stdoutBytes"]].decode(errors="replace"),
                stderr=output[result["stdoutBytes"] :].decode(errors="replace"),
                timed_out=result["timedOut"],
                truncated=result["truncated"],
            )

    async def read(self, params: files.ReadParams) -> files.Chunk:
        length = MAX_CHUNK_BYTES if params.length is None else min(params.length, MAX_CHUNK_BYTES)
        result, data = await self._on_path("fs.read", params, {"offset": params.offset, "length": length}, None, length)
        content, encoding = files.encode_content(data, params.encoding)
        with self.checking():
            eof = params.offset + len(data) >= result["size"]
            return files.Chunk(content=content, encoding=encoding, size=result["size"], eof=eof)

    async def write(self, params: files.WriteParams) -> files.Written:
        data = files.decode_content(params.content, params.encoding)
        await self._on_path("fs.write", params, {"append": params.append, "mode": params.mode}, data)
        return files.Written(bytes_written=len(data))

    async def list_files(self, params: files.ListFilesParams) -> files.EntryPage:
        after = files.decode_content(params.cursor or "", "base64", "cursor").decode("latin-1")
        request = {"after": after, "limit": params.limit, "recursive": params.recursive}
        result, _ = await self._on_path("fs.list", params, request)
        with self.checking():
            rows = result["entries"][: params.limit]
            cursor = base64.b64encode(rows[-1][0].encode("latin-1")).decode() if result["more"] else None
            return files.EntryPage(entries=[_entry(*row) for row in rows], next_cursor=cursor)

    async def delete(self, params: files.DeleteParams) -> None:
        # No deadline: a large tree takes as long as it takes.
        request = {"path": params.raw_path.decode("latin-1"), "recursive": params.recursive}
        await self._exchange("fs.delete", request, None, 0)

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Around the reading of an answer: one of the wrong shape costs the guest its sandbox."""
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            raise self._condemn("sent an answer of the wrong shape") from None

    async def _on_path(
        self, call: str, params: files.PathParams, request: Json, data: bytes | None = None, limit: int = 0
    ) -> tuple[Json, bytes]:
        request = {"path": params.raw_path.decode("latin-1"), **request}
        return await self._promptly(self._exchange(call, request, data, limit))

    async def _exchange(self, call: str, request: Json, data: bytes | None, limit: int) -> tuple[Json, bytes]:
        output = bytearray()
        async with await self.open(call, request) as channel:
            if data is not None:
                await channel.send(data)
                await channel.send_eof()
            while part := await channel.read():
                output += part
                if len(output) > limit:
                    raise self._condemn("sent more than was asked for")
        return channel.result, bytes(output)

    async def _promptly(self, answer: Awaitable[T]) -> T:
        self._awaited[answer] = time.monotonic()
        try:
            return await answer
        finally:
            del self._awaited[answer]

    def _condemn(self, fault: str) -> GuestMisbehaved:
        error = GuestMisbehaved(f"the sandbox's guest {fault}")
        if self._link:
            self._link.fail(error)
        return error


async def no_relay(port: int, stream: ByteStream) -> None:
    """For a sandbox with no way out."""


def _entry(raw_path: str, entry_type: str, size: int, modified: float) -> files.Entry:
    path, exact = files.encode_path(raw_path.encode("latin-1"))
    return files.Entry(
        name=path.rpartition("/")[2],
        path=path,
        path_base64=exact,
        entry_type=entry_type,
        size=size,
        modified=datetime.fromtimestamp(min(max(modified, 0), _LAST_DATE), UTC),
    )
