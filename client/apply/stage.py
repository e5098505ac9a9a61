"""Makes a plan's changes to a folder, all or none. Calls block.

New content and a journal are written aside first, in the stage. Then come renames alone, which leave the old files
there. The journal takes them back: at once after a failure or a signal, and in the next apply after a kill.
"""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import signal
import stat
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pinfold.client.apply.folder import Folder
from pinfold.client.apply.parse import LINK, PROGRAM
from pinfold.client.apply.plan import STAGE, File, Plan, parents, path_fault
from pinfold.common.flushing import flush
from pinfold.contract.errors import Conflict, InternalError

_LOCK_SECONDS = 30


class _Step(NamedTuple):
    path: bytes
    draft: bytes
    before: str | None  # digests; None where no file is
    after: str | None
    old_parents: int  # how many of the path's folders were there

    @property
    def backup(self) -> bytes:
        return self.draft + b".old"

    @property
    def has_begun(self) -> bool:
        return os.path.lexists(self.backup) or (self.before is None and not os.path.lexists(self.draft))


class Stage:
    """The folder in which an apply keeps its drafts and its journal until it is done."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._place = Path(os.fsdecode(folder.root), STAGE)
        self._journal = self._place / "journal"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """So that a stage which is found was left by an apply that has died."""
        descriptor = os.open(self._folder.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            give_up_at = time.monotonic() + _LOCK_SECONDS
            while not _lock(descriptor):
                if time.monotonic() > give_up_at:
                    raise Conflict(
                        f"another apply, or a program such as `flock`, has kept {str(self._place.parent)!r} locked "
                        f"for {_LOCK_SECONDS} s; nothing was changed. Apply again when it has ended"
                    )
                time.sleep(0.02)
            yield
        finally:
            os.close(descriptor)

    def recover(self, paths: Collection[bytes]) -> bool:
        """Takes back an apply that was cut short, if there was one. Anyone may have written the journal, so it is
        followed only to paths that the present patch may change."""
        if self._folder.kind(STAGE.encode()) != stat.S_IFDIR:
            return False
        steps = self._read_journal()
        for step in steps:
            name, now = os.fsdecode(step.path), self._folder.read_now
            if step.path not in paths or path_fault(step.path) or self._folder.is_in_git_dir(step.path):
                raise Conflict(
                    f"the apply of another patch, which changes {name!r}, was cut short here; apply that one again "
                    f"first, or delete {self._place}, which holds the files that it replaced"
                )
            if step.has_begun and digest(now(step.path)) not in (None, step.before, step.after):
                raise Conflict(
                    f"an earlier apply was cut short, and cannot be taken back since {name!r} has changed after it; "
                    "move that file aside, and apply again"
                )
        self._take_back(steps)
        return bool(steps)

    def write(self, plan: Plan, sources: Mapping[bytes, bytes], permissions: Mapping[bytes, int]) -> None:
        """`sources` has the path that a file comes from, whose owner it keeps, and by default its permissions."""
        paths = sorted(plan, key=lambda path: (plan[path] is not None, path))  # deletions make room
        entries = [
            (os.fsdecode(path), digest(self._folder.read(path)), digest(plan[path]), self._folder.real_parents(path))
            for path in paths
        ]
        steps = [self._step(number, *entry) for number, entry in enumerate(entries)]
        begun: list[_Step] = []
        with _signals_held() as check_signals:
            self._place.mkdir(mode=0o700)
            try:
                (self._place / ".gitignore").write_text("*\n")
                successors = []
                for step in steps:
                    check_signals()
                    if file := plan[step.path]:
                        if self._draft(sources.get(step.path, step.path), file, step.draft):
                            successors.append(step.draft)
                        if step.path in permissions and file.mode != LINK:
                            os.chmod(step.draft, permissions[step.path])
                flush(successors)  # lest a power cut leave neither version
                self._write_journal(entries)
                for step in steps:
                    check_signals()
                    begun.append(step)
                    self._swap(step)
                # The new names must last before the old files go.
                folders = {parent for step in steps if step.after for parent in (b"", *parents(step.path))}
                flush([self._folder.root + folder for folder in folders])
            except BaseException:
                self._take_back(begun)
                raise
            for step in steps:
                if not step.after:  # as git does, remove the folders that this has emptied
                    self._prune(step.path, 0)
            self._clear()

    def _step(self, number: int, path: str, before: str | None, after: str | None, old_parents: int) -> _Step:
        return _Step(os.fsencode(path), b"%s/%d" % (bytes(self._place), number), before, after, int(old_parents))

    def _write_journal(self, entries: object) -> None:
        with open(draft := self._journal.with_suffix(".draft"), "w") as file:
            file.write(json.dumps(entries))
            file.flush()
            os.fsync(file.fileno())
        os.rename(draft, self._journal)
        flush([self._place, self._folder.root])

    def _read_journal(self) -> list[_Step]:
        try:
            return [self._step(number, *entry) for number, entry in enumerate(json.loads(self._journal.read_bytes()))]
        except FileNotFoundError:  # it had not begun, or was done
            return []
        except (ValueError, TypeError):
            raise Conflict(f"{self._journal} is damaged; check your files, then delete its folder") from None

    def _clear(self) -> None:
        self._journal.unlink(missing_ok=True)
        shutil.rmtree(self._place, ignore_errors=True)

    def _draft(self, source: bytes, file: File, draft: bytes) -> bool:
        """Whether the draft succeeds a file."""
        if file.mode == LINK:
            os.symlink(file.content, draft)
            return False
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if file.mode == PROGRAM else 0o666)
        with open(descriptor, "wb") as sink:
            sink.write(file.content)
            sink.flush()
            old = self._folder.read(source)
            if not old or old.mode == LINK:
                return False
            status = os.lstat(self._folder.root + source)
            bits = status.st_mode & 0o777
            if old.mode != file.mode:
                bits = bits | (bits & 0o444) >> 2 if file.mode == PROGRAM else bits & 0o666
            with suppress(PermissionError):  # only root can keep another's ownership
                os.fchown(descriptor, status.st_uid, status.st_gid)
            os.fchmod(descriptor, bits)
        return True

    def _swap(self, step: _Step) -> None:
        folder, path, place = self._folder, step.path, self._folder.root + step.path
        self._make_parents(path)
        is_folder = (kind := folder.kind(path)) == stat.S_IFDIR
        if folder.read_as(path, kind) != folder.read(path) or (is_folder and any(folder.files_under(path))):
            raise Conflict(
                f"{os.fsdecode(path)!r} changed while the patch was applied, so it was taken back; try again"
            )
        if kind is not None and (is_folder or not step.after or not _link(place, step.backup)):
            os.rename(place, step.backup)
        if step.after:
            os.rename(step.draft, place)

    def _take_back(self, steps: list[_Step]) -> None:
        """Safe to repeat from any point."""
        failures = []
        for step in reversed(steps):
            place = self._folder.root + step.path
            try:
                if step.has_begun and step.before is None and self._folder.read_now(step.path):
                    os.rename(place, step.draft)
                self._prune(step.path, step.old_parents)
                if os.path.lexists(step.backup):
                    self._make_parents(step.path)
                    os.rename(step.backup, place)
            except OSError as error:
                failures.append(str(error))
        if failures:
            raise InternalError(
                f"the patch stopped midway and could not be taken back in full ({'; '.join(failures)}); "
                f"your earlier files are kept in {self._place}. Mend the cause, and apply again"
            )
        self._clear()

    def _make_parents(self, path: bytes) -> None:
        for parent in parents(path)[self._folder.real_parents(path) :]:
            os.mkdir(self._folder.root + parent)  # fails on a link, also one of another case that is the same name

    def _prune(self, path: bytes, kept: int) -> None:
        """Remove the path's empty folders, but for the outermost `kept`."""
        with suppress(OSError):
            for parent in reversed(parents(path)[kept : self._folder.real_parents(path)]):
                os.rmdir(self._folder.root + parent)


def _lock(folder: int) -> bool:
    """False while another holds it."""
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)  # NFS locks no folder
    return True


def digest(file: File | None) -> str | None:
    return file and hashlib.sha256(file.mode + file.content).hexdigest()


def _link(source: bytes, backup: bytes) -> bool:
    """A second name lets the file be replaced in one step, where the file system has hard links."""
    try:
        os.link(source, backup, follow_symlinks=False)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.EMLINK):
            raise
        return False
    return True


@contextmanager
def _signals_held() -> Iterator[Callable[[], None]]:
    """Gives a function that raises once a signal has come. The signal is delivered after the block."""
    arrived: list[int] = []

    def check() -> None:
        if arrived:
            raise InterruptedError(errno.EINTR, f"interrupted by {signal.Signals(arrived[0]).name}")

    handlers = {}
    if threading.current_thread() is threading.main_thread():  # no handler interrupts another thread
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                handlers[number] = signal.signal(number, lambda number, _: arrived.append(number))
    try:
        yield check
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if arrived:
            signal.raise_signal(arrived[0])
