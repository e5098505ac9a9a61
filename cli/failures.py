"""What a command says, and exits with, when it ends in an error."""

import signal
import traceback
from collections.abc import Callable
from contextlib import suppress

from pinfold.cli import exits
from pinfold.cli.render import output
from pinfold.contract.errors import InternalError, PinfoldError, error_of_type, first_cause

# The daemon's cures speak of the protocol.
_COMMANDS = {
    "sessions.list": "`pinfold ls -a`",
    "end it with sessions.stop": "end it with `pinfold stop`",
    "approvals.list": "`pinfold approve`",
    "processes.list": "`pinfold ps`",
    "fs.list": "`pinfold fs ls`",
    "fs.read": "`pinfold fs cat`",
    "set 'recursive'": "add -r",
    "its agent.turn.started events have": "`pinfold show` lists",
}


def with_commands(error: PinfoldError) -> PinfoldError:
    """Only the start of the cure is reworded: the rest may quote a file's name."""
    cause, separator, cure = str(error).rpartition("; ")
    for wording, command in _COMMANDS.items():
        if separator and cure.startswith(wording):
            error.args = (cause + separator + command + cure.removeprefix(wording),)
    return error


def report(cause: BaseException, *, as_json: bool, describe: Callable[[PinfoldError], object] | None) -> int:
    cause = first_cause(cause)
    if isinstance(cause, KeyboardInterrupt):
        number = signal.Signals(cause.args[0] if cause.args else signal.SIGINT)
        error, code = error_of_type("interrupted", f"interrupted by {number.name}"), exits.SIGNALLED + number
    elif isinstance(cause, PinfoldError):
        error, code = with_commands(cause), exits.of_error(cause.type)
    elif isinstance(cause, output.Unwritable):
        error, code = InternalError(f"cannot write to stdout: {cause.strerror}"), exits.UNAVAILABLE
    else:
        output.say("".join(traceback.format_exception(cause)), end="")
        error, code = InternalError(f"unexpected error: {cause!r}"), exits.UNAVAILABLE
    output.say(f"pinfold: {error}")
    if as_json:
        with suppress(OSError):
            output.print_json(describe(error) if describe else {"error": str(error), "errorType": error.type})
    return code
