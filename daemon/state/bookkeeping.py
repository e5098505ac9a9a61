"""The steps that record a fact about a session and move no phase."""

from pinfold.contract import events
from pinfold.contract.sessions import Limit
from pinfold.contract.usage import Usage
from pinfold.daemon.state.records import AgentProcess, OpenModelCall
from pinfold.daemon.state.step import Step

_MOST_SKIPPED_NAMED = 20


def log(step: Step, event: events.Event) -> None:
    step.is_minor = True
    step.emit(event)


def describe_sandbox(step: Step, python: str, limits: dict[str, Limit]) -> None:
    step.is_minor = True  # The next daemon would begin an unfinished start afresh.
    step.state.python, step.state.limits = python, limits


def count_oom_kills(step: Step, count: int) -> None:
    step.state.oom_kills = count


def touch_files(step: Step) -> None:
    """A client may have changed files between turns. Those changes must not count as the next turn's."""
    if step.plan.kind == "none" or step.state.turn or step.state.files_touched:
        step.is_minor = True
    else:
        step.state.files_touched = True


def settle_edits(step: Step) -> None:
    """The edits that `touch_files` noted are in a checkpoint of their own."""
    step.state.files_touched = False


def name_skipped(step: Step, skipped: list[str]) -> None:
    for problem in skipped[:_MOST_SKIPPED_NAMED]:
        step.warn("file_skipped", problem)


def keep_checkpoint(step: Step, name: str, *, is_final: bool, has_conversation: bool, skipped: list[str]) -> None:
    state = step.state
    name_skipped(step, skipped)
    if not has_conversation:
        state.conversation_id = None
    elif state.agent and state.agent.provider.conversation_id:
        state.conversation_id = state.agent.provider.conversation_id
    state.last_checkpoint, state.files_final = name, is_final


def deliver_stdin(step: Step, process: AgentProcess, size: int) -> None:
    step.is_minor = True  # The guest drops input that the next daemon sends again.
    process.stdin_owed = process.stdin_owed[size:]
    process.stdin_offset += size


def release_stdout(step: Step, process: AgentProcess) -> int:
    """Returns the offset up to which the guest may forget the agent's output, once this step is committed."""
    return process.stdout_offset


def use_offered_key(step: Step, base_url: str) -> None:
    step.state.key_source, step.state.base_url = "request", base_url


def begin_model_call(step: Step, model: str, estimate: Usage) -> str:
    """Returns the call's id."""
    turn_id, number = step.state.turn.turn_id if step.state.turn else None, step.state.model_calls_begun + 1
    call = OpenModelCall(model=model, estimate=estimate, since=step.now, turn_id=turn_id, number=number)
    return add_model_call(step, call)


def add_model_call(step: Step, call: OpenModelCall) -> str:
    """Also for a call that an earlier daemon sent and never committed."""
    step.is_minor = True
    call_id, step.state.model_calls_begun = step.new_id(8), call.number
    step.state.model_calls[call_id] = call
    if (turn := step.state.turn) and turn.model_error:
        turn.model_error = None
        if step.state.agent:
            step.state.agent.provider.note_retry(step.record.agent_setup)
    step.emit(events.LlmStartEvent(model=call.model), span=call_id)
    return call_id


def fail_model_call(step: Step, message: str) -> None:
    if step.state.turn:
        step.state.turn.model_error = message


def end_model_call(step: Step, call_id: str, usage: Usage, estimated: bool) -> OpenModelCall:
    step.is_minor = True
    call, turn = step.state.model_calls.pop(call_id), step.state.turn
    step.record.session.usage += usage
    if turn and turn.turn_id == call.turn_id:
        turn.usage += usage
    duration = max(0.0, step.now - call.since)
    step.emit(events.LlmEndEvent(model=call.model, usage=usage, estimated=estimated, duration=duration), span=call_id)
    return call
