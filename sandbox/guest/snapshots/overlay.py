"""Tells which parts of an overlaid workspace still come from its starting files, so that a snapshot can skip them.

Beside the overlay are mounted `upper`, the layers that a saved set-up brings, and for each lower layer a list of its
folders. The layers of the starting files are not: one may hold what the user has since deleted.
"""

from __future__ import annotations

import os

UPPER, SETUP, START = "upper", "setup", "start"  # how the layers' names begin
FOLDERS = "folders-"  # before a layer's name, for its list


def folder_mark(path: bytes, status: os.stat_result) -> bytes:
    """An entry of a list of folders. It does not give the path away."""
    return b" %d:%d " % (status.st_ino, int.from_bytes(path, "big") % 4294967291)


class Overlay:
    """The names that have been written to in each folder that a walk visits."""

    def __init__(self, layers: str, *, with_setup: bool) -> None:
        """`with_setup`: a saved set-up's files count as touched. Before it is taken up, they count as the start."""
        paths = {name: os.fsencode(f"{layers}/{name}") for name in os.listdir(layers)}
        touching = (UPPER, SETUP) if with_setup else (UPPER,)
        self._touching = [path + b"/" for name, path in paths.items() if name.startswith(touching)]
        self._lower_folders = b""
        for name, path in paths.items():
            if name.startswith(FOLDERS):
                with open(path, "rb") as file:
                    self._lower_folders += file.read()
        self._touched: dict[bytes, set[bytes] | None] = {b"": self._list(b"")}

    def touched(self, prefix: bytes) -> set[bytes] | None:
        """The names in a visited folder that may differ from the start; None if any may."""
        return self._touched[prefix]

    def visit(self, prefix: bytes, status: os.stat_result) -> bool:
        """Whether anything in this folder may differ from the start. Its parent must have been visited."""
        parent, slash, name = prefix[:-1].rpartition(b"/")
        beside = self._touched[parent + slash]
        if beside is not None and name not in beside:
            self._touched[prefix] = set()
            return False
        self._touched[prefix] = self._list(prefix) if beside is not None and self._is_in_place(prefix, status) else None
        return True

    def _is_in_place(self, prefix: bytes, status: os.stat_result) -> bool:
        """A renamed folder shows lower files from elsewhere. It also keeps the inode number that it had there."""
        return folder_mark(prefix[:-1], status) in self._lower_folders

    def _list(self, prefix: bytes) -> set[bytes] | None:
        names: set[bytes] = set()
        for layer in self._touching:
            try:
                names.update(os.listdir(layer + prefix))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                return None
        return names
