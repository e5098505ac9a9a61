"""What a bubblewrap sandbox sees of the host's system, as options for bwrap."""

import glob
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache, lru_cache
from pathlib import Path

from pinfold.contract import layout
from pinfold.contract.limits import MIB
from pinfold.sandbox.backends.base import Bind
from pinfold.sandbox.backends.bubblewrap.host_settings import MAX_BYTES, public_settings, without_secrets
from pinfold.sandbox.guest_bundle import ACCOUNT_FILES, RESOLVER

# What every program may need of /etc, and what is public on any machine. `host_settings` finds more.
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
    "pki/java/cacerts",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "protocols",
    "services",
    "ssl/ca-bundle.pem",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
)
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# Parts of programs that distributions keep outside /usr, and the description of the processors.
_DATA_FOLDERS = (
    *(
        f"/var/lib/{name}"
        for name in ("aspell", "ca-certificates", "dictionaries-common", "gems", "ghc", "ghostscript")
    ),
    *(f"/var/lib/{name}" for name in ("ispell", "texmf")),
    "/sys/devices/system/cpu",
)
_SETTINGS = "/opt/pinfold/etc"
_EMPTY_FOLDERS = ("/mnt", "/run/lock", "/srv", "/var/cache", "/var/lib", "/var/log")
_OWN_FILES = {
    # The lowest level of git's configuration, so that any identity of the user's wins.
    "/etc/gitconfig": b"[user]\n\tname = Agent\n\temail = agent@sandbox.localhost\n",
    "/etc/hostname": b"sandbox\n",
    "/etc/nsswitch.conf": b"passwd: files\ngroup: files\nhosts: files myhostname\nprotocols: files\nservices: files\n",
    "/etc/resolv.conf": RESOLVER,
}
# Java ignores the proxy's variables, and announces its own on stderr. This file it reads in silence.
_JAVA_NETWORK_FILES = ("conf/net.properties", "jre/lib/net.properties", "lib/jvm/conf/net.properties")
_JAVA_PROXY = f"""
http.proxyHost=127.0.0.1
http.proxyPort={layout.EGRESS_PORT}
https.proxyHost=127.0.0.1
https.proxyPort={layout.EGRESS_PORT}
http.nonProxyHosts=localhost|*.localhost|127.*|[::1]|0.0.0.0|sandbox
""".encode()


_staged: dict[Path, tuple[dict[str, bytes], Path]] = {}  # by store: what its latest copy holds, and where that is


