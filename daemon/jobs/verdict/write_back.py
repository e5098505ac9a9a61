"""Replaces and removes files of the workspace, inside a sandbox. It needs only the standard library of Python 3.9.

Stdin has a JSON list of changes: a path, and either null or a kind and base64. No link is followed, since a patch may
have put one in place of a folder.
"""

from __future__ import annotations

import base64
import json
import os
import shutil
import sys


def remove(path: str) -> None:
    """With the folders that this leaves empty, which Python would import as packages."""
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)
    while (path := os.path.dirname(path)) and os.path.isdir(path) and not os.listdir(path):
        os.rmdir(path)


def write(path: str, kind: str, data: bytes) -> None:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    if kind == "link":
        os.symlink(data, os.fsencode(path))
        return
    with open(path, "xb") as file:
        file.write(data)
    os.chmod(path, 0o755 if kind == "program" else 0o644)


def main(changes: list[tuple[str, tuple[str, str] | None]]) -> None:
    for path, content in sorted(changes, key=lambda change: change[1] is not None):
        names = path.split("/")
        folders = ["/".join(names[:depth]) for depth in range(1, len(names))]
        in_the_way = next((each for each in folders if os.path.islink(each) or os.path.isfile(each)), None)
        if content or not in_the_way:
            remove(in_the_way or path)
        if content:
            write(path, content[0], base64.b64decode(content[1]))


if __name__ == "__main__":
    main(json.load(sys.stdin))
