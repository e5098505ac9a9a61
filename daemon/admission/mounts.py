"""Checks what of the host a request would show to its sandbox."""

import os
import posixpath
from collections.abc import Callable
from functools import cache
from itertools import permutations, product
from pathlib import Path, PurePosixPath

from pinfold.contract import layout
from pinfold.contract.errors import InvalidParams, NotFound, SandboxUnavailable
from pinfold.contract.settings import Mount
from pinfold.sandbox.backends.base import Backend, Bind
from pinfold.sandbox.guest_bundle import ACCOUNT_FILES

_KERNEL = ("/proc", "/sys", "/dev")
_CLOSED = (layout.WORKSPACE, "/opt/pinfold", *ACCOUNT_FILES, *_KERNEL)
_NEEDED = (*_CLOSED, layout.HOME, "/tmp", "/usr", "/bin", "/lib")


def binds_for(mounts: list[Mount], private: dict[Path, str]) -> list[Bind]:
    binds = [_bind_for(mount, private) for mount in mounts]
    for outer, inner in permutations(binds, 2):
        if PurePosixPath(inner.target).is_relative_to(outer.target):
            raise InvalidParams(f"the mounts at {outer.target!r} and {inner.target!r} overlap; give separate targets")
    return binds


def _bind_for(mount: Mount, private: dict[Path, str]) -> Bind:
    if not mount.source.startswith("/"):
        raise InvalidParams(f"the mount {mount.source!r} must be an absolute path")
    source = Path(os.path.realpath(mount.source))  # what is checked is what is mounted
    try:
        source.stat()
    except FileNotFoundError:
        raise NotFound(f"the mount {mount.source!r} does not exist on the host; make it, or correct the path") from None
    except OSError as error:
        raise InvalidParams(f"the daemon cannot reach the mount {mount.source!r}: {error.strerror}") from None
    refuse_exposure(source, private, f"the mount {mount.source!r}")
    if not source.is_file() and not source.is_dir():
        raise InvalidParams(f"the mount {mount.source!r} is a socket, FIFO or device, which cannot be read-only")
    wanted = mount.target or mount.source
    target = PurePosixPath("/", posixpath.normpath(wanted).lstrip("/"))
    if not wanted.startswith("/"):
        raise InvalidParams(f"the mount target {wanted!r} must be an absolute path, such as /mnt/data")
    for path in _NEEDED:
        if PurePosixPath(path).is_relative_to(target) or (path in _CLOSED and target.is_relative_to(path)):
            raise InvalidParams(f"a mount at {wanted!r} would disturb {path}; choose a target such as /mnt/data")
    return Bind(source, str(target))


def refuse_exposure(source: Path, private: dict[Path, str], what: str) -> None:
    """Read-only is not enough: a socket can still be dialled, and a secret read."""
    for path, description in {**private, **dict.fromkeys(map(Path, _KERNEL), "the host's kernel files")}.items():
        if _holds(source, path) or _holds(path, source):
            raise InvalidParams(f"{what} would expose {description} ({path}); choose a narrower folder")


def exposure_test(private: dict[Path, str]) -> Callable[[str], bool]:
    """Tells whether `refuse_exposure` would refuse a real path, and is quicker at it for many."""
    paths = [*private, *map(Path, _KERNEL)]
    identity = cache(_identity)
    own = set(map(identity, paths)) - {None}
    above = {identity(parent) for path in paths for parent in path.parents} - {None}

    def exposes(real_path: str) -> bool:
        source = Path(real_path)
        return identity(source) in above or not own.isdisjoint(map(identity, (source, *source.parents)))

    return exposes


def refuse_exposure_by(backend: Backend, private: dict[Path, str]) -> None:
    for folder, (path, description) in product(backend.shown_folders, private.items()):
        if _holds(folder, path):
            raise SandboxUnavailable(
                f"{backend.name} shows {folder} to the agent, and with it {description} ({path}); "
                "move that, or use another backend"
            )


def _holds(outer: Path, inner: Path) -> bool:
    # By inode too, so that another name for the same folder does not pass.
    if inner.is_relative_to(outer):
        return True
    wanted = _identity(outer)
    return wanted is not None and wanted in map(_identity, (inner, *inner.parents))


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
