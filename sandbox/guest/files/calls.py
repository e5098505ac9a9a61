"""The calls on single paths of the workspace. Paths travel as Latin-1 text, which keeps every byte."""

from __future__ import annotations

import os
import stat

from pinfold.sandbox.guest import loop
from pinfold.sandbox.guest.errors import Refusal
from pinfold.sandbox.guest.files.beneath import Place, draft_name, shown
from pinfold.sandbox.guest.files.renames import move_anything, rename
from pinfold.sandbox.guest.files.walk import remove_tree
from pinfold.sandbox.guest.link.channels import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterator

    from pinfold.sandbox.guest.link.channels import Channel, Handler, Json

# Non-blocking, because opening a FIFO would hang the guest.
_SAFELY = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
_PAGE_BYTES = 512 * 1024
_STEPS_AT_A_TIME = 500


def explain(error: OSError, path: bytes, is_writing: bool) -> Refusal:
    if isinstance(error, FileNotFoundError):
        return Refusal("not_found", f"the workspace has no {shown(path)}", "fs.list")
    if isinstance(error, NotADirectoryError):
        error_type = "conflict" if is_writing else "not_found"
        return Refusal(error_type, f"{shown(path)} leads through something that is not a folder")
    return Refusal(describe(error)["error"], f"{shown(path)}: {error.strerror or error}")


def _on_path(operation: Callable[[Channel, bytes, Json], Awaitable[Json]]) -> Handler:
    async def handle(channel: Channel, request: Json) -> Json:
        path = request["path"].encode("latin-1")
        try:
            return await operation(channel, path, request)
        except OSError as error:
            raise explain(error, path, operation.__name__ in ("write", "make_folder", "move")) from None

    return handle


@_on_path
async def read(channel: Channel, path: bytes, request: Json) -> Json:
    with Place(path) as place:
        _require_file(os.lstat(place.name, dir_fd=place.folder), path)
        fd = os.open(place.name, os.O_RDONLY | _SAFELY, dir_fd=place.folder)
    try:
        size = _require_file(os.fstat(fd), path).st_size
        wanted = min(request["length"], size - request["offset"])
        data = os.pread(fd, wanted, request["offset"]) if wanted > 0 else b""
    finally:
        os.close(fd)
    await channel.send(data)
    return {"size": size}


@_on_path
async def write(channel: Channel, path: bytes, request: Json) -> Json:
    if path.endswith(b"/"):
        raise Refusal("invalid_params", f"{shown(path)} names a folder; give the path of a file")
    with Place(path, make_parents=True) as place:
        mode = request["mode"]
        try:
            old_mode = _require_file(os.lstat(place.name, dir_fd=place.folder), path).st_mode & 0o777  # never setuid
        except FileNotFoundError:
            old_mode = None
        if request["append"]:
            await _fill(channel, place.folder, place.name, os.O_APPEND, mode)
            return {}
        temporary = draft_name()
        try:
            await _fill(channel, place.folder, temporary, os.O_EXCL, old_mode if mode is None else mode)
            rename(temporary, place.name, place.folder)
        except BaseException:
            if os.access(temporary, os.F_OK, dir_fd=place.folder):
                os.unlink(temporary, dir_fd=place.folder)
            raise
    return {}


@_on_path
async def list_entries(_: Channel, path: bytes, request: Json) -> Json:
    with Place(path) as place:
        if not stat.S_ISDIR(os.lstat(place.name, dir_fd=place.folder).st_mode):
            raise Refusal("conflict", f"{shown(path)} is not a folder", "fs.read")
        top = place.real_path
    entries: list[tuple[str, str, int, float]] = []
    room = _PAGE_BYTES
    for entry_path, status in _in_order(top, request["after"].encode("latin-1"), request["recursive"]):
        if len(entries) == request["limit"] or room <= 0:
            return {"entries": entries, "more": True}
        entries.append(_row(entry_path, status))
        room -= len(entry_path)
        if len(entries) % _STEPS_AT_A_TIME == 0:
            await loop.sleep(0)
    return {"entries": entries, "more": False}


@_on_path
async def delete(_: Channel, path: bytes, request: Json) -> Json:
    with Place(path, follow=False) as place:
        if not place.real_path:
            raise Refusal("invalid_params", "the workspace itself cannot be deleted; name something in it")
        if not stat.S_ISDIR(os.lstat(place.name, dir_fd=place.folder).st_mode):
            os.unlink(place.name, dir_fd=place.folder)
        elif not request["recursive"] and _list(place.real_path):
            raise Refusal("conflict", f"the folder {shown(path)} is not empty", "recursive")
        elif not request["recursive"]:
            os.rmdir(place.name, dir_fd=place.folder)
        else:
            for count, _step in enumerate(remove_tree(place.folder, place.name), 1):
                if count % _STEPS_AT_A_TIME == 0:
                    await loop.sleep(0)
    return {}


