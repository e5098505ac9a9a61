import asyncio
import json
import shutil
import socket
import sys
from contextlib import asynccontextmanager

import anyio
import nats
import pytest

from pinfold.runtime import Agency, AgencyRuntime, AgentSpec, ConfigError, MockRunner, NatsTransport, TransportError
from pinfold.runtime.loop.trace import new_id
from pinfold.runtime.teams import nats_link
from support.nats import NatsServer, listen, until


@asynccontextmanager
async def administrator(server):
    async with await nats.connect(server.url) as client:
        yield client.jetstream()


def configured(folder, text):
    (folder / "conf").write_text(text)
    return NatsServer(folder, "-c", folder / "conf")


async def test_it_loses_nothing_over_a_restart(tmp_path):
    with NatsServer(tmp_path) as server:
        async with NatsTransport(server.url) as sender, NatsTransport(server.url) as receiver:
            await sender.publish("s", "early", message_id="first")
            heard = listen(receiver, "s", replay=True)
            await until(lambda: heard)
            server.kill()
            async with anyio.create_task_group() as group:
                group.start_soon(sender.publish, "s", "meanwhile")
                await anyio.wait_all_tasks_blocked()
                server.start()
            await sender.publish("s", "early again", message_id="first")
            await sender.publish("s", "late")
            await until(lambda: b"late" in heard)
            assert heard == [b"early", b"meanwhile", b"late"]


async def test_it_goes_on_when_the_server_has_lost_its_store(tmp_path):
    with NatsServer(tmp_path) as server:
        async with NatsTransport(server.url) as transport:
            heard = listen(transport, "s")
            await transport.publish("s", "old")
            await until(lambda: heard)
            server.kill()
            shutil.rmtree(tmp_path / "jetstream")
            server.start()
            await transport.publish("s", "new")
            await until(lambda: len(heard) == 2)
            assert heard == [b"old", b"new"]


async def test_it_names_what_is_wrong_with_the_server(tmp_path, caplog):
    with NatsServer(tmp_path, "--auth", "made-up", jetstream=False) as server:
        with pytest.raises(TransportError, match="Authorization") as refused:
            await NatsTransport(server.url.replace("//", "//wrong-token@")).__aenter__()
        assert "wrong-token" not in str(refused.value)
        async with anyio.create_task_group() as group:
            group.start_soon((opening := NatsTransport(server.url, token="made-up", timeout=600)).__aenter__)
            await until(lambda: "(JetStream does not answer; start the server with -js)" in caplog.text)
            opening._link._timeout = 0.2  # only now: connecting may be slow
            with pytest.raises(TransportError, match=r"JetStream on \(-js\)"):
                await opening._link.patiently(opening._link.stream_info)
            group.cancel_scope.cancel()
    with pytest.raises(TransportError, match="cannot connect"):
        await NatsTransport(server.url, timeout=0.2).__aenter__()
    assert sum("start the server with -js" in message for message in caplog.messages) == 1


async def test_it_says_at_once_why_it_waits_to_connect(caplog):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        where = f"127.0.0.1:{deaf.getsockname()[1]}"
        async with anyio.create_task_group() as group:
            group.start_soon(NatsTransport(f"nats://{where}", timeout=600).__aenter__)
            await until(lambda: f"Waiting up to 600 s for NATS at {where} (ConnectionRefusedError" in caplog.text)
            group.cancel_scope.cancel()


async def test_it_refuses_an_oversized_message_and_leaves_no_task(server):
    before = asyncio.all_tasks()
    async with NatsTransport(server.url) as transport:
        heard = listen(transport, "big")
        with pytest.raises(TransportError, match="max_payload"):
            await transport.publish("big", b"x" * 2**20)
        await transport.publish("big", largest := b"x" * (2**20 - 256))
        await until(lambda: heard)
        assert heard == [largest]
    await until(lambda: asyncio.all_tasks() <= before)
    with pytest.raises(TransportError, match="async with"):
        await transport.publish("big", "late")


def test_it_needs_an_address_and_its_extra(server, monkeypatch):
    for url in ["", None, [], "nats://", "host", "nats://host:port"]:
        with pytest.raises(ConfigError, match="address"):
            NatsTransport(url)
    with pytest.raises(ConfigError, match="tokn"):
        NatsTransport(server.url, tokn="x")
    monkeypatch.setitem(sys.modules, "nats.aio.client", None)
    with pytest.raises(ConfigError, match=r"extra 'nats'"):
        NatsTransport(server.url)


async def test_it_misses_nothing_new_when_the_server_has_lost_its_last_messages(tmp_path):
    store, synced = tmp_path / "jetstream", tmp_path / "synced"
    with NatsServer(tmp_path) as server:
        async with NatsTransport(server.url) as transport:
            await transport.publish("s", "before")
            heard, resume = [], anyio.Event()

            async def hear(message):
                heard.append(message.data)
                if message.data == b"lost":  # so that its number is taken again before the reader looks
                    await resume.wait()

            transport.subscribe("s", hear)
            await transport.publish("s", "kept")
            shutil.copytree(store, synced)
            await transport.publish("s", "lost")
            await until(lambda: b"lost" in heard)
            server.kill()
            shutil.rmtree(store)
            synced.rename(store)
            server.start()
            await transport.publish("s", "new")
            await transport.publish("s", "newer")
            resume.set()
            await until(lambda: b"newer" in heard)
            assert heard == [b"kept", b"lost", b"new", b"newer"]


