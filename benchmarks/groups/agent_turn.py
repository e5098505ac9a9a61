"""A real claude turn with one shell call, beside the same binary with no sandbox and no daemon."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Row, Wire, at_most, expect, interleave

from pinfold.contract import layout
from pinfold.daemon.admission import binaries
from pinfold.daemon.sandboxes.base_variables import PROXY_ENVIRONMENT
from pinfold.providers.base import AgentSetup, Ready, Send, ToolCall, ToolResult, TurnEnd
from pinfold.providers.claude.provider import ClaudeProvider
from pinfold.testing import Reply, ScriptedModel

KIND, PROMPT = "claude-code", "Run a command."
ROUNDS = 201  # with fewer, the ratio varies by more than it has to spare
COMMAND, PROOF = "echo pinfold-$((6 * 7))", "pinfold-42"


def agent_turn(socket: Path) -> Iterator[Row]:
    program = binaries.locate(KIND, ClaudeProvider.binary, None)
    with ScriptedModel([Reply("Done.", when=PROOF, times=None), Reply(shell=COMMAND, times=None)]) as model:
        ours, floor = interleave(ROUNDS, lambda: in_a_session(socket, model), lambda: bare(program, model))
    expect(len(model.requests), 2 * 2 * (ROUNDS + 1))
    yield at_most("A claude turn with one shell call, create to end", ours, 1.4, "no sandbox", floor)


def in_a_session(socket: Path, model: ScriptedModel) -> Callable[[], object]:
    wire = Wire(socket)
    api = {"baseUrl": model.base_url(KIND), "apiKey": "sk-made-up-0123456789"}
    session_id = wire.create(KIND, prompt=PROMPT, modelApi=api)
    wire.call("events.subscribe", sessionId=session_id, types=["agent.tool.end", "agent.session.ended"])
    call, ended = (json.loads(wire.lines.readline())["params"]["event"] for _ in range(2))
    expect((call.get("result"), ended.get("reason")), (PROOF, "completed"))
    return lambda: Wire(socket).call("sessions.delete", sessionId=session_id)


def bare(program: Path, model: ScriptedModel) -> Callable[[], object]:
    """The provider gives the flags and the lines. The process is killed at its result, which beats its own exit."""
    folder = tempfile.TemporaryDirectory()
    home, workspace = Path(folder.name, "home"), Path(folder.name, "workspace")
    workspace.mkdir()
    places = {
        layout.HOME: str(home),
        layout.WORKSPACE: str(workspace),
        layout.MODEL_URL: model.base_url(KIND),
        PROXY_ENVIRONMENT["https_proxy"]: model.base_url(KIND),  # so nothing leaves this machine
    }

    def moved(text: str) -> str:
        for inside, outside in places.items():
            text = text.replace(inside, outside)
        return text

    provider, setup = ClaudeProvider(), AgentSetup(str(program))
    launch = provider.launch(setup)
    for name, content in launch.home_files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(moved(content))
    env = {"HOME": layout.HOME, "LANG": "C.UTF-8", "PATH": os.defpath, **PROXY_ENVIRONMENT, **launch.env}
    with subprocess.Popen(
        [program, *map(moved, launch.argv[1:])],
        env={name: moved(value) for name, value in env.items()},
        cwd=workspace,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as agent:
        try:
            expect(play_turn(agent, provider, setup), [PROOF, "completed"])
        finally:
            agent.kill()
    return folder.cleanup


def play_turn(agent: subprocess.Popen[bytes], provider: ClaudeProvider, setup: AgentSetup) -> list[str]:
    """Gives each tool's result, and then why the turn ended."""
    outputs, outcomes = provider.greet(setup), []
    while True:
        while not outputs:
            outputs = provider.read(setup, json.loads(agent.stdout.readline()))
        match outputs.pop(0):
            case Send(message):
                agent.stdin.write(json.dumps(message).encode() + b"\n")
                agent.stdin.flush()
            case Ready():
                outputs += provider.prompt(setup, PROMPT, 0)
            case ToolCall(call_id):
                outputs += provider.allow(call_id, None)
            case ToolResult(result=result):
                outcomes.append(result)
            case TurnEnd(reason):
                return [*outcomes, reason]
