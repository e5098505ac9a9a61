"""Stands in a sandbox for one of the user's git filters, whose program and key stay on the host.

It lies in the copy's `.git`, beside a table of what the real filter makes of each blob, and speaks git's long-running
filter protocol. Content that the agent makes passes through both ways; `pinfold apply` filters it. It runs on the
sandbox's own Python, with the standard library alone.
"""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import subprocess
import sys
import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

TABLE = "table"
LFS, PLAIN, OPAQUE = "lfs", "plain", "opaque"  # a PLAIN filter checks a blob out as it is
LFS_OPENING = b"version https://git-lfs.github.com/spec/"

_PACKET_BYTES = 65516
_FLUSH = b"0000"
_IDS_START = 8 + 256 * 4  # in a pack's index, after the header and the counts by first byte


class Lacking(Exception):
    """The host has given us no real content for a blob of the user's."""


class Filter:
    """Answers git's requests to clean and smudge, from the table of known content."""

    def __init__(self, folder: Path, kind: str, name: str) -> None:
        self._folder, self._kind, self._name = folder, kind, name
        self._git_dir = folder.parents[1]
        self._passed = self._git_dir / "pinfold-passed"  # outside `pinfold/`, so that forks get it
        table = json.loads((folder / TABLE).read_bytes())
        self._format = table["format"]
        self._digests: dict[tuple[str, str | None], str] = {}  # by blob, with and without its path
        self._blobs: dict[tuple[str, str | None], str] = {}  # by digest, likewise
        for blob, digest, path in reversed(table["filters"].get(name, [])):  # the first row wins
            self._blobs[digest, path] = self._blobs[digest, None] = blob
            self._digests[blob, path] = self._digests[blob, None] = digest
        self._reader: subprocess.Popen[bytes] | None = None

    def clean(self, path: str, content: IO[bytes]) -> IO[bytes]:
        digest = _hash("sha256", content)
        if blob := self._blobs.get((digest, path)) or self._blobs.get((digest, None)):
            return self._read_blob(blob) or content
        if self._is_stored_form(blob := self._id_of(content), content):  # the agent's content only looks like one
            self._passed.mkdir(exist_ok=True)
            (self._passed / blob).touch()
        return content

    def smudge(self, path: str, content: IO[bytes], named: str | None) -> IO[bytes]:
        """Git has converted the line ends by now, and then only the id that it has `named` is the blob's."""
        if self._kind == PLAIN:
            return content
        ids = [self._id_of(content), *([named] if named else [])]
        for blob in ids:
            digest = self._digests.get((blob, path)) or self._digests.get((blob, None))
            if digest and (self._folder / digest).exists():
                real = (self._folder / digest).open("rb")
                if _hash("sha256", real) == digest:
                    return real
                real.close()
        if any(self._is_stored_form(each, content) for each in ids) and not (self._passed / ids[0]).exists():
            raise Lacking(
                f"pinfold: this version of {path!r} needs the filter {self._name!r}, which does not run in the "
                "sandbox. To work on it, start a session from its commit with --ref"
                + (", after `git lfs fetch`" if self._kind == LFS else "")
            )
        return content

    def _is_stored_form(self, blob: str, content: IO[bytes]) -> bool:
        if self._kind == LFS:
            content.seek(0)
            return content.read(len(LFS_OPENING)) == LFS_OPENING
        if self._kind == PLAIN:
            return False
        kept = (self._git_dir / "objects/pack").glob("*.keep")  # the packs that the session started with
        return any(_pack_has(mark.with_suffix(".idx"), bytes.fromhex(blob)) for mark in kept)

    def _id_of(self, content: IO[bytes]) -> str:
        return _hash(self._format, content, b"blob %d\0" % content.seek(0, os.SEEK_END))

    def _read_blob(self, blob: str) -> IO[bytes] | None:
        if self._reader is None:
            self._reader = subprocess.Popen(
                ["git", "cat-file", "--batch"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        assert self._reader.stdin and self._reader.stdout
        os.write(self._reader.stdin.fileno(), blob.encode() + b"\n")
        answer = self._reader.stdout.readline().split()
        if len(answer) != 3:
            return None
        copy, size = _spool(), int(answer[2])
        for start in range(0, size, _PACKET_BYTES):
            copy.write(self._reader.stdout.read(min(_PACKET_BYTES, size - start)))
        self._reader.stdout.read(1)
        return copy


class _Ids:
    """The sorted ids in a pack's index."""

    def __init__(self, index: mmap.mmap, width: int) -> None:
        self._index, self._width = index, width

    def __len__(self) -> int:
        return int.from_bytes(self._index[_IDS_START - 4 : _IDS_START], "big")

    def __getitem__(self, number: int) -> bytes:
        start = _IDS_START + number * self._width
        return self._index[start : start + self._width]


def _pack_has(index_path: Path, blob: bytes) -> bool:
    with open(index_path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as index:
        ids = _Ids(index, len(blob))
        return (number := bisect_left(ids, blob)) < len(ids) and ids[number] == blob


def _spool() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(8 * 2**20)


def _chunks(content: IO[bytes]) -> Iterator[bytes]:
    content.seek(0)
    while chunk := content.read(_PACKET_BYTES):
        yield chunk


def _hash(algorithm: str, content: IO[bytes], opening: bytes = b"") -> str:
    digest = hashlib.new(algorithm, opening)
    for chunk in _chunks(content):
        digest.update(chunk)
    return digest.hexdigest()


def _receive() -> Iterator[bytes]:
    """The packets up to the next flush."""
    while (length := sys.stdin.buffer.read(4)) not in (_FLUSH, b""):
        yield sys.stdin.buffer.read(int(length, 16) - 4)


def _send(packets: Iterable[bytes]) -> None:
    for packet in packets:
        sys.stdout.buffer.write(b"%04x%s" % (len(packet) + 4, packet))
    sys.stdout.buffer.write(_FLUSH)
    sys.stdout.buffer.flush()


def main(kind: str, name: str) -> None:
    stand_in = Filter(Path(__file__).resolve().parent, kind, name)
    for answer in ([b"git-filter-server\n", b"version=2\n"], [b"capability=clean\n", b"capability=smudge\n"]):
        list(_receive())
        _send(answer)
    while request := dict(os.fsdecode(line[:-1]).split("=", 1) for line in _receive()):
        with _spool() as content:
            for packet in _receive():
                content.write(packet)
            try:
                if request["command"] == "clean":
                    result = stand_in.clean(request["pathname"], content)
                else:
                    result = stand_in.smudge(request["pathname"], content, request.get("blob"))
            except Lacking as error:
                print(error, file=sys.stderr, flush=True)
                _send([b"status=error\n"])
                continue
            with result:
                _send([b"status=success\n"])
                _send(_chunks(result))
                _send([])


if __name__ == "__main__":
    main(*sys.argv[1:])
