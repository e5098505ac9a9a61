"""The ACP provider on lines alone, and descriptions that are wrong. `make test-agents` runs the real programs."""

import copy
import json
from dataclasses import replace

import pytest

from pinfold.contract.errors import InvalidParams, Unsupported
from pinfold.contract.options import McpServer, Options
from pinfold.contract.settings import ClientTool
from pinfold.daemon.config.file import load_config
from pinfold.providers.acp import tools
from pinfold.providers.base import AgentSetup, Ready, ToolCall, ToolResult, TurnEnd
from pinfold.providers.registry import PROVIDERS
from support.agent_lines import Driver, sent, shown

SETUP = AgentSetup("/agent", model="a-model", output_schema={"type": "array"})
SHIPPED = ["opencode", "qwen-code", "openclaw"]


def update(kind, /, **fields):
    return {"method": "session/update", "params": {"update": {"sessionUpdate": kind, **fields}}}


def chunk(text, kind="message"):
    return update(f"agent_{kind}_chunk", content={"type": "text", "text": text})


def hook(name, tool_input, **more):
    return {"pinfoldAsk": 7, "request": {"tool_name": name, "tool_input": tool_input, "tool_use_id": "c1", **more}}


def in_turn(kind="opencode", setup=SETUP):
    driver = Driver(kind, setup)
    opening = driver.feed({"id": 1, "result": {"protocolVersion": 1}}, {"id": 2, "result": {"sessionId": "s"}})
    assert shown(opening) == [Ready()]
    driver.prompt(driver.setup, "go", 0)
    return driver


OUTPUT = {"content": [{"type": "content", "content": {"text": "out"}}], "rawOutput": {"metadata": {"exit": 3}}}
TASK = [
    hook("bash", {"command": "exit 3"}, is_announced=True),  # It has overtaken the text.
    chunk("hm", "thought"),
    chunk("a "),
    chunk("b"),
    update("tool_call", toolCallId="c1", kind="execute", title="bash"),
    update("tool_call_update", toolCallId="c1", status="completed", **OUTPUT),
    update("usage_update", used=250),
    {"id": 3, "result": {"stopReason": "end_turn", "usage": {"totalTokens": 250}}},
]


def test_a_task_comes_out_in_the_models_order_with_no_usage():
    reasoning, first, second, text, call, result, end = shown(in_turn().feed_allowing(*TASK))
    assert (reasoning.content, first.delta, second.delta, text.text) == ("hm", "a ", "b", "a b")
    assert first.block_id == second.block_id == text.block_id
    assert call == ToolCall("c1", "Bash", "execute", {"command": "exit 3"})
    assert (result, end) == (ToolResult("c1", "out", "exit code 3"), TurnEnd("completed", output_json="a b"))


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("odd", [None, 1.5, "", [None], {"a": 1}], ids=str)
def test_an_odd_value_anywhere_leaves_a_state_that_can_be_stored_and_a_turn_that_can_end(odd):
    for number in range(len(list(places(TASK)))):
        holder, key = list(places(lines := copy.deepcopy(TASK)))[number]
        holder[key], driver = odd, in_turn()
        for line in lines:
            before = driver.model_dump_json(warnings="error")
            try:
                driver.feed_allowing(line)
            except (AttributeError, KeyError, TypeError, ValueError):
                assert driver.model_dump_json() == before
        assert driver.feed(TASK[-1])[-1].reason == "completed"


@pytest.mark.parametrize("stop", ["max_tokens", "refusal", "max_turn_requests", "novel", None])
def test_only_a_normal_end_completes_a_turn(stop):
    assert in_turn().feed({"id": 3, "result": {"stopReason": stop}})[-1].reason == "failed"


def test_a_request_that_we_do_not_serve_is_answered():
    [answer] = sent(in_turn().feed({"id": "x", "method": "fs/write_text_file", "params": {}}))
    assert (answer["id"], answer["error"]["code"]) == ("x", -32601)


def test_a_conversation_is_resumed_only_once_it_has_begun():
    driver = in_turn()
    assert driver.conversation_id is None
    driver.feed(chunk("a"))
    assert driver.conversation_id == "s"


