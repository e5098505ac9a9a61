"""Words what the agent is told of the check, and the line that ends each judging."""

import re
from collections.abc import Sequence

from pinfold.common.text import shortened
from pinfold.contract.limits import MAX_PROMPT_CHARS
from pinfold.contract.verdicts import CheckResult
from pinfold.daemon.jobs.verdict.running import Run
from pinfold.daemon.jobs.verdict.summaries import plain
from pinfold.daemon.jobs.verdict.task import Task

_FIRST_OUTPUT_CHARS = 8000  # the agent pays for these in every call, and can run the check for the rest
_WAY_OUT = "If you find that a test itself is wrong, leave it as it is, and say so in your answer."


def first_message(task: Task, before: Run | None) -> str:
    """The prompt comes first and unchanged. One that leaves no room for the rest goes alone."""
    parts = [task.prompt]
    if before is not None:
        parts.append(
            f"When you finish, this check must pass on a clean copy with your changes:\n{_fenced(task.command)}"
        )
        if before.exit_code == 0:
            parts.append("It passes now. Its tests must still run afterwards.")
        else:
            how = f"It fails now ({before.stall})" if before.stall else f"It fails now, with exit {before.exit_code}"
            output = shortened(plain(before.output), _FIRST_OUTPUT_CHARS)
            parts.append(f"{how}. Its output:\n{_fenced(output)}" if output.strip() else f"{how}, and prints nothing.")
            parts.append(
                "It must also pass with the existing tests, their data and what launches them as they are now, so "
                f"changing, skipping or removing those fixes nothing. You may add tests. {_WAY_OUT}"
            )
            if task.may_change:
                parts.append(f"As an exception, you may change the files that match: {listed(task.may_change, 50)}")
    if task.protect:
        parts.append(
            "Do not add, change, delete or rename any file that matches these protected patterns, which are as in "
            f".gitignore: {listed(task.protect, 50)}"
        )
    message = "\n\n".join(parts)
    return message if len(message) <= MAX_PROMPT_CHARS else task.prompt


def feedback(check: CheckResult) -> str:
    parts, output = [], f" Its output:\n{_fenced(plain(check.output))}" if check.output.strip() else ""
    if check.protected_files:
        parts.append(
            "Your changes were rejected, because they touch protected files. Put these back as they were at the start, "
            f"remove any that you added, and do the task without changing them: {listed(check.protected_files, 50)}"
        )
    if check.verdict == "unverified":
        parts.append(
            f"The check `{check.command}` passes, but your changes were rejected: {check.cause}. Change the code under "
            f"test so that all the existing tests run and pass as they were. {_WAY_OUT}"
        )
        parts += [f"That was the check's last run.{output}"] if output else []
    elif check.command is not None and check.after != 0:
        how = "could not finish" if check.after is None else f"exited with {check.after}"
        parts.append(
            f"The check `{check.command}` {how}{f' ({check.cause})' if check.stalled else ''}. It ran on a clean copy "
            "of the project with your changes, so ignored files and anything outside the workspace were not there. "
            f"Make it pass.{output}"
        )
    return "\n\n".join(parts)


def describe(check: CheckResult) -> str:
    if check.protected_files:
        return f"protected: the patch touches {listed(check.protected_files, 50)}"
    if check.cause:
        return f"{check.verdict}: {check.cause}"
    return check.verdict if check.after is None else f"{check.verdict} (exit {check.after})"


def listed(names: Sequence[str], most: int = 8) -> str:
    shown = ", ".join(map(readable, names[:most]))
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def readable(path: str) -> str:
    """A name that is not UTF-8, as a patch's list of files shows it."""
    return path.encode(errors="surrogateescape").decode(errors="replace")


def _fenced(text: str) -> str:
    """The fence is longer than any in the text, so an output cannot pass for our own words."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence, text.strip("\n"), fence])
