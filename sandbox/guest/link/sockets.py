"""Sockets that never block the guest's loop."""

from __future__ import annotations

import errno
import os
import socket

from pinfold.sandbox.guest import loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import overload

    from pinfold.sandbox.guest.link.channels import Json

Socket = socket.socket

if TYPE_CHECKING:

    @overload
    def listen_loopback(port: int) -> Socket: ...
    @overload
    def listen_loopback(port: Json) -> Socket | None: ...


def listen_loopback(port: int | Json) -> Socket | None:
    """None for a port of the host that cannot be had here: a privileged one, or one of IPv6 where that is off."""
    if isinstance(port, int):
        return _listen(_tcp("127.0.0.1"), ("127.0.0.1", port))
    try:
        return _listen(_tcp(port["address"]), (port["address"], port["port"]))
    except OSError:
        return None


def listen_unix(address: str) -> Socket:
    return _listen(Socket(socket.AF_UNIX), address)


async def dial(address: str, port: int) -> Socket | None:
    """None if nothing listens at this address of the sandbox."""
    try:
        connection = _tcp(address)
    except OSError:
        return None
    connection.setblocking(False)
    # On loopback the answer is there at once, unless the server's queue is full.
    while (result := connection.connect_ex((address, port))) in (errno.EINPROGRESS, errno.EALREADY):
        await loop.sleep(0 if result == errno.EINPROGRESS else 0.05)
    if result in (0, errno.EISCONN):
        return connection
    connection.close()
    return None


def duplicate(connection: Socket) -> Socket:
    return inherit(os.dup(connection.fileno()))


def inherit(fd: int) -> Socket:
    listener = Socket(fileno=fd)
    listener.setblocking(False)
    return listener


async def accept(listener: Socket) -> Socket:
    while True:
        await loop.readable(listener.fileno())
        try:
            connection, _ = listener.accept()
        except OSError:  # the caller has gone, or we are out of descriptors
            await loop.sleep(0.05)
        else:
            connection.setblocking(False)
            return connection


def send_eof(connection: Socket) -> None:
    try:
        connection.shutdown(socket.SHUT_WR)
    except OSError:
        pass


def _tcp(address: str) -> Socket:
    made = Socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # a listener's connections inherit this
    return made


def _listen(listener: Socket, address: str | tuple[str, int]) -> Socket:
    listener.bind(address)
    listener.listen(1024)
    listener.setblocking(False)
    return listener
