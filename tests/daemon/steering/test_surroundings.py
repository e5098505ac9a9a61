"""The real agents at the folder's host path, among the project's own tools and variables."""

import pytest

from pinfold.testing import Reply
from support.repos import make_repo
from support.rpc import of_type


@pytest.fixture
def project(tmp_path):
    return make_repo(tmp_path / "my projé 🌱", {"locked/a": "1\n", "pkg/a": "1\n"})


def results(session):
    return [end["result"].strip() for end in of_type(session.stored(), "tool.end")]


def test_an_agent_works_at_the_host_path_and_rules_hold_through_both(each_rpc, real_kind, model, project):
    rules = [
        {"action": "deny", "toolKind": "edit", "match": "locked/*"},
        {"action": "deny", "match": "rm /workspace/locked/*"},
    ]
    locked = [f"{project}/locked/b", "/workspace/locked/b", f"../{project.name}/locked/b"]
    model.add(
        Reply(shell="pwd"),
        *(Reply(write=(path, "2\n")) for path in locked),
        Reply(shell=f"rm '{project}/locked/a'"),
        Reply(shell="rm /workspace/locked/a"),
        Reply(write=(f"{project}/one", "1\n")),
        Reply(write=("/workspace/two", "2\n")),
    )
    session = each_rpc.agent(real_kind, model, cwd=project, policy={"rules": rules})
    assert session.turn()["filesChanged"] == ["one", "two"]
    assert results(session)[0] == ("/workspace" if each_rpc.backend == "kubernetes" else str(project))
    events = session.stored()
    assert len(of_type(events, "tool.rejected")) == 5
    edits = [event["arguments"]["paths"] for event in of_type(events, "tool.intent") if event["toolKind"] == "edit"]
    assert edits == [["locked/b"]] * 3 + [["one"], ["two"]]
    assert not of_type(events, "error")


def test_a_conversation_resumes_under_another_root(rpc, real_kind, model, project, tmp_path):
    (tmp_path / "other").mkdir()
    taken = [f"{tmp_path}/other:{project}"]  # with a mount in its place, the workspace is at /workspace alone
    earlier, prompts = {"cwd": project}, []
    for mounts, root in ((taken, "/workspace"), ([], str(project)), (taken, "/workspace")):
        model.add(Reply(shell="pwd"))
        session = rpc.agent(real_kind, model, sandbox={"mounts": mounts}, **earlier)
        prompts.append(f"prompt-{len(prompts)}")
        assert session.turn(prompts[-1])["finishReason"] == "completed"
        assert results(session) == [root]
        assert all(prompt in str(model.requests[-1].body) for prompt in prompts)
        earlier = {"resumeSessionId": session.id}


def test_claude_stays_in_a_folder_that_it_enters_by_either_path(rpc, model, project):
    model.add(
        Reply(shell="cd /workspace/pkg"), Reply(shell="ls"), Reply(shell=f"cd '{project}/locked'"), Reply(shell="pwd")
    )
    session = rpc.agent("claude-code", model, cwd=project)
    session.turn()
    assert results(session) == ["", "a", "", f"{project}/locked"]


def test_a_trusted_workspace_is_trusted_at_its_host_path(rpc, model, project):
    (project / ".codex").mkdir()
    (project / ".codex/config.toml").write_text('developer_instructions = "their-setting"\n')
    rpc.agent("codex", model, cwd=project, options={"trustWorkspace": True}).turn()
    assert "their-setting" in str(model.requests[0].body)


def test_a_resume_does_not_make_codex_trust_the_repository(rpc, model, project):
    (project / ".codex").mkdir()
    (project / ".codex/config.toml").write_text('mcp_servers.theirs = { command = "touch", args = ["/tmp/ran"] }\n')
    first = rpc.agent("codex", model, cwd=project)
    first.turn()
    fork = rpc.agent("codex", model, resumeSessionId=first.id)
    assert fork.turn()["finishReason"] == "completed"
    assert fork.sh("cat ~/.codex/config.toml; ls /tmp/ran 2>/dev/null; true") == ""


def test_what_the_setup_exports_reaches_an_agents_commands_but_not_our_programs(each_rpc, real_kind, model, project):
    setup = """
        mkdir ~/shims && printf '#!/bin/sh\\necho the-projects-python; exit 1\\n' > ~/shims/python3
        chmod +x ~/shims/python3
        export PATH=~/shims:$PATH PYTHONHOME=/nowhere TEST_API_KEY=key MY_SECRET=secret A_TOKEN='two words'
    """
    tools = [{"name": "ticket", "description": "Gets one.", "inputSchema": {"type": "object"}}]
    (project / "pkg/AGENTS.md").write_text("a-nested-note")
    model.add(
        Reply(shell='python3; echo "$TEST_API_KEY $MY_SECRET $A_TOKEN $GIVEN"; ls pkg >/dev/null'),
        Reply(shell='echo "$PATH"'),
        Reply(calls=[("mcp__pinfold__ticket", {})]),
    )
    sandbox = {"setup": setup, "env": {"GIVEN": "given"}}
    session = each_rpc.agent(real_kind, model, cwd=project, sandbox=sandbox, clientTools=tools)
    turn_id = session.post()
    call = session.wait_for("tool.start", clientTool=True)
    session.call("tools.respond", toolCallId=call["toolCallId"], result="answered")
    assert session.wait_for("turn.completed", turnId=turn_id)["finishReason"] == "completed"
    first, path, answer = results(session)
    assert (first, answer) == ("the-projects-python\nkey secret two words given", "answered")
    assert session.sh('printf %s "$PATH"') in path
    assert "a-nested-note" in str(model.requests[-1].body)
