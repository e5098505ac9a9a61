"""Carries connections to a loopback port of the sandbox over the stream, to the gateway."""

from __future__ import annotations

from pinfold.sandbox.guest import loop
from pinfold.sandbox.guest.link import own_servers, sockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pinfold.sandbox.guest.link.channels import Channel, Handler, Json, Link

_AGREED = b"HTTP/1.1 200 "

ports: set[int] = set()  # on which the guest itself listens


async def serve(link: Link, listener: sockets.Socket | None, port: int | Json) -> None:
    """`port` is one of the gateway's; or it stands for a port of the host, to which the proxy at `via` leads."""
    if listener is None:
        return
    ports.add(port if isinstance(port, int) else port["port"])
    if not isinstance(port, int):
        own_servers.forwarded.add((port["address"], port["port"]))
    while True:
        connection = await sockets.accept(listener)
        await link.wait_for_room()  # with no daemon, callers just wait for the next one
        if isinstance(port, int):
            link.open({"port": port}, _carry(connection))
        else:
            link.open({"port": port["via"]}, _tunnel(connection, port["to"].encode()))


def _carry(connection: sockets.Socket) -> Handler:
    async def carry(channel: Channel, _: Json) -> Json:
        handed_over = False

        async def send_out() -> None:
            nonlocal handed_over
            first = await loop.read(connection.fileno())
            handed_over = await own_servers.take(connection, first)
            if not handed_over:
                await channel.send(first)
                await channel.copy_from(connection.fileno())
            channel.send_eof()

        try:
            with loop.Task(send_out()):
                data = await channel.receive()
                if not handed_over:
                    await _bring_in(channel, connection, data)
        finally:
            connection.close()
        return {}

    return carry


def _tunnel(connection: sockets.Socket, destination: bytes) -> Handler:
    """Asks the proxy in the caller's place, so that any protocol works and the proxy still decides."""

    async def send_out(channel: Channel) -> None:
        await channel.copy_from(connection.fileno())
        channel.send_eof()

    async def tunnel(channel: Channel, _: Json) -> Json:
        try:
            await channel.send(b"CONNECT %b HTTP/1.1\r\nhost: %b\r\n\r\n" % (destination, destination))
            reply = b""
            while b"\r\n\r\n" not in reply and (data := await channel.receive()):
                reply += data
            if reply.startswith(_AGREED):
                with loop.Task(send_out(channel)):
                    await _bring_in(channel, connection, reply.partition(b"\r\n\r\n")[2] or await channel.receive())
        finally:
            connection.close()
        return {}

    return tunnel


async def _bring_in(channel: Channel, connection: sockets.Socket, data: bytes) -> None:
    while data:
        if not await loop.write(connection.fileno(), data):
            return
        data = await channel.receive()
    sockets.send_eof(connection)
    await channel.wait_closed()
