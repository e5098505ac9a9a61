"""What the terminal and the reports say of work that a patch does not hold, and of a patch from a subfolder."""

import re
import shlex
from collections.abc import Sequence

from pinfold.client.text import one_line
from pinfold.contract.files import LeftOut, Start

_KINDS = {"ignored": "ignored file"}


def describe(work: LeftOut) -> str:
    return f"{_KINDS.get(work.kind, work.kind)} {one_line(work.name)}"


def fetch_command(session_id: str | None, work: LeftOut) -> str:
    """The agent chose the name, so it is quoted, and cannot pass for a flag."""
    if work.kind == "ignored":
        return f"pinfold fs cat {session_id} {shlex.quote('./' + work.name)}"
    if work.kind not in ("branch", "stash") or " " in work.name:  # "NAME in FOLDER", of a submodule
        return f"pinfold fork {session_id}"
    branch = re.sub(r"[^A-Za-z0-9]+", "-", work.name).strip("-")[:60] or "work"
    return f"pinfold apply {session_id} --branch left-out/{branch} --from={shlex.quote(work.name)}"


def left_out_lines(session_id: str | None, left_out: Sequence[LeftOut]) -> list[str]:
    return [
        f"left out: {describe(work)}; fetch it with: {one_line(fetch_command(session_id, work))}" for work in left_out
    ]


def git_apply_command(start: Start | None) -> str | None:
    """For a patch from a subfolder, where a plain `git apply` would skip every file and report success."""
    if not start or not start.subfolder:
        return None
    return one_line(f"git apply --directory={shlex.quote(start.subfolder.removesuffix('/'))}")


def subfolder_lines(start: Start | None, patch: bytes) -> list[str]:
    command = git_apply_command(start) if patch else None
    return (
        [f"the patch is of a subfolder: use `pinfold apply`, or at the repository's top: {command}"] if command else []
    )
