"""Reads and writes JSON-RPC 2.0 messages. No I/O."""

import math
import re
from contextlib import suppress
from itertools import accumulate
from typing import Any

from pydantic_core import from_json, to_json

from pinfold.contract import errors
from pinfold.contract.limits import KIB, MAX_BATCH, MAX_ID_CHARS, MAX_LINE_VALUES, MAX_NESTING
from pinfold.contract.model import Params, Result

HEAD_BYTES = 8 * KIB  # of a refused line, searched for its id
_BOM = b"\xef\xbb\xbf"
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_VALUE_BYTES = 256
_FEW_VALUES = 1000


def parse(line: bytes) -> tuple[Any, int]:
    """A request or a batch, and about the memory that it takes."""
    values = _count_values(line)
    if values > MAX_LINE_VALUES:
        raise errors.TooLarge(f"a line may hold {MAX_LINE_VALUES} JSON values; split it, or send the data as a file")
    try:
        message = _decode(line)
    except ValueError as error:
        if _nests_too_deeply(line):
            raise errors.TooLarge(f"a request may nest {MAX_NESTING} levels deep") from None
        if _has_half_a_pair(line):  # the line is JSON, so its sender expects an answer with its id
            raise errors.InvalidRequest(
                f"a string holds half a surrogate pair ({error}); cut text between characters, or send it as base64"
            ) from None
        raise errors.ParseError(f"the line is not JSON ({error}); send one UTF-8 JSON value a line") from None
    if message == []:
        raise errors.InvalidRequest("the batch is empty; put at least one request in it")
    if isinstance(message, list) and len(message) > MAX_BATCH:
        raise errors.TooLarge(f"a batch may hold {MAX_BATCH} requests; split it")
    return message, 4 * len(line) + _VALUE_BYTES * values  # one emoji makes a string four bytes a character


def check_request(request: Any) -> None:
    if not isinstance(request, dict) or request.get("jsonrpc") != "2.0" or not isinstance(request.get("method"), str):
        raise errors.InvalidRequest('a request looks like {"jsonrpc": "2.0", "id": 1, "method": "daemon.info"}')
    if request.get("id") is not None and id_of(request) is None:
        raise errors.InvalidRequest(f"'id' must be a string or a finite number, of at most {MAX_ID_CHARS} characters")
    if not isinstance(request.get("params"), dict | list | None):
        raise errors.InvalidRequest("'params' must be an object")


def params_of(request: dict[str, Any], model: type[Params]) -> Params:
    raw_params = request.get("params")
    if raw_params and isinstance(raw_params, list):
        raise errors.InvalidParams("'params' must be an object: parameters go by name")
    return model.from_wire(raw_params or {})


def id_of(request: Any) -> object:
    """The request's id, or None if it has none that can be sent back."""
    found = request.get("id") if isinstance(request, dict) else None
    if isinstance(found, float):
        return found if math.isfinite(found) else None
    return found if type(found) in (str, int) and len(str(found)) <= MAX_ID_CHARS else None


def is_notification(request: Any) -> bool:
    return isinstance(request, dict) and "id" not in request


def result_reply(request_id: object, result: Result) -> bytes:
    body = result.__pydantic_serializer__.to_json(result, by_alias=True)
    return b'{"jsonrpc":"2.0","id":%b,"result":%b}\n' % (to_json(request_id), body)


def error_reply(request_id: object, error: errors.PinfoldError) -> bytes:
    wire = {**errors.error_to_wire(error), "message": str(error).encode(errors="replace").decode()}
    return to_json({"jsonrpc": "2.0", "id": request_id, "error": wire}) + b"\n"


def line_refusal(line: bytes, error: errors.PinfoldError) -> bytes:
    """For a line that was not parsed. It has the request's id if the line's start shows that."""
    if not isinstance(error, errors.ParseError):
        head = line[:HEAD_BYTES].removeprefix(_BOM).rstrip(b"0123456789+-.eE")  # half a number is another number
        for start in (head.partition(b'"params"')[0], head):
            with suppress(ValueError):
                if (request_id := id_of(from_json(start, allow_partial=True))) is not None:
                    return error_reply(request_id, error)
    return error_reply(None, error)


def _decode(line: bytes) -> Any:
    return from_json(line.removeprefix(_BOM), allow_inf_nan=False, cache_strings="keys")


def _has_half_a_pair(line: bytes) -> bool:
    """Whether a line that does not parse would do so without its escaped surrogates."""
    if not _SURROGATE.search(line):
        return False
    try:
        _decode(line.replace(b"\\ud", b"\\ue").replace(b"\\uD", b"\\ue"))
    except ValueError:
        return False
    return True


def _nests_too_deeply(line: bytes) -> bool:
    brackets = _without_strings(line).translate(None, _NOT_BRACKETS)[: 2 * MAX_LINE_VALUES]
    return max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets), default=0) > MAX_NESTING


def _count_values(line: bytes) -> int:
    """Counts a line's values without building them, and never too few: each follows a comma or an opening bracket."""

    def marks(text: bytes) -> int:
        return 1 + text.count(b",") + text.count(b"[") + text.count(b"{")

    count = marks(line)
    return count if count <= _FEW_VALUES else marks(_without_strings(line))


def _without_strings(line: bytes) -> bytes:
    most_quotes = 4 * MAX_LINE_VALUES  # a value and its name; past that, the rest counts as outside any string
    pieces = line.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', most_quotes)
    return b"".join(pieces[::2])
