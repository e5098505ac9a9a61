"""Small translations that every provider needs."""

import json
import posixpath

from pinfold.contract import layout
from pinfold.contract.events import UnrecognizedEvent
from pinfold.providers.base import Json, Output


def program_argv(name: str) -> list[str]:
    """The command for one of `programs/`, shielded from the workspace and from the user's Python settings."""
    return ["python3", "-I", "-S", f"{layout.PROGRAMS}/{name}.py"]


def workspace_path(path: str, folder: str = layout.WORKSPACE) -> str:
    """One spelling for each path, so that policy can match it: relative inside the workspace, else absolute."""
    absolute = "/" + posixpath.normpath(posixpath.join(folder, path)).lstrip("/")
    return "." if absolute == layout.WORKSPACE else absolute.removeprefix(f"{layout.WORKSPACE}/")


def string(value: object) -> str:
    """A field of an agent's line, as text that can be stored. Check all of a line before changing any state."""
    if not isinstance(value, str):
        raise TypeError(f"expected a string, not {type(value).__name__}")
    return value if value.isascii() else value.encode(errors="replace").decode()


def unrecognized(message: Json) -> list[Output]:
    return [UnrecognizedEvent(raw=json.dumps(message))]
