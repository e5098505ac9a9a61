import json
from dataclasses import replace

import pytest

from support.grammar import check_grammar
from support.rpc import of_type


class Agents:
    """Plays one script on any kind of agent. A script has the model's replies to each prompt, in order."""

    def __init__(self, rpc, model, kind):
        self.rpc, self.model, self.kind = rpc, model, kind
        self.is_real = kind != "mock"

    def create(self, script=None, **params):
        script = script or {}
        if not self.is_real:
            return self.rpc.mock(*([s for r in replies for s in _steps(r)] for replies in script.values()), **params)
        self.model.add(*(replace(reply, when=prompt) for prompt, replies in script.items() for reply in replies))
        return self.rpc.agent(self.kind, self.model, **params)

    def sent(self, index=-1):
        """The body of one model call, as text."""
        return json.dumps(self.model.requests[index].body, ensure_ascii=False)

    def recalled(self, session, *prompts):
        """Those of the prompts that the agent has in its conversation."""
        assert session.turn("what came before?")["finishReason"] == "completed"
        conversation = self.sent() if self.is_real else session.sh("cat ~/.mock/history")
        return [prompt for prompt in prompts if prompt in conversation]


def _steps(reply):
    if reply.text is not None:
        yield {"say": reply.text}
    if reply.shell is not None:
        yield {"run": reply.shell}
    if reply.write is not None:
        yield {"write": reply.write[0], "content": reply.write[1]}
    if reply.output is not None:
        yield {"say": json.dumps(reply.output)}


@pytest.fixture
def rpc(rpc):
    """Holds every session of a test to the grammar."""
    yield rpc
    for session in rpc.created:
        ended = session.call("sessions.stop")
        check_grammar(events := session.events())
        assert not of_type(events, "unrecognized")
        for count in ("inputTokens", "outputTokens"):
            assert sum(call["usage"][count] for call in of_type(events, "llm.end")) == ended["usage"][count]


@pytest.fixture(params=["claude-code", "codex", "mock"])
def agents(request, rpc, model):
    return Agents(rpc, model, request.param)


@pytest.fixture
def real(real_kind, rpc, model):
    return Agents(rpc, model, real_kind)


@pytest.fixture
def claude(rpc, model):
    return Agents(rpc, model, "claude-code")


@pytest.fixture
def codex(rpc, model):
    return Agents(rpc, model, "codex")
