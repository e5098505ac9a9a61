"""Prints a job's result, and gives its exit code."""

from pathlib import Path

from pinfold.cli import exits
from pinfold.cli.render import output
from pinfold.cli.render.cures import explain
from pinfold.cli.render.wording import summarize
from pinfold.contract.job_results import JobResult


def print_outcome(
    result: JobResult, out: Path | None, *, as_json: bool, meant_to_apply: bool = False, with_patch: bool = True
) -> int:
    code = _exit_code(result)
    try:
        if as_json:
            output.print_json(result.to_wire())
        elif result.structured_output is not None and not result.patch:
            output.print_json(result.structured_output)
        elif with_patch and not (result.applied or result.branch) and (out is None or result.error_type):
            output.print_bytes(result.patch)
    except OSError as error:
        output.say(f"pinfold: cannot write to stdout: {error.strerror}; the session still has its patch")
        code = code or exits.UNAVAILABLE
    if result.session_id:
        output.say(summarize(result, out, meant_to_apply=meant_to_apply))
    else:
        output.say(f"pinfold: {explain(result.error, result.problem) or result.reason}")
    return code


def _exit_code(result: JobResult) -> int:
    if result.ok:
        return exits.DONE
    if result.error_type:
        if not result.session_id:
            return exits.of_error(result.error_type)
        return exits.of_late_error(result.error_type, has_patch=bool(result.patch))
    if result.reason == "completed" or (result.check and result.check.protected_files):
        return exits.REJECTED
    return exits.of_reason(result.reason)
