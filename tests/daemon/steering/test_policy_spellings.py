"""The workspace has two paths, and no verdict depends on which one an agent or a rule uses."""

import pytest

from pinfold.contract.settings import Policy, Rule
from pinfold.daemon.state.policy import judge
from pinfold.providers.base import ToolCall

ROOT = "/home/me/my project"


def verdict(rule, call, root=ROOT):
    return judge(Policy(default="ask", rules=[Rule(**rule)]), call, root)[0]


def command(text):
    return ToolCall("c1", "Bash", "execute", {"command": text})


@pytest.mark.parametrize("action", ["allow", "deny"])
@pytest.mark.parametrize("match", ["cat /workspace/keys/*", f"cat {ROOT}/keys/*"])
@pytest.mark.parametrize(
    "path", ["/workspace/keys/a", f"'{ROOT}/keys/a'", f'"{ROOT}"/keys/a', r"/home/me/my\ project/keys/a"]
)
def test_a_command_matches_under_either_path(action, match, path):
    assert verdict({"action": action, "match": match}, command(f"cat {path}")) == action


@pytest.mark.parametrize("path", ["/app2/a", "/app.old/a", "/srv/app/a", "./app/a", "~/app/a"])
def test_a_path_that_only_resembles_the_root_is_left_alone(path):
    rule = {"action": "deny", "match": "*/workspace*"}
    assert verdict(rule, command(f"cat {path}"), "/app") == "ask"
    assert verdict(rule, command("cat /app/a"), "/app") == "deny"


def test_a_rule_on_the_folders_above_the_root_does_not_take_in_the_workspace():
    assert verdict({"action": "allow", "match": "rm /tmp/*"}, command("rm /tmp/project/a"), "/tmp/project") == "ask"


@pytest.mark.parametrize("match", ["/workspace/bin/*", f"{ROOT}/bin/*"])
def test_an_absolute_rule_holds_for_files_but_allowing_programs_allows_no_edit(match):
    edit = ToolCall("c1", "Write", "edit", {"paths": ["bin/tool"]})
    assert verdict({"action": "deny", "match": match}, edit) == "deny"
    assert verdict({"action": "allow", "match": match}, edit) == "ask"
    assert verdict({"action": "allow", "match": match, "tool_kind": "edit"}, edit) == "allow"
