"""Parameters and results of `fs.*` and `workspace.*`."""

import base64
import os
from datetime import datetime
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pinfold.contract.errors import InvalidParams
from pinfold.contract.limits import MAX_PAGE
from pinfold.contract.model import OsText, Result
from pinfold.contract.sessions import SessionParams

Encoding = Literal["utf8", "base64"]
Size = Annotated[int, Field(ge=0, lt=2**62)]


def encode_content(data: bytes, wanted: Encoding | None = None) -> tuple[str, Encoding]:
    """Text where the bytes are valid UTF-8, else base64: no byte is ever replaced."""
    if wanted != "base64":
        try:
            return data.decode(), "utf8"
        except UnicodeDecodeError:
            pass
    return base64.b64encode(data).decode(), "base64"


def content_bytes(content: str | bytes) -> bytes:
    try:
        return content.encode() if isinstance(content, str) else bytes(memoryview(content))
    except (TypeError, UnicodeEncodeError) as error:
        raise InvalidParams(f"'content' must be bytes or valid text: {error}") from None


def decode_content(content: str, encoding: str, name: str = "content") -> bytes:
    if encoding == "utf8":
        return content.encode()
    try:
        return base64.b64decode("".join(content.split()), validate=True)  # `base64` wraps its lines
    except ValueError:
        raise InvalidParams(f"'{name}' is not valid base64") from None


def encode_path(path: bytes) -> tuple[str, str | None]:
    """A path to show, and its exact bytes as base64 where they are not UTF-8."""
    text, encoding = encode_content(path)
    return (text, None) if encoding == "utf8" else (path.decode(errors="replace"), text)


def _check_absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("must be an absolute path, since the daemon's folder is not yours")
    return path


HostPath = Annotated[OsText, AfterValidator(_check_absolute)]


def _is_none(value: object) -> bool:
    return value is None


class PathParams(SessionParams):
    path: OsText | None = None
    """Relative to the workspace, or absolute under `/workspace`."""
    path_base64: str | None = None
    """In place of `path`, for a name that is not UTF-8."""

    _path_is_optional: ClassVar[bool] = False

    @model_validator(mode="after")
    def _check_one_path(self) -> Self:
        if self.path is not None and self.path_base64 is not None:
            raise ValueError("give 'path' or 'pathBase64', not both")
        if self.path is None and self.path_base64 is None and not self._path_is_optional:
            raise ValueError("'path' is required")
        if b"\0" in self.raw_path:
            raise ValueError("'pathBase64' must not contain a NUL byte")
        return self

    @property
    def raw_path(self) -> bytes:
        if self.path_base64 is not None:
            return decode_content(self.path_base64, "base64", "pathBase64")
        return os.fsencode(self.path or "")


class ReadParams(PathParams):
    original: bool = False
    """Read the file as it was when the first session started. The path must be relative."""
    offset: Size = 0
    length: Size | None = None
    """An answer holds at most `limits.chunkBytes`; read on until `eof`."""
    encoding: Encoding | None = None
    """`base64` forces it. Otherwise `utf8`, if this chunk is valid."""


class Chunk(Result):
    content: str
    encoding: str
    """`utf8` or `base64`, chosen for each chunk."""
    size: int
    """Of the whole, in bytes."""
    eof: bool

    @property
    def data(self) -> bytes:
        return decode_content(self.content, self.encoding)


class WriteParams(PathParams):
    content: str
    encoding: Encoding = "utf8"
    append: bool = False
    mode: int | None = Field(default=None, ge=0, le=0o777)
    """By default an existing file keeps its mode."""


class Written(Result):
    bytes_written: int


class ListFilesParams(PathParams):
    recursive: bool = False
    limit: int = Field(default=1000, ge=1, le=MAX_PAGE)
    cursor: str | None = None

    _path_is_optional = True


class Entry(Result):
    """A file, folder or link. Links are listed, not followed."""

    name: str
    path: str
    """Relative to the workspace."""
    path_base64: str | None = Field(default=None, exclude_if=_is_none)
    """Only where the path is not UTF-8."""
    entry_type: str
    """`file`, `directory`, `symlink` or `other`."""
    size: int
    modified: datetime


class EntryPage(Result):
    entries: list[Entry]
    """Sorted by path."""
    next_cursor: str | None = None


class DeleteParams(PathParams):
    recursive: bool = False


