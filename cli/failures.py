"""What a command says, and exits with, when it ends in an error."""

import signal
import traceback
from collections.abc import Callable
from contextlib import suppress

from pinfold.cli import exits
from pinfold.cli.render import output
from pinfold.cli.render.cures import explain_error
from pinfold.contract.errors import InternalError, PinfoldError, error_of_type, first_cause


def report(cause: BaseException, *, as_json: bool, describe: Callable[[PinfoldError], object] | None) -> int:
    cause = first_cause(cause)
    if isinstance(cause, KeyboardInterrupt):
        number = signal.Signals(cause.args[0] if cause.args else signal.SIGINT)
        error, code = error_of_type("interrupted", f"interrupted by {number.name}"), exits.SIGNALLED + number
    elif isinstance(cause, PinfoldError):
        error = error_of_type(cause.type, explain_error(cause))
        code = exits.of_error(cause.type)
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
