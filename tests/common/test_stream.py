import socket

import anyio
import pytest

from pinfold.common.stream import SocketStream

MUCH = bytes(range(256)) * 16384


async def pair():
    return [await SocketStream.open(sock=end) for end in socket.socketpair()]


async def test_a_sender_waits_for_a_slow_reader_and_nothing_is_lost():
    near, far = await pair()
    sent = anyio.Event()

    async def send():
        await near.send(MUCH)
        sent.set()
        await near.send_eof()

    async with near, far, anyio.create_task_group() as tasks:
        tasks.start_soon(send)
        for _ in range(200):  # more turns of the loop than reading it all would take
            await anyio.lowlevel.checkpoint()
        assert not sent.is_set()
        assert b"".join([data async for data in far]) == MUCH
        await far.send(b"after the other half has closed")
        assert await near.receive() == b"after the other half has closed"


async def test_a_waiting_sender_learns_that_its_peer_has_gone():
    near, far = await pair()
    async with near, anyio.create_task_group() as tasks:
        tasks.start_soon(far.aclose)
        with pytest.raises(anyio.BrokenResourceError):
            await near.send(MUCH)


async def test_what_came_before_a_reset_is_received():
    ours, theirs = socket.socketpair()
    async with await SocketStream.open(sock=ours) as stream:
        await stream.send(b"never read")
        assert stream.is_quiet()
        with theirs:
            theirs.send(b"answer")
        assert not stream.is_quiet()
        assert await stream.receive() == b"answer"
        with pytest.raises(anyio.BrokenResourceError):
            await stream.receive()
