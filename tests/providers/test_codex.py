import tomllib

import pytest

from pinfold.contract.errors import Unsupported
from pinfold.contract.options import Options
from pinfold.providers.base import AgentSetup, ToolCall, ToolResult, TurnEnd
from support.agent_lines import (
    CODEX_APPROVAL,
    CODEX_OPENING,
    Driver,
    codex_command,
    codex_end,
    codex_hook,
    codex_note,
    sent,
    shown,
)

PATCH = "*** Begin Patch\n*** Update File: ./a\n*** Move to: /workspace/b\n+*** Add File: no\n  *** Delete File: c\r\n"
CLOSED = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": False}


@pytest.fixture
def codex():
    driver = Driver("codex")
    driver.feed(*CODEX_OPENING)
    return driver


def verdict(outputs):
    [message] = sent(outputs)
    assert next(iter(message.items())) == ("pinfoldAnswer", 7)
    return message["response"]["hookSpecificOutput"]


def raw(**item):
    return codex_note("rawResponseItem/completed", item={"call_id": "s", **item})


def test_a_retry_notice_does_not_end_the_turn(codex):
    notice, end = codex.feed(codex_note("error", error={"message": "Reconnecting"}, willRetry=True), codex_end())
    assert (notice.message, notice.recoverable) == ("Reconnecting", True)
    assert end == TurnEnd("completed")


@pytest.mark.parametrize(
    ("info", "reason"),
    [
        ("other", "failed"),
        ({"httpConnectionFailed": {"httpStatusCode": 401}}, "auth"),
        ({"responseTooManyFailedAttempts": {"httpStatusCode": 429}}, "rate_limited"),
        ("usageLimitExceeded", "rate_limited"),
    ],
)
def test_a_failed_turn_has_its_reason(codex, info, reason):
    assert codex.feed(codex_end("failed", {"message": "no", "codexErrorInfo": info})) == [TurnEnd(reason, "no")]


def test_a_refused_prompt_fails_the_turn(codex):
    assert codex.feed({"id": "turn/start", "error": {"message": "too long"}}) == [TurnEnd("failed", "too long")]


def test_another_thread_neither_speaks_nor_ends_the_turn(codex):
    text = codex_note("item/completed", threadId="t2", item={"type": "agentMessage", "id": "m", "text": "child"})
    assert codex.feed(text, codex_note("turn/completed", threadId="t2", turn={"status": "completed"})) == []


def test_an_early_interrupt_is_sent_once_the_turn_has_an_id():
    codex = Driver("codex")
    codex.feed(*CODEX_OPENING[:-1])
    assert codex.interrupt() == []
    assert sent(codex.feed(CODEX_OPENING[-1]))[0]["params"] == {"threadId": "t1", "turnId": "turn1"}


@pytest.mark.parametrize(("reason", "told"), [("not today", "not today"), (" ", "Denied.")])
def test_a_denied_call_stays_denied_if_codex_ignores_the_hook(codex, reason, told):
    codex.feed(codex_hook("Bash", {"command": "exit 3"}))
    assert verdict(codex.deny("c1", reason))["permissionDecisionReason"] == told
    assert codex.feed(codex_command("started"), CODEX_APPROVAL)[0].message["result"] == {"decision": "decline"}


def test_a_call_that_skipped_the_hook_waits_at_its_approval(codex):
    assert codex.feed(codex_command("started"), CODEX_APPROVAL) == [
        ToolCall("c1", "Bash", "execute", {"command": "exit 3"})
    ]
    with pytest.raises(Unsupported):
        codex.allow("c1", {"command": "true"})
    assert sent(codex.allow("c1", None)) == [{"id": 0, "result": {"decision": "accept"}}]


def test_a_hook_that_dies_while_waiting_leaves_the_decision_to_the_approval(codex):
    codex.feed(codex_hook("Bash", {"command": "exit 3"}))
    assert codex.feed(codex_command("started"), CODEX_APPROVAL) == []
    assert sent(codex.deny("c1", "no")) == [{"id": 0, "result": {"decision": "decline"}}]


