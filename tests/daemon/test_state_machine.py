"""Drives the state machine at random, with no daemon. A crash puts back the last commit, read from its stored form."""

import ast
import json
import random
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest

from pinfold.contract.errors import Conflict, Unsupported
from pinfold.contract.sessions import RespondParams, RespondToolParams, Session
from pinfold.contract.settings import Budget, ClientTool, Policy, Rule
from pinfold.contract.usage import Usage
from pinfold.daemon.state import bookkeeping, machine, tool_calls
from pinfold.daemon.state.records import AgentProcess, Ending, OpenTool, Plan, Record, SessionState, Turn
from pinfold.daemon.state.step import CompletedTurn, QueuedTurn, Step
from support.grammar import check_grammar

SEEDS = 200
MOST_STEPS = 150
RULES = [Rule(action="ask", match="ask"), Rule(action="deny", match="deny"), Rule(action="ask", tool="careful")]
TOOLS = [ClientTool(name=name, description="A tool.", input_schema={"type": "object"}) for name in ("quick", "careful")]


def new_record(rng):
    plan = Plan(
        **dict.fromkeys(["cwd", "model", "system_prompt"]),
        **dict.fromkeys(["backend", "backend_note", "program", "token"], "x"),
        **{name: {} for name in ("workspace", "sandbox", "options")},
        inherited=False,
        oauth=False,
        binds=[],
        guarded=[],
        uid=1,
        gid=1,
        kind="mock",
        output_schema=rng.choice([None, {"type": "integer"}]),
        policy=Policy(rules=RULES, approval_timeout=20, calls_per_minute=rng.choice([None, 3])),
        budget=Budget(timeout=rng.choice([None, None, 400]), stall=rng.choice([None, 30])),
        client_tools=TOOLS,
    )
    session = Session(session_id="s", kind="mock", state="queued", backend="x", created_at=datetime.now(UTC))
    return Record(session=session, plan=plan, state=SessionState(ends_with_turn=rng.random() < 0.2))


