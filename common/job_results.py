"""Builds a job's result from its sessions' events. These are functions, as every member of the results is public."""

from collections.abc import Sequence

from pinfold.common.globs import SENSITIVE
from pinfold.contract.errors import PinfoldError, Problem, message_and_problem
from pinfold.contract.events import Event, LlmEndEvent, SessionEndedEvent, TurnCompletedEvent
from pinfold.contract.job_results import AttemptResult, JobResult
from pinfold.contract.usage import Usage


def note_event(attempt: AttemptResult, event: Event) -> None:
    match event:
        case LlmEndEvent():  # stands in if the session's total never comes
            attempt.usage += event.usage
            attempt.model = attempt.model or event.model
        case TurnCompletedEvent():
            attempt.turns += 1
            attempt.reason, attempt.error, attempt.problem = event.finish_reason, event.error, event.problem
            attempt.response = event.response or attempt.response
            attempt.structured_output = event.structured_output
        case SessionEndedEvent():
            attempt.usage = event.usage
            if attempt.turns == 0 or event.reason != "stopped":  # to stop an idle agent undoes no work
                attempt.reason = event.reason
                if event.error:
                    attempt.error, attempt.problem = event.error, event.problem


def result_of(attempts: Sequence[AttemptResult], best: AttemptResult, *, prompt: str, backend: str) -> JobResult:
    paths = {file.path for file in best.files}
    for attempt in attempts:
        attempt.winner = attempt is best and attempt.passed
        attempt.files_in_common = [file.path for file in attempt.files if file.path in paths]
    return JobResult(
        session_id=best.session_id,
        turn_id=best.turn_id,
        backend=backend,
        prompt=prompt,
        reason=best.reason,
        response=best.response,
        structured_output=best.structured_output,
        usage=sum((attempt.usage for attempt in attempts), Usage()),
        files=best.files,
        left_out=best.left_out,
        start=best.start,
        sensitive_files=sorted({*SENSITIVE.touched_by(best.files), *(best.check.changed_tests if best.check else ())}),
        check=best.check,
        attempts=list(attempts),
        error=best.error,
        problem=best.problem,
        patch=best.patch,
    )


def refusal(error: PinfoldError) -> JobResult:
    return JobResult(error=str(error), error_type=error.type, problem=error.problem)


def set_error(result: AttemptResult | JobResult, error: str | Problem | None) -> None:
    result.error, result.problem = message_and_problem(error)


def append_error(result: AttemptResult | JobResult, error: PinfoldError) -> None:
    """A result with two errors has no one `problem`."""
    set_error(result, f"{result.error}\n{error}" if result.error else error.problem or str(error))


def add_error(result: JobResult, error: PinfoldError) -> None:
    append_error(result, error)
    result.error_type = result.error_type or error.type
