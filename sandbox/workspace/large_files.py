"""Writes the part of a patch that large files take, piece by piece. Calls block.

Git would need eight times a file's size in memory. It gets a small stand-in for each, and so still writes the headers
and finds the moves. What it says of the stand-ins' content is then replaced.
"""

import hashlib
import secrets
import struct
import tempfile
import time
import zlib
from collections.abc import Iterator

from anyio.from_thread import check_cancelled

from pinfold.contract.errors import TooLarge
from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.workspace import base85
from pinfold.sandbox.workspace.git import TIME_LIMIT_S
from pinfold.sandbox.workspace.snapshot_store import Changes, Content, SnapshotStore

LARGE_BYTES = 32 * 2**20

_BLOCK = 32 * 2**10  # the new file is looked for in the old one in pieces of this size
_REACH = 2**20  # this far from where a piece is expected
_PATIENCE = 32  # after so many pieces in a row that were not found, only one in so many is looked for that far
_MAX_DELTA_SOURCE = 2**32
_COPY = struct.Struct("<BIH")  # in git's delta: an order with four bytes of offset and two of size
_MAX_INSERT = 127
_ABSENT = Content(archive.FILE, 0, "", [])


class LargeFiles:
    """The files of one patch that git is not given, and their part of the patch."""

    def __init__(self, snapshots: SnapshotStore, object_format: str, old: Changes, new: Changes) -> None:
        self._snapshots, self._object_format = snapshots, object_format
        self._deadline = time.monotonic() + TIME_LIMIT_S
        self._real: dict[bytes, tuple[bytes, Content]] = {}  # id and content, by the stand-in's id
        self._stand_ins: dict[bytes, bytes] = {}  # by the real id
        self._paths = {
            path for side in (old, new) for path, content in side.items() if content and content.size > LARGE_BYTES
        }

    def for_git(self, path: bytes, content: Content) -> tuple[int, Iterator[bytes]]:
        """The size and the bytes that git is to see."""
        if path not in self._paths or content.kind == archive.LINK:
            return content.size, self._snapshots.chunks(content)
        real_id = self._id(content.size, self._snapshots.chunks(content))
        # Binary, and like nothing else.
        stand_in = self._stand_ins.setdefault(real_id, b"\0" + secrets.token_hex(512).encode())
        self._real[self._id(len(stand_in), iter([stand_in]))] = real_id, content
        return len(stand_in), iter([stand_in])

    def put_back(self, lines: Iterator[bytes]) -> Iterator[bytes]:
        """The patch with the real files. It has no way back for them, which git needs only for `apply --reverse`."""
        return self._with_real_files(lines) if self._real else lines

    def _with_real_files(self, lines: Iterator[bytes]) -> Iterator[bytes]:
        for line in lines:
            ids = line.split()[1].split(b"..") if line.startswith(b"index ") else []
            if self._real.keys().isdisjoint(ids):
                yield line
                continue
            (old_id, old), (new_id, new) = (self._real.get(each, (each, _ABSENT)) for each in ids)
            yield line.replace(b"..".join(ids), b"%s..%s" % (old_id, new_id)) + next(lines)
            for _ in ("forwards", "backwards"):
                while next(lines) != b"\n":
                    pass
            if new.size and 0 < old.size < _MAX_DELTA_SOURCE:
                yield from self._encoded(b"delta", self._delta(old, new))
            else:
                yield from self._encoded(b"literal", self._snapshots.chunks(new))

    def _id(self, size: int, chunks: Iterator[bytes]) -> bytes:
        digest = hashlib.new(self._object_format, b"blob %d\0" % size, usedforsecurity=False)
        for chunk in chunks:
            self._check()
            digest.update(chunk)
        return digest.hexdigest().encode()

    def _delta(self, old: Content, new: Content) -> Iterator[bytes]:
        yield _varint(old.size) + _varint(new.size)
        shift = 0  # where the last piece was found, from its own place
        misses = 0
        for at in range(0, new.size, _BLOCK):
            block = self._snapshots.read(new, at, _BLOCK)
            far = [(at + shift, _REACH)] if misses < _PATIENCE or not misses % _PATIENCE else []
            for guess, reach in ((at + shift, 0), *far, (at + old.size - new.size, 0)):
                start = max(guess - reach, 0)
                if (found := self._snapshots.read(old, start, len(block) + 2 * reach).find(block)) >= 0:
                    shift, misses = start + found - at, 0
                    yield _COPY.pack(0b1011_1111, start + found, len(block))
                    break
            else:
                misses += 1
                inserts = (block[n : n + _MAX_INSERT] for n in range(0, len(block), _MAX_INSERT))
                yield b"".join(b"%c%s" % (len(insert), insert) for insert in inserts)

    def _encoded(self, kind: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
        size, deflater = 0, zlib.compressobj(zlib.Z_BEST_SPEED)
        with tempfile.TemporaryFile(dir=self._snapshots.folder) as packed:
            for chunk in chunks:
                self._check()
                size += len(chunk)
                packed.write(deflater.compress(chunk))
            packed.write(deflater.flush())
            packed.seek(0)
            yield b"%s %d\n" % (kind, size)
            while data := packed.read(base85.LINE_BYTES * 1024):
                self._check()
                yield base85.lines_of(data)
        yield b"\n"

    def _check(self) -> None:
        check_cancelled()
        if time.monotonic() > self._deadline:
            raise TooLarge(f"the patch took more than {TIME_LIMIT_S:.0f} s; ignore large generated files")


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
