"""A git patch as numbered lines, within a budget."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from pinfold.client.report.wording import flagged_files
from pinfold.common.globs import SENSITIVE
from pinfold.contract.files import ChangedFile
from pinfold.contract.verdicts import CheckResult
from pinfold.gitformat.patches import HUNK_HEADER, unquote

_FILES_A_PAGE, _CHARS_A_PAGE = 200, 600_000
_LINES_A_FILE, _CHARS_A_LINE, _BYTES_A_FILE = 800, 500, 1 << 20
_ROW_COST = 80  # of a row's markup, so that a budget bounds many short lines too
_SECTION = re.compile(
    rb"^diff --git (.*)\n(?:(?:old mode|new mode|similarity|rename from) .*\n)*(?:rename to (.*)\n)?", re.M
)
_MODE_LINES = ("old mode", "new mode", "new file mode 100755", "new file mode 120000")


@dataclass(frozen=True)
class Line:
    kind: str
    """`add`, `del`, `same` or `note`."""
    text: str
    old: int | None = None
    new: int | None = None


@dataclass
class FileDiff:
    file: ChangedFile
    flag: str
    lines: list[Line] = field(default_factory=list)
    left_out: int = 0
    """Lines of the patch."""


def shown_diffs(patch: bytes, files: Sequence[ChangedFile], check: CheckResult | None, share: int) -> list[FileDiff]:
    """As much as a page has room for, if `share` patches divide that room."""
    flagged = flagged_files(files, check, SENSITIVE.touched_by(files))
    return file_diffs(patch, flagged[: _FILES_A_PAGE // share], _CHARS_A_PAGE // share)


def file_diffs(patch: bytes, files: Sequence[tuple[ChangedFile, str]], budget: int) -> list[FileDiff]:
    """`budget` is in characters."""
    sections = _sections(patch)
    diffs = []
    for file, flag in files:
        diffs.append(diff := FileDiff(file, flag))
        path = base64.b64decode(file.path_base64) if file.path_base64 else file.path.encode(errors="replace")
        for start, end in sections.get(path, ()):
            unread = patch.count(b"\n", start, end)
            for line in _read(patch[start : min(end, start + _BYTES_A_FILE)]):
                if line and (budget <= 0 or len(diff.lines) >= _LINES_A_FILE):
                    break
                unread -= 1
                if line:
                    diff.lines.append(line)
                    budget -= len(line.text) + _ROW_COST
            diff.left_out += 0 if file.added is None else max(unread, 0)
    return diffs


def _sections(patch: bytes) -> dict[bytes, list[tuple[int, int]]]:
    """Where each path's part lies. A file that became a link has two."""
    sections = defaultdict(list)
    for found, following in pairwise([*_SECTION.finditer(patch), None]):
        assert found
        # Unless renamed, a header has the same name twice, however many spaces it holds.
        path = unquote(found[2]) if found[2] else unquote(found[1][: len(found[1]) // 2])[2:]
        sections[path].append((found.start(), following.start() if following else len(patch)))
    return sections


def _read(section: bytes) -> Iterator[Line | None]:
    """One item for each line; None for a header that tells a reader nothing."""
    old = new = None
    for text in section.decode(errors="surrogateescape").removesuffix("\n").split("\n"):
        if len(text) > _CHARS_A_LINE:
            text = f"{text[:_CHARS_A_LINE]} [… the rest of the line is left out]"
        if hunk := HUNK_HEADER.match(text.encode(errors="replace")):
            old, new = int(hunk["old"]), int(hunk["new"])
            yield Line("note", text)
        elif text == "GIT binary patch":
            yield Line("note", "Binary content is not shown.")
            return
        elif old is None or new is None:
            yield Line("note", text) if text.startswith(_MODE_LINES) else None
        elif text.startswith("+"):
            yield Line("add", text[1:], new=new)
            new += 1
        elif text.startswith("-"):
            yield Line("del", text[1:], old=old)
            old += 1
        elif text.startswith(" "):
            yield Line("same", text[1:], old, new)
            old, new = old + 1, new + 1
        else:
            yield Line("note", text)