def stage_settings(store: Path, sandbox_folder: Path) -> Bind:
    """The settings of the host's programs, copied once for all sandboxes, whose /etc then links into the copy.

    A link in each sandbox's folder keeps its copy from being removed, also by a later daemon.
    """
    settings = _settings()
    held, copy = _staged.get(store, (None, store))
    if held != settings or not copy.is_dir():
        store.mkdir(exist_ok=True)
        in_use = {os.readlink(link) for link in sandbox_folder.parent.glob("*/settings")}
        for old in set(os.listdir(store)) - {os.path.basename(path) for path in in_use}:
            shutil.rmtree(store / old, ignore_errors=True)
        copy = Path(tempfile.mkdtemp(dir=store))
        for path, content in settings.items():
            file = copy / path.removeprefix("/etc/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        for made in (copy, *copy.rglob("*")):
            made.chmod(0o755 if made.is_dir() else 0o644)
        _staged[store] = settings, copy
    (sandbox_folder / "settings").symlink_to(copy)
    return Bind(copy, _SETTINGS)


def open_copies(binds: list[Bind], opened: ExitStack) -> dict[str, int]:
    """Descriptors of the small files that a sandbox gets, by target. Copying them in is quicker than mounting them."""
    sources = {f"/etc/{name}": f"/etc/{name}" for name in SYSTEM_FILES if not _is_zone_link(f"/etc/{name}")}
    sources |= {bind.target: str(bind.source) for bind in binds if bind.target in ACCOUNT_FILES}
    copies = {}
    for target, source in sources.items():
        with suppress(OSError):  # it is then mounted, if it is there
            found = os.stat(source)
            if stat.S_ISREG(found.st_mode) and found.st_mode & stat.S_IROTH and found.st_size <= MAX_BYTES:
                copies[target] = os.open(source, os.O_RDONLY)
                opened.callback(os.close, copies[target])
    for target, content in (("/etc/machine-id", f"{secrets.token_hex(16)}\n".encode()), *_java_network_files(binds)):
        copies[target] = _in_memory(content)
        opened.callback(os.close, copies[target])
    return copies


def inner_root(copies: dict[str, int], binds: Sequence[Bind] = ()) -> list[str]:
    """All of a sandbox that lies under its binds."""
    command = _system_folders()
    for target, descriptor in copies.items():
        if target.startswith("/etc/"):
            command += ["--perms", "0644", "--file", str(descriptor), target]
    links = {"/etc/mtab": "../proc/self/mounts", "/var/lock": "../run/lock", "/var/run": "../run"}
    if any(bind.target == _SETTINGS for bind in binds):
        taken = frozenset(bind.target for bind in binds if bind.target.startswith("/etc/"))
        links |= _links_into_settings(tuple(path for held, _ in _staged.values() for path in held), taken)
    links["/var/tmp"] = "../tmp"  # where the disk limit counts it
    for path in (*(f"/etc/{name}" for name in SYSTEM_FILES), *_DATA_FOLDERS):
        if _is_zone_link(path):
            links[path] = os.path.realpath(path)
        elif path not in copies and os.access(path, os.F_OK) and _is_open_to_all(path):
            command += ["--ro-bind-try", path, path]
    command += ["--proc", "/proc", "--dev", "/dev", *_memory_folder("/dev/shm", 256), *_memory_folder("/run", 16)]
    for path in _EMPTY_FOLDERS:
        command += ["--dir", path]
    targets = "".join(f"\0{bind.target}/" for bind in binds)
    for path, leads_to in links.items():
        if f"\0{path}/" not in targets:  # bwrap cannot mount through a link
            command += ["--symlink", leads_to, path]
        elif path == "/var/tmp":
            command += _memory_folder(path, 256)
    return command


def covers(copies: dict[str, int]) -> list[str]:
    """What lies over its binds: the copies that take the place of a file of the host's."""
    return [
        option
        for target, descriptor in copies.items()
        if not target.startswith("/etc/")
        for option in ("--perms", "0644", "--ro-bind-data", str(descriptor), target)
    ]


@cache
def outer_root(*programs: str) -> list[str]:
    """Not all of `/`: bwrap fails if a mount under what it binds goes meanwhile, as Docker's do all the time."""
    options = [*_system_folders(), "--ro-bind", "/etc", "/etc", "--bind", "/proc", "/proc"]
    options += ["--dev-bind", "/dev", "/dev"]
    needed = [*(os.path.realpath(f"/etc/{name}") for name in SYSTEM_FILES), *filter(os.path.exists, _DATA_FOLDERS)]
    needed += [os.path.dirname(program).removesuffix("/bin") or "/bin" for program in programs]  # with its libraries
    for path in dict.fromkeys(needed):
        if not any(Path(path).is_relative_to(folder) for folder in (*SYSTEM_FOLDERS, "/etc")):
            options += ["--dir", os.path.dirname(path), "--ro-bind-try", path, path]
    return [*options, "--dir", "/tmp"]


def _settings() -> dict[str, bytes]:
    found = public_settings() | _OWN_FILES
    return found | {path: text + _JAVA_PROXY for path, text in found.items() if path.endswith("/net.properties")}


@lru_cache(maxsize=16)
def _links_into_settings(files: tuple[str, ...], mounts: frozenset[str]) -> dict[str, str]:
    """For each file, the topmost folder that holds nothing else of the sandbox's /etc; or the file itself."""
    taken = {*mounts, *(f"/etc/{name}" for name in SYSTEM_FILES)}
    shared = {str(parent) for path in taken for parent in Path(path).parents}
    links = {}
    for file in map(Path, files):
        path = next((str(each) for each in (*reversed(file.parents), file) if str(each) not in shared), None)
        if path and path not in taken:
            links[path] = _SETTINGS + path.removeprefix("/etc")
    return links


def _system_folders() -> list[str]:
    options = []
    for path in SYSTEM_FOLDERS:
        is_link = path != "/usr" and os.path.islink(path)
        options += ["--symlink", os.readlink(path), path] if is_link else ["--ro-bind-try", path, path]
    return options


def _memory_folder(path: str, megabytes: int) -> list[str]:
    return ["--size", str(megabytes * MIB), "--tmpfs", path]


def _is_open_to_all(path: str) -> bool:
    return bool(os.stat(path).st_mode & stat.S_IROTH)


def _is_zone_link(path: str) -> bool:
    """Java, Node.js and others take the time zone's name from the link."""
    return path == "/etc/localtime" and os.path.realpath(path).startswith("/usr/")


def _java_network_files(binds: list[Bind]) -> Iterator[tuple[str, bytes]]:
    """For each JDK that keeps the file in its own folder, where it is in the sandbox and what it is to hold."""
    homes = {home: home for home in map(os.path.realpath, glob.glob("/usr/lib/jvm/*")) if home.startswith("/usr/")}
    homes = {home: home for home in homes if not any(f"{home}/".startswith(f"{bind.target}/") for bind in binds)}
    homes |= {bind.target: str(bind.source) for bind in binds if not bind.writable}
    homes |= {bind.target: str(bind.overlay.borrowed) for bind in binds if bind.overlay and bind.overlay.borrowed}
    for target, source in homes.items():
        for name in _JAVA_NETWORK_FILES:
            path = f"{source}/{name}"
            if os.path.isfile(path) and os.path.realpath(path) == path and os.path.exists(f"{source}/bin/java"):
                with suppress(OSError), open(path, "rb") as file:
                    yield f"{target}/{name}", (without_secrets(file.read(MAX_BYTES)) or b"") + _JAVA_PROXY


def _in_memory(content: bytes) -> int:
    """A descriptor of a file with that content. conda's Python lacks `memfd_create`."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("copy")  # noqa: TID251
    else:
        descriptor, path = tempfile.mkstemp()
        os.unlink(path)
    os.pwrite(descriptor, content, 0)
    return descriptor
