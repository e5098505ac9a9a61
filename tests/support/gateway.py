"""Loopback servers and a recording account, for the tests of both proxies."""

import json
import ssl
import subprocess
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field

import anyio
from anyio.abc import ByteStream, SocketAttribute
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.tls import TLSStream

from pinfold.contract.settings import ModelApi

KEY = "sk-made/up+key_0123456789"
CLOSED = (anyio.EndOfStream, anyio.IncompleteRead, anyio.BrokenResourceError, OSError)
SSE_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"


@asynccontextmanager
async def listening(serve):
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener, anyio.create_task_group() as group:
        group.start_soon(listener.serve, serve)
        yield listener.extra(SocketAttribute.local_port)
        group.cancel_scope.cancel()


@dataclass
class Seen:
    line: str
    headers: dict
    body: bytes


class Origin:
    """Answers each connection with the next reply, the last for good: bytes, or an async function of the stream."""

    def __init__(self, *replies, tls=None):
        self.replies = list(replies)
        self.seen = []
        self.tls = tls

    async def serve(self, stream):
        with suppress(*CLOSED):
            async with stream:
                if self.tls:
                    stream = await TLSStream.wrap(stream, ssl_context=self.tls, standard_compatible=False)
                reader = BufferedByteReceiveStream(stream)
                line, *fields = (await reader.receive_until(b"\r\n\r\n", 10**6)).decode("latin-1").split("\r\n")
                headers = {name.lower(): value for name, _, value in (each.partition(": ") for each in fields)}
                if "transfer-encoding" in headers:
                    body = await reader.receive_until(b"0\r\n\r\n", 10**6)
                else:
                    body = await reader.receive_exactly(int(headers.get("content-length", 0)))
                self.seen.append(Seen(line, headers, body))
                reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
                await (stream.send(reply) if isinstance(reply, bytes) else reply(stream))


def http(status, body=b"", **headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    fields = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {len(body)}\r\n{fields}\r\n".encode() + body


def sse(*events):
    names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    return "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True)).encode()


async def read_until(stream, wanted=None):
    """Reads until `wanted` has come, or else to the end."""
    data = b""
    with anyio.fail_after(20), suppress(*CLOSED):
        while wanted is None or wanted not in data:
            data += await stream.receive()
    return data


async def exchange(port, request, until=None):
    async with await anyio.connect_tcp("127.0.0.1", port) as stream:
        await stream.send(request)
        return await read_until(stream, until)


async def eventually(condition):
    with anyio.fail_after(10):
        while not condition():
            await anyio.sleep(0.005)


def tunnel_to(port):
    """A reply that agrees to a CONNECT and leads it to a loopback port, whatever it named."""

    async def reply(near):
        async def copy(source, sink):
            with suppress(*CLOSED):
                async for data in source:
                    await sink.send(data)
            group.cancel_scope.cancel()

        await near.send(b"HTTP/1.1 200 OK\r\n\r\n")
        async with await anyio.connect_tcp("127.0.0.1", port) as far, anyio.create_task_group() as group:
            group.start_soon(copy, near, far)
            group.start_soon(copy, far, near)

    return reply


def private_authority(folder):
    """A self-signed certificate for `site.test` and 127.0.0.1: its file, and a server's context."""
    certificate, key = folder / "ca.pem", folder / "ca.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site.test -addext"
    names = "subjectAltName=DNS:site.test,IP:127.0.0.1"
    subprocess.run([*command.split(), names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return str(certificate), context


class Replay(ByteStream):
    """A peer that sends the given pieces, then hangs up."""

    def __init__(self, pieces):
        self.pieces = [piece for piece in pieces if piece]
        self.received = b""
        self.closed = False

    async def receive(self, max_bytes=65536):
        if not self.pieces:
            for _ in range(30):  # lets the work that needs no I/O finish first
                await anyio.lowlevel.checkpoint()
            raise anyio.EndOfStream
        return self.pieces.pop(0)

    async def send(self, item):
        self.received += item

    async def send_eof(self):
        pass

    async def aclose(self):
        self.closed = True


@dataclass
class Ledger:
    """An account that records what it is told."""

    api: ModelApi
    token_cap: int | None = None
    seconds: float = 30
    beats: int = 0
    asked: list = field(default_factory=list)
    started: list = field(default_factory=list)
    ended: list = field(default_factory=list)
    warnings: list = field(default_factory=list)
    failures: list = field(default_factory=list)
    failed_calls: list = field(default_factory=list)
    open_calls: set = field(default_factory=set)
    worst_cases: list = field(default_factory=list)
    turn: anyio.Lock = field(default_factory=anyio.Lock)
    folder: object = None

    async def credentials(self):
        return self.api

    @asynccontextmanager
    async def reserve(self, worst_case):
        """Under a cap, one call at a time."""
        self.worst_cases.append(worst_case())
        async with nullcontext() if self.token_cap is None else self.turn:
            yield

    def admit(self, model, priced, from_subagent):
        self.asked.append((model, priced))
        spent = sum(usage.input_tokens + usage.output_tokens for usage, _ in self.ended)
        return "the budget is spent" if self.token_cap is not None and spent >= self.token_cap else None

    def call_started(self, model, estimate):
        self.started.append(estimate)
        self.open_calls.add(call_id := f"call-{len(self.started)}")
        return call_id

    def call_ended(self, call_id, usage, estimated):
        self.open_calls.remove(call_id)
        self.ended.append((usage, estimated))

    def call_failed(self, message):
        self.failed_calls.append(message)

    def progress(self):
        self.beats += 1

    def patience(self):
        return self.seconds

    def warn(self, error_type, message):
        self.warnings.append((error_type, message))

    def fail_turn(self, reason, message):
        self.failures.append((reason, message))

    async def stored(self):
        pass
