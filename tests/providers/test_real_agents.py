"""What the providers assume of the installed binaries."""

import subprocess

from pinfold.daemon.admission import binaries
from pinfold.providers.registry import PROVIDERS
from pinfold.testing import Reply
from support.rpc import of_type


def test_the_tested_version_is_the_one_under_test(real_kind, tmp_path):
    provider = PROVIDERS[real_kind]
    program = binaries.locate(real_kind, provider.binary, None)
    printed = subprocess.run([program, "--version"], env={"HOME": tmp_path}, capture_output=True, text=True).stdout
    assert provider.tested_version in printed.split()


def test_claude_against_the_api_as_it_is(rpc, model):
    session = rpc.agent("claude-code", model)

    model.add(Reply(calls=[("WebFetch", {"url": "https://site.test/", "prompt": "Read it."})]))
    assert session.turn()["finishReason"] == "completed"
    assert {blocked["host"] for blocked in of_type(session.stored(), "network.blocked")} == {"site.test"}
    assert model.requests[0].body["thinking"]["display"] == "summarized"

    for alias in ("haiku", "sonnet", "opus", "fable"):
        model.add(Reply(calls=[("Agent", {"description": "Help", "prompt": "Help.", "model": alias})]))
        assert session.turn()["usage"]["costUsd"], f"{alias} leads to a model with no price"
    assert len({request.body["model"] for request in model.requests}) == 4

    model.add(Reply("No.", stop="refusal", times=None))
    assert session.turn()["finishReason"] == "failed"
    assert not of_type(session.stored(), "error"), "no other model answered"
