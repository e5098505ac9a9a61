"""Every move of a session or a turn from one phase to another.

A transition is a function of a `Step`. It never waits, so a commit can fall between any two steps but never inside one,
and a new daemon carries on from whichever step was stored last. `next_duty` says what slow work the state asks for;
the session's owner does that work, and reports the result with another transition.

    session:  queued ─▶ starting ─▶ live ─▶ ended

A session in any phase can be given an `ending`. It then takes no new work, is wound up, and moves to `ended`.

    turn:     waiting ─▶ running ─┬──────────────┬─▶ closing
                                  ├─▶ checking ──┤
                                  └─▶ stopping ──┘

A turn has its `outcome` from `stopping` or `closing` on. The first reason for an end stands, with one exception: a
completion that has not been announced gives way to a limit that struck, or to files that could not be saved.

A chat is one turn. The agent's own screen takes the place of the headless process, and its exit ends the turn.
"""

import json
from collections.abc import Callable
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

from pinfold.common.text import headline
from pinfold.contract import events
from pinfold.contract.errors import Overloaded, Problem
from pinfold.contract.events import Reason
from pinfold.contract.limits import MAX_EVENT_FIELD_CHARS, MAX_QUEUED_TURNS, MIB
from pinfold.contract.sessions import RespondParams, RespondToolParams
from pinfold.daemon.state import agent_lines, tool_calls
from pinfold.daemon.state.records import (
    AgentProcess,
    ChatWish,
    Ending,
    Message,
    Record,
    SessionPhase,
    Turn,
    TurnPhase,
    screen_of,
)
from pinfold.daemon.state.step import CompletedTurn, QueuedTurn, Step, clip
from pinfold.providers.base import Output, Ready, Send, ToolCall, ToolResult, TurnEnd

P = ParamSpec("P")
T = TypeVar("T")
Transition = Callable[Concatenate[Step, P], T]
Duty = Literal[
    "wait", "provision", "start_agent", "save_edits", "begin_turn", "send_prompt", "check_output", "finish_turn", "end"
]

SESSION_MOVES: dict[SessionPhase, set[SessionPhase]] = {
    "queued": {"starting", "ended"},
    "starting": {"live", "ended"},
    "live": {"ended"},
    "ended": set(),
}
TURN_MOVES: dict[TurnPhase, set[TurnPhase]] = {
    "waiting": {"running", "closing"},
    "running": {"checking", "stopping", "closing"},
    "checking": {"closing"},
    "stopping": {"closing"},
    "closing": set(),
}

_MAX_QUEUED_CHARS = 16 * MIB  # The queue is stored again with every commit.
_AGENT_START_SECONDS = 120
_CHAT_TEXT = "Chat on the agent's own screen"