async def test_it_outlives_its_consumer_and_leaves_none(server):
    async with administrator(server) as jetstream:
        async with NatsTransport(server.url, stream=(stream := new_id())) as transport:
            heard = listen(transport, "s")
            await transport.publish("s", "first")
            await until(lambda: heard)
            [consumer] = await jetstream.consumers_info(stream)
            await jetstream.delete_consumer(stream, consumer.name)  # as when a handler is slow
            await transport.publish("s", "second")
            await until(lambda: len(heard) > 1)
        assert (heard, await jetstream.consumers_info(stream)) == ([b"first", b"second"], [])


async def test_it_outlives_a_fetch_that_nats_py_cancels(server):
    """It does so when the connection drops in one particular turn of the event loop."""
    async with NatsTransport(server.url, stream=new_id()) as transport:
        heard, subscriptions = listen(transport, "s"), transport._link.client._subs.values()

        def fetches():
            return [call for each in subscriptions for call in (each._pending_next_msgs_calls or {}).values()]

        await until(lambda: any(call.cancel() for call in fetches()))
        await transport.publish("s", "after")
        await until(lambda: heard)
        assert heard == [b"after"]


@pytest.mark.parametrize(
    "wrong", [{"subjects": ["{}.other"]}, {"subjects": ["{}.>"]}, {"retention": "interest"}, {"retention": "workqueue"}]
)
async def test_it_refuses_a_stream_that_would_lose_messages(server, wrong):
    stream = new_id()
    subjects = [each.format(stream) for each in wrong.get("subjects", ["{}.message.>"])]
    async with administrator(server) as jetstream:
        await jetstream.add_stream(name=stream, **wrong | {"subjects": subjects})
    with pytest.raises(TransportError, match="name another stream"):
        await NatsTransport(server.url, stream=stream).__aenter__()


async def test_it_says_so_when_it_gets_no_consumer(server):
    stream = new_id()
    async with administrator(server) as jetstream:
        await jetstream.add_stream(name=stream, subjects=[f"{stream}.message.>"], max_consumers=1)
        await jetstream.add_consumer(stream, durable_name="other")
    async with NatsTransport(server.url, stream=stream) as transport:
        transport._link._timeout = 1  # only now: connecting may be slow
        listen(transport, "s")
        with pytest.raises(TransportError, match=r"cannot subscribe to s: .*too many consumers"):
            await transport.publish("s", "unheard")


async def test_it_names_a_missing_permission_and_a_revoked_login(tmp_path):
    users = 'authorization {users: [{user: u, password: %s, permissions: {publish: {deny: "pinfold.message.x"}}}]}'
    with configured(tmp_path, users % "made-up") as server:
        async with NatsTransport(server.url, user="u", password="made-up", timeout=600) as transport:
            with pytest.raises(TransportError, match=r"permissions violation .*pinfold\.message\.x.*allow this user"):
                await transport.publish("x", "")
            listen(transport, "y")
            await transport.publish("y", "")
            (tmp_path / "conf").write_text(users % "changed")
            server.reload()
            await until(lambda: not transport._readers)
            with pytest.raises(TransportError, match=r"ended the connection .*authorization"):
                await transport.publish("y", "")


async def test_a_team_stops_waiting_for_a_member_elsewhere_when_its_login_is_revoked(tmp_path):
    users = "authorization {users: [{user: u, password: %s}]}"
    agency = Agency("team", [AgentSpec("lead", is_coordinator=True), AgentSpec("worker")])
    with configured(tmp_path, users % "made-up") as server:
        async with (
            NatsTransport(server.url, user="u", password="made-up") as transport,
            AgencyRuntime(agency, MockRunner(), "run", transport=transport, roles=["lead"], lost_after=0.4) as team,
        ):
            await team.inject("worker", "go")
            (tmp_path / "conf").write_text(users % "changed")
            server.reload()
            with pytest.raises(TransportError, match=r"ended the connection .*authorization"):
                await team.wait()


async def test_it_waits_for_a_server_that_is_busy(tmp_path):
    """JetStream's answers are scripted: no server is busy on demand."""
    config = {"name": "pinfold", "subjects": ["pinfold.message.>"], "retention": "limits"}
    state = dict.fromkeys(("messages", "bytes", "first_seq", "last_seq", "consumer_count"), 0)
    answers = [
        {"error": {"code": 503, "err_code": 10008, "description": "JetStream system temporarily unavailable"}},
        {"config": config, "state": state},
        {"error": {"code": 429, "err_code": 10167, "description": "too many requests"}},
        {"stream": "pinfold", "seq": 1},
    ]

    async def answer(request):
        await request.respond(json.dumps(answers.pop(0)).encode())

    with NatsServer(tmp_path, jetstream=False) as server:
        async with await nats.connect(server.url) as scripted:
            for subject in "$JS.API.>", "pinfold.>":
                await scripted.subscribe(subject, cb=answer)
            await scripted.flush()
            async with NatsTransport(server.url) as transport:
                await transport.publish("s", "")
    assert answers == []


async def test_it_notices_a_silent_server_within_its_timeout(server):
    async with NatsTransport(server.url, timeout=60) as transport:
        options = transport._link.client.options
        assert options["ping_interval"] * (options["max_outstanding_pings"] + 1) <= 30


async def test_it_names_an_old_server_and_a_missing_library(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "nkeys", None)
    with pytest.raises(ConfigError, match="pip install nkeys"):
        await NatsTransport(server.url, user_credentials="user.creds").__aenter__()
    monkeypatch.setattr(nats_link, "_OLDEST_SERVER", (99, 0))
    with pytest.raises(TransportError, match=r"is version 2\.\d+; use 99\.0 or later"):
        await NatsTransport(server.url).__aenter__()
