"""The files of the start or of a patch, as the guard reads them. All calls block."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

_MAX_TEXT_BYTES = 2_000_000  # nobody writes a larger script or source file by hand

Kind = Literal["file", "program", "link"]


@dataclass(frozen=True)
class File:
    kind: Kind
    size: int
    read: Callable[[], bytes]

    @classmethod
    def of(cls, text: str, kind: Kind = "file") -> "File":
        data = text.encode(errors="surrogateescape")
        return cls(kind, len(data), lambda: data)

    @cached_property
    def text(self) -> str:
        """Empty for a link, and for a file too large to be code. `of` gives back the same bytes."""
        is_text = self.kind != "link" and self.size <= _MAX_TEXT_BYTES
        return self.read().decode(errors="surrogateescape") if is_text else ""


Tree = Mapping[str, File]
"""By path within the workspace."""
Changes = Mapping[str, File | None]
"""None is a deletion. A rename is a deletion and an addition."""


def text_of(files: Changes, path: str) -> str:
    return file.text if (file := files.get(path)) else ""


def with_changes(start: Tree, changes: Changes) -> Tree:
    return {path: file for path, file in {**start, **changes}.items() if file}
