"""Reads a model request in bounded memory, and refuses any that could not be metered."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import msgspec

from pinfold.contract.limits import MIB
from pinfold.gateway.http.http1 import Head
from pinfold.gateway.http.serving import Caller, Refusal

MAX_BODY_BYTES = 32 * MIB
MAX_HELD_BYTES = 64 * MIB  # of all one session's requests together
MAX_JSON_VALUES = 1_000_000  # a parsed value takes many times its bytes

_MODEL_NAME = re.compile(r"[!-~]{1,256}")
# With these the vendor works on after the reply, or on input that we never saw.
_UNMETERED = ("background", "previous_response_id", "conversation", "prompt", "thread")
_LIMITS = ("max_tokens", "max_output_tokens")
_READ = frozenset(("model", "service_tier", "speed", *_LIMITS, *_UNMETERED))


class _Name:
    """A field's name. It equals no other, so that a field which is given twice shows."""

    def __init__(self, _: type, text: str) -> None:
        self.text = text


# This decoder checks the values without building them, as a conversation can be megabytes.
_OUTLINE = msgspec.json.Decoder(dict[_Name, msgspec.Raw], dec_hook=_Name)


@dataclass(frozen=True)
class ModelRequest:
    """A checked request, and those of its fields that its price depends on."""

    head: Head
    body: bytes
    model: str
    max_output_tokens: int | None
    service_tier: str | None
    speed: str | None


class RequestReader:
    """Bounds the memory that one session's requests hold. A request that finds no room waits, unread."""

    def __init__(self) -> None:
        self._held = 0
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def read(self, caller: Caller, head: Head) -> AsyncIterator[ModelRequest]:
        if (head.fields.get(b"content-encoding") or b"identity").lower() != b"identity":
            raise Refusal(415, "a compressed request cannot be metered; send plain JSON")
        size = MAX_BODY_BYTES if head.length is None else head.length
        _check_size(size)
        async with self._queue:
            while self._held + size > MAX_HELD_BYTES:
                self._freed.clear()
                await self._freed.wait()
            self._held += size
        try:
            body = await _read_body(caller)
            self._release(size - len(body))
            size = len(body)
            yield _parse(head, body)
        finally:
            self._release(size)

    def _release(self, size: int) -> None:
        self._held -= size
        self._freed.set()


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise Refusal(413, f"a model request may have at most {MAX_BODY_BYTES // MIB} MiB")


async def _read_body(caller: Caller) -> bytes:
    body = bytearray()
    async for data in caller.body():
        body += data
        _check_size(len(body))
    return bytes(body)


def _parse(head: Head, body: bytes) -> ModelRequest:
    if len(body) > MAX_JSON_VALUES and sum(map(body.count, (b",", b"[", b"{"))) > MAX_JSON_VALUES:
        raise Refusal(413, f"a model request may have at most {MAX_JSON_VALUES} JSON values")
    try:
        outline = _outline(body)
        fields = {name.text: msgspec.json.decode(value) for name, value in outline.items() if name.text in _READ}
    except (ValueError, RecursionError):
        raise Refusal(400, "a model request must be one JSON object, in UTF-8") from None
    folded = {name.text.casefold() for name in outline}  # some servers ignore case, and others do not
    if len(folded) < len(outline):
        raise Refusal(400, "a model request must not give a field twice")
    if misspelt := (folded & _READ) - fields.keys():
        raise Refusal(400, f"write '{min(misspelt)}' in lower case")
    model = fields.get("model")
    if not isinstance(model, str) or not _MODEL_NAME.fullmatch(model) or "\\" in model:
        raise Refusal(400, "'model' must be a name of at most 256 printable ASCII characters, with no backslash")
    for name in _UNMETERED:
        if fields.get(name) is not None and fields[name] is not False:
            raise Refusal(400, f"a call with '{name}' cannot be metered; leave it out")
    limits = [fields[name] for name in _LIMITS if name in fields]
    # Each vendor reads only its own name, so with both we cannot tell which holds.
    limit = limits[0] if len(limits) == 1 and type(limits[0]) is int and limits[0] > 0 else None
    return ModelRequest(head, body, model, limit, _word(fields.get("service_tier")), _word(fields.get("speed")))


def _outline(body: bytes) -> dict[_Name, msgspec.Raw]:
    body.decode()  # msgspec lets wrong bytes pass in what it skips
    try:
        return _OUTLINE.decode(body)
    except msgspec.DecodeError:  # half a surrogate pair, as when an agent cuts a text short, is for the API to judge
        return _OUTLINE.decode(body.replace(b"\\ud", b"\\ue").replace(b"\\uD", b"\\ue"))


def _word(value: object) -> str | None:
    return value[:64] if isinstance(value, str) else None
