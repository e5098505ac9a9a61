"""Gives the tests that hold Claude Code and Codex to their promises the agents that speak ACP."""

import pytest
from daemon.steering.conftest import Agents, rpc  # noqa: F401

import support.rpc
from pinfold.providers.registry import PROVIDERS

support.rpc.PATIENCE = 600  # On a busy machine OpenClaw takes minutes to start.


class TrustingForTools(Agents):
    """Trusts the workspace where an agent would otherwise be refused its MCP servers."""

    def create(self, script=None, **params):
        options = params.get("options", {})
        if PROVIDERS[self.kind].enforces.mcp_needs_trust and ("clientTools" in params or "mcpServers" in options):
            params["options"] = options | {"trustWorkspace": True}
        return super().create(script, **params)


@pytest.fixture(params=["opencode", "qwen-code"])
def real_kind(request):
    return request.param


@pytest.fixture
def real(real_kind, rpc, model):  # noqa: F811
    return TrustingForTools(rpc, model, real_kind)


@pytest.fixture
def agents(real):
    return real


@pytest.fixture
def backend():
    """One test of `test_programs.py` has Docker."""
    return "bubblewrap"


@pytest.fixture
def opencode(rpc, model):  # noqa: F811
    return Agents(rpc, model, "opencode")