class World:
    """Plays the journal, the owner, the agent, the clients and the clock of one session."""

    def __init__(self, seed, seen):
        self.rng, self.seen = random.Random(seed), seen
        self.record = new_record(self.rng)
        self.max_log_bytes = self.rng.choice([10**9] * 7 + [6000])
        self.now = self.progress_at = 1e9
        self.events, self.turns = [], []
        self.stdout, self.stdin = {}, {}  # by generation, as the guest holds them: a crash takes nothing from these
        self.unfinished = bytearray()
        self.apply(machine.open_session)
        self.commit()

    @property
    def state(self):
        return self.record.state

    def apply(self, transition, *args, **kwargs):
        step = Step(self.record, self.now, lambda size: self.rng.randbytes(size).hex(), self.max_log_bytes)
        duty, owed, phase = self.to_do(), self.state.agent and self.state.agent.stdin_owed, self.turn_phase()
        result = machine.run(step, transition, *args, **kwargs)
        if step.is_minor:  # Nobody is woken after it, so it must have left nothing new to do.
            assert self.to_do() == duty and not step.turns
            assert not self.state.agent or owed.endswith(self.state.agent.stdin_owed)
        self.events += [json.loads(body) for *_, body in step.events]
        self.turns += step.turns
        self.progress_at = self.now if step.is_progress else self.progress_at
        self.seen[phase, self.turn_phase()] += 1
        return result

    def to_do(self):
        return machine.next_duty(self.record), self.turn_phase(), tool_calls.approval_deadlines(self.record)

    def turn_phase(self):
        return self.state.turn and self.state.turn.phase

    def commit(self):
        self.committed = self.record.model_dump_json(warnings="error"), len(self.events), len(self.turns)

    def crash(self):
        if self.rng.random() < 0.5:
            self.commit()
            assert Record.model_validate_json(self.committed[0]) == self.record
        stored, events, turns = self.committed
        self.record = Record.model_validate_json(stored)
        del self.events[events:], self.turns[turns:]
        self.unfinished, self.progress_at = bytearray(), self.now
        self.seen["crash", self.turn_phase()] += 1
        self.end_model_calls()

    def end_model_calls(self):
        for call_id in list(self.state.model_calls):
            self.apply(bookkeeping.end_model_call, call_id, Usage(input_tokens=1), False)

    def own(self):
        match machine.next_duty(self.record):
            case "wait" if self.state.phase == "queued":
                self.apply(machine.leave_queue)
            case "provision":
                self.apply(machine.go_live)
            case "start_agent":
                self.apply(machine.start_agent)
                self.commit()
                self.unfinished = bytearray()
                if self.rng.random() < 0.95:
                    self.print({"mock": "ready"})
            case "save_edits":
                self.apply(bookkeeping.settle_edits)
            case "begin_turn":
                self.apply(machine.begin_turn)
            case "send_prompt":
                self.apply(machine.send_prompt)
            case "check_output":
                self.apply(machine.take_checked_output, 1, self.rng.choice([None, Ending(reason="failed")]))
            case "finish_turn" | "end" if self.state.turn and self.rng.random() < 0.5:
                self.end_model_calls()
                self.apply(machine.complete_turn, [])
            case "end" if self.rng.random() < 0.3:
                self.end_model_calls()
                self.apply(machine.close_session)

    def print(self, message):
        self.stdout.setdefault(self.state.agent.generation, bytearray()).extend(json.dumps(message).encode() + b"\n")

    def speak(self):
        """The agent says anything at any time, but never uses the id of a call twice."""
        if not self.state.agent:
            return
        pick, fresh = self.rng.choice, self.rng.getrandbits(40)
        known = pick([*(self.state.turn.tools if self.state.turn else ()), "unknown"])
        command = {"command": pick(["ask", "deny", "true"])}
        lines = [
            {"mock": pick(["text", "think"]), "id": "b", "text": "words " * pick([1, 200])},
            {"mock": "call", "id": str(fresh), "tool": "shell", "arguments": command},
            {"pinfoldAsk": fresh, "request": {"clientTool": pick(["quick", "careful", "none"]), "arguments": {}}},
            {"mock": "result", "id": known, "result": "done"},
            {"mock": "end", "reason": pick(["completed", "completed", "failed"])},
            "noise",
        ]
        self.print(pick(lines))

    def read(self):
        if agent := self.state.agent:
            unread = self.stdout.get(agent.generation, b"")[agent.stdout_offset + len(self.unfinished) :]
            self.apply(machine.take_stdout, agent, self.unfinished, bytes(unread[: self.rng.choice([9, 10**6, 10**6])]))

    def write(self):
        if (agent := self.state.agent) and (owed := agent.stdin_owed):
            self.commit()
            had = self.stdin.get(agent.generation, "")
            assert owed.startswith(had[agent.stdin_offset :]), "what is sent again must be what was sent before"
            self.stdin[agent.generation] = had[: agent.stdin_offset] + owed
            self.apply(bookkeeping.deliver_stdin, agent, len(owed))

    def post(self):
        if not self.state.ending and len(self.state.queue) < 2:
            self.apply(machine.queue_message, f"prompt {self.rng.getrandbits(40)}", None)

    def answer(self):
        pick = self.rng.choice
        with suppress(Conflict, Unsupported):
            if approvals := tool_calls.approvals(self.record):
                verdict = pick([{"allow": False}, {"allow": True}, {"allow": True, "arguments": {"no": "such"}}])
                params = RespondParams(approval_id=pick(approvals).approval_id, **verdict)
                assert self.apply(machine.answer_approval, params)
                assert not self.apply(machine.answer_approval, params)
            elif self.state.turn and self.state.turn.tools:
                params = RespondToolParams(session_id="s", tool_call_id=pick(list(self.state.turn.tools)), result="r")
                self.apply(machine.answer_client_tool, params)

    def tick(self):
        self.now += self.rng.choice([1, 1, 25, 130])
        seconds = self.apply(machine.enforce_deadlines, self.progress_at, self.rng.random() < 0.2)
        assert seconds is None or seconds > 0, "the clock's task would spin"

    def meddle(self):
        self.rng.choice(
            [
                lambda: self.apply(machine.cut_turn, "interrupted"),
                lambda: self.apply(bookkeeping.touch_files),
                lambda: self.apply(bookkeeping.begin_model_call, "model", Usage()),
                lambda: self.apply(machine.lose_files, "lost"),
            ]
        )()

    def end(self):
        turn = self.state.turn
        self.rng.choice(
            [
                lambda: self.apply(machine.end_session, "stopped"),
                lambda: self.apply(machine.strike_limit, "disk", "full"),
                lambda: self.apply(machine.lose_agent, None if turn and turn.cut else "it died"),
            ]
        )()

    def live(self):
        weights = {self.own: 50, self.speak: 35, self.read: 35, self.write: 10, self.post: 10, self.answer: 8}
        weights |= {self.commit: 15, self.crash: 8, self.tick: 5, self.meddle: 8, self.end: 1}
        for act in self.rng.choices(list(weights), list(weights.values()), k=MOST_STEPS):
            if self.state.phase != "ended":
                act()
        self.apply(machine.end_session, "stopped")
        while self.state.phase != "ended":
            self.own()


