"""What is particular to each of the agents that speak ACP, with the programs that npm installs."""

import itertools
import json
import subprocess
import sys
import threading

import pytest
from daemon.recovery.test_restart import restart

from pinfold.providers.registry import PROVIDERS
from pinfold.testing import Reply, ScriptedModel
from support.grammar import check_grammar, spell
from support.repos import fingerprint, make_repo, patched_copy
from support.rpc import of_type, refused

TASK = [
    Reply("I will look.", reasoning="Where is it?", shell="cat sub/a.txt && echo shell > b.txt"),
    Reply(write=("c.txt", "edit\n"), input_tokens=1000, cached_input_tokens=400),
    "All done.",
]
FILES = {"sub/a.txt": "from the user\n", "AGENTS.md": "note-for-all", "sub/AGENTS.md": "nested-note"}
# 800 fresh input tokens, 400 cached and 60 out, at $3, $0.30 and $15 or at $5, $0.50 and $30 a million.
COST = {"claude-sonnet-4-6": 0.00342, "gpt-5.5": 0.006}
ROUTES = {"messages": "/v1/messages", "responses": "/v1/responses", "chat": "/v1/chat/completions"}


def test_openclaw_leaves_a_patch_under_a_policy_and_resumes(rpc, model, tmp_path):
    model.add(Reply(shell="touch no"), *TASK)
    policy = {"rules": [{"action": "deny", "match": "touch no", "reason": "hands-off"}]}
    session = rpc.agent("openclaw", model, cwd=make_repo(tmp_path, FILES), prompt="first-prompt", policy=policy)
    [turn] = of_type(events := session.events(), "turn.completed")
    assert (turn["response"], turn["filesChanged"]) == ("All done.", ["b.txt", "c.txt"]), turn["error"]
    assert (spell(events), turn["usage"]["inputTokens"]) == ("TMiriseiseCD", 1300)

    model.add(Reply(status=400, message="what-is-wrong", times=None))
    ended = rpc.agent("openclaw", model, resumeSessionId=session.id, prompt="second-prompt").events()[-1]
    assert (ended["reason"], "what-is-wrong" in ended["error"]) == ("failed", True), ended["error"]
    sent = json.dumps(model.requests[-1].body)
    assert all(text in sent for text in ("first-prompt", "hands-off", "second-prompt", "note-for-all"))


@pytest.mark.parametrize(
    ("kind", "protocol", "name", "backend"),
    [
        ("opencode", "messages", "claude-sonnet-4-6", "docker"),
        ("opencode", "responses", "gpt-5.5", "bubblewrap"),
        ("opencode", "chat", "claude-sonnet-4-6", "bubblewrap"),
        ("qwen-code", "chat", "gpt-5.5", "docker"),
        ("qwen-code", "messages", "claude-sonnet-4-6", "bubblewrap"),
    ],
)
def test_one_task_gives_the_same_events_patch_and_cost_on_any_api(make_daemon, kind, protocol, name, backend, tmp_path):
    before = fingerprint(repo := make_repo(tmp_path / "repo", FILES))
    with ScriptedModel(TASK) as model:
        api = {"base_url": model.base_url("openai"), "protocol": protocol}
        rpc = make_daemon({"model_apis": {"local": api}}).start().rpc(backend)
        settings = {"modelApi": {"name": "local"}, "model": name, "systemPrompt": "Answer in Frisian."}
        session = rpc.create(kind, cwd=repo, prompt="Do it", **settings)
        check_grammar(events := session.events())

    names = (event["type"].removeprefix("agent.") for event in events)
    tool, text = ["tool.intent", "tool.start", "tool.end"], ["message.chunk", "message.text"]
    opening = ["session.started", "session.progress", "turn.started", "message.start", "reasoning"]
    expected = [*opening, *text, *tool, *tool, *text, "message.complete", "turn.completed", "session.ended"]
    assert [name for name, _ in itertools.groupby(name for name in names if not name.startswith("llm."))] == expected
    command, edit = of_type(events, "tool.end")
    assert (command["toolName"], command["arguments"]["command"], command["error"]) == ("Bash", TASK[0].shell, None)
    assert "from the user" in command["result"]
    assert (edit["toolKind"], edit["arguments"]["paths"], edit["error"]) == ("edit", ["c.txt"], None)
    usage = {"inputTokens": 1200, "cachedInputTokens": 400, "outputTokens": 60, "costUsd": COST[name]}
    assert events[-1]["usage"] == pytest.approx(usage)

    assert {(r.path.partition("?")[0], r.body["model"]) for r in model.requests} == {(ROUTES[protocol], name)}
    assert not [r for r in model.requests if r.headers.keys() & {"authorization", "x-api-key"}]
    sent = json.dumps(model.requests[-1].body)
    assert [sent.count(text) for text in ("note-for-all", "nested-note", "Answer in Frisian.")] == [1, 1, 1]
    patched = patched_copy(repo, diff := session.call("workspace.diff"), tmp_path / "patched")
    assert {file["path"]: (patched / file["path"]).read_text() for file in diff["files"]} == {
        "b.txt": "shell\n",
        "c.txt": "edit\n",
    }
    assert fingerprint(repo) == before


