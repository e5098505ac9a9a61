"""What the hooks of an agent's own screen become."""

import tomllib

import pytest

from pinfold.contract.errors import Unsupported
from pinfold.contract.events import ChatPromptEvent, UnrecognizedEvent
from pinfold.providers.base import AgentSetup, Send, ToolCall, ToolResult
from pinfold.providers.registry import PROVIDERS

SETUP = AgentSetup("agent", root="/home/me/app")
CALL = {"tool_use_id": "c", "tool_name": "Bash", "tool_input": {"command": "ls"}}


@pytest.fixture
def screen(real_kind):
    return PROVIDERS[real_kind].screen()


def hear(screen, event, **fields):
    hook = {"hook_event_name": event, "session_id": "talk", "transcript_path": "/saved", **fields}
    return screen.read(SETUP, {"pinfoldAsk": 7, "request": hook})


def verdict(outputs):
    (answer,) = (each.message for each in outputs if isinstance(each, Send))
    assert answer["pinfoldAnswer"] == 7
    return answer["response"].get("hookSpecificOutput", {})


def test_a_call_waits_for_its_verdict_across_a_restart(screen):
    assert hear(screen, "PreToolUse", **CALL) == [ToolCall("c", "Bash", "execute", {"command": "ls"})]
    assert verdict(hear(screen, "PreToolUse", **CALL))["permissionDecision"] == "deny"
    screen = type(screen).model_validate_json(screen.model_dump_json())
    with pytest.raises(Unsupported):
        screen.allow("c", {"command": 1})
    assert verdict(screen.allow("c", {"command": "pwd"}))["updatedInput"] == {"command": "pwd"}
    assert screen.deny("c", "too late") == screen.allow("c", None) == []
    assert hear(screen, "PostToolUse", **CALL, tool_response="/app")[0] == ToolResult("c", "/app")
    assert not screen.calls


def test_a_denial_always_has_a_reason(screen):
    hear(screen, "PreToolUse", **CALL)
    assert verdict(screen.deny("c", " "))["permissionDecisionReason"] == "Denied."


def test_a_call_that_was_cancelled_ends_with_the_reply(screen):
    hear(screen, "PreToolUse", **CALL)
    assert verdict(screen.allow("c", None)) == {}
    hear(screen, "PreToolUse", **CALL | {"tool_use_id": "in the background"}, agent_id="a")
    screen.allow("in the background", None)
    result, _ = hear(screen, "Stop", last_assistant_message=None)
    assert result.call_id == "c" and result.error and list(screen.calls) == ["in the background"]


@pytest.mark.parametrize("request_", [None, [], {}, {"hook_event_name": "PreToolUse"}, {**CALL, "tool_name": 1}])
def test_a_call_that_cannot_be_read_is_denied(screen, request_):
    outputs = screen.read(SETUP, {"pinfoldAsk": 7, "request": request_})
    assert verdict(outputs)["permissionDecision"] == "deny" and isinstance(outputs[-1], UnrecognizedEvent)
    assert not screen.is_hooked


@pytest.mark.parametrize("event", ["UserPromptSubmit", "PostToolUse"])
def test_a_report_that_cannot_be_read_holds_nothing_up(screen, event):
    assert verdict(hear(screen, event)) == {}


def test_only_a_conversation_that_is_saved_is_resumed(screen):
    hear(screen, "SessionStart", source="startup")
    hear(screen, "UserPromptSubmit", prompt="aside", transcript_path=None)
    hear(screen, "UserPromptSubmit", prompt="of a subagent", agent_id="a")
    assert screen.is_hooked and screen.conversation_id is None
    said = hear(screen, "UserPromptSubmit", prompt="hello")[0]
    assert isinstance(said, ChatPromptEvent) and (said.text, screen.conversation_id) == ("hello", "talk")
    hear(screen, "SessionStart", source="resume", session_id="older")
    assert screen.conversation_id == "older"


def test_any_system_prompt_reaches_codex_whole():
    prompt = 'a "b" \\ \x7f\x00\n\N{GRINNING FACE}' * 30_000
    launch = PROVIDERS["codex"].screen().launch(AgentSetup("codex", system_prompt=prompt))
    assert tomllib.loads(launch.home_files[".codex/config.toml"])["developer_instructions"] == prompt
    assert max(map(len, launch.argv)) < 4096
