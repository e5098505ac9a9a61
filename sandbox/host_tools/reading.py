"""Reads the host's files for discovery. What is missing, closed or of the wrong kind reads as nothing."""

import json
import os
import stat
import tomllib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

_MAX_BYTES = 256 * 1024
_MAX_LINKS = 40


def is_within(path: str, folder: str) -> bool:
    """By name alone, for normal absolute paths."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def normal(path: str) -> str:
    return "/" + os.path.normpath(path).lstrip("/")


def names_in(folder: str, *, every: bool = False) -> list[str]:
    """Without `every`, only the names that a plan can store."""
    try:
        return sorted(name for name in os.listdir(folder) if every or name.isprintable())
    except (OSError, ValueError):
        return []


def matching(folder: str, *patterns: str) -> list[str]:
    """The relative paths that fit these globs and pass no link."""
    return [path for pattern in patterns for path in _matching(folder, pattern.split("/"))]


def _matching(folder: str, parts: list[str]) -> Iterator[str]:
    first, rest = parts[0], parts[1:]
    for name in [name for name in names_in(folder) if fnmatchcase(name, first)] if "*" in first else [first]:
        kind = kind_of(f"{folder}/{name}")
        if rest and kind == stat.S_IFDIR:
            yield from (f"{name}/{inner}" for inner in _matching(f"{folder}/{name}", rest))
        elif not rest and kind not in (None, stat.S_IFLNK):
            yield name


def kind_of(path: str) -> int | None:
    """Of a link itself."""
    try:
        return stat.S_IFMT(os.lstat(path).st_mode)
    except (OSError, ValueError):
        return None


def read_text(path: str, limit: int = _MAX_BYTES, folder: int | None = None) -> str | None:
    """None for a longer file: whoever judges a file by its text must have seen all of it."""
    data = read_start(path, limit + 1, folder)
    return None if data is None or len(data) > limit else data.decode(errors="replace")


def read_start(path: str, size: int, folder: int | None = None) -> bytes | None:
    try:
        if not stat.S_ISREG(os.stat(path, dir_fd=folder).st_mode):  # opening a device can have effects
            return None
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
        try:
            return os.read(descriptor, size)
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return None


def read_table(path: str, *keys: str) -> dict[str, Any]:
    """The table under these keys in a JSON or TOML file."""
    try:
        found: Any = (json.loads if path.endswith(".json") else tomllib.loads)(read_text(path) or "")
    except (ValueError, RecursionError):
        return {}
    for key in keys:
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else {}


def read_settings(path: str) -> dict[str, str]:
    """From lines of `name = value`."""
    pairs = (line.partition("=") for line in (read_text(path) or "").splitlines())
    return {name.strip(): value.strip() for name, equals, value in pairs if equals}


def trace(path: str) -> tuple[str, list[str]] | None:
    """The real path and every link on the way there, or None if it leads nowhere."""
    real, parts = "", path.split("/")[::-1]
    links: list[str] = []
    try:
        while parts:
            if (part := parts.pop()) == "..":
                real = real.rpartition("/")[0]
            elif part in ("", "."):
                continue
            elif not stat.S_ISLNK(os.lstat(step := f"{real}/{part}").st_mode):
                real = step
            elif len(links) == _MAX_LINKS:
                return None
            else:
                links.append(step)
                parts += (onward := os.readlink(step)).split("/")[::-1]
                real = "" if onward.startswith("/") else real
    except (OSError, ValueError):
        return None
    return real or "/", links


def link_chain(path: str) -> list[str]:
    """The path, and each that it leads to in turn, spelled as the links spell them."""
    chain = [path]
    try:
        while len(chain) <= _MAX_LINKS:
            chain.append(normal(os.path.join(os.path.dirname(chain[-1]), os.readlink(chain[-1]))))
    except (OSError, ValueError):
        pass
    return chain