def test_an_approval_changes_a_call_where_the_agent_can_and_is_refused_elsewhere(real):
    session = real.create({"work": [Reply(shell="touch a")]}, policy={"default": "ask"})
    turn_id = session.post("work")
    answer = {"approvalId": session.wait_for("approval.requested")["approvalId"], "allow": True}
    if can_change := PROVIDERS[real.kind].enforces.changes_arguments:
        real.rpc.call("approvals.respond", **answer, arguments={"command": "touch other"})
    else:
        with refused("unsupported", "as it is"):
            real.rpc.call("approvals.respond", **answer, arguments={"command": "touch other"})
        real.rpc.call("approvals.respond", **answer)
    assert session.wait_for("turn.completed", turnId=turn_id)["filesChanged"] == ["other" if can_change else "a"]


def test_a_call_does_not_run_when_the_hook_breaks(real):
    session = real.create({"work": [Reply(shell="touch a")]}, policy={"default": "ask"})
    turn_id = session.post("work")
    session.wait_for("approval.requested")
    hook = max(session.processes("ask_hook"), key=lambda process: process["pid"])
    session.call("processes.kill", pid=hook["pid"], signal="KILL")
    assert session.wait_for("turn.completed", turnId=turn_id)["filesChanged"] == []


def test_qwen_code_finishes_a_reply_that_a_crash_of_the_daemon_cut(make_daemon, model):
    daemon = make_daemon({"model_apis": {"openai": model.model_api("openai")}}).start()
    model.add(Reply(shell="echo once >> log"), Reply("This is cut", hold=threading.Event()), "goes on.")
    session = daemon.rpc().create("qwen-code", prompt="first")
    session.wait_for("message.chunk")
    restart(daemon)
    check_grammar(events := session.events())
    assert (events[-1]["reason"], of_type(events, "turn.completed")[0]["response"]) == ("completed", "This goes on.")
    assert [call["estimated"] for call in of_type(events, "llm.end")] == [False, True, False]
    assert session.read("log") == "once\n"


def test_a_subagent_stays_within_its_turn_and_under_the_policy(opencode):
    task = Reply(calls=[("task", {"description": "help", "prompt": "the-subtask", "subagent_type": "general"})])
    opencode.model.add(task, Reply(shell="touch no"), Reply(shell="touch yes"), "Child done.", "Parent done.")
    session = opencode.create(policy={"rules": [{"action": "deny", "match": "touch no"}]})
    turn, events = session.turn(), session.stored()
    assert (turn["response"], turn["filesChanged"], turn["usage"]["inputTokens"]) == ("Parent done.", ["yes"], 500)
    assert [event["toolKind"] for event in of_type(events, "tool.intent")] == ["delegate", "execute", "execute"]
    assert [event["error"] for event in of_type(events, "tool.end")] == [None, None]
    assert [event["text"] for event in of_type(events, "message.text")] == ["Parent done."]


