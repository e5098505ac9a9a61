"""The program that unpacks an archive into layers of an overlay, as the sandbox's user.

Deletions go into a layer of their own, below the files. So a folder that replaces another needs no attribute to say
so, and the same layers suit an overlay of root's and one of an ordinary user's.
"""

from __future__ import annotations

import io
import os
import select
import stat
import sys
import zlib

from pinfold.gitformat.names import is_relative
from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.guest.snapshots.index_stamps import IndexStamps, is_voucher
from pinfold.sandbox.guest.snapshots.overlay import folder_mark
from pinfold.sandbox.guest.snapshots.unpack import Unpacker

TYPE_CHECKING = False  # Importing `typing` would be a third of a small archive's time.
if TYPE_CHECKING:
    from typing import Any, BinaryIO

FILES, DELETIONS, FOLDER_LIST = "files", "deletions", "folders"
SIZES = "sizes"  # a line from each process that has finished: the bytes that its files take
_SIZE_LINE, _BLOCK = b"%20d\n", 4096
_BUFFER_BYTES = 256 * 1024


class _Growing(io.FileIO):
    """A file that may still be written to, until our stdin is closed."""

    def readinto(self, buffer: Any, /) -> int:
        while not (count := super().readinto(buffer)):
            if select.select([sys.stdin], [], [], 0.005)[0]:
                return super().readinto(buffer)
        return count


def unpack(source: BinaryIO, share: int, shares: int, stamps: IndexStamps | None) -> None:
    """Into the working directory. Of several processes, each takes the files of some folders."""
    files, blocks = Unpacker(FILES.encode()), 0
    for record in archive.read_records(source, may_just_end=True):
        folder = record.path if record.kind == archive.FOLDER else record.path.rpartition(b"/")[0]
        if stamps and is_voucher(record):
            stamps.take_voucher(record, source)
            continue
        if stamps:
            stamps.note(record)
        if record.kind == archive.SECTION or zlib.crc32(folder) % shares != share:
            source.seek(record.size, os.SEEK_CUR)
        elif not is_relative(record.path):
            raise archive.BadArchive(archive.describe(record.path, "its path is not a plain relative one"))
        elif record.kind == archive.DELETED:
            _mark_deleted(b"%s/%s" % (DELETIONS.encode(), record.path))
        else:
            files.apply(record, source)
            blocks += -(-record.size // _BLOCK)
    with open(FOLDER_LIST, "ab", buffering=0) as marks:
        marks.write(
            b"".join(folder_mark(path, os.lstat(b"%s/%s" % (FILES.encode(), path))) for path in files.folders())
        )
    files.finish()
    with open(SIZES, "ab", buffering=0) as sizes:
        written = sizes.write(_SIZE_LINE % ((blocks + len(files.folders())) * _BLOCK))
        if stamps and sizes.tell() == shares * written:
            stamps.finish()


def _mark_deleted(path: bytes) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.mknod(path, stat.S_IFCHR, 0)
    except (FileExistsError, NotADirectoryError):  # a folder above it is marked
        return


def main(archive_path: str, folder: str, uid: str, gid: str, share: str, shares: str, below: str | None = None) -> None:
    """`below` is given for starting files alone: the folder of the layers that they lie on, or empty."""
    lower = os.open(f"{below}/{FILES}", os.O_PATH) if below else None  # the sandbox's user could not get there
    stamps = None if below is None else IndexStamps(FILES.encode(), lower)
    with io.BufferedReader(_Growing(archive_path), _BUFFER_BYTES) as source:
        os.chdir(folder)
        if os.geteuid() == 0:
            os.chown(".", int(uid), int(gid))
            os.chmod(".", 0o755)
            os.setgroups([])
            os.setgid(int(gid))
            os.setuid(int(uid))
        os.umask(0o022)
        try:
            os.makedirs(FILES, exist_ok=True)
            unpack(source, int(share), int(shares), stamps)
        except (OSError, archive.BadArchive) as error:
            sys.exit(str(error))
