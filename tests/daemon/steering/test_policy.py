import pytest

from pinfold.testing import Reply
from support.grammar import spell
from support.rpc import of_type, refused

ASK = {"default": "ask"}


def test_the_first_matching_rule_decides_and_the_model_is_told_why(agents):
    rules = [
        {"action": "allow", "match": "touch ok*"},
        {"action": "deny", "toolKind": "execute", "match": "touch *", "reason": "hands-off-that"},
        {"action": "deny", "toolKind": "edit", "match": "locked/*", "reason": "that-is-locked"},
        {"action": "allow", "toolKind": "edit"},
    ]
    calls = [
        Reply(shell="touch ok"),
        Reply(shell="touch no"),
        Reply(write=("/workspace/free/../locked/a", "a\n")),
        Reply(write=("free/b", "b\n")),
        Reply(shell="ls"),  # which claude would run unasked
    ]
    session = agents.create({"work": [*calls, Reply("Done.")]}, policy={"default": "deny", "rules": rules})
    turn, events = session.turn("work"), session.stored()
    assert (turn["finishReason"], turn["filesChanged"]) == ("completed", ["free/b", "ok"])
    assert spell(events) == "TM" + "ise" + "ir" + "ir" + "ise" + "ir" + "CD"
    reasons = [event["reason"] for event in of_type(events, "tool.rejected")]
    assert reasons == ["hands-off-that", "that-is-locked", "the session's policy denies this call"]
    if agents.is_real:
        assert all(reason in agents.sent() for reason in reasons)


def test_calls_per_minute(agents):
    session = agents.create({"work": [Reply(shell=f"touch {n}") for n in "abc"]}, policy={"callsPerMinute": 2})
    assert session.turn("work")["filesChanged"] == ["a", "b"]
    assert "over 2 tool calls a minute" in session.wait_for("tool.rejected")["reason"]


def test_an_approval_allows_denies_or_changes_a_call_once(agents):
    calls = [Reply(shell="touch a"), Reply(shell="touch b"), Reply(shell="touch c"), Reply(write=("d", "d\n"))]
    session, rpc = agents.create({"work": calls}, policy=ASK), agents.rpc
    turn_id, after = session.post("work"), 0

    def next_question():
        nonlocal after
        asked = session.wait_for("approval.requested", after=after)
        after = asked["seq"]
        [listed] = session.call("approvals.list")["approvals"]
        assert (listed["approvalId"], listed["arguments"]) == (asked["approvalId"], asked["arguments"])
        return lambda **answer: rpc.call("approvals.respond", approvalId=asked["approvalId"], **answer)

    respond = next_question()
    assert session.sh("ls") == ""
    respond(allow=True)
    with refused("conflict", "already answered"):
        respond(allow=False)

    respond = next_question()
    with refused("invalid_params", "arguments"):
        respond(allow=False, arguments={"command": "true"})
    respond(allow=False, reason="not-that-one")

    respond = next_question()
    with refused("unsupported", "command"):
        respond(allow=True, arguments={"command": ["touch", "list"]})
    respond(allow=True, arguments={"command": "touch other"})

    respond, moved = next_question(), agents.kind != "codex"
    if moved:
        respond(allow=True, arguments={"paths": ["e"]})
    else:
        with refused("unsupported", "'patch'"):
            respond(allow=True, arguments={"paths": ["e"]})
        respond(allow=True)

    assert session.wait_for("turn.completed", turnId=turn_id)["filesChanged"] == ["a", "e" if moved else "d", "other"]
    events = session.stored()
    assert spell(events) == "TM" + "iqase" + "iqar" + "iqase" + "iqase" + "CD"
    assert of_type(events, "tool.start")[1]["arguments"]["command"] == "touch other"
    assert not agents.is_real or "not-that-one" in agents.sent()
    with refused("not_found", "approvals.list"):
        rpc.call("approvals.respond", approvalId="nope", allow=True)


