"""report.html. Untrusted text goes only between tags, never into an attribute."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from jinja2 import Template
from markupsafe import Markup

from pinfold.client.report import wording
from pinfold.client.report.diff import FileDiff, shown_diffs
from pinfold.client.report.templating import make_environment, stylesheet
from pinfold.client.report.timeline import Step, blocked_hosts, steps_of
from pinfold.contract.events import Event
from pinfold.contract.job_results import AttemptResult, JobResult

_ATTEMPTS = 12
_STEPS = 480  # shared by all


@dataclass(frozen=True)
class _Column:
    number: int
    attempt: AttemptResult
    steps: list[Step]
    other_diffs: list[FileDiff]
    """Empty for the attempt whose patch is the job's. The others together have as much room as that one."""


def report_html(result: JobResult, events: Mapping[str, Sequence[Event]]) -> str:
    """One page that needs no network and no script. `events` are by session id."""
    attempts = wording.best_attempts(result, _ATTEMPTS)
    columns = [
        _Column(
            number,
            attempt,
            steps_of(events.get(attempt.session_id or "", ()), _STEPS // len(attempts)),
            [] if attempt.session_id == result.session_id else _diffs(attempt, share=max(len(attempts) - 1, 1)),
        )
        for number, attempt in attempts
    ]
    ends = [step.at + step.duration for column in columns for step in column.steps]
    return _template().render(
        result=result,
        columns=columns,
        diffs=_diffs(result, share=1),
        hosts=blocked_hosts(events.values()),
        span=max([0.1, *ends, *(attempt.duration for attempt in result.attempts)]),
    )


def _diffs(of: JobResult | AttemptResult, share: int) -> list[FileDiff]:
    return shown_diffs(of.patch, of.files, of.check, share)


@cache
def _template() -> Template:
    style = stylesheet()
    style_hash = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return make_environment().get_template("report.html", globals={"style": Markup(style), "style_hash": style_hash})