@pytest.mark.parametrize(("kind", "method"), [("opencode", "session/resume"), ("openclaw", "session/load")])
def test_a_new_process_carries_the_conversation_on_or_says_that_it_cannot(kind, method):
    def greeted(abilities):
        return Driver(kind, SETUP, "s").feed(
            {"id": 1, "result": {"protocolVersion": 1, "agentCapabilities": abilities}}
        )

    assert sent(greeted({"loadSession": True, "sessionCapabilities": {"resume": {}}}))[0]["method"] == method
    assert "cannot carry" in greeted({})[0].error


def test_a_changed_path_goes_into_the_agents_own_field_or_is_refused():
    driver = in_turn()
    assert driver.feed(hook("write", {"filePath": "/workspace/x/../a"}))[0].arguments == {"paths": ["a"]}
    with pytest.raises(Unsupported, match="paths"):
        driver.allow("c1", {"filePath": "b"})
    assert '{"filePath": "/workspace/b"}' in json.dumps(sent(driver.allow("c1", {"paths": ["b"]})))
    (driver := in_turn("qwen-code")).feed(hook("run_shell_command", {"command": "ls"}))
    with pytest.raises(Unsupported, match="as it is"):
        driver.allow("c1", {"command": "true"})


def test_a_patch_names_all_its_files():
    patch = "*** Begin Patch\n*** Update File: a\n*** Move to:/workspace/b\n*** Delete File: c\n*** End Patch"
    [call] = in_turn().feed(hook("apply_patch", {"patchText": patch}))
    assert (call.kind, call.arguments["paths"]) == ("edit", ["a", "b", "c"])


def test_mcp_tools_have_one_name_and_none_passes_for_the_clients():
    servers = dict.fromkeys(("db", "db_admin"), McpServer(command="x"))
    setup = replace(SETUP, options=Options(mcp_servers=servers), client_tools=[ClientTool(name="add")])
    own = ["db_read", "db_admin_drop", "pinfold_add", "pinfold_x_drop"]
    names = [tools.common_name(setup, PROVIDERS["opencode"].description, name) for name in own]
    assert names == ["mcp__db__read", "mcp__db_admin__drop", "mcp__pinfold__add", "pinfold_x_drop"]


@pytest.mark.parametrize("kind", SHIPPED)
def test_a_models_name_stays_text_in_every_file(kind):
    name = 'a"\\${url}'
    for protocol in PROVIDERS[kind].protocols:
        driver = Driver(kind, replace(SETUP, model=name, protocol=protocol))
        files = driver.launch(driver.setup).home_files
        read = [json.loads(text) for path, text in files.items() if path.endswith(".json")]
        assert json.dumps(name)[1:-1] in json.dumps(read)


AGENT = '[agents.mine]\nprogram = "mine"\nprotocols = ["chat"]\nconversation = ".mine"\n'
POINTED = AGENT + 'args = ["${url}"]\n'


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (AGENT, r"use \$\{url\}"),
        (AGENT + 'args = ["${url}", "${modle}"]', "did you mean 'model'"),
        (POINTED + 'gate = "hook"', "gate_hook"),
        (POINTED + 'gate = "permission"', "'asks' goes with"),
        (POINTED + 'files = { "../x" = "" }', "relative path"),
        (POINTED + 'repository_code = { a = "(" }', "regular expression"),
        (POINTED + "service = { args = [], port = 47803 }", "Pinfold uses the ports 47801 to 47803"),
        (POINTED.replace("agents.mine", "agents.codex"), "taken"),
        (POINTED + '[providers.mine]\nmodel_api = "anthropic"', "line 7: mine speaks chat"),
        ('[providers.opencode]\nmodel_api = "olama"', "no model API named"),
        ('[model_apis.antropic]\napi_key = "k"', "did you mean 'anthropic'"),
        ('[model_apis.anthropic]\nprotocol = "chat"', "cannot speak chat"),
    ],
)
def test_a_wrong_description_is_refused_with_its_cause(text, fault, tmp_path):
    (path := tmp_path / "config.toml").write_text(text)
    with pytest.raises(InvalidParams, match=fault):
        load_config(path, required=True)
