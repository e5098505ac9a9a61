"""Keeps what each apply replaced, so that it can be taken back. Calls block.

A record is a numbered folder. Files that git cannot bring back lie in its `files`, by their own names, and are never
removed. The others share one file, which goes when the record is old.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pinfold.client.apply.folder import Folder
from pinfold.client.apply.git import Checkout
from pinfold.client.apply.parse import LINK
from pinfold.client.apply.plan import File, Plan, has_id, parents
from pinfold.client.apply.refs import Move
from pinfold.client.apply.stage import digest
from pinfold.common.flushing import flush
from pinfold.contract.errors import Conflict, NotFound

_UNDOABLE = 20
_LIST, _REST, _FILES = "record.json", "committed", "files"


class Replaced(NamedTuple):
    path: str
    before: str | None  # digests; None where no file is
    after: str | None
    mode: str
    permissions: int
    span: tuple[int, int] | None  # in the shared file


@dataclass
class Record:
    place: Path
    lead: str
    replaced: list[Replaced]
    move: Move | None

    @property
    def saved_in(self) -> Path:
        return self.place / _FILES

    @property
    def saved(self) -> list[str]:
        return [each.path for each in self.replaced if each.before and not each.span]

    def earlier_files(self) -> Plan:
        rest, own = (self.place / _REST).read_bytes(), Folder(self.saved_in)
        files: Plan = {}
        for each in self.replaced:
            path = os.fsencode(each.path)
            if each.span:
                files[path] = File(each.mode.encode(), rest[each.span[0] : each.span[1]])
            else:
                file = own.read_now(path) if each.before else None
                files[path] = file and File(each.mode.encode(), file.content)
            if digest(files[path]) != each.before:
                raise Conflict(f"the saved copy of {each.path!r} in {self.place} is gone or changed; put it back first")
        return files

    def retire(self) -> None:
        for name in (_LIST, _REST):
            (self.place / name).unlink(missing_ok=True)
        if not any(self.place.iterdir()):
            self.place.rmdir()


class Records:
    """Those of one working tree, or of a folder outside any."""

    def __init__(self, folder: Path, checkout: Checkout | None) -> None:
        self._checkout = checkout
        self.top = checkout.git.folder if checkout else folder
        if checkout:
            self._place = checkout.git_dir / "pinfold/applied"
        else:
            self._place = data_folder() / "applied" / hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16]

    def last(self) -> Record:
        for place in reversed(self._places()):
            if (place / _LIST).exists():
                return _read(place)
        raise NotFound(f"there is no apply to take back in {self.top}; name the folder with -C")

    @contextmanager
    def adding(self, folder: Folder, plan: Plan, move: Move | None) -> Iterator[Record]:
        """The record is on disk before the block changes anything, and goes if the block changes nothing."""
        self._place.mkdir(mode=0o700, parents=True, exist_ok=True)
        earlier = self._places()
        place = self._place / str(int(earlier[-1].name) + 1 if earlier else 1)
        place.mkdir(mode=0o700)
        try:
            record = self._write(place, folder, plan, move)
        except BaseException:
            shutil.rmtree(place, ignore_errors=True)
            raise
        try:
            yield record
        except (Conflict, OSError):  # after any other failure, the files may be half changed
            shutil.rmtree(place, ignore_errors=True)
            raise
        for old in [each for each in earlier if (each / _LIST).exists()][: 1 - _UNDOABLE]:
            _read(old).retire()

    def _write(self, place: Path, folder: Folder, plan: Plan, move: Move | None) -> Record:
        lead = self._checkout.lead if self._checkout else b""
        committed = self._committed(move) if plan else {}
        record, rest, copies = Record(place, os.fsdecode(lead), [], move), bytearray(), []
        for path, after in sorted(plan.items()):
            before, span, permissions = folder.read(path), None, 0
            if before:
                permissions = os.lstat(folder.root + path).st_mode & 0o777
                blob, content = committed.get(lead + path), before.content
                if has_id(content, blob) or has_id(content.replace(b"\r\n", b"\n"), blob):
                    span = len(rest), len(rest) + len(content)
                    rest += content
                else:
                    _save(copy := record.saved_in / os.fsdecode(path), before, permissions)
                    if before.mode != LINK:
                        copies.append(copy)
            mode = before.mode.decode() if before else ""
            record.replaced.append(Replaced(os.fsdecode(path), digest(before), digest(after), mode, permissions, span))
        inner = {parent for path in record.saved for parent in (b"", *parents(os.fsencode(path)))}
        folders = [place, *(record.saved_in / os.fsdecode(parent) for parent in inner)]
        (place / _REST).write_bytes(rest)
        (draft := place / "draft").write_text(json.dumps([record.lead, record.replaced, move]))
        flush([*copies, place / _REST, draft])
        draft.rename(place / _LIST)
        flush([*folders, self._place])
        return record

    def _committed(self, move: Move | None) -> dict[bytes, str]:
        """As of before the move, which has already taken HEAD along."""
        if not self._checkout or not (head := move.old if move else self._checkout.commit_of("HEAD")):
            return {}
        lines = (line.partition(b"\t") for line in self._checkout.git("ls-tree", "-r", "-z", head).split(b"\0")[:-1])
        return {path: about.split()[2].decode() for about, _, path in lines}

    def _places(self) -> list[Path]:
        return sorted((each for each in self._place.glob("*") if each.name.isdecimal()), key=lambda p: int(p.name))


def data_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "pinfold"


def _read(place: Path) -> Record:
    try:
        lead, replaced, move = json.loads((place / _LIST).read_bytes())
        return Record(place, lead, [Replaced(*each) for each in replaced], move and Move(*move))
    except (ValueError, TypeError):
        raise Conflict(f"{place / _LIST} is damaged; check your files, then delete it") from None


def _save(place: Path, file: File, permissions: int) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    if file.mode == LINK:
        os.symlink(file.content, place)
    else:
        with place.open("xb") as copy:
            copy.write(file.content)
        place.chmod(permissions | 0o400)
