"""Reads a model request in bounded memory, and refuses any that could not be metered."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pinfold.contract.prices import BYTES_PER_TOKEN
from pinfold.contract.settings import Vendor
from pinfold.gateway.http.http1 import Head
from pinfold.gateway.http.serving import Caller, Refusal
from pinfold.gateway.model.body import BodyReader, SpooledBody, count_attachments
from pinfold.gateway.model.vendors import OUTPUT_LIMITS

MAX_JSON_VALUES = 1_000_000  # a parsed value takes many times its bytes

_TOKENS_PER_ATTACHMENT = 1000  # about a screenshot's, whatever its bytes
_MODEL_NAME = re.compile(r"[!-~]{1,256}")
# With these the vendor works on after the reply, or on input that we never saw.
_UNMETERED = ("background", "previous_response_id", "conversation", "prompt", "thread")
_READ = frozenset(("model", "stream", "service_tier", "speed", *OUTPUT_LIMITS.values(), *_UNMETERED))
# A tool that runs at the vendor, or a file that it fetches.
_FETCHED_INPUT = re.compile(
    rb'"(type":\s*"(web_|code_|file|mcp|url|advisor)|(file_id|file_url|image_url)":\s*"(?!data:))'
)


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
    body: bytes | SpooledBody
    text: bytes  # the body with its attachments cut short
    model: str
    is_streamed: bool
    max_output_tokens: int | None
    service_tier: str | None
    speed: str | None

    @property
    def likely_input_tokens(self) -> int:
        attachments = count_attachments(self.text) if len(self.text) < len(self.body) else 0
        return len(self.text) // BYTES_PER_TOKEN + attachments * _TOKENS_PER_ATTACHMENT

    @property
    def has_fetched_input(self) -> bool:
        """Whether the vendor adds input of its own, so that the request's size bounds nothing."""
        return bool(_FETCHED_INPUT.search(self.text))


class RequestReader:
    """Reads one session's requests. Large ones are kept in `folder`."""

    def __init__(self, vendor: Vendor, folder: Path | None = None) -> None:
        self._limit_name = OUTPUT_LIMITS[vendor]
        self._bodies = BodyReader(folder)

    @asynccontextmanager
    async def read(self, caller: Caller, head: Head) -> AsyncIterator[ModelRequest]:
        if (head.fields.get(b"content-encoding") or b"identity").lower() != b"identity":
            raise Refusal(415, "a compressed request cannot be metered; send plain JSON")
        async with self._bodies.read(caller, head.length) as (body, text):
            yield _parse(head, body, text, self._limit_name)


def _parse(head: Head, body: bytes | SpooledBody, text: bytes, limit_name: str) -> ModelRequest:
    if len(text) > MAX_JSON_VALUES and sum(map(text.count, (b",", b"[", b"{"))) > MAX_JSON_VALUES:
        raise Refusal(413, f"a model request may have at most {MAX_JSON_VALUES} JSON values")
    try:
        outline = _outline(text)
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
    limit = fields.get(limit_name)  # each vendor reads only its own name
    limit = limit if type(limit) is int and limit > 0 else None
    tier, speed = _word(fields.get("service_tier")), _word(fields.get("speed"))
    return ModelRequest(head, body, text, model, fields.get("stream") is True, limit, tier, speed)


def _outline(body: bytes) -> dict[_Name, msgspec.Raw]:
    body.decode()  # msgspec lets wrong bytes pass in what it skips
    try:
        return _OUTLINE.decode(body)
    except msgspec.DecodeError:  # half a surrogate pair, as when an agent cuts a text short, is for the API to judge
        return _OUTLINE.decode(body.replace(b"\\ud", b"\\ue").replace(b"\\uD", b"\\ue"))


def _word(value: object) -> str | None:
    return value[:64] if isinstance(value, str) else None
