"""After a chat: its cost and its changes, and the offer to apply them."""

import os
import termios
from argparse import Namespace
from dataclasses import dataclass

from pinfold.cli import exits
from pinfold.cli.commands.apply import applying
from pinfold.cli.commands.live.chat_session import OWN_LABEL
from pinfold.cli.commands.live.pumps import STDIN
from pinfold.cli.commands.sessions import changes
from pinfold.cli.main import build_parser
from pinfold.cli.render import output
from pinfold.cli.render.cures import explain
from pinfold.cli.render.wording import describe, describe_usage
from pinfold.client.client import Client
from pinfold.contract.events import Event, TurnCompletedEvent
from pinfold.contract.sessions import Session

_NOTICES_SHOWN = 10


@dataclass(frozen=True)
class Ending:
    session: Session
    turn: TurnCompletedEvent
    has_changes: bool


async def wind_up(client: Client, turn: TurnCompletedEvent, notices: list[Event], *, keep_alive: bool) -> Ending:
    """Ends a session that was made for the chat, unless it has been given other work."""
    session = await client.get_session(session_id := str(turn.session_id))
    is_due = session.state == "idle" and OWN_LABEL in session.labels and not keep_alive
    if is_due and all(started.exit_code is not None for started in await client.processes.started(session_id)):
        session = await client.stop_session(session_id, completed=True)
    lines = list(dict.fromkeys(described[0] for event in notices if (described := describe(event))))
    more = [f"and more: see `pinfold logs {session_id}`"] if len(lines) > _NOTICES_SHOWN else []
    output.say("\n".join(["", *lines[:_NOTICES_SHOWN], *more]))
    return Ending(session, turn, bool((await client.workspace.summary(session_id)).files))


def offer_changes(ending: Ending) -> int:
    session, turn, session_id = ending.session, ending.turn, ending.session.session_id
    in_all = "" if session.usage == turn.usage else f"; the whole session: {describe_usage(session.usage)}"
    output.say(f"chat {turn.finish_reason}: {describe_usage(turn.usage)}{in_all}")
    if turn.error:
        output.say(f"error: {explain(turn.error, turn.problem)}")
    changes.print_diff(_parsed("diff", "--stat", session_id))
    if session.state == "ended":
        output.say(f"`pinfold chat --resume {session_id}` carries on, and `pinfold run --resume` does so headless.")
    else:
        output.say(f"Session {session_id} is headless again: `pinfold send` gives it work, and `pinfold stop` ends it.")
    code = exits.of_reason(turn.finish_reason)
    if not (ending.has_changes and session.cwd):
        return code
    while (answer := _ask(f"Apply the changes to {output.one_line(session.cwd)}? [y/N, or d for the diff] ")) == "d":
        changes.print_diff(_parsed("diff", session_id))
    if answer in ("y", "yes"):
        return applying.run(_parsed("apply", session_id)) or code
    output.say(f"Your folder is unchanged. `pinfold apply {session_id}` takes the changes later.")
    return code


def _ask(question: str) -> str:
    termios.tcflush(STDIN, termios.TCIFLUSH)  # Keys typed before the question are no answer.
    output.say(question, end="")
    typed = os.read(STDIN, 4096)
    if not typed.endswith(b"\n"):
        output.say("")
    return typed.decode(errors="replace").strip().lower()


def _parsed(*words: str) -> Namespace:
    """The arguments of another command, with its own defaults."""
    return build_parser()[0].parse_args(words)
