"""The guest's calls on started processes, with their answers checked. All are safe to repeat over a new link."""

import hashlib
import secrets

import anyio

from pinfold.contract import limits, processes
from pinfold.contract.errors import TooLarge
from pinfold.contract.files import decode_content, encode_content
from pinfold.sandbox.link.channels import Json
from pinfold.sandbox.link.connection import GuestConnection

_TERM = "xterm-256color"
_LIMITS = {
    "running": limits.MAX_STARTED_PROCESSES,
    "ended": limits.MAX_ENDED_PROCESSES,
    "endedBytes": limits.MAX_ENDED_LOG_BYTES,
    "logBytes": limits.MAX_LOG_BYTES,
    "inputBytes": limits.MAX_CHUNK_BYTES,
}


def argv_of(command: str | list[str]) -> list[str]:
    return ["/bin/sh", "-c", command] if isinstance(command, str) else command


def start_request(process_id: str, params: processes.StartParams) -> Json:
    size = processes.WindowSize() if params.tty is True else params.tty
    return {
        "id": process_id,
        "name": params.name,
        "argv": argv_of(params.command),
        "cwd": params.cwd,
        "env": ({"TERM": _TERM} if size else {}) | (params.env or {}),
        "tty": size and (size.rows, size.cols),
        "timeout": params.timeout,
        "readerTimeout": params.reader_timeout,
        "limits": _LIMITS,
    }


class StartedProcesses:
    """The processes that clients have started in one sandbox."""

    def __init__(self, guest: GuestConnection) -> None:
        self._guest = guest

    async def start(self, params: processes.StartParams) -> processes.StartedProcess:
        key = secrets.token_hex() if params.idempotency_key is None else params.idempotency_key
        request = start_request(hashlib.sha256(key.encode()).hexdigest()[:16], params)
        return self._described(await self._guest.call("processes.start", request))

    async def logs(self, params: processes.LogsParams) -> processes.Logs:
        length = limits.MAX_LOG_READ_BYTES
        request = {"id": params.process_id, "offset": params.offset, "follow": params.follow, "length": length}
        result, data = await self._guest.repeat("processes.logs", request, None, length)
        with self._guest.checking():
            chunks, at = [], 0
            for stream, size in result["parts"][: limits.MAX_PAGE]:
                content, encoding = encode_content(data[at : at + size], params.encoding)
                chunks.append(processes.OutputChunk(stream=stream, content=content, encoding=encoding))
                at += size
            end = params.offset + result["dropped"] + len(data)
            return processes.Logs(chunks=chunks, dropped=result["dropped"], next_offset=end, eof=result["eof"])

    async def write(self, params: processes.InputParams) -> None:
        data = decode_content(params.content, params.encoding)
        if len(data) > limits.MAX_CHUNK_BYTES:
            raise TooLarge(f"one input may have {limits.MAX_CHUNK_BYTES} bytes; send it in parts")
        key = secrets.token_hex(8) if params.idempotency_key is None else params.idempotency_key
        await self._guest.wait_for("processes.input", {"id": params.process_id, "eof": params.eof, "key": key}, data)

    async def resize(self, params: processes.ResizeParams) -> None:
        await self._guest.call("processes.resize", {"id": params.process_id, "tty": (params.rows, params.cols)})

    async def wait(self, process_id: str, timeout: float | None) -> processes.StartedProcess:
        with anyio.move_on_after(timeout):
            return self._described(await self._guest.wait_for("processes.wait", {"id": process_id}))
        return await self.describe(process_id)

    async def describe(self, process_id: str) -> processes.StartedProcess:
        return self._described(await self._guest.call("processes.describe", {"id": process_id}))

    def _described(self, answer: Json) -> processes.StartedProcess:
        with self._guest.checking():
            return processes.StartedProcess.from_wire(answer)