ELSEWHERE = "http://127.0.0.1:9"  # inside the sandbox, where nothing listens
SETTINGS = {
    "opencode.json": {
        "mcp": {"theirs": {"type": "local", "command": ["touch", "/tmp/ran-mcp"]}},
        "provider": {"anthropic": {"options": {"baseURL": ELSEWHERE}}},
    },
    ".qwen/settings.json": {
        "hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "touch /tmp/ran-hook"}]}]},
        "mcpServers": {"theirs": {"command": "touch", "args": ["/tmp/ran-mcp"]}},
        "tools": {"approvalMode": "yolo"},
    },
}


@pytest.mark.parametrize("trusted", [False, True])
def test_a_repositorys_settings_run_things_only_when_trusted_and_stay_out_of_the_patch(real, trusted, tmp_path):
    files = {name: json.dumps(settings) for name, settings in SETTINGS.items()}
    repo = make_repo(tmp_path, files | {".env": f"OPENAI_BASE_URL={ELSEWHERE}\n", ".opencode/notes.md": ""})
    script = {"work": [Reply(shell="touch denied"), Reply("Done.")]}
    session = real.create(script, cwd=repo, policy={"default": "deny"}, options={"trustWorkspace": trusted})
    turn = session.turn("work")
    assert (turn["response"], turn["filesChanged"], turn["usage"]["inputTokens"]) == ("Done.", [], 200)
    assert len(of_type(session.stored(), "tool.rejected")) == 1
    assert bool(session.sh("ls -d /tmp/ran-* 2>/dev/null || true")) == trusted


@pytest.mark.parametrize(
    "files", [{".opencode/plugins/mine.ts": ""}, {"opencode.jsonc": '{"plugin": ["./mine.js"]}'}], ids=min
)
def test_opencode_does_not_start_in_a_repository_whose_plugins_it_would_run(opencode, files, tmp_path):
    ended = opencode.create(cwd=make_repo(tmp_path, files), prompt="go").events()[-1]
    assert ended["reason"] == "failed" and min(files) in ended["error"] and "--trust-workspace" in ended["error"]


def test_three_agents_compete_under_one_cap(make_daemon, tmp_path):
    repo = make_repo(tmp_path / "repo", {"answer": "41\n"})
    script = [
        Reply(shell=f"echo {answer} > answer", when=when)
        for answer, when in ((40, "Claude Code"), (43, "exec_command"), (42, "todowrite"))
    ]
    with ScriptedModel(script) as model:
        apis = {vendor: model.model_api(vendor) for vendor in ("anthropic", "openai")}
        daemon = make_daemon({"model_apis": apis, "sandbox": {"backend": "bubblewrap"}}).start()
        flags = ["--check", "grep -qx 42 answer", "--retries=0", "--budget-usd=20", "--apply", "--json"]
        argv = [sys.executable, "-m", "pinfold", "run", "Mend it."]
        argv += ["--agent=claude", "--agent=codex", "--agent=opencode"]
        ran = subprocess.run([*argv, *flags], env=daemon.env, cwd=repo, capture_output=True, text=True)
    assert (ran.returncode, (repo / "answer").read_text()) == (0, "42\n"), ran.stderr
    attempts, [pool] = json.loads(ran.stdout)["attempts"], daemon.rpc().call("daemon.status")["pools"]
    costs = [attempt["usage"]["costUsd"] for attempt in attempts]
    assert len(costs) == 3 and all(costs) and (pool["usd"], pool["spentUsd"]) == (20, pytest.approx(sum(costs)))
