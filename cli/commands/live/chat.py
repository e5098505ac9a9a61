"""`pinfold chat`: shows the agent's own screen, and sets it aside for Pinfold's questions."""

from argparse import Namespace
from contextlib import aclosing, closing, suppress
from functools import partial

import anyio

from pinfold.cli import exits
from pinfold.cli.commands.live import chat_ending, chat_session, pumps, terminal
from pinfold.cli.commands.run.approvals import TerminalApprover
from pinfold.cli.render import output
from pinfold.cli.render.progress import Progress, open_progress
from pinfold.client.client import Client
from pinfold.contract import events
from pinfold.contract.chat import Chat
from pinfold.contract.errors import NotFound, SandboxUnavailable, SessionEnded, SessionNotFound
from pinfold.contract.sessions import Session

# In the sandbox no shell is there to resume an agent that has suspended itself, so this key detaches instead.
_CTRL_Z = b"\x1a"


def run(args: Namespace) -> int:
    terminal.require_terminal("pinfold chat", "`pinfold run` gives an agent a task without one")
    left: list[chat_ending.Ending] = []

    async def chat(client: Client, args: Namespace) -> int:
        session, opened = await _open(client, args)
        sitting, end = _Sitting(client, session, opened), None
        try:
            end = await sitting.until_left()
        finally:
            if end is None:
                output.say(f"\nThe chat goes on. `pinfold chat --resume {session.session_id}` attaches again.")
        if end:
            left.append(await chat_ending.wind_up(client, end, sitting.notices, keep_alive=args.keep_alive))
        return exits.DONE

    code = pumps.interruptible(chat)(args)
    return chat_ending.offer_changes(left[0]) if left else code  # Applying needs the main thread for itself.


async def _open(client: Client, args: Namespace) -> tuple[Session, Chat]:
    if args.resume is None:
        session = await chat_session.start_on_folder(client, args)
    elif (session := await chat_session.find_resumed(client, args)).state != "ended":
        with suppress(SessionEnded):  # It has ended with its work.
            return session, await pumps.first_of(
                partial(_open_in, client, session), partial(_show_its_work, client, session), pumps.until_signal
            )
    if args.resume is not None:
        session = await chat_session.carry_on(client, session, args)
    return session, await pumps.first_of(partial(_open_in, client, session), pumps.until_signal)


async def _open_in(client: Client, session: Session) -> Chat:
    size = terminal.window_size()
    return await client.open_chat(session.session_id, rows=size.rows, cols=size.cols, env=terminal.terminal_variables())


async def _show_its_work(client: Client, session: Session) -> Chat:
    """Never returns. A session that is free at once shows nothing."""
    await anyio.sleep(1)
    sooner = "stop" if "job" in session.labels else "interrupt"
    output.say(f"Waiting for the agent to finish. `pinfold {sooner} {session.session_id}` cuts that short.")
    with closing(open_progress()) as progress:
        async with aclosing(client.stream_events(session.session_id, after=session.last_seq)) as stream:
            async for event in stream:
                progress.show(event)
    await anyio.sleep_forever()
    raise AssertionError


class _Sitting:
    """The user in front of one chat."""

    def __init__(self, client: Client, session: Session, chat: Chat) -> None:
        self._client, self._session, self._chat = client, session, chat
        self._after = chat.after
        self._has_begun = False
        self._end: events.TurnCompletedEvent | None = None
        self.notices: list[events.Event] = []  # for which the agent's screen has no place

    async def until_left(self) -> events.TurnCompletedEvent | None:
        """None if the user has detached."""
        session_id = self._session.session_id
        output.say(f"A chat with {self._session.kind} in session {session_id}. {terminal.DETACH_KEYS} detaches.")
        with suppress(SessionEnded, SandboxUnavailable):  # The turn's end has the cause.
            process = await self._client.processes.get(session_id, self._chat.process.process_id)
            view = terminal.View(process, terminal.DetachKeys(also=_CTRL_Z), is_new=not self._chat.rejoined)
            while isinstance(outcome := await view.show(self._next_question), events.ApprovalRequestedEvent):
                await pumps.first_of(partial(self._ask, outcome), partial(self._answered, outcome), pumps.until_signal)
            if outcome is None:
                return None
        await pumps.first_of(self._follow, pumps.until_signal)
        if self._end is None:
            raise SessionNotFound(f"session {session_id} was deleted during the chat")
        return self._end

    async def _next_question(self) -> events.ApprovalRequestedEvent:
        while (question := await self._follow()) is None:
            await anyio.sleep_forever()  # The screen has exited, and its last output is on its way.
        return question

    async def _follow(self) -> events.ApprovalRequestedEvent | None:
        """Reads on to the next open approval, or to the turn's end."""
        client, session_id = self._client, self._session.session_id
        if self._end:
            return None
        async with aclosing(client.stream_events(session_id, after=self._after, hold=True)) as stream:
            async for event in stream:
                self._after = event.seq
                match event:
                    case events.TurnCompletedEvent():
                        self._end = event
                        break
                    case events.ApprovalRequestedEvent():
                        if any(
                            each.approval_id == event.approval_id for each in await client.approvals.list(session_id)
                        ):
                            return event
                    case events.ErrorEvent(error_type="key_needed"):
                        await chat_session.offer_key(client, self._session, event)
                    case events.ChatPromptEvent():
                        self._has_begun = True
                    case events.NetworkBlockedEvent() if self._has_begun:  # Codex tries GitHub as it starts.
                        self.notices.append(event)
                    case events.ErrorEvent():
                        self.notices.append(event)
        return None

    async def _ask(self, question: events.ApprovalRequestedEvent) -> None:
        """This command draws the question and reads the answer, so the sandbox can do neither."""
        output.say("\n\nPinfold holds a tool call for your approval.")
        await terminal.until_typing_stops()  # What was meant for the agent is no answer.
        if await TerminalApprover(self._client, Progress()).ask(question):
            with suppress(NotFound):  # It was answered elsewhere, or has timed out.
                await self._client.approvals.respond(question.approval_id, True)

    async def _answered(self, question: events.ApprovalRequestedEvent) -> None:
        async with aclosing(
            self._client.stream_events(self._session.session_id, after=question.seq, hold=True)
        ) as stream:
            async for event in stream:
                if isinstance(event, events.ApprovalResolvedEvent) and event.approval_id == question.approval_id:
                    return
