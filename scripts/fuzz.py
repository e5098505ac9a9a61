"""fuzz.py [SECONDS]: a coverage-guided run over the parsers of untrusted bytes. No input reaches a handler.

The time is shared among the targets. Inputs are kept in .cache/fuzz, where the next run goes on from them.
`fuzz.py --replay TARGET FILE` runs one input again.
"""

import json
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pinfold", "h11"]):
    import anyio
    import h11

    from pinfold.contract.errors import PinfoldError
    from pinfold.contract.methods import METHODS
    from pinfold.daemon.rpc import messages
    from pinfold.daemon.rpc.lines import Dropped, LineSplitter
    from pinfold.daemon.rpc.quota import Quotas
    from pinfold.daemon.state.agent_lines import translate
    from pinfold.daemon.state.records import AgentProcess
    from pinfold.gateway.http.dialing import Server
    from pinfold.gateway.http.http1 import NotHttp
    from pinfold.gateway.http.serving import Caller, CallerGone
    from pinfold.providers.base import Send, ToolCall
    from pinfold.providers.registry import PROVIDERS
    from pinfold.sandbox.guest.link import frames
    from support.agent_lines import SETUP, TASK
    from support.gateway import Replay

FOLDER = Path(".cache/fuzz")
MARKER = b"<hello>"
HTTP_STARTS = (b"POST /a HTTP/1.1\r\nupgrade: h2c\r\nconnection: upgrade\r\n", b"HTTP/1.1 200 OK\r\n")
HTTP_RESTS = (b"content-length: 2\r\n\r\nhi", b"transfer-encoding: chunked\r\n\r\n2;a=b\r\nhi\r\n0\r\nx: y\r\n\r\n")


def parts(data):
    """The first byte chooses how the rest arrives."""
    size = 1 + (data[0] if data else 0)
    return [data[start : start + size] for start in range(1, len(data), size)]


def rpc(data):
    quotas = Quotas()
    splitter = LineSplitter(quotas.open(0), 2000)
    for line in (line for part in [*parts(data), b"\n"] for line in splitter.feed(part)):
        if isinstance(line, Dropped):
            check_reply(messages.line_refusal(line.head, line.error))
            continue
        try:
            message, _ = messages.parse(line)
        except PinfoldError as error:
            check_reply(messages.line_refusal(line, error))
            continue
        for request in message if isinstance(message, list) else [message]:
            try:
                messages.check_request(request)
                if method := METHODS.get(request["method"]):
                    messages.params_of(request, method.params)
            except PinfoldError as error:
                check_reply(messages.error_reply(messages.id_of(request), error))
    assert quotas.held == 0


def check_reply(reply):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    assert reply.count(b"\n") == 1
    assert json.loads(reply, parse_constant=refuse)["error"]["data"]["type"] != "internal"


def frame_decoder(data):
    decoder = frames.Decoder(MARKER, 4)
    for part in parts(data):
        with suppress(frames.FrameError):
            for kind, channel, payload in decoder.feed(part):
                assert kind == frames.HELLO or frames.encode(kind, channel, payload) in data
    mended = decoder.feed(MARKER + b"0001" + frames.encode(frames.DATA, 1, b"x"))
    assert mended == [(frames.HELLO, 0, b"0001"), (frames.DATA, 1, b"x")]


def http(data):
    """How the bytes arrive must not change what is read."""
    for read in (read_requests, read_responses):
        whole, in_parts = (anyio.run(read, Replay(pieces)) for pieces in ([data[1:]], parts(data)))
        assert whole == in_parts


async def read_requests(stream):
    """The whole requests, as a proxy reads them."""
    caller, read = Caller(stream), []
    with suppress(NotHttp, CallerGone):
        while head := await caller.next_request():
            read.append((head, b"".join([part async for part in caller.body()])))
            await caller.reply(404, [], b"")
    for head, _ in read:  # what was read must be fit to send on
        h11.Response(status_code=200, headers=list(head.fields.items()))
    return read


async def read_responses(stream):
    server = Server(stream)
    await server.request(b"GET", b"/", [(b"host", b"x")])
    with suppress(OSError):
        return await server.response(), b"".join([part async for part in server.body()])


def provider(kind, data):
    """Through the daemon's own reading of a line. All that comes out must be fit to store or send."""
    process = AgentProcess(kind=kind, generation=1, provider=PROVIDERS[kind]())
    for line in data.split(b"\n"):
        outputs = translate(process, SETUP, line)
        for output in outputs:
            if isinstance(output, ToolCall) and output.waits:
                allowed = len(line) % 2
                decide = process.provider.allow if allowed else process.provider.deny
                outputs += decide(output.call_id, None if allowed else "no")
            elif isinstance(output, Send):
                json.dumps(output.message)
            elif hasattr(output, "model_dump_json"):
                output.model_dump_json(warnings="error")
        process.provider = PROVIDERS[kind].model_validate_json(process.provider.model_dump_json(warnings="error"))


def request_seed(method):
    schema = method.params.model_json_schema(by_alias=True)
    params = dict.fromkeys(schema["properties"]) | dict.fromkeys(schema.get("required", []), "mock")
    return b"\x20" + json.dumps({"jsonrpc": "2.0", "id": 1, "method": method.name, "params": params}).encode()


def task_seed(kind):
    return "\n".join(map(json.dumps, TASK[kind])).encode()


TARGETS = {
    "rpc": (rpc, [request_seed(method) for method in METHODS.values()]),
    "frames": (frame_decoder, [b"\x05" + MARKER + b"0001" + frames.encode(frames.OPEN, 1, b"{}") * 2]),
    "http": (http, [b"\x05" + (start + rest) * 2 for start in HTTP_STARTS for rest in HTTP_RESTS]),
    **{kind: (partial(provider, kind), [task_seed(kind)]) for kind in TASK},
}


def main():
    if sys.argv[1:2] == ["--replay"]:  # also how each target is run, as libFuzzer ends its process
        atheris.Setup([sys.argv[0], *sys.argv[3:]], TARGETS[sys.argv[2]][0])
        atheris.Fuzz()
    seconds = max(1, int(sys.argv[1] if sys.argv[1:] else 600) // len(TARGETS))
    failed = False
    for name, (_, seeds) in TARGETS.items():
        corpus = FOLDER / name
        corpus.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
        options = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=20", f"-artifact_prefix={corpus}-"]
        command = [sys.executable, __file__, "--replay", name, *options, str(corpus)]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        lines = done.stdout.splitlines()
        print(f"{name}:", "\n".join(["FAILED", *lines[-40:]]) if done.returncode else lines[-1], flush=True)
        failed |= done.returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
