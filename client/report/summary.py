"""summary.md. Untrusted text is only ever code, where GitHub and GitLab see no markup, mention or reference."""

import re
from collections.abc import Iterable, Iterator

from pinfold.client.jobs.wording import answer_of, counts_of, is_an_answer
from pinfold.client.left_out import git_apply_command, left_out_lines
from pinfold.client.report import wording
from pinfold.client.text import excerpt, inert, short_line, visible
from pinfold.client.wording import count, tokens
from pinfold.contract.job_results import JobResult

_FILES, _NAMES, _ATTEMPTS = 30, 10, 16
_SIGNS = {"good": "✅", "warn": "⚠️", "bad": "❌"}


def summary_markdown(result: JobResult) -> str:
    """At most 32,000 characters, whatever the result holds."""
    blocks = [
        *_verdict(result),
        *_warnings(result),
        *_files(result),
        *_elsewhere(result),
        *_attempts(result),
        *_folded(result),
    ]
    return "\n\n".join(blocks) + "\n"


def _verdict(result: JobResult) -> Iterator[str]:
    outcome = wording.job_outcome(result)
    yield f"### {_SIGNS[outcome.tone]} Pinfold: {outcome.title}"
    yield outcome.sentence
    total = f" for {len(result.attempts)} attempts" if len(result.attempts) > 1 else ""
    yield f"**Cost:** {wording.cost(result.usage)}{total} · {tokens(result.usage)}"
    if result.check and result.check.command:
        yield f"**Check:** {wording.exit_codes(result.check)}"
        yield _block(result.check.command, 600)
        if counts := counts_of(result.check):
            yield f"**Tests:** {counts}"
        if result.check.cause:
            yield "**Why:**"
            yield _block(result.check.cause, 800)
    if result.error:
        yield "**Error:**"
        yield _block(result.error, 1500)


def _warnings(result: JobResult) -> Iterator[str]:
    protected = result.check.protected_files if result.check else []
    for label, paths in (("Protected files changed", protected), ("Tests or CI files changed", result.sensitive_files)):
        if paths:
            more = f", and {len(paths) - _NAMES:,} more" if len(paths) > _NAMES else ""
            yield f"> ⚠️ **{label}:** {', '.join(map(_code, paths[:_NAMES]))}{more}"


def _files(result: JobResult) -> Iterator[str]:
    if is_an_answer(result):
        yield _block(answer_of(result), 24_000)
        return
    if not result.files:
        yield "**No files changed.**"
        return
    yield f"**{count(len(result.files), 'file')} changed:** {wording.lines_changed(result.files)}"
    rows = (
        [
            " → ".join(_code(path) for path in (file.old_path, file.path) if path),
            _word(file.status) + (f", **{flag}**" if flag else ""),
            wording.lines_changed([file]),
        ]
        for file, flag in wording.flagged_files(result.files, result.check, result.sensitive_files)[:_FILES]
    )
    yield _table(["File", "Change", "Lines"], rows)
    if len(result.files) > _FILES:
        yield f"Left out: {count(len(result.files) - _FILES, 'more file')}. `result.json` lists them all."


def _elsewhere(result: JobResult) -> Iterator[str]:
    if result.left_out:
        yield f"**Not in the patch:** {count(len(result.left_out), 'piece')} of work, unchecked."
        yield _block("\n".join(left_out_lines(result.session_id, result.left_out)), 1200)
    if result.patch and (command := git_apply_command(result.start)):
        yield f"The patch is of a subfolder. Apply it at the repository's top, with {_code(command, 300)}."


def _attempts(result: JobResult) -> Iterator[str]:
    if len(result.attempts) < 2:
        return
    rows = (
        [
            f"{number}, **winner**" if attempt.winner else str(number),
            " ".join(_code(name, 40) for name in (attempt.agent, attempt.model) if name),
            wording.attempt_outcome(attempt).title,
            wording.cost(attempt.usage),
            wording.duration(attempt.duration),
            f"{count(len(attempt.files), 'file')}, {wording.lines_changed(attempt.files)}",
        ]
        for number, attempt in wording.best_attempts(result, _ATTEMPTS)
    )
    yield _table(["Attempt", "Agent", "Verdict", "Cost", "Time", "Patch"], rows)
    if len(result.attempts) > _ATTEMPTS:
        yield f"Left out: {count(len(result.attempts) - _ATTEMPTS, 'more attempt')}."


def _folded(result: JobResult) -> Iterator[str]:
    output = result.check.output if result.check else ""
    said = "" if is_an_answer(result) else result.response
    if said.strip() and result.ok:  # It describes the work, as a pull request needs.
        yield f"**What the agent said:**\n\n{_block(said, 3000)}"
        said = ""
    for title, text, limit in (("What the agent said", said, 3000), ("The check's output", output, 7000)):
        if text.strip():
            yield f"<details><summary>{title}</summary>\n\n{_block(text, limit)}\n\n</details>"


def _table(heads: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows))


def _word(text: str) -> str:
    return text if re.fullmatch("[a-z]{1,12}", text) else _code(text, 20)


def _code(text: str, limit: int = 100) -> str:
    # Renderers disagree on how these two are quoted within a table, so neither is left.
    text = visible(text).replace("`", "\\x60").replace("|", "\\x7c")
    return f"`{inert(short_line(text, limit)) or ' '}`"


def _block(text: str, limit: int) -> str:
    """Indented: there is no fence to close, and no line starts with the slash of a GitLab quick action."""
    text = inert(excerpt(visible(text.replace("\r\n", "\n")), limit, lines=limit // 40))
    return "    " + text.replace("\n", "\n    ")
