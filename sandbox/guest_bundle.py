"""The files that Pinfold puts in every sandbox."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from pinfold import gitformat
from pinfold.contract import layout
from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox import guest
from pinfold.sandbox.backends.base import DEFAULT_PATH
from pinfold.sandbox.guest.files.walk import remove_tree

ACCOUNT_FILES = ("/etc/passwd", "/etc/group", "/etc/hosts")
RESOLVER_FILE, RESOLVER = "resolv.conf", b"nameserver 127.0.0.1\n"  # some libraries refuse a file that names none


def stage_bundle(bundles: Path, programs: Path) -> Path:
    """A copy named by its content, so that an upgrade changes nothing under a running guest."""
    folders = {"programs": programs}
    folders |= {package.__name__.replace(".", "/"): Path(package.__path__[0]) for package in (guest, gitformat)}
    paths = {f"{name}/{path.relative_to(of)}": path for name, of in folders.items() for path in of.rglob("*")}
    files = {name: path.read_bytes() for name, path in paths.items() if path.suffix in (".py", ".cjs")}
    files |= dict.fromkeys(("pinfold/__init__.py", "pinfold/sandbox/__init__.py"), b"")
    files[RESOLVER_FILE] = RESOLVER
    bundle = bundles / hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]
    if bundle.is_dir():
        return bundle
    bundles.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=bundles))
    for name, content in files.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).write_bytes(content)
    # The bundle is read-only inside, so bytecode is made now, by the Python that bubblewrap's guests run on.
    if python := shutil.which("python3", path=DEFAULT_PATH):
        options = ["-q", "--invalidation-mode", "unchecked-hash", "-d", f"{layout.GUEST_BUNDLE}/pinfold"]
        subprocess.run([python, "-ISm", "compileall", *options, draft / "pinfold"], env={}, capture_output=True)
    make_readable([draft, *draft.rglob("*")])
    draft.rename(bundle)
    return bundle


def refuse_links(sources: Iterable[Path]) -> None:
    """These were real paths when they were checked. Since then a session in direct mode may have swapped one."""
    for path in sources:
        if os.path.realpath(path) != str(path):
            raise SandboxUnavailable(f"{path} now leads elsewhere through a link; put it back, or start a new session")


def remove_folder(folder: Path) -> None:
    """For what an agent has written in, once its sandbox is gone. Follows no link."""
    try:
        parent = os.open(folder.parent, os.O_PATH | os.O_DIRECTORY)
    except FileNotFoundError:
        return
    try:
        for _ in remove_tree(parent, os.fsencode(folder.name)):
            pass
    finally:
        os.close(parent)


def make_readable(paths: Iterable[Path]) -> None:
    """Whatever our umask: the sandbox may run as another user."""
    for path in paths:
        path.chmod(0o755 if path.is_dir() else 0o644)
