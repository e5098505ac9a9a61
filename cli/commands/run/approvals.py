"""Asks the person at the terminal whether a tool call may run."""

import os
import termios
from contextlib import ExitStack, suppress

import anyio

from pinfold.cli.render import output
from pinfold.cli.render.progress import Progress
from pinfold.cli.render.wording import describe_question
from pinfold.client.client import Client
from pinfold.contract.errors import PinfoldError
from pinfold.contract.events import ApprovalRequestedEvent

_NOBODY = "this call needs approval, and `pinfold run` has no terminal to ask on"


class TerminalApprover:
    """Asks about one tool call at a time, and holds the progress lines back meanwhile."""

    def __init__(self, client: Client, progress: Progress) -> None:
        self._client = client
        self._progress = progress
        self._one_at_a_time = anyio.Lock()

    async def ask(self, request: ApprovalRequestedEvent) -> bool:
        if objection := await self._objection(request):
            with suppress(PinfoldError):  # If this fails, the job denies the call with no reason.
                await self._client.approvals.respond(request.approval_id, False, reason=objection)
        return objection is None

    async def _objection(self, request: ApprovalRequestedEvent) -> str | None:
        async with self._one_at_a_time:
            with ExitStack() as cleanup, suppress(OSError, termios.error):
                if (keyboard := _open_keyboard(cleanup)) is not None:
                    with self._progress.paused():
                        return await _converse(keyboard, request, self._progress.label(request))
            return _NOBODY


def _open_keyboard(cleanup: ExitStack) -> int | None:
    if not os.isatty(output.STDERR):  # nobody would see the question
        return None
    keyboard = 0
    if not os.isatty(keyboard):  # the prompt came from a pipe
        keyboard = os.open("/dev/tty", os.O_RDONLY)
        cleanup.callback(os.close, keyboard)
    with suppress(OSError):
        if os.tcgetpgrp(keyboard) != os.getpgrp():  # reading would suspend a background job
            return None
    return keyboard


async def _converse(keyboard: int, request: ApprovalRequestedEvent, label: str) -> str | None:
    termios.tcflush(keyboard, termios.TCIFLUSH)  # Keys typed before the question are no answer.
    output.say(label + describe_question(request))
    output.say("Allow it? [y/N, or say why not] ", end="")
    typed = b""
    try:
        await anyio.wait_readable(keyboard)
        typed = os.read(keyboard, 4096)
    finally:
        if not typed.endswith(b"\n"):
            output.say("")
    reply = typed.decode(output.encoding(), "replace").strip()
    if reply.lower() in ("y", "yes"):
        return None
    return "the user declined" + ("" if reply.lower() in ("", "n", "no") else f": {reply}")