def test_an_mcp_approval_passes_once_for_each_allowed_call(codex):
    item = {"type": "mcpToolCall", "id": "c1", "server": "s", "tool": "add", "arguments": {}}
    request = {"id": 1, **codex_note("mcpServer/elicitation/request", serverName="s", _meta={"tool_name": "add"})}
    codex.feed_allowing(codex_hook("mcp__s__add", {}), codex_note("item/started", item=item))
    assert [message["result"]["action"] for message in sent(codex.feed(request, request))] == ["accept", "decline"]


def test_a_call_that_ran_unasked_is_still_shown(codex):
    call, result = codex.feed(codex_command("started"), codex_command("completed", status="completed", exitCode=0))
    assert not call.waits
    assert result == ToolResult("c1", "")


def test_a_patch_names_every_path(codex):
    [call] = codex.feed(codex_hook("apply_patch", {"command": PATCH}))
    assert (call.kind, call.arguments["paths"]) == ("edit", ["a", "b", "c"])


def test_a_patch_that_does_not_apply_ends_with_the_scripts_error(codex):
    codex.feed_allowing(codex_hook("apply_patch", {"command": PATCH}))
    failure = raw(type="custom_tool_call_output", output="Script failed\nScript error:\nno such file")
    assert codex.feed(failure) == [ToolResult("c1", "", "no such file")]


def test_a_patch_that_does_not_apply_ends_without_raw_items_too(codex):
    codex.feed_allowing(codex_hook("apply_patch", {"command": PATCH}))
    [result] = codex.feed(codex_note("thread/tokenUsage/updated"))
    assert result.call_id == "c1"
    assert result.error


def test_a_call_refused_before_the_hook_is_shown(codex):
    lines = raw(type="function_call", name="nope", arguments="{}"), raw(type="function_call_output", output="unknown")
    assert codex.feed(*lines) == [
        ToolCall("s", "nope", "other", {"input": "{}"}, waits=False),
        ToolResult("s", "", "unknown"),
    ]


def test_no_call_waits_or_starts_after_its_turn(codex):
    hook = codex_hook("Bash", {"command": "ls"})
    codex.feed(hook)
    assert verdict(codex.feed(codex_end()))["permissionDecision"] == "deny"
    late = codex.feed(hook)
    assert (verdict(late)["permissionDecision"], shown(late)) == ("deny", [])


@pytest.mark.parametrize("request_", [None, {}, {"tool_use_id": 1, "tool_name": "Bash", "tool_input": {}}])
def test_an_unreadable_hook_is_denied(codex, request_):
    assert verdict(codex.feed({"pinfoldAsk": 7, "request": request_}))["permissionDecision"] == "deny"


def test_a_question_for_a_person_is_refused_at_once(codex):
    [message] = sent(codex.feed({"id": 3, **codex_note("item/tool/requestUserInput")}))
    assert (message["id"], message["error"]["code"]) == (3, -32601)


@pytest.mark.parametrize(
    ("schema", "strict"),
    [
        (CLOSED, True),
        (CLOSED | {"required": []}, False),
        (CLOSED | {"properties": {"a": {"type": "array", "items": {"type": "object"}}}}, False),
        ({"type": "array", "items": CLOSED}, False),
    ],
)
def test_a_schema_that_strict_mode_would_refuse_is_asked_for_in_words(codex, schema, strict):
    setup = AgentSetup("/agent", output_schema=schema)
    thread, turn = sent(Driver("codex").greet(setup))[-1], sent(codex.prompt(setup, "go", 0))[-1]
    assert ("outputSchema" in turn["params"]) == (thread["params"]["developerInstructions"] is None) == strict


@pytest.mark.parametrize(("turn_number", "repeated"), [(0, True), (1, False)])
def test_only_a_fork_is_told_its_system_prompt_again(turn_number, repeated):
    codex = Driver("codex", AgentSetup("/agent", system_prompt="Be brief."), conversation_id="t1")
    codex.greet(codex.setup)
    assert ("Be brief." in str(codex.prompt(codex.setup, "go", turn_number))) == repeated


@pytest.mark.parametrize("trusted", [False, True])
def test_the_repository_is_trusted_only_when_asked(trusted):
    setup = AgentSetup("/agent", options=Options(trust_workspace=trusted))
    assert ("projects" in tomllib.loads(Driver("codex").launch(setup).home_files[".codex/config.toml"])) == trusted
    assert "cwd" not in sent(Driver("codex").greet(setup))[-1]["params"]