def test_no_answer_in_time_denies(agents):
    session = agents.create({"work": [Reply(shell="touch a")]}, policy={**ASK, "approvalTimeoutMs": 200})
    turn = session.turn("work")
    assert (turn["finishReason"], turn["filesChanged"]) == ("completed", [])
    assert "nobody approved it" in session.wait_for("tool.rejected")["reason"]
    with refused("conflict", "expired"):
        agents.rpc.call("approvals.respond", approvalId=session.wait_for("approval.resolved")["approvalId"], allow=True)


def test_waiting_for_an_approval_is_no_stall(rpc):
    policy = {**ASK, "approvalTimeoutMs": 2500}
    assert rpc.mock([{"run": "true"}], policy=policy, budget={"stallMs": 2000}).turn()["finishReason"] == "completed"


def test_neither_an_interrupt_nor_a_stop_waits_for_an_approval(agents):
    session = agents.create({"turn-1": [Reply(shell="touch a")], "turn-2": [Reply(shell="touch b")]}, policy=ASK)
    for text, method in (("turn-1", "sessions.interrupt"), ("turn-2", "sessions.stop")):
        session.wait_for("approval.requested", turnId=session.post(text))
        session.call(method)
        assert session.call("approvals.list")["approvals"] == []
    events = session.events()
    assert spell(events) == "TMiqarCD" * 2
    assert [turn["finishReason"] for turn in of_type(events, "turn.completed")] == ["interrupted", "stopped"]
    assert session.call("workspace.diff")["files"] == []


def test_a_call_does_not_run_when_the_codex_hook_breaks(codex):
    session = codex.create({"work": [Reply(shell="touch a")]}, policy=ASK)
    turn_id = session.post("work")
    session.wait_for("approval.requested")
    hook = max(session.processes("ask_hook"), key=lambda process: process["pid"])
    session.call("processes.kill", pid=hook["pid"], signal="KILL")
    assert session.wait_for("turn.completed", turnId=turn_id)["filesChanged"] == []
    assert spell(session.stored()) == "TMiqarCD"


@pytest.mark.parametrize(
    ("rules", "cure"),
    [
        ([{"toolKind": "fetch", "match": "*example*"}], "have neither"),
        ([{"toolKind": "search", "match": "secrets/*"}], "have neither"),
        ([{"tool": "WebFetch", "match": "*example*"}], "have neither"),
        ([{"toolKind": "edit", "match": "/workspace/src/*"}], "like 'src/*'"),
        ([{"tool": "Write", "match": "./src/*"}], "like 'src/*'"),
        ([{"match": "rm * "}], "white space"),
        ([{"match": "rm\u00a0*"}], "'no-break space'"),
        ([{"match": "git push \u2013force*"}], "'en dash'"),
        ([{"tool": "Ba\u200bsh"}], "'zero width space'"),
        ([{"tool": "bash"}], "did you mean 'Bash'"),
        ([{"tool": "Bash(rm:*)"}], "in 'match'"),
        ([{"tool": "Bash", "toolKind": "edit"}], "of kind execute"),
        ([{"toolKind": "execute"}, {"tool": "Bash", "match": "rm *"}], "narrower rule before"),
        ([{"match": "git *"}, {"match": "git push*"}], "narrower rule before"),
        ([{"tool": "mcp__*"}, {"tool": "mcp__db__drop"}], "narrower rule before"),
        ([{"toolKind": "shell"}], "'execute'"),
    ],
)
def test_a_rule_that_cannot_match_is_refused(rpc, rules, cure):
    with refused("invalid_params", f"policy.rules.{len(rules) - 1}", cure):
        rpc.mock(policy={"rules": [{"action": "deny", **rule} for rule in rules]})


def test_rules_that_overlap_in_part_are_accepted(rpc):
    matches = ["git push*", "git ?", "git *", "[!a]", "*a]", "*"]
    rules = [*({"action": "deny", "match": match} for match in matches), {"action": "ask", "tool": "mcp__*"}]
    assert rpc.mock(policy={"rules": rules}).turn()["finishReason"] == "completed"
