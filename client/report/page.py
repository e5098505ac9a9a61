"""report.html. Untrusted text goes only between tags, never into an attribute."""

import base64
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup, escape

from pinfold.client.jobs import wording as job_wording
from pinfold.client.left_out import git_apply_command, left_out_lines
from pinfold.client.report import wording
from pinfold.client.report.diff import FileDiff, file_diffs
from pinfold.client.report.timeline import Step, blocked_hosts, steps_of
from pinfold.client.text import HIDDEN, escaped, excerpt, short_line
from pinfold.client.wording import count, tokens
from pinfold.common.globs import SENSITIVE
from pinfold.contract import VERSION
from pinfold.contract.events import Event
from pinfold.contract.job_results import AttemptResult, JobResult

_ATTEMPTS = 12
# The job's patch has this much, and the other attempts share as much again.
_DIFF_FILES, _DIFF_CHARS = 200, 600_000
_STEPS = 480  # shared by all
_CI_COMMAND = re.compile(r"[:#](?=[:#])")


@dataclass(frozen=True)
class _Column:
    number: int
    attempt: AttemptResult
    steps: list[Step]
    other_diffs: list[FileDiff]
    """Empty for the attempt whose patch is the job's."""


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
        left_out=left_out_lines(result.session_id, result.left_out),
        git_apply=git_apply_command(result.start) if result.patch else None,
        diffs=_diffs(result, share=1),
        hosts=blocked_hosts(events.values()),
        span=max([0.1, *ends, *(attempt.duration for attempt in result.attempts)]),
    )


def _diffs(of: JobResult | AttemptResult, share: int) -> list[FileDiff]:
    flagged = wording.flagged_files(of.files, of.check, SENSITIVE.touched_by(of.files))
    return file_diffs(of.patch, flagged[: _DIFF_FILES // share], _DIFF_CHARS // share)


def _as_text(value: object) -> Markup:
    """Every value of the template passes through here."""
    if isinstance(value, Markup):
        return value
    # As entities, `::` and `##` read the same, and command no CI runner if the page is printed.
    html = _CI_COMMAND.sub(lambda found: f"&#{ord(found[0])};", str(escape(value)))
    return Markup(HIDDEN.sub(lambda found: f"<mark>{escaped(found[0])}</mark>", html))


@cache
def _template() -> Template:
    folder = files("pinfold.client.report") / "templates"
    style = (folder / "report.css").read_text("utf-8")
    environment = Environment(
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(excerpt=excerpt, short_line=short_line)
    constants = {
        "say": wording,
        "of_job": job_wording,
        "count": count,
        "tokens": tokens,
        "version": VERSION,
        "style": Markup(style),
        "style_hash": base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    }
    return environment.from_string((folder / "report.html").read_text("utf-8"), constants)
