"""A model gateway between a client and a canned model API, and the replies that its tests share."""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
import httpx
import pytest

from pinfold.contract.settings import ModelApi
from pinfold.contract.usage import Usage
from pinfold.gateway.model.prices import Prices
from pinfold.gateway.model.proxy import ModelGateway
from pinfold.gateway.model.upstream import Upstream
from support.gateway import KEY, Ledger, Origin, http, listening, read_until, sse

MODEL = "claude-sonnet-4-5"  # $3 in, $15 out, $0.30 read from the cache, $3.75 written to it
BODY = {"model": MODEL, "max_tokens": 9000, "messages": [{"role": "user", "content": "hi"}]}
PATHS = {"anthropic": "/v1/messages", "openai": "/v1/responses"}
INPUT = {"input_tokens": 1000, "cache_read_input_tokens": 2000, "cache_creation_input_tokens": 400}
START = sse({"type": "message_start", "message": {"model": MODEL, "usage": {**INPUT, "output_tokens": 1}}})
DELTA = sse({"type": "content_block_delta", "delta": {"type": "text_delta", "text": "word" * 5000}})
END = sse({"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 100}}, {"type": "message_stop"})
WHOLE = {"model": MODEL, "usage": {**INPUT, "output_tokens": 100}}
OK = http(200, WHOLE)
CHARGE = Usage(input_tokens=3400, cached_input_tokens=2000, output_tokens=100, cost_usd=0.0066)
FREE = (Usage(), False)
both_vendors = pytest.mark.parametrize("vendor", PATHS)


@asynccontextmanager
async def rig(*replies, vendor="anthropic", base="http://127.0.0.1:{port}", secret=None, tls=None, **account):
    origin = Origin(*replies, tls=tls)
    async with listening(origin.serve) as origin_port, Upstream(Prices()) as upstream:
        ledger = Ledger(ModelApi(base_url=base.format(port=origin_port), **(secret or {"api_key": KEY})), **account)
        gateway = ModelGateway(upstream, vendor, ledger)
        async with (
            listening(gateway.serve) as port,
            httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, verify=False, timeout=20) as client,
        ):

            async def call(body=BODY, path=PATHS[vendor], **options):
                return await client.post(path, content=json.dumps(body) if isinstance(body, dict) else body, **options)

            async def send():
                stream = await anyio.connect_tcp("127.0.0.1", port)
                await stream.send(raw_request())
                return stream

            yield SimpleNamespace(
                origin=origin, origin_port=origin_port, ledger=ledger, gateway=gateway, port=port, call=call, send=send
            )
    assert not ledger.open_calls


def raw_request(line="POST /v1/messages", fields=""):
    body = json.dumps(BODY)
    return f"{line} HTTP/1.1\r\nhost: x\r\ncontent-length: {len(body)}\r\n{fields}\r\n{body}".encode()


def holding(data, closed=None):
    """A reply that sends `data`, then keeps its connection until the gateway drops it."""

    async def reply(stream):
        await stream.send(data)
        await read_until(stream)
        if closed:
            closed.set()

    return reply
