"""A folder as the target of a patch. No git runs, so no setting, hook or filter has a say. Calls block."""

import errno
import os
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from pinfold.client.apply_parse import LINK, PLAIN, PROGRAM
from pinfold.client.apply_plan import File, Plan, parents
from pinfold.contract.errors import Conflict, InternalError

_STAGE_PREFIX = b".pinfold-apply-"


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = os.path.join(os.fsencode(root), b"")
        self._seen: dict[bytes, File | None] = {}

    def read(self, path: bytes) -> File | None:
        if path not in self._seen:
            self._seen[path] = self._read_now(path)
        return self._seen[path]

    def obstacle(self, path: bytes, removed: Collection[bytes], is_written: bool) -> str | None:
        for parent in (b"", *parents(path)):
            kind = self._kind(parent)
            if kind is None or parent in removed:
                return None
            if kind == stat.S_IFLNK:
                return f"it lies behind the symlink {os.fsdecode(parent)!r}"
            if kind != stat.S_IFDIR:
                return f"{os.fsdecode(parent)!r} is not a folder"
            if self._is_git_dir(parent):
                return "it lies in a repository's git folder"
        kind = self._kind(path)
        if not is_written or kind in (None, stat.S_IFREG, stat.S_IFLNK):
            return None
        if kind != stat.S_IFDIR:
            return "a special file is there"
        kept = sorted(os.fsdecode(file) for file in self._files_under(path) if file not in removed)
        more = f" and {len(kept) - 1} more" if len(kept) > 1 else ""
        return f"a folder is there, and holds {kept[0]!r}{more}, which the patch does not delete" if kept else None

    def write(self, plan: Plan) -> None:
        """New content is written aside first. Then come renames alone, which any failure or signal takes back."""
        undo: list[Callable[[], object]] = []
        with _signals_held() as check_signals:
            stage = tempfile.mkdtemp(prefix=_STAGE_PREFIX, dir=self._root)
            try:
                Path(os.fsdecode(stage), ".gitignore").write_text("*\n")
                paths = sorted(plan, key=lambda path: (plan[path] is not None, path))  # deletions make room
                drafts = {path: b"%s/%d" % (stage, number) for number, path in enumerate(paths)}
                for path in paths:
                    check_signals()
                    if file := plan[path]:
                        self._draft(path, file, drafts[path])
                for path in paths:
                    check_signals()
                    self._swap(path, drafts[path] if plan[path] else None, drafts[path] + b".old", undo)
            except BaseException:
                _take_back(undo, stage)
                shutil.rmtree(stage, ignore_errors=True)
                raise
            shutil.rmtree(stage, ignore_errors=True)
            for path in paths:
                if not plan[path]:
                    self._prune(path)

    def _draft(self, path: bytes, file: File, draft: bytes) -> None:
        if file.mode == LINK:
            os.symlink(file.content, draft)
            return
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if file.mode == PROGRAM else 0o666)
        with open(descriptor, "wb") as sink:
            sink.write(file.content)
            sink.flush()
            old = self.read(path)
            if old and old.mode != LINK:
                status = os.lstat(self._root + path)
                bits = status.st_mode & 0o777
                if old.mode != file.mode:
                    bits = bits | (bits & 0o444) >> 2 if file.mode == PROGRAM else bits & 0o666
                with suppress(PermissionError):  # only root can keep another's ownership
                    os.fchown(descriptor, status.st_uid, status.st_gid)
                os.fchmod(descriptor, bits)
                os.fsync(descriptor)  # lest a power cut leave neither version

    def _swap(self, path: bytes, draft: bytes | None, backup: bytes, undo: list[Callable[[], object]]) -> None:
        place = self._root + path
        for parent in parents(path):
            if self._kind(parent) != stat.S_IFDIR:
                os.mkdir(self._root + parent)  # fails on a link, also one of another case where that is the same name
                undo.append(partial(os.rmdir, self._root + parent))
        is_folder = self._kind(path) == stat.S_IFDIR
        if self._read_now(path) != self.read(path) or (is_folder and any(self._files_under(path))):
            raise Conflict(
                f"{os.fsdecode(path)!r} changed while the patch was applied, so it was taken back; try again"
            )
        if self._kind(path) is not None:
            if is_folder or not draft or not _link(place, backup):
                os.rename(place, backup)
            undo.append(partial(os.rename, backup, place))
        if draft:
            os.rename(draft, place)
            if is_folder or not self.read(path):
                undo.append(partial(os.unlink, place))

    def _prune(self, path: bytes) -> None:
        """Remove the folders that a deletion has emptied, as git does."""
        with suppress(OSError):
            if all(self._kind(parent) == stat.S_IFDIR for parent in parents(path)):
                for parent in reversed(list(parents(path))):
                    os.rmdir(self._root + parent)

    def _kind(self, path: bytes) -> int | None:
        try:
            return stat.S_IFMT(os.lstat(self._root + path).st_mode)
        except FileNotFoundError:
            return None

    def _read_now(self, path: bytes) -> File | None:
        if any(self._kind(parent) != stat.S_IFDIR for parent in parents(path)):
            return None
        kind = self._kind(path)
        if kind == stat.S_IFLNK:
            return File(LINK, os.readlink(self._root + path))
        if kind != stat.S_IFREG:
            return None
        with open(os.open(self._root + path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return File(PROGRAM if os.fstat(file.fileno()).st_mode & stat.S_IXUSR else PLAIN, file.read())

    def _files_under(self, path: bytes) -> Iterator[bytes]:
        for entry in list(os.scandir(self._root + path)):
            if entry.is_dir(follow_symlinks=False):
                yield from self._files_under(path + b"/" + entry.name)
            else:
                yield path + b"/" + entry.name

    def _is_git_dir(self, path: bytes) -> bool:
        """Git's own test, since a `.git` file can give the folder any name."""
        return all(os.path.exists(os.path.join(self._root + path, name)) for name in (b"HEAD", b"objects", b"refs"))


def _link(source: bytes, backup: bytes) -> bool:
    """A second name lets the file be replaced in one step, where the file system has hard links."""
    try:
        os.link(source, backup, follow_symlinks=False)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.EMLINK):
            raise
        return False
    return True


def _take_back(undo: list[Callable[[], object]], stage: bytes) -> None:
    failures = []
    for step in reversed(undo):
        try:
            step()
        except OSError as error:
            failures.append(str(error))
    if failures:
        raise InternalError(
            f"the patch failed midway and could not be taken back in full ({'; '.join(failures)}); "
            f"your earlier files are kept in {os.fsdecode(stage)}"
        )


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
