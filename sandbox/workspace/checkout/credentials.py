"""Tells which of the user's untracked files look like credentials. Calls block."""

import re

from pinfold.common.credentials import has_telling_head
from pinfold.contract.errors import Problem
from pinfold.sandbox.guest.snapshots.walk import open_file

_MOST_NAMED = 10


def has_telling_content(folder: int, path: bytes, size: int) -> bool:
    """For a regular file in the open `folder`."""

    def read(length: int) -> bytes:
        fd, _ = open_file(folder, path.rpartition(b"/")[2])
        with open(fd, "rb", buffering=0) as file:
            return file.read(length)

    try:
        return has_telling_head(path, size, read)
    except OSError:  # nor can it be copied
        return False


def describe(paths: list[bytes], *, is_direct: bool) -> str | Problem:
    found = f"what is untracked and looks like credentials: {list_names(paths)}"
    if is_direct:
        them = "it" if len(paths) == 1 else "them"
        return f"in direct mode the agent can read {found}\nto keep {them} out, work on a copy"
    return Problem(f"the sandbox does not get {found}", "workspace.include", tuple(map(_pattern, paths[:_MOST_NAMED])))


def list_names(paths: list[bytes]) -> str:
    names = ", ".join(path.decode(errors="replace") for path in paths[:_MOST_NAMED])
    return f"{names} and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else names


def _pattern(path: bytes) -> str:
    """It names this file alone."""
    return "/" + re.sub(r"[\\*?\[]", r"\\\g<0>", path.decode(errors="replace"))
