import asyncio
import shutil
import sys

import anyio
import pytest

from pinfold.runtime import ConfigError, DeadlineError, InProcessTransport, NatsTransport, TransportError
from pinfold.runtime.loop.trace import new_id
from support.nats import NatsServer, until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as running:
        yield running


@pytest.fixture(params=["in-process", "nats"])
async def transport(request, server):
    if request.param == "in-process":
        yield InProcessTransport()
    else:
        async with NatsTransport(server.url, stream=new_id()) as opened:
            yield opened


def listen(transport, pattern, **options):
    heard = []
    transport.subscribe(pattern, lambda message: heard.append(message.data), **options)
    return heard


async def test_wildcards(transport):
    subjects = ["a", "a.b", "a.b.c", "a.ü.c", "ab.c"]
    expected = {
        "a": ["a"],
        "*": ["a"],
        "a.*": ["a.b"],
        "a.>": ["a.b", "a.b.c", "a.ü.c"],
        "a.*.c": ["a.b.c", "a.ü.c"],
        "*.*.>": ["a.b.c", "a.ü.c"],
        ">": subjects,
    }
    heard = {pattern: [] for pattern in expected}
    for pattern, into in heard.items():
        transport.subscribe(pattern, lambda message, into=into: into.append(message.subject))
    for subject in subjects * 2:
        await transport.publish(subject, b"")
    await until(lambda: all(len(heard[pattern]) >= 2 * len(expected[pattern]) for pattern in expected))
    assert heard == {pattern: wanted * 2 for pattern, wanted in expected.items()}


async def test_bytes_arrive_whole_and_in_order_from_the_subscription_on(transport):
    await transport.publish("s", "before")
    heard = listen(transport, "s")
    sent = [bytes(range(256)), b"", b"\r\nPUB x 0\r\n", b"x" * 500_000, *(b"%d" % n for n in range(50))]
    for data in [*sent, "日本語"]:
        await transport.publish("s", data)
    await until(lambda: len(heard) > len(sent))
    assert heard == [*sent, "日本語".encode()]


async def test_repeats_are_dropped_by_id_alone(transport):
    heard = listen(transport, "*")
    odd = "é\r\nHeader: x"
    for subject, data, message_id in [("s", "1", odd), ("s", "2", odd), ("t", "3", odd), *[("s", "4", None)] * 2]:
        await transport.publish(subject, data, message_id=message_id)
    await until(lambda: len(heard) >= 4)
    assert heard == [b"1", b"3", b"4", b"4"]


async def test_a_handler_may_fail_publish_and_unsubscribe(transport, caplog):
    heard, calls = listen(transport, "out"), []

    async def once(message):
        calls.append(message.data)
        unsubscribe()
        await transport.publish("out", b"passed on")

    transport.subscribe("in", lambda _: 1 / 0)
    unsubscribe = transport.subscribe("in", once)
    await transport.publish("in", "1")
    await transport.publish("in", "2")
    await until(lambda: heard and caplog.text.count("A handler of in failed") == 2)
    assert (calls, heard) == ([b"1"], [b"passed on"])


async def test_requests(transport):
    transport.subscribe("ask.*", lambda _: anyio.sleep(0))
    transport.subscribe("ask.upper", lambda message: message.respond(message.data.upper()))
    assert await transport.request("ask.upper", "abc", timeout=30) == b"ABC"
    with pytest.raises(DeadlineError, match=r"ask\.other"):
        await transport.request("ask.other", "abc", timeout=0.05)
    with pytest.raises(TransportError, match="nobody subscribes"):
        await transport.request("elsewhere", "abc", timeout=30)


async def test_bad_input_is_refused(transport):
    for subject in ["", "a..b", "a.", "a b", "a\r\nPUB", "a\t", "a*", "a.>.b", "\ud800", "x" * 2000, None]:
        with pytest.raises(ConfigError):
            transport.subscribe(subject, print)
        with pytest.raises(ConfigError):
            await transport.publish(subject, b"")
    with pytest.raises(ConfigError, match="wildcard"):
        await transport.publish("a.*", b"")
    with pytest.raises(ConfigError, match="bytes or text"):
        await transport.publish("a", {"x": 1})


async def test_nats_loses_nothing_over_a_restart(tmp_path):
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


async def test_nats_goes_on_when_the_server_has_lost_its_store(tmp_path):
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


async def test_nats_names_what_is_wrong_with_the_server(tmp_path):
    with NatsServer(tmp_path, "--auth", "made-up", jetstream=False) as server:
        with pytest.raises(TransportError, match="Authorization") as refused:
            await NatsTransport(server.url.replace("//", "//wrong-token@")).__aenter__()
        assert "wrong-token" not in str(refused.value)
        with pytest.raises(TransportError, match="JetStream"):
            await NatsTransport(server.url, token="made-up", timeout=2).__aenter__()
    with pytest.raises(TransportError, match="cannot connect"):
        await NatsTransport(server.url, timeout=0.2).__aenter__()


async def test_nats_refuses_an_oversized_message_and_leaves_no_task(server):
    before = asyncio.all_tasks()
    async with NatsTransport(server.url) as transport:
        heard = listen(transport, "big")
        with pytest.raises(TransportError, match="max_payload"):
            await transport.publish("big", b"x" * 2**20)
        await transport.publish("big", "small")
        await until(lambda: heard)
    await until(lambda: asyncio.all_tasks() <= before)
    with pytest.raises(TransportError, match="async with"):
        await transport.publish("big", "late")


def test_nats_needs_an_address_and_its_extra(server, monkeypatch):
    for url in ["", None, [], "nats://", "host", "nats://host:port"]:
        with pytest.raises(ConfigError, match="address"):
            NatsTransport(url)
    with pytest.raises(ConfigError, match="tokn"):
        NatsTransport(server.url, tokn="x")
    monkeypatch.setitem(sys.modules, "nats.aio.client", None)
    with pytest.raises(ConfigError, match=r"pinfold\[nats\]"):
        NatsTransport(server.url)
