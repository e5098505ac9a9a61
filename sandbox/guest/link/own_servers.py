"""Keeps a request for one of the sandbox's own servers from the proxy.

Runtimes disagree on what `no_proxy` can say, and few take a range of addresses. So a request that was meant for the
proxy is passed straight to its server, if that listens in the sandbox.
"""

from __future__ import annotations

from pinfold.sandbox.guest import loop
from pinfold.sandbox.guest.link import sockets

_OWN_NAMES = (b"localhost", b"sandbox", b"0.0.0.0", b"[::]")
_MAX_HEAD_BYTES = 64 * 1024

forwarded: set[tuple[str, int]] = set()  # where the guest itself listens, in place of the host


async def take(caller: sockets.Socket, first: bytes) -> bool:
    """Given the first bytes of a connection to the proxy, says whether it is now served here."""
    words = first.partition(b"\r\n")[0].split(b" ")
    if len(words) != 3:
        return False
    method, target, version = words
    if method == b"CONNECT":
        authority, request_line = target, None
    elif target.startswith(b"http://"):
        authority, _, path = target[len(b"http://") :].partition(b"/")
        request_line = b"%b /%b %b" % (method, path, version)
    else:
        return False
    for address in _own_addresses(authority.lower()):
        if server := await sockets.dial(*address):
            loop.Task(_serve(sockets.duplicate(caller), server, first, request_line))
            return True
    return False


def _own_addresses(authority: bytes) -> list[tuple[str, int]]:
    host, _, port = authority.rpartition(b":")
    if not port.isdigit():
        host, port = authority, b"80"
    parts = host.split(b".")
    if host in _OWN_NAMES or host.endswith(b".localhost"):
        addresses = ["127.0.0.1", "::1"]
    elif host == b"[::1]":
        addresses = ["::1"]
    elif len(parts) == 4 and parts[0] == b"127" and all(_is_number(part, 255) for part in parts):
        addresses = [".".join(str(int(part)) for part in parts)]
    else:
        return []
    if not _is_number(port, 65535):
        return []
    return [(address, int(port)) for address in addresses if (address, int(port)) not in forwarded]


def _is_number(text: bytes, most: int) -> bool:
    return text.isdigit() and len(text) <= 5 and int(text) <= most


async def _serve(caller: sockets.Socket, server: sockets.Socket, received: bytes, request_line: bytes | None) -> None:
    try:
        while b"\r\n\r\n" not in received:
            if len(received) > _MAX_HEAD_BYTES or not (data := await loop.read(caller.fileno())):
                return
            received += data
        head, _, rest = received.partition(b"\r\n\r\n")
        if request_line is None:
            await loop.write(caller.fileno(), b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            rest = b"\r\n".join([request_line, *_headers_for_server(head), b"", rest])
        with loop.Task(_copy(rest, caller, server)):
            await _copy(b"", server, caller)
    finally:
        caller.close()
        server.close()


def _headers_for_server(head: bytes) -> list[bytes]:
    """The connection is to close, since the caller would send its next request on it, whatever the host."""
    lines = [line for line in head.split(b"\r\n")[1:] if not line.lower().startswith(b"proxy-")]
    if any(line.lower().startswith(b"upgrade:") for line in lines):
        return lines
    return [*(line for line in lines if not line.lower().startswith(b"connection:")), b"Connection: close"]


async def _copy(data: bytes, source: sockets.Socket, sink: sockets.Socket) -> None:
    while await loop.write(sink.fileno(), data) and (data := await loop.read(source.fileno())):
        pass
    sockets.send_eof(sink)
