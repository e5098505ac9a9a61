"""A guest that says hello, and then answers only some calls."""

import json
import socket
from contextlib import asynccontextmanager

import anyio
import pytest

from pinfold.common.stream import SocketStream
from pinfold.sandbox.guest.link import frames
from pinfold.sandbox.link import connection
from pinfold.sandbox.link.channels import GuestMisbehaved

TOKEN = "ab" * 32
PATIENCE = 0.5


class Host:
    """As a backend. It is out of reach until `reachable` is set."""

    def __init__(self, tasks):
        self.tasks, self.reachable = tasks, True

    async def connect(self, name):
        if not self.reachable:
            raise connection.Unreachable("the network is down")
        ours, theirs = socket.socketpair()
        self.tasks.start_soon(self._be_the_guest, await SocketStream.open(sock=theirs))
        return await SocketStream.open(sock=ours)

    async def _be_the_guest(self, stream):
        decoder = frames.Decoder(frames.daemon_marker(TOKEN), frames.NONCE_LENGTH)
        async with stream:
            async for data in stream:
                for kind, number, payload in decoder.feed(data):
                    if kind == frames.HELLO:
                        await stream.send(frames.guest_marker(TOKEN, payload) + b"%04d" % frames.VERSION)
                    elif kind == frames.OPEN and json.loads(payload)["call"] == "ping":
                        await stream.send(frames.encode(frames.CLOSE, number, b'{"result": {"pong": 1}}'))


@asynccontextmanager
async def connected(monkeypatch, reachable=True):
    monkeypatch.setattr(connection, "_ANSWER_SECONDS", PATIENCE)
    async with anyio.create_task_group() as tasks:
        host = Host(tasks)
        host.reachable = reachable
        sandbox = connection.GuestConnection(host, "name", TOKEN)
        tasks.start_soon(sandbox.stay_connected, None)
        yield host, sandbox
        tasks.cancel_scope.cancel()


async def test_an_unanswered_call_costs_the_guest_its_sandbox(monkeypatch):
    async with connected(monkeypatch) as (_, sandbox):
        with pytest.raises(GuestMisbehaved, match="did not answer"):
            await sandbox.call("ignored")
        assert isinstance(sandbox.loss, GuestMisbehaved)


async def test_a_call_with_no_deadline_does_not(monkeypatch):
    async with connected(monkeypatch) as (_, sandbox):
        assert await sandbox.call("ping") == {"pong": 1}
        with anyio.move_on_after(2.2 * PATIENCE):
            await sandbox.wait_for("ignored", {})
        assert await sandbox.call("ping") == {"pong": 1}


async def test_nor_does_time_out_of_reach(monkeypatch):
    async with connected(monkeypatch, reachable=False) as (host, sandbox):

        async def mend_the_network():
            await anyio.sleep(2.2 * PATIENCE)
            host.reachable = True

        host.tasks.start_soon(mend_the_network)
        assert await sandbox.call("ping") == {"pong": 1}
