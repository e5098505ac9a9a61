"""Gives the tests that hold Claude Code and Codex to their promises the agents that speak ACP."""

import pytest
from daemon.steering.conftest import Agents, real, rpc  # noqa: F401


@pytest.fixture(params=["opencode", "qwen-code"])
def real_kind(request):
    return request.param


@pytest.fixture
def agents(real):  # noqa: F811
    return real


@pytest.fixture
def backend():
    """One test of `test_programs.py` has Docker."""
    return "bubblewrap"


@pytest.fixture
def opencode(rpc, model):  # noqa: F811
    return Agents(rpc, model, "opencode")
