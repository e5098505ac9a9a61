import pytest

from pinfold.testing import Reply
from support.grammar import check_grammar, spell
from support.rpc import of_type, refused

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
TOOLS = [{"name": "add", "description": "Adds two numbers.", "inputSchema": SCHEMA}, {"name": "look-up"}]


def add(**arguments):
    return Reply(calls=[("mcp__pinfold__add", arguments)])


def test_results_and_errors_reach_the_model_once(real):
    look_up = "mcp__pinfold__look-up" if real.kind == "claude-code" else "mcp__pinfold__look_up"
    session = real.create({"Sum": [add(a=2, b=3), Reply(calls=[(look_up, {})])]}, prompt="Sum", clientTools=TOOLS)
    first = session.wait_for("tool.start")
    assert (first["toolName"], first["arguments"], first["clientTool"]) == ("add", {"a": 2, "b": 3}, True)
    with refused("not_found", "toolCallId"):
        session.call("tools.respond", toolCallId="other", result=1)
    with refused("invalid_params", "not both"):
        session.call("tools.respond", toolCallId=first["toolCallId"], result=1, error="no")
    with refused("too_large"):
        session.call("tools.respond", toolCallId=first["toolCallId"], result="x" * 2**21)
    session.call("tools.respond", toolCallId=first["toolCallId"], result={"sum": "fünf"})
    with refused("conflict", "already answered"):
        session.call("tools.respond", toolCallId=first["toolCallId"], result=6)
    second = session.wait_for("tool.start", toolName="look-up")
    session.call("tools.respond", toolCallId=second["toolCallId"], error="the index is down")
    events = session.events()
    assert spell(events) == "TMiseiseCD" and events[-1]["reason"] == "completed"
    ends = [(end["result"], end["error"]) for end in of_type(events, "tool.end")]
    assert ends == [({"sum": "fünf"}, None), (None, "the index is down")]
    assert "fünf" in real.sent() and "the index is down" in real.sent()


def test_the_policy_judges_them_by_the_clients_name(real):
    script = {"Sum": [add(a=1), add(a=2), add(text="x" * 300_000)]}
    policy = {"default": "deny", "rules": [{"action": "ask", "tool": "add"}]}
    session = real.create(script, prompt="Sum", clientTools=TOOLS, policy=policy)
    asked = session.wait_for("approval.requested")
    with refused("conflict", "waits for the approval"):
        session.call("tools.respond", toolCallId=asked["toolCallId"], result=1)
    real.rpc.call("approvals.respond", approvalId=asked["approvalId"], allow=False, reason="Not on Fridays.")
    asked = session.wait_for("approval.requested", after=asked["seq"])
    real.rpc.call("approvals.respond", approvalId=asked["approvalId"], allow=True, arguments={"b": 7})
    assert session.wait_for("tool.start")["arguments"] == {"a": 2, "b": 7}
    session.call("tools.respond", toolCallId=asked["toolCallId"], result=9)
    events = session.events()
    assert spell(events) == "TMiqariqaseirCD"
    assert "send less" in of_type(events, "tool.rejected")[1]["reason"] and "Not on Fridays." in real.sent(1)


def test_a_call_outlives_the_daemon(make_daemon, model, real_kind):
    apis = {"anthropic": model.model_api("claude-code"), "openai": model.model_api("codex")}
    daemon = make_daemon({"model_apis": apis}).start()
    model.add(add(a=1))
    session = daemon.rpc().create(real_kind, prompt="Sum", clientTools=TOOLS)
    started = session.wait_for("tool.start")
    daemon.kill()
    daemon.start()
    session.call("tools.respond", toolCallId=started["toolCallId"], result="after the restart")
    check_grammar(events := session.events())
    assert spell(events) == "TMiseCD" and "after the restart" in str(model.requests[-1].body)


def test_a_slow_client_is_no_stall_and_an_interrupt_ends_its_call(claude):
    session = claude.create({"Sum": [add(a=1)], "Again": [add(a=2)]}, clientTools=TOOLS, budget={"stallMs": 5000})
    turn_id = session.post("Sum")
    started = session.wait_for("tool.start")
    later = claude.rpc.mock([{"sleep": 600}], prompt="Wait", budget={"stallMs": 5000})
    assert later.wait_for("turn.completed")["finishReason"] == "stalled"
    session.call("sessions.interrupt")
    assert session.wait_for("turn.completed", turnId=turn_id)["finishReason"] == "interrupted"
    with refused("conflict", "ended with its turn"):
        session.call("tools.respond", toolCallId=started["toolCallId"], result=1)
    again = session.wait_for("tool.start", turnId=session.post("Again"))
    assert again["toolCallId"] != started["toolCallId"]


def test_the_bare_name_is_no_call_of_the_clients_tool(claude):
    session = claude.create({"Sum": [Reply(calls=[("add", {"a": 1})])]}, prompt="Sum", clientTools=TOOLS)
    [end] = of_type(session.events(), "tool.end")
    assert end["error"] and "clientTool" not in end
    with refused("not_found"):
        session.call("tools.respond", toolCallId=end["toolCallId"], result=1)


@pytest.mark.parametrize(
    ("params", "phrase"),
    [
        ({"clientTools": [{"name": "a"}, {"name": "a"}]}, "rename one"),
        ({"clientTools": [{"name": "a-b"}, {"name": "a_b"}]}, "rename one"),
        ({"clientTools": [{"name": "a b"}]}, "clientTools.0.name"),
        ({"clientTools": [{"name": "a", "inputSchema": {"type": "thing"}}]}, "'clientTools.0.inputSchema' is no JSON"),
        ({"clientTools": [{"name": "a", "inputSchema": {"type": "string"}}]}, '"type": "object"'),
        ({"clientTools": TOOLS, "options": {"mcpServers": {"pinfold__x": {"command": "true"}}}}, "is taken"),
    ],
)
def test_bad_tools_are_refused(claude, params, phrase):
    with refused("invalid_params", phrase):
        claude.create(**params)


def test_a_rule_may_name_a_client_tool_that_is_spelled_like_an_agents_own(rpc, model):
    policy = {"rules": [{"action": "deny", "tool": "read"}]}
    with refused("invalid_params", "'Read'"):
        rpc.agent("claude-code", model, policy=policy)
    assert rpc.agent("claude-code", model, policy=policy, clientTools=[{"name": "read"}]).answer["state"] == "starting"