class StatParams(PathParams):
    follow: bool = False
    """Describe what a link leads to."""


class Status(Entry):
    mode: int
    link_target: str | None
    """What a link holds."""


class MkdirParams(PathParams):
    mode: int | None = Field(default=None, ge=0, le=0o777)
    """Of the last folder, if it is new."""


class MoveParams(PathParams):
    to: OsText | None = None
    """Its new path, not the folder to put it in."""
    to_base64: str | None = None
    """In place of `to`, for a name that is not UTF-8."""
    overwrite: bool = False
    """Replace a file, a link or an empty folder."""

    @model_validator(mode="after")
    def _check_one_target(self) -> Self:
        if (self.to is None) == (self.to_base64 is None):
            raise ValueError("give one of 'to' and 'toBase64'")
        if b"\0" in self.raw_to:
            raise ValueError("'toBase64' must not contain a NUL byte")
        return self

    @property
    def raw_to(self) -> bytes:
        return (
            os.fsencode(self.to) if self.to is not None else decode_content(self.to_base64 or "", "base64", "toBase64")
        )


class UploadParams(PathParams):
    source: HostPath
    """A file or folder of the host. `path` is what the copy is called."""


class DownloadParams(PathParams):
    target: HostPath
    """What the copy is called on the host. If that is a link, it is not followed."""


class Copied(Result):
    files: int
    """Links too."""
    size: int
    """Of all files, in bytes."""
    skipped: list[str]
    """The first 100 that were left out: FIFOs, sockets, devices, and in a download each `.git` inside the folder."""
    skipped_count: int


class DiffParams(SessionParams):
    turn_id: str | None = None
    """As of the end of that turn."""
    offset: Size = 0
    """Past 0, reads on in the patch of the files as they were last saved."""
    length: Size | None = None


class PatchParams(DiffParams):
    with_files: bool = True
    """False leaves `files` empty. The list is the same in all chunks of one patch, and can be longer than a chunk."""


class ChangedFile(Result):
    """One file of a patch."""

    path: str
    path_base64: str | None = Field(default=None, exclude_if=_is_none)
    status: str
    """`added`, `modified`, `deleted` or `renamed`."""
    old_path: str | None = Field(default=None, exclude_if=_is_none)
    added: int | None
    """Lines; null for a binary file."""
    removed: int | None


class Start(Result):
    """Where in the user's repository a session began."""

    commit: str | None = None
    """HEAD at the time, or the commit of `workspace.ref`. Null in a repository with no commits."""
    branch: str | None = None
    """Null if HEAD was detached, or with `workspace.ref`."""
    subfolder: str = ""
    """From the repository's top to the session's folder, with a final slash. The patch's paths are relative to it."""
    in_progress: str | None = None
    """`merge`, `rebase`, `cherry-pick`, `revert` or `am`, if one had stopped there."""


class LeftOut(Result):
    """Work that the session has saved, but that is not in its patch."""

    kind: str
    """`branch` or `stash`, which `workspace.commits` has; or `ignored`, a new file that `fs.read` gives."""
    name: str


class DiffChunk(Chunk):
    files: list[ChangedFile]
    patch_id: str = ""
    """The same in all chunks of one patch. If it changes, start again at offset 0."""
    start: Start | None = None
    """Null outside a repository."""
    left_out: list[LeftOut] = []


class CommitsChunk(Chunk):
    """Part of a git pack of the objects that the session has made; empty if it has made none.

    The pack and the ids are the agent's word: verify them, and trust only the patch.
    """

    base: str | None = None
    """What `start.commit` is in the sandbox. For a subfolder that is a commit of the subfolder alone."""
    head: str | None = None
    """The sandbox's HEAD."""
    refs: dict[str, str] = {}
    """Those that the session has made or moved, by their full names. Each stash is `refs/stash@{N}`."""
    pack_id: str = ""
    """The same in all chunks of one pack. If it changes, start again at offset 0."""


class OriginalsParams(SessionParams):
    paths_base64: list[str] = Field(max_length=MAX_PAGE)
    """Each relative to the workspace."""


class Original(Result):
    """A starting file."""

    mode: str
    """As git writes it: `100644`, `100755` or `120000`."""
    object_id: str
    """Git's id for its bytes as they were in the folder, through no filter."""
    tracked: bool
    """False for an untracked or ignored file of the user's."""


class Originals(Result):
    files: list[Original | None]
    """In the order asked; null where the session started with no file."""
