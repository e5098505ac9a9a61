"""What every transport must do."""

import asyncio

import anyio
import pytest

from pinfold.runtime import ConfigError, DeadlineError, TransportError
from support.nats import listen, until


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

    (cancelled := asyncio.Future()).cancel()
    transport.subscribe("in", lambda _: cancelled)  # awaiting it looks like being cancelled
    transport.subscribe("in", lambda _: 1 / 0)
    unsubscribe = transport.subscribe("in", once)
    await transport.publish("in", "1")
    await transport.publish("in", "2")
    await until(lambda: heard and caplog.text.count("A handler of in failed") == 4)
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