def check(world):
    events = world.events
    check_grammar(events)
    completed = [event for event in events if event["type"] == "agent.turn.completed"]
    for row in (QueuedTurn, CompletedTurn):  # Every accepted message gets its turn, in order.
        assert [each.turn_id for each in world.turns if isinstance(each, row)] == [each["turnId"] for each in completed]
    prompts = [json.loads(line).get("prompt") for text in world.stdin.values() for line in text.splitlines()]
    sent = Counter(filter(None, prompts))
    assert set(sent.values()) <= {1} and set(sent) <= {event.get("text") for event in events}
    assert events[-1]["usage"]["inputTokens"] == sum(event["type"] == "agent.llm.end" for event in events)
    assert (world.record.session.state, world.record.session.end_reason) == ("ended", events[-1]["reason"])


def test_any_order_of_steps_and_crashes_keeps_the_grammar():
    seen, reasons = Counter(), set()
    for seed in range(SEEDS):
        world = World(seed, seen)
        try:
            world.live()
            check(world)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        reasons |= {event.get("finishReason") for event in world.events}
    # The walk is worth only as much as it reaches.
    assert {(old, new) for old, moves in machine.TURN_MOVES.items() for new in moves} <= seen.keys()
    assert {("crash", phase) for phase in machine.TURN_MOVES} <= seen.keys()
    assert reasons >= {"completed", "failed", "interrupted", "stopped", "stalled", "timeout", "disk", "crashed"}


@pytest.mark.parametrize(
    ("flags", "phase"),
    [
        ({"unsent": "go"}, "waiting"),
        ({}, "running"),
        ({"agent_done": True, "output_json": "1"}, "checking"),
        ({"outcome": {"reason": "interrupted"}, "cut": True}, "stopping"),
        ({"outcome": {"reason": "interrupted"}, "cut": True, "agent_done": True, "unsent": "go"}, "closing"),
        ({"outcome": {"reason": "completed"}, "agent_done": True}, "closing"),
    ],
)
def test_a_turn_that_was_stored_without_a_phase_gets_it_from_its_flags(flags, phase):
    stored = {"turn_id": "t", "number": 0, "started_at": 0, "unsent": None, "outcome": None, "agent_done": False}
    assert Turn.model_validate_json(json.dumps(stored | flags)).phase == phase


def test_nothing_outside_the_machine_assigns_to_a_field_of_the_state():
    fields = {name for model in (SessionState, Turn, AgentProcess, OpenTool) for name in model.model_fields}
    folder = Path(machine.__file__).parent
    writes = [
        f"{path.name}:{node.lineno}"
        for path in folder.parent.rglob("*.py")
        if path.parent not in (folder, folder.with_name("rpc"))  # The transport knows no session.
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr in fields
        if ast.unparse(node.value) != "self"
        # A job's own state has fields of the same names. It reaches a session's through the session's `record`.
        if "jobs" not in path.relative_to(folder.parent).parts or "record" in ast.unparse(node.value)
    ]
    assert writes == []
