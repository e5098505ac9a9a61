"""Gives a session over to a person at its agent's own screen."""

from pinfold.contract.chat import Chat, ChatParams
from pinfold.contract.errors import SandboxUnavailable
from pinfold.daemon.sessions.live import LiveSession
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.daemon.state import machine
from pinfold.daemon.state.records import ChatWish, screen_of

_JOB_POLL_SECONDS = 1  # A session's end does not wake those who wait for its job.


async def open_chat(supervisor: Supervisor, params: ChatParams) -> Chat:
    """Nothing is asked of the session until it is free, so a caller who stops waiting leaves it as it was."""
    live = await supervisor.require_live(params.session_id)
    record, state = live.record, live.record.state
    screen_of(record.plan.kind)
    while record.session.labels.get("job") in supervisor.jobs and not state.ending:  # It would judge and stop it.
        await supervisor.changed.wait_at_most(_JOB_POLL_SECONDS)
    await live.journal.until(lambda: state.ending or _open_chat(live) or not (state.turn or state.queue))
    await live.refuse_if_ending()
    supervisor.context.store.require_healthy()
    rejoined = _open_chat(live) is not None
    wish = ChatWish(rows=params.tty.rows, cols=params.tty.cols, env=params.env or {})
    turn_id = _open_chat(live) or live.journal.apply(machine.queue_chat, wish)

    await live.journal.until(lambda: state.ending or state.turn)
    turn = state.turn
    await live.journal.until(lambda: state.ending or not turn or turn.phase != "waiting")
    guest = await live.guest()
    assert turn and turn.turn_id == turn_id, "no other turn was queued before the chat"
    if turn.unsent is not None and turn.outcome:
        raise SandboxUnavailable(
            turn.outcome.problem or f"the chat did not start: {turn.outcome.error or 'interrupted'}"
        )
    await supervisor.context.store.committed_or_raise()
    return Chat(turn_id=turn_id, process=await guest.started.describe(turn_id), rejoined=rejoined, after=turn.after)


def _open_chat(live: LiveSession) -> str | None:
    """The id of its turn."""
    turn, queue = live.record.state.turn, live.record.state.queue
    if turn:
        return turn.turn_id if turn.chat and turn.is_open else None
    return queue[0].turn_id if queue and queue[0].chat else None
