"""Reads a model request in bounded memory, and refuses any that could not be metered."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from pinfold.contract.prices import BYTES_PER_TOKEN
from pinfold.contract.settings import Vendor
from pinfold.gateway.http.http1 import Head
from pinfold.gateway.http.serving import Caller, Refusal
from pinfold.gateway.model.body import BodyReader, SpooledBody, count_attachments
from pinfold.gateway.model.events import as_object
from pinfold.gateway.model.vendors import CHAT_OUTPUT_LIMITS, CHAT_ROUTE, OUTPUT_LIMITS

MAX_JSON_VALUES = 1_000_000  # a parsed value takes many times its bytes

_TOKENS_PER_ATTACHMENT = 1000  # about a screenshot's, whatever its bytes
_MODEL_NAME = re.compile(r"[!-~]{1,256}")
# With these the vendor works on after the reply, or on input that we never saw.
_UNMETERED = ("background", "previous_response_id", "conversation", "prompt", "thread")
_CHAT_FIELDS = ("stream_options", "n", "models", *CHAT_OUTPUT_LIMITS)
_READ = frozenset(("model", "stream", "service_tier", "speed", *OUTPUT_LIMITS.values(), *_UNMETERED, *_CHAT_FIELDS))
_ASKING_FOR_USAGE = b',"stream_options":{"include_usage":true}}'
# A tool that runs at the vendor, or a file that it fetches.
_FETCHED_INPUT = re.compile(
    rb'"(type":\s*"(web_|code_|file|mcp|url|advisor)|(file_id|file_url|image_url)":\s*"(?!data:))'
    rb'|"(image_url":\s*\{[^{}]*?"url":\s*"(?!data:)|web_search_options":|plugins":\s*\[)'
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
    is_chat: bool = False
    lacks_usage: bool = False  # Chat Completions streams its usage only when asked to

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
            request = _parse(head, body, text, self._limit_name)
            yield await _asking_for_usage(request) if request.lacks_usage else request


async def _asking_for_usage(request: ModelRequest) -> ModelRequest:
    body, closing = request.body, len(request.text) - request.text.rindex(b"}")
    if isinstance(body, bytes):
        body = body[:-closing] + _ASKING_FOR_USAGE
    else:
        await body.replace_end(closing, _ASKING_FOR_USAGE)
    return replace(request, body=body, text=request.text[:-closing] + _ASKING_FOR_USAGE, lacks_usage=False)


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
    is_chat, is_streamed = head.target.partition(b"?")[0] == CHAT_ROUTE, fields.get("stream") is True
    if is_chat:
        _check_chat(fields)
    limits = map(fields.get, CHAT_OUTPUT_LIMITS if is_chat else [limit_name])  # each API reads only its own names
    limit = max((limit for limit in limits if type(limit) is int and limit > 0), default=None)
    tier, speed = _word(fields.get("service_tier")), _word(fields.get("speed"))
    lacks_usage = is_chat and is_streamed and "stream_options" not in fields
    return ModelRequest(head, body, text, model, is_streamed, limit, tier, speed, is_chat, lacks_usage)


def _check_chat(fields: dict[str, Any]) -> None:
    if fields.get("n") not in (None, 1) or fields.get("models"):
        raise Refusal(400, "a call for several answers ('n') or models ('models') cannot be metered; ask for one")
    options = as_object(fields.get("stream_options", {"include_usage": True}))
    if fields.get("stream") and options.get("include_usage") is not True:
        raise Refusal(400, "a stream cannot be metered unless 'stream_options.include_usage' is true")


def _outline(body: bytes) -> dict[_Name, msgspec.Raw]:
    body.decode()  # msgspec lets wrong bytes pass in what it skips
    try:
        return _OUTLINE.decode(body)
    except msgspec.DecodeError:  # half a surrogate pair, as when an agent cuts a text short, is for the API to judge
        return _OUTLINE.decode(body.replace(b"\\ud", b"\\ue").replace(b"\\uD", b"\\ue"))


def _word(value: object) -> str | None:
    return value[:64] if isinstance(value, str) else None