@_on_path
async def describe_entry(_: Channel, path: bytes, request: Json) -> Json:
    with Place(path, follow=request["follow"]) as place:
        status = os.lstat(place.name, dir_fd=place.folder)
        target = os.readlink(place.name, dir_fd=place.folder) if stat.S_ISLNK(status.st_mode) else None
    about = {"mode": stat.S_IMODE(status.st_mode), "linkTarget": target and target.decode(errors="replace")}
    return {"entry": _row(place.real_path or b".", status), **about}


@_on_path
async def make_folder(_: Channel, path: bytes, request: Json) -> Json:
    with Place(path, make_parents=True) as place:
        try:
            os.mkdir(place.name, dir_fd=place.folder)
        except FileExistsError:
            if not stat.S_ISDIR(os.lstat(place.name, dir_fd=place.folder).st_mode):
                raise Refusal("conflict", f"{shown(path)} exists, and is not a folder") from None
        else:
            if request["mode"] is not None:
                os.chmod(place.name, request["mode"], dir_fd=place.folder)
    return {}


@_on_path
async def move(_: Channel, path: bytes, request: Json) -> Json:
    new_path = request["to"].encode("latin-1")
    with Place(path, follow=False) as old:
        os.lstat(old.name, dir_fd=old.folder)  # A missing source must make no parents.
        if not old.real_path or os.path.normpath(new_path).startswith(old.real_path + b"/"):
            raise Refusal("invalid_params", f"{shown(path)} cannot move into itself")
        try:
            with Place(new_path, follow=False, make_parents=True) as new:
                if not request["overwrite"] and os.path.lexists(new.pinned_path):
                    raise Refusal("conflict", f"{shown(new_path)} exists; delete it first, or set 'overwrite'")
                await move_anything(old.pinned_path, new.pinned_path)
        except OSError as error:
            raise Refusal("conflict", f"{shown(path)} cannot move to {shown(new_path)}: {error.strerror}") from None
    return {}


def _row(path: bytes, status: os.stat_result) -> tuple[str, str, int, float]:
    return path.decode("latin-1"), _TYPES.get(stat.S_IFMT(status.st_mode), "other"), status.st_size, status.st_mtime


def _require_file(status: os.stat_result, path: bytes) -> os.stat_result:
    if stat.S_ISDIR(status.st_mode):
        raise Refusal("conflict", f"{shown(path)} is a folder, not a file", "fs.list")
    if not stat.S_ISREG(status.st_mode):
        raise Refusal("conflict", f"{shown(path)} is not a regular file, but a FIFO, socket or device")
    return status


async def _fill(channel: Channel, folder: int, name: bytes, flags: int, mode: int | None) -> None:
    fd = os.open(name, os.O_WRONLY | os.O_CREAT | flags | _SAFELY, 0o666, dir_fd=folder)
    with open(fd, "wb") as file:
        _require_file(os.fstat(fd), name)
        if mode is not None:
            os.fchmod(fd, mode)
        while data := await channel.receive():
            file.write(data)


def _in_order(top: bytes, after: bytes, recursive: bool) -> Iterator[tuple[bytes, os.stat_result]]:
    """Sorted by whole path. A folder's contents stand where its name and a slash would."""
    pending = _list(top, after, recursive)
    while pending:
        path, status = pending.pop()
        if not path.endswith(b"/"):
            yield path, status
            continue
        try:
            pending += _list(path[:-1], after, recursive)
        except OSError:  # unreadable, or gone meanwhile; the folder itself was listed
            continue


def _list(path: bytes, after: bytes = b"", recursive: bool = False) -> list[tuple[bytes, os.stat_result]]:
    """Last first."""
    with Place(path, follow=False) as place:
        fd = os.open(place.name, os.O_RDONLY | os.O_DIRECTORY | _SAFELY, dir_fd=place.folder)
    found, prefix = [], path and path + b"/"
    try:
        for name in os.fsencode("/".join(names)).split(b"/") if (names := os.listdir(fd)) else ():
            entry_path = prefix + name
            is_due = entry_path > after
            try:  # What an earlier page had needs no look, unless the rest of its contents is due.
                if is_due or (recursive and (inside := entry_path + b"/") >= after[: len(inside)]):
                    status = os.lstat(name, dir_fd=fd)
                    if is_due:
                        found.append((entry_path, status))
                    if recursive and stat.S_ISDIR(status.st_mode):
                        found.append((entry_path + b"/", status))
            except FileNotFoundError:
                continue
    finally:
        os.close(fd)
    return sorted(found, reverse=True)
