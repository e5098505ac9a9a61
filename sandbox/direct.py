"""Binds the user's own folder as the workspace."""

import ctypes
import os
import stat
from contextlib import closing, suppress
from pathlib import Path, PurePosixPath

from pinfold.contract import layout
from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.backends.base import Bind, sandbox_user
from pinfold.sandbox.guest_bundle import refuse_links
from pinfold.sandbox.layers.mounting import IdMap
from pinfold.sandbox.workspace.controls import git_control_paths

# Not in the state folder: whoever removes that must not reach through a mount that a crash has left.
LENT_FOLDERS = Path("/run/pinfold-direct")
_MNT_DETACH = 2


def direct_user(folder: Path) -> tuple[int, int]:
    """The folder's owner, so that what the agent makes is theirs; but never root."""
    uid, gid = sandbox_user()
    owner = folder.stat()
    return (owner.st_uid, owner.st_gid or gid) if os.geteuid() == 0 and owner.st_uid else (uid, gid)


def guarded_paths(folder: Path) -> list[str]:
    """What the user's git would obey; and setuid files, which keep that bit when written through `mmap`. Blocks."""
    guarded = set(git_control_paths(folder))
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                if os.lstat(os.path.join(parent, name)).st_mode & (stat.S_ISUID | stat.S_ISGID):
                    guarded.add(str(Path(parent, name).relative_to(folder)))
    return sorted(guarded)


def direct_binds(name: str, folder: Path, guarded: list[str], uid: int, gid: int) -> list[Bind]:
    """`folder` is a real path, and `guarded` ones are read-only. `release` the name once the sandbox is gone."""
    refuse_links([folder, *(folder / path for path in guarded)])
    if not folder.is_dir():
        raise SandboxUnavailable(f"the folder {folder} is gone; put it back, or start a new session")
    guarded = [path for path in guarded if (folder / path).exists()]
    if os.geteuid() == 0 and folder.stat().st_uid == 0:
        folder = _lend(name, folder, uid, gid)
    # A mount point cannot be renamed, so neither can a folder above a guarded path be swapped for another.
    above = {str(parent) for path in guarded for parent in PurePosixPath(path).parents} - {".", *guarded}
    return [Bind(folder, layout.WORKSPACE, writable=True)] + [
        Bind(folder / path, f"{layout.WORKSPACE}/{path}", writable=path in above)
        for path in sorted(above | set(guarded))
        if not any(str(parent) in guarded for parent in PurePosixPath(path).parents)
    ]


def release(name: str) -> None:
    if os.geteuid() == 0 and (LENT_FOLDERS / name).exists():
        ctypes.CDLL(None).umount2(bytes(LENT_FOLDERS / name), _MNT_DETACH)
        with suppress(OSError):
            (LENT_FOLDERS / name).rmdir()


def _lend(name: str, folder: Path, uid: int, gid: int) -> Path:
    """An id-mapped mount, in which root's files are the sandbox user's. Nothing on disk changes owner."""
    target = LENT_FOLDERS / name
    release(name)  # one that a crash has left
    try:
        LENT_FOLDERS.mkdir(mode=0o700, exist_ok=True)
        target.mkdir(exist_ok=True)
        with closing(IdMap((0, folder.stat().st_gid), (uid, gid))) as id_map:
            id_map.mount(bytes(folder), bytes(target))
    except OSError as error:
        release(name)
        raise SandboxUnavailable(
            f"{folder} belongs to root, no sandbox runs as root, and an id-mapped mount failed ({error}); "
            "give the folder to an ordinary user, or use the copy mode"
        ) from None
    return target
