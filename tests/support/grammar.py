"""What must hold for the whole stream of every session."""

import re

_LETTERS = {
    "turn.started": "T",
    "message.start": "M",
    "tool.intent": "i",
    "approval.requested": "q",
    "approval.resolved": "a",
    "tool.rejected": "r",
    "tool.start": "s",
    "tool.end": "e",
    "message.complete": "C",
    "turn.completed": "D",
}


def spell(events):
    return "".join(_LETTERS.get(event["type"].removeprefix("agent."), "") for event in events)


def check_grammar(events):
    types = [event["type"] for event in events]
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert types[0] == "agent.session.started" and types.count("agent.session.started") == 1
    assert types[-1] == "agent.session.ended" and types.count("agent.session.ended") == 1
    assert re.fullmatch(r"(TM[iqarse]*CD)*", spell(events)), spell(events)
    assert types.count("agent.llm.start") == types.count("agent.llm.end")
    turn_ids = [event["turnId"] for event in events if event["type"] == "agent.turn.completed"]
    assert len(set(turn_ids)) == len(turn_ids)
    calls = {}
    for event in events:
        if "toolCallId" in event:
            calls.setdefault((event["turnId"], event["toolCallId"]), []).append(event)
    for call in calls.values():
        assert re.fullmatch(r"i(qa)?(r|se)", spell(call)), call
