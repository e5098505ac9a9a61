"""What the comment and the page both say."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pinfold.client.jobs.wording import is_an_answer
from pinfold.contract.files import ChangedFile
from pinfold.contract.job_results import AttemptResult, JobResult
from pinfold.contract.usage import Usage
from pinfold.contract.verdicts import CheckResult, Verdict


@dataclass(frozen=True)
class Outcome:
    """In our own words alone, so that it is safe anywhere."""

    tone: Literal["good", "warn", "bad"]
    title: str
    sentence: str


_UNDER_WAY = Outcome("warn", "Not finished", "The session is still open. This is its state so far.")
_BROKEN = Outcome("bad", "Failed", "The session ended before the work was done.")
_OF_REASON = {
    **dict.fromkeys(("queued", "starting", "idle", "running"), _UNDER_WAY),
    **dict.fromkeys(
        ("stopped", "interrupted"), Outcome("warn", "Stopped", "The agent was stopped before it was done.")
    ),
    "budget": Outcome("warn", "Out of budget", "The budget was spent before the work was done."),
    "timeout": Outcome("warn", "Timed out", "Time ran out before the work was done."),
    "stalled": Outcome("warn", "Stalled", "The agent showed no progress, and was stopped."),
    "auth": Outcome("bad", "Key refused", "The model API refused the key."),
    "rate_limited": Outcome("bad", "Rate limited", "The model API refused a call for its rate or quota."),
    "oom": Outcome("bad", "Out of memory", "The agent was killed for memory."),
    "disk": Outcome("bad", "Out of disk", "The session passed its disk limit."),
    "crashed": Outcome("bad", "Agent crashed", "The agent's process exited unasked."),
    "sandbox_lost": Outcome("bad", "Sandbox lost", "The sandbox went away before the work was done."),
}
_OF_VERDICT = {
    "fixed": Outcome("good", "Fixed", "The check failed before, and passes with the patch on a clean copy."),
    "passed": Outcome("good", "Passed", "The check passes with the patch on a clean copy. It passed before too."),
    "unverified": Outcome("bad", "Not verified", "The check passes with the patch, but that does not show a fix."),
    "failed": Outcome("bad", "Check failed", "The check does not pass with the patch on a clean copy."),
    "protected": Outcome("bad", "Protected file changed", "The patch changes a file that it had to leave alone."),
}
_UNCHECKED = Outcome("warn", "Done, not checked", "The agent finished. No check of its patch is on record.")
_ANSWERED = Outcome("good", "Answered", "The agent changed no file.")


def job_outcome(result: JobResult) -> Outcome:
    if result.session_id is None:
        return Outcome("bad", "Not started", "The job ended before an agent started.")
    outcome = attempt_outcome(result)
    if result.error_type and (outcome.tone == "good" or outcome is _UNCHECKED):
        return Outcome("bad", "Not delivered", "The agent finished, but Pinfold could not complete the job.")
    return _ANSWERED if is_an_answer(result) else outcome


def attempt_outcome(attempt: AttemptResult | JobResult) -> Outcome:
    check = attempt.check
    if attempt.reason != "completed" and not (check and check.verdict == "protected"):
        return reason_outcome(attempt.reason)
    if check is None or (check.command is None and check.verdict != "protected"):
        return _UNCHECKED
    return verdict_outcome(check.verdict)


def reason_outcome(reason: str) -> Outcome:
    """Of any reason but `completed`."""
    return _OF_REASON.get(reason, _BROKEN)


def verdict_outcome(verdict: Verdict) -> Outcome:
    return _OF_VERDICT[verdict]


def exit_codes(check: CheckResult) -> str:
    before, after = ("no result" if code is None else f"exit {code}" for code in (check.before, check.after))
    return f"{before} before, {after} after"


def cost(usage: Usage) -> str:
    return "unknown" if usage.cost_usd is None else f"${usage.cost_usd:,.{4 if 0 < usage.cost_usd < 1 else 2}f}"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def lines_changed(files: Sequence[ChangedFile]) -> str:
    if files and all(file.added is None for file in files):
        return "binary"
    return f"+{sum(file.added or 0 for file in files):,} \N{MINUS SIGN}{sum(file.removed or 0 for file in files):,}"


def flagged_files(
    files: Sequence[ChangedFile], check: CheckResult | None, sensitive: Sequence[str]
) -> list[tuple[ChangedFile, str]]:
    """Each with what a reviewer should know of it. Flagged ones come first, so that they are the last to be cut."""
    flags = dict.fromkeys(sensitive, "test or CI") | dict.fromkeys(check.protected_files if check else (), "protected")
    ranks = ["protected", "test or CI", ""]
    pairs = [
        (file, min((flags.get(path or "", "") for path in (file.path, file.old_path)), key=ranks.index))
        for file in files
    ]
    return sorted(pairs, key=lambda pair: ranks.index(pair[1]))


def best_attempts(result: JobResult, limit: int) -> list[tuple[int, AttemptResult]]:
    """Numbered from 1 and in order. The one whose patch is the job's is never cut."""
    numbered = sorted(enumerate(result.attempts, 1), key=lambda pair: pair[1].session_id != result.session_id)
    return sorted(numbered[:limit], key=lambda pair: pair[0])
