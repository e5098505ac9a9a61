import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.contract.errors import Unsupported
from pinfold.contract.events import UnrecognizedEvent
from pinfold.contract.settings import ClientTool
from pinfold.providers.base import AgentSetup, Ready, ToolResult, TurnEnd
from pinfold.providers.common import workspace_path
from support.agent_lines import TASK, Driver, shown

every_kind = pytest.mark.parametrize("kind", TASK)  # test_acp.py has the agents that speak ACP


@every_kind
def test_one_task_gives_the_same_outputs_and_no_usage(kind):
    """The agents' running totals are in the lines, and must not reach the daemon, whose gateway counts."""
    ready, reasoning, first, second, text, call, result, end = shown(Driver(kind).feed_allowing(*TASK[kind]))
    assert ready == Ready()
    assert (reasoning.content, reasoning.is_complete) == ("hm", True)
    assert (first.delta, second.delta, text.text) == ("a ", "b", "a b")
    assert first.block_id == second.block_id == text.block_id
    assert (call.call_id, call.kind, call.arguments, call.waits) == ("c1", "execute", {"command": "exit 3"}, True)
    assert result == ToolResult("c1", "out", "exit code 3")
    assert end == TurnEnd("completed")


@every_kind
def test_state_does_not_grow_with_turns(kind):
    driver = Driver(kind)
    driver.feed_allowing(*TASK[kind])
    after_one = driver.model_dump_json()
    driver.feed_allowing(*json.loads(json.dumps(TASK[kind]).replace('"c1"', '"c2"')))
    assert driver.model_dump_json() == after_one


@every_kind
def test_the_last_text_is_the_structured_output(kind):
    driver = Driver(kind, AgentSetup("/agent", output_schema={"type": "array"}))
    assert driver.feed_allowing(*TASK[kind])[-1] == TurnEnd("completed", output_json="a b")


@every_kind
@pytest.mark.parametrize("line", [{}, {"type": "novel"}, {"method": "novel", "params": {}}])
def test_an_unknown_line_is_kept(kind, line):
    [event] = Driver(kind).feed(line)
    assert isinstance(event, UnrecognizedEvent)
    assert json.loads(event.raw) == line


@pytest.mark.parametrize("kind", ["codex", "mock"])
@pytest.mark.parametrize("changes", [{"timeout": 1}, {"command": 1}])
def test_a_change_that_cannot_be_made_leaves_the_call_waiting(kind, changes):
    driver = Driver(kind)
    driver.feed(*TASK[kind][: next(n for n, line in enumerate(TASK[kind]) if "exit 3" in str(line)) + 1])
    before = driver.model_dump_json()
    with pytest.raises(Unsupported, match="command"):
        driver.allow("c1", changes)
    assert driver.model_dump_json() == before
    assert "true" in str(driver.allow("c1", {"command": "true"}))


@pytest.mark.parametrize("kind", ["claude-code", "codex"])
def test_a_system_prompt_goes_over_stdin(kind):
    setup = AgentSetup("/agent", system_prompt="Be brief.")
    assert "Be brief." not in str(Driver(kind).launch(setup))
    assert "Be brief." in str(Driver(kind).greet(setup))


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("./a//b", "a/b"),
        ("/workspace/x/../.env", ".env"),
        ("//workspace/.env", ".env"),
        ("../workspace/a", "a"),
        ("/workspace/", "."),
        ("/workspace2/a", "/workspace2/a"),
        ("../etc/passwd", "/etc/passwd"),
    ],
)
def test_a_path_has_one_spelling(path, expected):
    assert workspace_path(path, "/workspace") == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/home/me/my project/a", "a"),
        ("/workspace/a", "a"),
        ("../my project/a", "a"),
        ("../../../workspace/a", "a"),
        ("/home/me/my project", "."),
        ("/home/me/my project2/a", "/home/me/my project2/a"),
        ("../workspace/a", "/home/me/workspace/a"),
    ],
)
def test_a_path_has_one_spelling_through_either_mount(path, expected):
    assert workspace_path(path, "/home/me/my project") == expected


@every_kind
def test_our_own_programs_do_not_run_on_the_projects_python(kind):
    tools = [ClientTool(name="ticket", description="Gets one.", input_schema={"type": "object"})]
    driver = Driver(kind, AgentSetup("/agent", python="/guest/python", client_tools=tools))
    started = str([driver.launch(driver.setup), driver.greet(driver.setup)])
    assert "/guest/python" in started and "python3" not in started


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


REMOVE = object()
ODD_VALUES = st.sampled_from([REMOVE, None, True, -1, 1.5, 10**30, "", "c1", "\ud800", [], [None], {}, {"\ud800": 1}])


@every_kind
@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(data=st.data())
def test_mutated_lines_never_corrupt_state(kind, data):
    driver = Driver(kind, AgentSetup("/agent", output_schema={"type": "object"}))
    lines = copy.deepcopy(TASK[kind])
    for _ in range(data.draw(st.integers(1, 4))):
        spots = [spot for line in lines for spot in places(line)]
        holder, key = spots[data.draw(st.integers(0, len(spots) - 1))]
        if (value := data.draw(ODD_VALUES)) is REMOVE:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(value)
    for line in lines:
        before = driver.model_dump_json(warnings="error")
        try:
            driver.feed_allowing(line)
        except (AttributeError, KeyError, TypeError, ValueError):
            assert driver.model_dump_json() == before
    driver.feed(*TASK[kind][:2])
    assert driver.feed_allowing(*TASK[kind])[-1] == TurnEnd("completed", output_json="a b")
