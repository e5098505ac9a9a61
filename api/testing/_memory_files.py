"""The workspace of an in-memory session."""

import posixpath
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pinfold.contract import files
from pinfold.contract.errors import Conflict, InvalidParams, NotFound, OutsideWorkspace
from pinfold.contract.layout import WORKSPACE
from pinfold.contract.limits import MAX_CHUNK_BYTES


@dataclass(frozen=True)
class Node:
    content: bytes | None  # None for a folder
    modified: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass
class MemoryFiles:
    nodes: dict[bytes, Node] = field(default_factory=lambda: {b"": Node(None)})

    def read(self, params: files.ReadParams) -> files.Chunk:
        if params.original:
            raise NotFound(f"the session started with no file {_shown(params.raw_path)}; it starts empty in memory")
        path = self._existing(params.raw_path)
        if (content := self.nodes[path].content) is None:
            raise Conflict(f"{_shown(path)} is a folder; list it instead")
        end = params.offset + min(MAX_CHUNK_BYTES, len(content) if params.length is None else params.length)
        text, encoding = files.encode_content(content[params.offset : end], params.encoding)
        return files.Chunk(content=text, encoding=encoding, size=len(content), eof=end >= len(content))

    def write(self, raw_path: bytes, data: bytes, *, append: bool = False) -> None:
        path = _relative(raw_path)
        if posixpath.basename(raw_path) in (b"", b".", b".."):
            raise InvalidParams(f"{_shown(raw_path)} names a folder; give the path of a file")
        if (before := self.nodes.get(path, Node(b"")).content) is None:
            raise Conflict(f"{_shown(path)} is a folder; name a file")
        self.make_folder(posixpath.dirname(path))
        self.nodes[path] = Node(before + data if append else data)

    def make_folder(self, raw_path: bytes) -> None:
        parts = _relative(raw_path).split(b"/")
        for folder in (b"/".join(parts[: depth + 1]) for depth in range(len(parts))):
            if self.nodes.setdefault(folder, Node(None)).content is not None:
                raise Conflict(f"{_shown(folder)} is a file, not a folder")

    def stat(self, params: files.StatParams) -> files.Status:
        entry = self._entry(self._existing(params.raw_path))
        return files.Status(**dict(entry), mode=0o644 if entry.entry_type == "file" else 0o755, link_target=None)

    def move(self, params: files.MoveParams) -> None:
        path, new_path = self._existing(params.raw_path), _relative(params.raw_to)
        if new_path.startswith(posixpath.join(path, b"")):
            raise InvalidParams(f"{_shown(path)} cannot move into itself")
        if new_path in self.nodes:
            is_alike = (self.nodes[path].content is None) == (self.nodes[new_path].content is None)
            if not params.overwrite or not is_alike or self._under(new_path):
                raise Conflict(f"{_shown(new_path)} exists; delete it first")
        self.make_folder(posixpath.dirname(new_path))
        for moved in (path, *self._under(path)):
            self.nodes[new_path + moved[len(path) :]] = self.nodes.pop(moved)

    def list(self, params: files.ListFilesParams) -> files.EntryPage:
        folder = self._existing(params.raw_path)
        if self.nodes[folder].content is not None:
            raise Conflict(f"{_shown(folder)} is a file; read it instead")
        found = [path for path in self._under(folder) if params.recursive or posixpath.dirname(path) == folder]
        return files.EntryPage(entries=[self._entry(path) for path in found])

    def delete(self, params: files.DeleteParams) -> None:
        if not (path := self._existing(params.raw_path)):
            raise InvalidParams("the workspace itself cannot be deleted; name something in it")
        if (inside := self._under(path)) and not params.recursive:
            raise Conflict(f"{_shown(path)} is not empty; pass recursive to delete what it holds")
        for doomed in (path, *inside):
            del self.nodes[doomed]

    def _existing(self, raw_path: bytes) -> bytes:
        if (path := _relative(raw_path)) not in self.nodes:
            raise NotFound(f"{_shown(path)} is not in the workspace; list it to see what is")
        return path

    def _under(self, folder: bytes) -> tuple[bytes, ...]:
        return tuple(sorted(path for path in self.nodes if path and path.startswith(posixpath.join(folder, b""))))

    def _entry(self, path: bytes) -> files.Entry:
        node = self.nodes[path]
        text, exact = files.encode_path(path)
        return files.Entry(
            name=posixpath.basename(text),
            path=text,
            path_base64=exact,
            entry_type="directory" if node.content is None else "file",
            size=len(node.content or b""),
            modified=node.modified,
        )


def _relative(path: bytes) -> bytes:
    root = WORKSPACE.encode()
    whole = posixpath.normpath(posixpath.join(root, path))
    if not (whole + b"/").startswith(root + b"/"):
        raise OutsideWorkspace(f"{_shown(path)} leaves the workspace; give a path inside {WORKSPACE}")
    return whole[len(root) + 1 :]


def _shown(path: bytes) -> str:
    return repr(files.encode_path(path)[0] or ".")
