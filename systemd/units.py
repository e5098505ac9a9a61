"""Writes the unit files for this installation."""

import os
import re
import sys
from contextlib import suppress
from importlib import resources
from pathlib import Path

from pinfold.contract.errors import InvalidParams

_PLAIN_START = "ExecStart=pinfold daemon"
_HEADER = "# `pinfold service install` replaces this file. Make your changes with `systemctl edit`.\n"
_REFUSED_BY_SYSTEMD = re.compile("[\x00-\x1f\x7f\"'\\\\\ud800-\udfff]")


def write_units(folder: Path, *, system: bool) -> list[Path]:
    stem, start = "pinfold@" if system else "pinfold", _exec_start(sys.executable)
    paths = [folder / f"{stem}.service", folder / f"{stem}.socket"]
    for path in paths:
        text = resources.files("pinfold.systemd").joinpath(path.name).read_text("utf-8")
        _write(path, text.replace(_PLAIN_START, start), system=system)
    return paths


def write_drop_in(folder: Path, user: str, uid: int) -> Path:
    """Starts the user's own systemd before a system service, and stops it after. A template cannot name a uid."""
    path = folder / f"pinfold@{user}.service.d/user-manager.conf"
    _write(path, f"[Unit]\nWants=user@{uid}.service\nAfter=user@{uid}.service\n", system=True)
    return path


def _write(path: Path, text: str, *, system: bool) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(_HEADER + text, "utf-8")
        draft.chmod(0o644)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        cure = "run this as root, or choose" if system else "choose"
        raise InvalidParams(f"cannot write {path}: {error.strerror}; {cure} another folder with --dir") from None


def _exec_start(python: str) -> str:
    if found := _REFUSED_BY_SYSTEMD.search(python):
        raise InvalidParams(
            f"systemd runs no program with {found[0]!r} in its path, {python}; install Pinfold elsewhere"
        )
    # The colon turns off `$` expansion. Doubling would not do: systemd expands argv[0], but not the file that it runs.
    return f'ExecStart=":{python.replace("%", "%%")}" -P -m pinfold daemon'