def run(step: Step, transition: Transition[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Takes one step. A transition that refuses a call raises before it changes anything."""
    result = transition(step, *args, **kwargs)
    state, session = step.state, step.record.session
    if step.log_overflowed and not state.ending:
        step.is_minor = False
        end_session(step, "disk", "the session's log has passed twice 'max_log_mb'; raise that setting")
    if state.phase != "live":
        session.state = state.phase
    elif state.turn or state.queue:
        session.state = "running"
    elif not state.ending:  # A session that ends with its turn is never idle, as it takes no more messages.
        session.state = "idle"
    return result


def next_duty(record: Record) -> Duty:
    state, turn = record.state, record.state.turn
    if state.ending:
        return "end"
    if state.phase != "live":
        return "provision" if state.phase == "starting" else "wait"
    match turn.phase if turn else None:
        case "stopping" | "closing":
            return "finish_turn"
        case "checking":
            return "check_output"
        case "waiting" if state.agent is None or (turn and turn.chat and not state.agent.is_screen):
            return "start_agent"
        case "waiting" if state.agent and state.agent.ready:
            return "send_prompt"
        case None if not state.generations and record.plan.kind != "none" and not (state.queue and state.queue[0].chat):
            return "start_agent"
        case None if state.queue:
            return "save_edits" if state.files_touched else "begin_turn"
    return "wait"


# The life of a session.


def open_session(step: Step) -> None:
    tags = step.record.session.model_dump(include={"company_id", "agent_id", "issue_id"})
    step.emit(events.SessionStartedEvent(kind=step.plan.kind, backend=step.plan.backend, **tags))


def leave_queue(step: Step) -> None:
    _move_session(step, "starting")
    timeout = step.plan.budget.timeout
    step.state.deadline = None if timeout is None else step.now + timeout


def go_live(step: Step) -> None:
    _move_session(step, "live")
    step.emit(events.SessionProgressEvent(stage="ready", message=step.plan.backend_note))


def end_session(step: Step, reason: Reason, error: str | Problem | None = None) -> None:
    if step.state.ending is None:
        step.state.ending = Ending.of(reason, error)
        cut_turn(step, reason, error)


def strike_limit(step: Step, reason: Reason, error: str) -> None:
    """Ends the session for a resource limit, which may be found only after the agent has completed its turn."""
    if (turn := step.state.turn) and turn.outcome and turn.outcome.reason == "completed":
        _withdraw_completion(step, Ending(reason=reason, error=error))
    end_session(step, reason, error)


def lose_files(step: Step, message: str) -> None:
    """Work that is not in the patch must not pass for done."""
    step.warn("snapshot_failed", message)
    _withdraw_completion(step, Ending(reason="failed", error=message))


def close_session(step: Step) -> None:
    """Comes after the sandbox is gone. Every message that was accepted still gets its turn's events."""
    state, session, ending = step.state, step.record.session, step.state.ending
    assert ending
    if state.turn:  # The owner has failed to wind this turn up.
        complete_turn(step, [])
    while state.queue:
        turn = begin_turn(step)
        _move_turn(turn, "closing")
        turn.outcome = ending
        complete_turn(step, [])
    step.emit(
        events.SessionEndedEvent(reason=ending.reason, error=ending.error, problem=ending.problem, usage=session.usage)
    )
    _move_session(step, "ended")
    state.agent = None
    session.ended_at, session.end_reason = step.timestamp, ending.reason


# The life of a turn.


def queue_message(step: Step, text: str, idempotency_key: str | None) -> str:
    """Returns the id of its turn."""
    queue = step.state.queue
    if len(queue) >= MAX_QUEUED_TURNS or sum(len(message.text) for message in queue) > _MAX_QUEUED_CHARS:
        raise Overloaded(f"{len(queue)} messages are queued already; wait for some turns to complete")
    step.record.session.task = step.record.session.task or headline(text)
    turn_id = step.new_id(8)
    queue.append(Message(turn_id=turn_id, text=text))
    step.turns.append(QueuedTurn(turn_id, idempotency_key))
    return turn_id


def queue_chat(step: Step, wish: ChatWish) -> str:
    """Returns the id of its turn."""
    turn_id = step.new_id(8)
    step.state.queue.append(Message(turn_id=turn_id, text=_CHAT_TEXT, chat=wish))
    step.turns.append(QueuedTurn(turn_id, None))
    return turn_id


def begin_turn(step: Step) -> Turn:
    state, message = step.state, step.state.queue.pop(0)
    state.turn = Turn(
        turn_id=message.turn_id,
        number=state.turns_begun,
        phase="waiting",
        unsent=message.text,
        started_at=step.now,
        chat=message.chat,
        after=step.record.session.last_seq,
    )
    state.turns_begun += 1
    step.is_progress = True
    step.emit(events.TurnStartedEvent(text=message.text, chat=message.chat is not None))
    step.emit(events.MessageStartEvent(agent_name=step.plan.kind))
    return state.turn


def send_prompt(step: Step) -> None:
    turn, agent = step.state.turn, step.state.agent
    assert turn and turn.unsent is not None and agent
    text, turn.unsent = turn.unsent, None
    _move_turn(turn, "running")
    _take(step, agent.provider.prompt(step.record.agent_setup, text, turn.number))


def take_checked_output(step: Step, output: Any, failure: Ending | None) -> None:
    """Ends a turn whose output has been held to the schema, unless the turn was cut meanwhile."""
    if (turn := step.state.turn) is None or turn.phase != "checking":
        return
    if clip(output) != output:  # Output that is cut might no longer meet the schema.
        failure = Ending(
            reason="failed", error=f"the output is over {MAX_EVENT_FIELD_CHARS} characters; ask for a file"
        )
    turn.structured_output = None if failure else output
    _conclude(step, turn, "closing", failure or Ending(reason="completed"))


def cut_turn(step: Step, reason: Reason, error: str | Problem | None = None) -> None:
    """Ends the current turn from our side. The agent's process is replaced afterwards."""
    turn, agent = step.state.turn, step.state.agent
    if turn is None or turn.outcome:
        return
    turn.cut = True
    if agent and turn.phase == "running":
        _conclude(step, turn, "stopping", Ending.of(reason, error), agent.provider.interrupt())
    else:
        _conclude(step, turn, "closing", Ending.of(reason, error))


def complete_turn(step: Step, files_changed: list[str]) -> None:
    """Announces the outcome, once the turn's files are saved."""
    state, turn = step.state, step.state.turn
    assert turn and turn.outcome
    if (turn.cut or turn.chat) and not state.ending:
        state.agent = None
    _take(step, tool_calls.end_all(step, f"the turn ended ({turn.outcome.reason}) before this call did"))
    step.emit(events.MessageCompleteEvent(agent_name=step.plan.kind, response=turn.response, usage=turn.usage))
    completed = events.TurnCompletedEvent(
        finish_reason=turn.outcome.reason,
        error=turn.outcome.error,
        error_type=turn.outcome.error_type,
        problem=turn.outcome.problem,
        response=turn.response,
        structured_output=turn.structured_output,
        usage=turn.usage,
        files_changed=files_changed,
        duration=max(0.0, step.now - turn.started_at),
    )
    step.emit(completed)
    step.turns.append(CompletedTurn(turn.turn_id, state.last_checkpoint, state.conversation_id))
    state.turn = None


# What the agent does.


def start_agent(step: Step) -> None:
    state, plan = step.state, step.plan
    assert plan.provider
    state.generations += 1
    is_screen = bool(state.turn and state.turn.chat)
    provider = (screen_of(plan.kind) if is_screen else plan.provider)(conversation_id=state.conversation_id)
    state.agent = AgentProcess(
        kind=plan.kind, generation=state.generations, provider=provider, is_acp=bool(plan.agent), is_screen=is_screen
    )
    _take(step, state.agent.provider.greet(step.record.agent_setup))


def show_screen(step: Step) -> None:
    """The guest has started the agent's screen, which says nothing until the person does."""
    _take(step, [Ready()])


def leave_screen(step: Step, failure: str | None) -> None:
    """The screen has exited. Unlike the exit of a headless process, that ends only its turn."""
    if (turn := step.state.turn) and turn.phase == "stopping":
        _move_turn(turn, "closing")
    elif turn and turn.is_open:
        _conclude(step, turn, "closing", Ending.of("failed" if failure else "completed", failure))


def take_stdout(step: Step, process: AgentProcess, unfinished: bytearray, data: bytes) -> None:
    """`unfinished` holds the start of a line between calls. It is not stored: the next daemon reads it again."""
    step.is_minor = True
    for outputs in agent_lines.read(process, step.record.agent_setup, unfinished, data):
        _take(step, outputs)


def lose_agent(step: Step, crash: str | None) -> None:
    """The agent's process has exited. `crash` says how, unless we had asked it to stop."""
    if crash is not None:
        end_session(step, "crashed", crash)
    if (turn := step.state.turn) and turn.phase == "stopping":
        _move_turn(turn, "closing")


# What clients and the clock do.


def answer_approval(step: Step, params: RespondParams) -> bool:
    """False if that approval is not open."""
    return _take_answer(step, tool_calls.answer_approval(step, params))


def answer_client_tool(step: Step, params: RespondToolParams) -> bool:
    """False if no such call is open."""
    return _take_answer(step, tool_calls.answer_client_tool(step, params))


def enforce_deadlines(step: Step, progress_at: float, is_held_up: bool) -> float | None:
    """Returns the seconds until the next deadline. An agent that `is_held_up` by the database has not stalled."""
    state, budget, now = step.state, step.plan.budget, step.now
    step.is_minor = all(now < deadline for deadline in _deadlines(step.record, progress_at))
    if state.deadline is not None and now >= state.deadline:
        end_session(step, "timeout", Problem(f"the session has used its {budget.timeout:g} s", "budget.timeoutMs"))
    _take(step, tool_calls.expire_approvals(step))
    patience = _patience(step.record)
    if patience is not None and now >= progress_at + patience and not step.is_progress:
        if is_held_up:
            step.is_progress = True
        else:
            cut_turn(step, "stalled", f"the agent showed no progress for {patience:g} s; raise 'budget.stallMs'")
    deadlines = _deadlines(step.record, now if step.is_progress else progress_at)
    return min(deadlines) - now if deadlines else None


def _deadlines(record: Record, progress_at: float) -> list[float]:
    deadlines = list(tool_calls.approval_deadlines(record).values())
    if (patience := _patience(record)) is not None:
        deadlines.append(progress_at + patience)
    if record.state.deadline is not None and not record.state.ending:
        deadlines.append(record.state.deadline)
    return deadlines


def _patience(record: Record) -> float | None:
    """How long the agent may show no progress. None while it is not the agent that we wait for."""
    turn, stall = record.state.turn, record.plan.budget.stall
    if turn is None or not turn.is_open or stall is None or tool_calls.waits_for_client(turn):
        return None
    if turn.chat and turn.phase == "running":  # A person may think for any time.
        return None
    start = record.plan.agent.start_seconds if record.plan.agent else _AGENT_START_SECONDS
    return stall if turn.phase == "running" else start


def _take(step: Step, outputs: list[Output]) -> None:
    """Acts on what a provider gives: its reading of the agent's lines, and its own lines for the agent."""
    for output in outputs:
        turn, agent = step.state.turn, step.state.agent
        match output:
            case events.MessageChunkEvent() | events.MessageTextEvent() | events.ReasoningEvent():
                if turn is None or turn.phase in ("checking", "closing"):
                    continue
                if isinstance(output, events.MessageTextEvent):
                    turn.response = output.text[: MAX_EVENT_FIELD_CHARS + 1]  # One over, so that it shows as cut.
                step.emit(output)
            case events.ChatPromptEvent():
                step.record.session.task = step.record.session.task or headline(output.text)
                step.emit(output)
            case events.Event():
                step.emit(output)
            case Send() if agent:
                agent.stdin_owed += json.dumps(output.message, separators=(",", ":")) + "\n"
            case Ready() if agent:
                agent.ready = True
            case ToolCall():
                _take(step, tool_calls.request(step, output))
            case ToolResult():
                _take(step, tool_calls.finish(step, output))
            case TurnEnd():
                _take_turn_end(step, output)
        step.is_progress = True
        step.is_minor = step.is_minor and isinstance(output, events.Event)


def _take_answer(step: Step, outputs: list[Output] | None) -> bool:
    step.is_minor, step.is_progress = outputs is None, outputs is not None
    _take(step, outputs or [])
    return outputs is not None


def _take_turn_end(step: Step, end: TurnEnd) -> None:
    turn, agent = step.state.turn, step.state.agent
    if agent and not agent.ready:
        end_session(step, "failed", f"the agent could not start: {end.error}")
    if turn is None:
        return
    if turn.model_error and agent and agent.provider.hides_api_errors and end.reason != "interrupted":
        end = TurnEnd("failed", turn.model_error)
    if turn.phase == "stopping":
        _move_turn(turn, "closing")
    elif turn.phase == "running" and end.reason == "completed" and step.plan.output_schema is not None:
        _move_turn(turn, "checking")
        turn.output_json = end.output_json
    elif turn.phase == "running":
        _conclude(step, turn, "closing", Ending(reason=end.reason, error=clip(end.error)))


def _conclude(step: Step, turn: Turn, phase: TurnPhase, outcome: Ending, notice: list[Output] | None = None) -> None:
    """Gives a turn its outcome. The agent gets `notice` before its open approvals are denied."""
    _move_turn(turn, phase)
    turn.outcome, turn.output_json = outcome, None
    _take(step, notice or [])
    _take(step, tool_calls.deny_approvals(step, f"the turn ended ({outcome.reason}) before an answer came"))
    if step.state.ends_with_turn and not step.state.queue:
        end_session(step, outcome.reason, outcome.problem or outcome.error)


def _withdraw_completion(step: Step, instead: Ending) -> None:
    state = step.state
    if state.turn and state.turn.outcome and state.turn.outcome.reason == "completed":
        state.turn.outcome = instead
    if state.ending and state.ending.reason == "completed":
        state.ending = instead


def _move_session(step: Step, phase: SessionPhase) -> None:
    assert phase in SESSION_MOVES[step.state.phase], f"a session cannot go from {step.state.phase} to {phase}"
    step.state.phase = phase


def _move_turn(turn: Turn, phase: TurnPhase) -> None:
    assert phase in TURN_MOVES[turn.phase], f"a turn cannot go from {turn.phase} to {phase}"
    turn.phase = phase
