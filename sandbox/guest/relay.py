"""Carries connections to a loopback port of the sandbox over the stream, to the gateway."""

from __future__ import annotations

from . import loop, sockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .channels import Channel, Handler, Json, Link


async def serve(link: Link, listener: sockets.Socket, port: int) -> None:
    while True:
        connection = await sockets.accept(listener)
        await link.wait_for_room()  # with no daemon, callers just wait for the next one
        link.open({"port": port}, _carry(connection))


def _carry(connection: sockets.Socket) -> Handler:
    async def carry(channel: Channel, _: Json) -> Json:
        async def send_out() -> None:
            await channel.copy_from(connection.fileno())
            channel.send_eof()

        try:
            with loop.Task(send_out()):
                while data := await channel.receive():
                    if not await loop.write(connection.fileno(), data):
                        return {}
                sockets.send_eof(connection)
                await channel.wait_closed()
        finally:
            connection.close()
        return {}

    return carry
