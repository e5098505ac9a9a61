"""Carries a connection from the host to a server that listens on the sandbox's loopback."""

from __future__ import annotations

from pinfold.sandbox.guest import loop
from pinfold.sandbox.guest.errors import Refusal
from pinfold.sandbox.guest.link import relay, sockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pinfold.sandbox.guest.link.channels import Channel, Json


async def check(_: Channel, request: Json) -> Json:
    """The guest's own ports lead to the model and to the allowed hosts, which are not for all the host's users."""
    if request["port"] in relay.ports:
        raise Refusal("invalid_params", f"port {request['port']} is Pinfold's own way out of the sandbox; use another")
    return {}


async def connect(channel: Channel, request: Json) -> Json:
    """Ends when both directions have."""
    await check(channel, request)
    server = await sockets.dial("127.0.0.1", request["port"]) or await sockets.dial("::1", request["port"])
    if server is None:
        raise Refusal("not_found", f"nothing listens on port {request['port']}")
    fd, all_sent, ended = server.fileno(), False, loop.Signal()

    async def send_out() -> None:
        nonlocal all_sent
        await channel.copy_from(fd)
        channel.send_eof()
        all_sent = True
        ended.notify()

    try:
        with loop.Task(send_out()):
            while (data := await channel.receive()) and await loop.write(fd, data):
                pass
            sockets.send_eof(server)
            while not all_sent:
                await ended.wait()
    finally:
        server.close()
    return {}
