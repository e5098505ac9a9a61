import re
from pathlib import Path
from typing import get_args

import pytest

from pinfold.contract.events import Reason
from pinfold.testing import Reply
from support.manual import run_example, runs
from support.mcp import MCP_SERVER
from support.repos import make_repo


@runs("docs/steering.md python")
@pytest.mark.long
def test_the_examples_run(blocks, make_daemon, model, tmp_path):
    model.add(
        Reply(write=("plan.md", "plan\n"), when="Write a plan."),
        Reply(write=("work.py", "pass\n"), when="Carry it out."),
        Reply(shell="sleep 7000", when="Run the slow tests."),
        Reply(write=("other.py", "pass\n"), when="Try another way."),
        Reply(shell="git push origin", when="Push, then build."),
        Reply(shell="make", when="Push, then build."),
        Reply(calls=[("mcp__docs__where", {})], when="Look it up."),
        Reply(calls=[("mcp__pinfold__ticket", {"number": 7})], when="Read ticket 7."),
        Reply(shell="true", output_tokens=60_000, times=None, when="Audit it."),
        Reply(output={"bugs": 2}, when="Count the bugs."),
    )
    apis = {"anthropic": model.model_api("claude-code"), "openai": model.model_api("codex")}
    daemon = make_daemon({"model_apis": apis, "sandbox": {"backend": "bubblewrap"}}).start()
    project = make_repo(tmp_path / "project", {"docs_server.py": MCP_SERVER})
    first, *rest = run_example("\n".join(blocks), project, daemon.env).splitlines()
    assert re.fullmatch(r"completed \['work.py'\] 0\.0\d+", first)
    assert rest == [
        "idle",
        "['other.py']",
        "['plan.md']",
        "A person pushes.",
        "mcp__docs__where",
        "Ticket 7: slow login",
        "['budget', 'budget']",
        "{'bugs': 2}",
    ]
    assert any("dry run" in str(request.body) for request in model.requests)


def test_every_reason_is_explained():
    table = (Path(__file__).parents[3] / "docs/steering.md").read_text().partition("## Why it ended")[2]
    assert sorted(re.findall(r"^\| `(\w+)` \|", table, re.M)) == sorted(get_args(Reason))
