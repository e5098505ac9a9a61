"""Reads and writes HTTP/1.1 messages. No I/O.

llhttp parses heads and chunks; h11 would add half a millisecond to each model call. No message is passed on as it came:
each is framed anew, so a peer that reads HTTP differently cannot find a second one in it.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import httptools

from pinfold.contract.limits import KIB

MAX_HEAD_BYTES = 64 * KIB
CHUNKED = (b"transfer-encoding", b"chunked")
LAST_CHUNK = b"0\r\n\r\n"

Headers = Sequence[tuple[bytes, bytes]]
Fields = dict[bytes, bytes]

# llhttp does not say where in its input a head or a body has ended, so it gets no more than up to where one can.
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_END_OF_CHUNKS = re.compile(rb"\n\r\n")


class NotHttp(Exception):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Head:
    """Of a request or of a response."""

    method: bytes = b""
    target: bytes = b""
    status: int = 0
    headers: list[tuple[bytes, bytes]] = field(default_factory=list)  # as they came
    fields: Fields = field(default_factory=dict)  # by their names in lower case, with repeats joined
    is_old: bool = False  # its sender knows no chunks
    keeps_open: bool = False

    @property
    def length(self) -> int | None:
        stated = self.fields.get(b"content-length")
        return None if stated is None else int(stated.lstrip(b"0") or 0)  # `int` takes only so many digits


def has_body(method: bytes, status: int) -> bool:
    """Of the response to such a request."""
    return not (method == b"HEAD" or status < 200 or status in (204, 304) or (method == b"CONNECT" and status < 300))


def encode_head(first_line: bytes, headers: Headers) -> bytes:
    head = b"\r\n".join([first_line, *map(b": ".join, headers), b"\r\n"])
    if not head.count(b"\r") == head.count(b"\n") == len(headers) + 2:
        raise NotHttp("a header or an address has a line break")
    return head


def encode_chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


class _HeadParser:
    def __init__(self, of_response: bool) -> None:
        self.head = Head()
        self.is_done = False
        self._size = 0
        self._last_cr = b""
        self._llhttp = (httptools.HttpResponseParser if of_response else httptools.HttpRequestParser)(self)
        # Servers do fold lines, put odd bytes in cookies, and state a length beside their chunks.
        self._llhttp.set_dangerous_leniencies(lenient_headers=of_response, lenient_chunked_length=of_response)

    def feed(self, piece: bytearray) -> None:
        """Lines may end in a bare line feed, as when they are typed."""
        self._size += len(piece)
        if self._size > MAX_HEAD_BYTES:
            raise NotHttp(f"its head has over {MAX_HEAD_BYTES // KIB} KiB", 431)
        text, self._last_cr = self._last_cr + piece.removesuffix(b"\r"), b"\r" * piece.endswith(b"\r")
        _feed(self._llhttp, text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))

    def on_url(self, part: bytes) -> None:
        self.head.target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        fields, value = self.head.fields, value.rstrip(b" \t")
        self.head.headers.append((name, value))
        name = name.lower()
        fields[name] = b"%b, %b" % (fields[name], value) if name in fields else value

    def on_headers_complete(self) -> None:
        head, llhttp, self.is_done = self.head, self._llhttp, True
        if isinstance(llhttp, httptools.HttpRequestParser):
            head.method = llhttp.get_method()
        else:
            head.status = llhttp.get_status_code()
        head.is_old = llhttp.get_http_version() != "1.1"
        head.keeps_open = llhttp.should_keep_alive() and not head.is_old


class _ChunkParser:
    """Apart from the head's, which reads no body after an offer to upgrade. It drops trailers."""

    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self.on_body = self.parts.append
        self.is_done = False
        self.llhttp = httptools.HttpResponseParser(self)
        self.llhttp.set_dangerous_leniencies(lenient_spaces_after_chunk_size=True)
        self.llhttp.feed_data(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")

    def on_message_complete(self) -> None:
        self.is_done = True


class Reader:
    """One direction of a connection. Add to `unread`; take a head, then its body while `in_body`."""

    def __init__(self) -> None:
        self.unread = bytearray()
        self._head: _HeadParser | None = None
        self._chunks: _ChunkParser | None = None
        self._left: int | None = 0  # of a body without chunks; None if it lasts as long as the connection

    @property
    def in_body(self) -> bool:
        return self._chunks is not None or self._left != 0

    def head(self, answering: bytes | None = None) -> Head | None:
        """The next request's, or that of a response to the method given. None until it is all there."""
        parser = self._head = self._head or _HeadParser(of_response=answering is not None)
        for piece in self._pieces(_END_OF_HEAD, parser):
            parser.feed(piece)
        if not parser.is_done:
            return None
        self._head, head = None, parser.head
        if answering is None or has_body(answering, head.status):
            self._expect_body(head, 0 if answering is None else None)
        return head

    def body(self) -> bytes:
        """All of it that has come since the last time."""
        if chunks := self._chunks:
            for piece in self._pieces(_END_OF_CHUNKS, chunks):
                _feed(chunks.llhttp, piece)
            data = b"".join(chunks.parts)
            chunks.parts.clear()
            self._chunks = None if chunks.is_done else chunks
            return data
        data = bytes(self.unread[: self._left])
        del self.unread[: self._left]
        self._left = None if self._left is None else self._left - len(data)
        return data

    def close(self) -> None:
        """The connection has ended."""
        if self._left is not None:
            raise NotHttp("it was cut short")
        self._left = 0

    def _expect_body(self, head: Head, unstated: int | None) -> None:
        if (coding := head.fields.get(b"transfer-encoding")) is None:
            self._left = unstated if head.length is None else head.length
        elif coding.lower() == b"chunked":
            self._chunks = _ChunkParser()
        else:
            raise NotHttp("its Transfer-Encoding is not 'chunked'", 501)

    def _pieces(self, end: re.Pattern[bytes], parser: _HeadParser | _ChunkParser) -> Iterator[bytearray]:
        unread, taken = self.unread, 0
        stop = unread.find(b"\n", 0, 2) + 1  # an end may have begun in what came before
        while taken < len(unread) and not parser.is_done:
            if stop == taken:
                stop = found.end() if (found := end.search(unread, max(taken - 1, 0))) else len(unread)
            yield unread[taken:stop]
            taken = stop
        del unread[:taken]


def _feed(llhttp: httptools.HttpRequestParser | httptools.HttpResponseParser, data: bytes | bytearray) -> None:
    try:
        with suppress(httptools.HttpParserUpgrade):
            llhttp.feed_data(data)
    except httptools.HttpParserError as error:
        raise NotHttp(str(error)) from None
