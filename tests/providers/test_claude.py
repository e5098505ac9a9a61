import pytest

from pinfold.contract import layout
from pinfold.contract.errors import Unsupported
from pinfold.contract.options import Options
from pinfold.providers.base import AgentSetup, ToolCall, ToolResult, TurnEnd
from support.agent_lines import (
    Driver,
    claude_block,
    claude_delta,
    claude_hook,
    claude_request,
    claude_result,
    claude_tool_result,
    claude_tool_use,
    sent,
    shown,
)


@pytest.fixture
def claude():
    return Driver("claude-code")


def answer(outputs):
    [message] = sent(outputs)
    response = message["response"]["response"]
    return response.get("hookSpecificOutput", response)


@pytest.mark.parametrize(
    ("status", "reason"), [(400, "failed"), (None, "failed"), (401, "auth"), (429, "rate_limited")]
)
def test_an_error_with_subtype_success_fails_the_turn(claude, status, reason):
    apology = claude_block({"type": "text", "text": "API Error"}, error="unknown")
    result = claude_result(is_error=True, result="API Error", api_error_status=status)
    assert claude.feed(apology, result) == [TurnEnd(reason, "API Error")]


def test_a_failed_resume_gives_its_cause(claude):
    result = claude_result(subtype="error_during_execution", is_error=True, result=None, errors=["No conversation"])
    assert claude.feed(result) == [TurnEnd("failed", "No conversation")]


def test_an_interrupted_text_is_not_finished(claude):
    partial = claude_block({"type": "text", "text": "a"}, aborted=True)
    assert claude.feed(partial, claude_result(terminal_reason="aborted_streaming")) == [TurnEnd("interrupted")]


def test_a_retry_is_a_notice_and_its_text_is_a_new_block(claude):
    stop = {"type": "stream_event", "event": {"type": "message_stop"}}
    retry = {"type": "system", "subtype": "api_retry", "attempt": 1, "error_status": 500}
    whole = claude_block({"type": "text", "text": "again"})
    cut, notice, chunk, text, end = claude.feed(claude_delta("a"), stop, retry, whole, claude_result())
    assert notice.recoverable
    assert (chunk.delta, text.text) == ("again", "again")
    assert cut.block_id != chunk.block_id == text.block_id
    assert end == TurnEnd("completed")


def test_a_subagent_says_nothing(claude):
    assert claude.feed(claude_block({"type": "text", "text": "child"}, parent_tool_use_id="c0")) == []


def test_a_call_is_shown_once_when_its_hook_comes_first(claude):
    lines = claude_hook("Glob", {}), claude_tool_use("Glob", {}), claude_tool_result([{"type": "text", "text": "a"}])
    assert shown(claude.feed_allowing(*lines)) == [ToolCall("c1", "Glob", "search", {}), ToolResult("c1", "a")]


def test_a_call_refused_before_the_hook_is_shown(claude):
    refusal = claude_tool_result("<tool_use_error>No such file</tool_use_error>", is_error=True)
    assert claude.feed(claude_tool_use("Edit", {"file_path": "/workspace/a"}), refusal) == [
        ToolCall("c1", "Edit", "edit", {"paths": ["a"]}, waits=False),
        ToolResult("c1", "", "No such file"),
    ]


def test_a_denial_carries_its_reason(claude):
    claude.feed(claude_hook("Bash", {"command": "ls"}))
    verdict = answer(claude.deny("c1", "not today"))
    assert (verdict["permissionDecision"], verdict["permissionDecisionReason"]) == ("deny", "not today")


def test_changes_are_merged_under_claudes_names(claude):
    claude.feed(claude_hook("Write", {"file_path": "/workspace/a", "content": "x"}))
    assert answer(claude.allow("c1", {"paths": ["b"]}))["updatedInput"] == {"file_path": "/workspace/b", "content": "x"}


def test_a_large_input_is_not_kept_and_never_silently_dropped(claude):
    [call] = claude.feed(claude_hook("Write", {"file_path": "/workspace/a", "content": "x" * 10**6}))
    assert len(call.arguments["content"]) == 10**6
    assert len(claude.model_dump_json()) < 1000
    with pytest.raises(Unsupported, match="content"):
        claude.allow("c1", {"paths": ["b"]})
    assert answer(claude.allow("c1", {"content": "y"}))["updatedInput"] == {"file_path": "/workspace/a", "content": "y"}


def test_a_permission_prompt_passes_only_an_allowed_call(claude):
    prompt = claude_request(subtype="can_use_tool", tool_use_id="c1", input={})
    claude.feed(claude_hook("Bash", {"command": "ls"}))
    assert answer(claude.feed(prompt))["behavior"] == "deny"
    claude.allow("c1", None)
    assert answer(claude.feed(prompt))["behavior"] == "allow"


def test_an_unreadable_hook_gets_an_error_which_blocks_the_call(claude):
    [hook] = sent(claude.greet(claude.setup))[0]["request"]["hooks"]["PreToolUse"]
    assert hook["onFailure"] == "block"
    [message] = sent(claude.feed(claude_request(subtype="hook_callback", input={})))
    assert message["response"]["subtype"] == "error"


def test_structured_output_is_text_and_no_tool():
    claude = Driver("claude-code", AgentSetup("/agent", output_schema={"type": "object"}))
    assert claude.feed(claude_tool_use("StructuredOutput", {"a": 1})) == []
    assert answer(claude.feed(claude_hook("StructuredOutput", {"a": 1})))["permissionDecision"] == "allow"
    _, text, end = claude.feed(claude_tool_result("ok"), claude_result(structured_output={"a": 1}))
    assert text.text == end.output_json == '{"a": 1}'


@pytest.mark.parametrize("trusted", [False, True])
def test_the_repositorys_settings_need_trust(claude, trusted):
    argv = claude.launch(AgentSetup("/agent", options=Options(trust_workspace=trusted))).argv
    assert ("--setting-sources=" in argv) == ("--strict-mcp-config" in argv) == (not trusted)


def test_an_oauth_session_has_no_api_key_which_would_win(claude):
    env = claude.launch(AgentSetup("/agent", oauth=True)).env
    assert env["CLAUDE_CODE_OAUTH_TOKEN"] == layout.PLACEHOLDER_KEY
    assert "ANTHROPIC_API_KEY" not in env
