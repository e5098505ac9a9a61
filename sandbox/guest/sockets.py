"""The few socket calls that the guest needs, on the C module: `socket` itself takes milliseconds to import."""

from __future__ import annotations

import _socket

from . import loop

Socket = _socket.socket


def listen_unix(address: str) -> Socket:
    return _listen(Socket(_socket.AF_UNIX), address)


def listen_loopback(port: int) -> Socket:
    listener = Socket(_socket.AF_INET)
    listener.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)  # its connections inherit this
    return _listen(listener, ("127.0.0.1", port))


def inherit(fd: int) -> Socket:
    listener = Socket(fileno=fd)
    listener.setblocking(False)
    return listener


async def accept(listener: Socket) -> Socket:
    while True:
        await loop.readable(listener.fileno())
        try:
            fd, _ = listener._accept()  # type: ignore[attr-defined]
        except OSError:  # the caller has gone, or we are out of descriptors
            await loop.sleep(0.05)
        else:
            return inherit(fd)


def send_eof(connection: Socket) -> None:
    try:
        connection.shutdown(_socket.SHUT_WR)
    except OSError:
        pass


def _listen(listener: Socket, address: str | tuple[str, int]) -> Socket:
    listener.bind(address)
    listener.listen(1024)
    listener.setblocking(False)
    return listener
