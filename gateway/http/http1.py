"""What both sides of a proxy share of HTTP/1.1. h11 reads and writes every message.

No message is passed on as it came: each is framed anew, so a peer that reads HTTP differently cannot find a second one
in it.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field

import anyio.lowlevel
import h11

from pinfold.contract.limits import KIB

MAX_HEAD_BYTES = 64 * KIB
CHUNKED = (b"transfer-encoding", b"chunked")
_CHUNKS_AT_ONCE = 256  # after so many, other tasks get a turn

Headers = Sequence[tuple[bytes, bytes]]
Fields = dict[bytes, bytes]


class NotHttp(Exception):
    """A message breaks the protocol. `status` is the answer that its sender should get."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Head:
    """The first line and the headers of a request or of a response."""

    method: bytes = b""
    target: bytes = b""
    status: int = 0
    headers: Headers = ()  # as they came
    fields: Fields = field(default_factory=dict)  # by their names in lower case, with repeats joined

    @classmethod
    def of(cls, message: h11.Request | h11.Response) -> "Head":
        fields: Fields = {}
        for name, value in message.headers:
            fields[name] = b", ".join(filter(None, (fields[name], value))) if name in fields else value
        headers = message.headers.raw_items()
        if isinstance(message, h11.Request):
            return cls(method=message.method, target=message.target, headers=headers, fields=fields)
        return cls(status=message.status_code, headers=headers, fields=fields)

    @property
    def length(self) -> int | None:
        stated = self.fields.get(b"content-length")
        return None if stated is None else int(stated)


def new_parser(role: type[h11.CLIENT] | type[h11.SERVER], received: bytes = b"") -> h11.Connection:
    """An h11 connection, for one request and its response."""
    http = h11.Connection(role, max_incomplete_event_size=MAX_HEAD_BYTES)
    if received:  # h11 takes no bytes for the end of the stream
        http.receive_data(received)
    return http


def next_event(http: h11.Connection) -> object:
    try:
        return http.next_event()
    except h11.RemoteProtocolError as error:
        raise NotHttp(f"{error!s:.200}", error.error_status_hint) from None


def encode(http: h11.Connection, *events: h11.Event) -> bytes:
    return b"".join(http.send(event) or b"" for event in events)


async def read_request(unread: bytes, receive: Callable[[], Awaitable[bytes]]) -> tuple[h11.Connection, Head]:
    """Reads the head of a hostile request. Returns it, with the parser that goes on to its body."""
    while not (unread := unread.lstrip(b"\r\n")):  # empty lines may come between requests
        unread = await receive()
    http, received = new_parser(h11.SERVER, unread), bytearray(unread)
    try:
        while (request := next_event(http)) is h11.NEED_DATA:
            received += (data := await receive())
            http.receive_data(data)
    except NotHttp:
        if not (head := _taken_head(http, received)):
            raise
        http = new_parser(h11.SERVER, _mended(head) + http.trailing_data[0])
        request = next_event(http)
    _taken_head(http, received)
    assert isinstance(request, h11.Request)
    return http, _checked(Head.of(request))


async def read_body(http: h11.Connection, receive: Callable[[], Awaitable[bytes]]) -> AsyncIterator[bytes]:
    """The rest of the peer's body. Chunks that came together are given together."""
    while http.their_state is h11.SEND_BODY:
        chunks: list[bytes] = []
        while len(chunks) < _CHUNKS_AT_ONCE and isinstance(event := next_event(http), h11.Data):
            chunks.append(event.data)
        if chunks:
            yield b"".join(chunks)
        if event is h11.NEED_DATA:
            http.receive_data(await receive())
        elif isinstance(event, h11.Data):
            await anyio.lowlevel.checkpoint()


def _taken_head(http: h11.Connection, received: bytearray) -> bytes:
    """The bytes that h11 took for a head. Its own size limit holds only while a head is incomplete."""
    size = len(received) - len(http.trailing_data[0])
    if size > MAX_HEAD_BYTES:
        raise NotHttp(f"its head has over {MAX_HEAD_BYTES // KIB} KiB", 431)
    return bytes(received[:size])


def _mended(head: bytes) -> bytes:
    """Mends two harmless faults for which h11 refuses a request: no Host, which we never use, and a padded length."""
    lines = head.split(b"\n")
    for number, line in enumerate(lines):
        name, _, value = line.partition(b":")
        if name.lower() == b"content-length" and (digits := value.strip(b" \t\r")).isdigit():
            lines[number] = b"%b: %b" % (name, digits.lstrip(b"0") or b"0")
    if not any(line.lower().startswith(b"host:") for line in lines):
        lines.insert(-2, b"Host:")
    return b"\n".join(lines)


def _checked(request: Head) -> Head:
    """Refuses what h11 allows, but the next server might read in another way."""
    if b"transfer-encoding" in request.fields and b"content-length" in request.fields:
        raise NotHttp("it has both Content-Length and Transfer-Encoding")
    if not request.method.isupper() or request.method == b"TRACK":  # some servers take `trace` or TRACK for TRACE
        raise NotHttp("its method is unknown")
    return request
