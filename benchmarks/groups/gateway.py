"""What the way out of a sandbox adds to a model's first token: the guest's relay, the link and the gateway."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from harness import PROGRAMS, Row, Samples, Wire, expect, under

from pinfold.contract import layout
from pinfold.testing import Reply, ScriptedModel

KIND = "claude-code"
CLIENT = (PROGRAMS / "first_token.py").read_text()
ROUNDS, CALLS = 10, 20


def gateway(socket: Path) -> Iterator[Row]:
    wire, ours, direct = Wire(socket), Samples([]), Samples([])
    reply = Reply("Hello there.", times=None)
    with ScriptedModel([reply]) as model:
        api = {"baseUrl": model.base_url(KIND), "apiKey": "sk-made-up-0123456789"}
        session_id = wire.create(KIND, prompt="Say hello.", keepAlive=True, modelApi=api)
        request = claudes_own_request(socket, session_id, model)
        inside = ["python3", "-c", CLIENT, str(layout.MODEL_PORT), str(CALLS)]
        outside = [sys.executable, "-c", CLIENT, str(urlsplit(api["baseUrl"]).port), str(CALLS)]
        for _ in range(ROUNDS):
            printed = wire.call("processes.run", sessionId=session_id, command=inside, stdin=request)["stdout"]
            ours.seconds.extend(map(float, printed.split()))
            direct.seconds.extend(map(float, subprocess.check_output(outside, input=request.encode()).split()))
            model.requests.clear()
    counted = wire.call("sessions.stop", sessionId=session_id)["usage"]["outputTokens"]
    expect((len(ours.seconds), counted), (ROUNDS * CALLS, (1 + ROUNDS * CALLS) * reply.output_tokens))
    work = f"Added to the first token of a {len(request) / 1000:.0f} kB call, from inside a sandbox"
    yield under(work, (ours.median - direct.median) * 1000, 3, "ms", f"{ours}; direct: {direct}")


def claudes_own_request(socket: Path, session_id: str, model: ScriptedModel) -> str:
    wire = Wire(socket)
    wire.call("events.subscribe", sessionId=session_id, types=["agent.turn.completed"])
    expect(json.loads(wire.lines.readline())["params"]["event"]["finishReason"], "completed")
    [sent] = model.requests
    body = json.dumps(sent.body, separators=(",", ":"))
    head = "".join(f"{name}: {value}\r\n" for name, value in (sent.headers | {"content-length": len(body)}).items())
    return f"POST {sent.path} HTTP/1.1\r\n{head}\r\n{body}"
