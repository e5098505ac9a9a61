"""What a bubblewrap sandbox sees of the host's system, as options for bwrap."""

import os
import stat
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from pinfold.sandbox.backend import Bind
from pinfold.sandbox.kit import ACCOUNT_FILES

# What programs need of /etc. The rest of it may hold secrets, such as a package index's password.
SYSTEM_FILES = (
    "alternatives",
    "ca-certificates/extracted",
    "debian_version",
    "fonts",
    "ld.so.cache",
    "localtime",
    "mime.types",
    "os-release",
    "pki/ca-trust",
    "pki/tls/certs",
    "protocols",
    "services",
    "ssl/certs",
    "ssl/openssl.cnf",
)
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_COPY_BYTES = 256 * 1024
_SHARED_MEMORY_BYTES = 256 * 1024 * 1024


def open_copies(binds: list[Bind], opened: ExitStack) -> dict[str, int]:
    """Descriptors of the small public files of /etc, by target. Copying them in is quicker than mounting them."""
    sources = {f"/etc/{name}": f"/etc/{name}" for name in SYSTEM_FILES}
    sources |= {bind.target: str(bind.source) for bind in binds if bind.target in ACCOUNT_FILES}
    copies = {}
    for target, source in sources.items():
        with suppress(OSError):  # it is then mounted, if it is there
            found = os.stat(source)
            if stat.S_ISREG(found.st_mode) and found.st_mode & stat.S_IROTH and found.st_size <= _COPY_BYTES:
                copies[target] = os.open(source, os.O_RDONLY)
                opened.callback(os.close, copies[target])
    return copies


def inner_root(copies: dict[str, int]) -> list[str]:
    """All of a sandbox but its binds."""
    command = _system_folders()
    for target, descriptor in copies.items():
        command += ["--perms", "0644", "--file", str(descriptor), target]
    for path in (f"/etc/{name}" for name in SYSTEM_FILES):
        command += [] if path in copies else ["--ro-bind-try", path, path]
    command += ["--proc", "/proc", "--dev", "/dev", "--size", str(_SHARED_MEMORY_BYTES), "--tmpfs", "/dev/shm"]
    return command


def _system_folders() -> list[str]:
    options = []
    for path in SYSTEM_FOLDERS:
        is_link = path != "/usr" and os.path.islink(path)
        options += ["--symlink", os.readlink(path), path] if is_link else ["--ro-bind-try", path, path]
    return options


@cache
def outer_root(*programs: str) -> list[str]:
    """Not all of `/`: bwrap fails if a mount under what it binds goes meanwhile, as Docker's do all the time."""
    options = [*_system_folders(), "--ro-bind", "/etc", "/etc", "--bind", "/proc", "/proc"]
    options += ["--dev-bind", "/dev", "/dev"]
    needed = [os.path.realpath(f"/etc/{name}") for name in SYSTEM_FILES]
    needed += [os.path.dirname(program).removesuffix("/bin") or "/bin" for program in programs]  # with its libraries
    for path in dict.fromkeys(needed):
        if not any(Path(path).is_relative_to(folder) for folder in (*SYSTEM_FOLDERS, "/etc")):
            options += ["--dir", os.path.dirname(path), "--ro-bind-try", path, path]
    return [*options, "--dir", "/tmp"]
