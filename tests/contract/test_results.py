import json

import pytest

from pinfold.contract import errors
from pinfold.contract.errors import WIRE_ERRORS, PinfoldError
from pinfold.contract.events import Event, SessionEndedEvent, ToolEndEvent, TurnStartedEvent, parse_event
from pinfold.contract.usage import Usage


def test_an_event_survives_the_wire():
    event = ToolEndEvent(tool_call_id="1", tool_name="shell", tool_kind="execute", arguments={"a_b": 1}, duration=1.25)
    wire = event.to_wire()
    assert (wire["type"], wire["durationMs"], wire["arguments"]) == ("agent.tool.end", 1250, {"a_b": 1})
    assert wire["timestamp"].endswith("Z")
    assert parse_event(wire) == event


def test_truncated_shows_only_when_true():
    assert "truncated" not in TurnStartedEvent(text="a").to_wire()
    assert TurnStartedEvent(text="a", truncated=True).to_wire()["truncated"] is True


def test_an_unknown_field_and_reason_are_kept():
    wire = SessionEndedEvent(reason="evicted", usage=Usage()).to_wire() | {"newField": [1]}
    wire["usage"]["audioTokens"] = 7
    event = parse_event(wire)
    assert isinstance(event, SessionEndedEvent)
    assert event.to_wire() == wire


def test_an_unknown_event_type_is_kept():
    event = parse_event({"type": "agent.future", "seq": 3, "someField": "x"})
    assert type(event) is Event
    assert (event.type, event.seq, event.to_wire()["someField"]) == ("agent.future", 3, "x")


def test_usage_adds_up_and_an_unknown_price_stays_unknown():
    total = Usage(input_tokens=1, cost_usd=0.1) + Usage(input_tokens=2, output_tokens=5, cost_usd=0.2)
    assert total == Usage(input_tokens=3, output_tokens=5, cost_usd=0.3)
    assert (total + Usage(cost_usd=None) + total).cost_usd is None


def test_error_types_and_codes_never_change():
    assert {error.type: error.code for error in WIRE_ERRORS} == {
        "invalid_request": -32600,
        "method_not_found": -32601,
        "invalid_params": -32602,
        "internal": -32603,
        "session_not_found": -32000,
        "session_ended": -32001,
        "not_found": -32002,
        "outside_workspace": -32003,
        "conflict": -32004,
        "too_large": -32005,
        "unsupported": -32006,
        "provider_unavailable": -32007,
        "sandbox_unavailable": -32008,
        "overloaded": -32009,
    }


@pytest.mark.parametrize("error", WIRE_ERRORS)
def test_an_error_comes_back_as_its_class(error):
    read = errors.error_from_wire(errors.error_to_wire(error("why")))
    assert (type(read), str(read), read.code) == (error, "why", error.code)


def test_a_parse_error_is_an_invalid_request_with_its_own_code():
    read = errors.error_from_wire(errors.error_to_wire(errors.ParseError("why")))
    assert (type(read), read.code) == (errors.InvalidRequest, -32700)


def test_an_error_keeps_its_problem_and_a_later_daemons_message():
    problem = errors.Problem("no way out", "sandbox.allowHosts", ("a.test",))
    wire = json.loads(json.dumps(errors.error_to_wire(errors.Conflict(problem))))
    assert wire["message"] == "no way out; to allow it, add a.test to 'sandbox.allowHosts'"
    wire["data"]["problem"]["later"], wire["message"] = True, "in other words"
    read = errors.error_from_wire(wire)
    assert (read.problem, str(read)) == (problem, "in other words")


def test_an_unknown_error_type_is_kept():
    wire = {"code": -32050, "message": "why", "data": {"type": "future"}}
    read = errors.error_from_wire(wire)
    assert (type(read), errors.error_to_wire(read)) == (PinfoldError, wire)
