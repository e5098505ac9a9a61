"""Finds an agent's program on the host: in the configuration, else in our extra, else on PATH."""

import importlib.util
import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from pinfold.contract import layout
from pinfold.contract.errors import ProviderUnavailable
from pinfold.contract.limits import KIB
from pinfold.daemon.admission import node_programs
from pinfold.daemon.config.settings import Config
from pinfold.providers.base import Binary
from pinfold.sandbox.backends.base import Bind

_NPM_PROCESSORS = {"x86_64": "x64", "aarch64": "arm64"}
_SHIM_BYTES = 16 * KIB
_VERSION = re.compile(r"(?<![\d.])\d+(\.\d+)*")
_VERSION_SECONDS = 20
_INSTALL_FOLDERS = ("~/.local/bin", "~/.npm-global/bin", "~/.local/share/pnpm", "~/.bun/bin")


@dataclass(frozen=True)
class Installed:
    """An agent as it lies on the host, and as its sandbox gets it."""

    path: Path
    binds: list[Bind]
    program: str  # inside the sandbox, like the next
    node: str | None = None
    version: str | None = None  # of a script, by its package


def find(config: Config, kind: str, binary: Binary) -> Installed:
    """Blocks."""
    path = locate(kind, binary, config.binary(kind))
    helpers = {name: Path(found).resolve() for name in binary.helpers if (found := shutil.which(name))}
    binds = [Bind(source, f"{layout.AGENT}/helpers/{name}") for name, source in helpers.items()]
    if not binary.brings_node or (script := node_programs.script_behind(path)) is None:
        bind, program = mount(binary, path)
        return Installed(path, [bind, *binds], program)
    setting = f"'node' under [providers.{kind}] in the configuration"
    node = Bind(node_programs.find_node(script, config.node(kind), setting, _version), f"{layout.AGENT}/{kind}/node")
    tree = node_programs.tree_of(script)
    # Node.js finds a package's dependencies, and the package itself, by the name `node_modules` above it.
    top = next((folder.parent for folder in reversed(script.parents) if folder.name == "node_modules"), tree.parent)
    package, program = (f"{layout.AGENT}/{kind}/files/{each.relative_to(top)}" for each in (tree, script))
    return Installed(script, [Bind(tree, package), node, *binds], program, node.target, node_programs.version(script))


def locate(kind: str, binary: Binary, configured: Path | None) -> Path:
    setting = f"'binary' under [providers.{kind}] in the configuration"
    found = configured or _from_extra(binary) or _from_path(binary)
    if not found:
        install = f"run `npm install -g {binary.npm_package}`, " if binary.npm_package else ""
        install = f"install Pinfold with its [{binary.extra}] extra, " if binary.extra else install
        raise ProviderUnavailable(
            f"no {binary.name} binary was found; {install}put {binary.name} on the daemon's PATH, or set {setting}"
        )
    if not os.path.isfile(found) or not os.access(found, os.X_OK):
        raise ProviderUnavailable(f"{found} is not an executable file; correct {setting}")
    return _behind_launcher(binary, Path(found).resolve())


def require_version(kind: str, binary: Binary, installed: Installed) -> None:
    """Refuses a program so old that it would crash on our flags. One that names no version may try. Blocks."""
    if binary.oldest_version is None:
        return
    program = installed.path
    version = installed.version if installed.node else _version(program)
    if version and "." in version and node_programs.numbers(version) < node_programs.numbers(binary.oldest_version):
        upgrade = f"run `npm install -g {binary.npm_package}@latest`" if binary.npm_package else "upgrade it"
        cure = f"upgrade Pinfold's [{binary.extra}] extra" if binary.package in program.parts else upgrade
        raise ProviderUnavailable(
            f"{program} is version {version}, and Pinfold needs {binary.oldest_version} or later; {cure}, "
            f"or name a newer one with 'binary' under [providers.{kind}] in the configuration"
        )


def version_of(program: str, environment: dict[str, str]) -> str | None:
    """The first number that it prints for `--version`."""
    try:
        ran = subprocess.run(
            [program, "--version"],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_VERSION_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    number = _VERSION.search(ran.stdout.decode(errors="replace"))
    return number[0] if number and ran.returncode == 0 else None


def mount(binary: Binary, program: Path) -> tuple[Bind, str]:
    """What to mount, and the program's path inside."""
    bundle = program.parent.parent
    if binary.bundle_marker and (bundle / binary.bundle_marker).is_file():
        return Bind(bundle, layout.AGENT), f"{layout.AGENT}/{program.relative_to(bundle)}"
    target = f"{layout.AGENT}/{os.path.basename(binary.name)}"
    return Bind(program, target), target


def _from_path(binary: Binary) -> str | None:
    """A daemon under systemd lacks the folders that installers add to a shell's PATH."""
    places = map(os.path.expanduser, (*binary.places, *(_INSTALL_FOLDERS if binary.brings_node else ())))
    return shutil.which(os.path.expanduser(binary.name), path=os.pathsep.join([*os.get_exec_path(), *places]))


def _from_extra(binary: Binary) -> Path | None:
    spec = importlib.util.find_spec(binary.package) if binary.package else None  # does not import it
    paths = (Path(folder, binary.path) for folder in (spec and spec.submodule_search_locations) or ())
    return next((path for path in paths if path.is_file()), None)


def _behind_launcher(binary: Binary, program: Path) -> Path:
    """The native program that a package manager's launcher would start. Any other program is itself."""
    if not (binary.npm_package and binary.npm_path):
        return program
    with program.open("rb") as file:
        start = file.read(_SHIM_BYTES)
    if start.startswith(b"\x7fELF"):
        return program
    # npm, yarn and bun link to the launcher. pnpm writes a shell script that names it.
    shim = re.search(rb'"\$basedir/([^"]*%b/[^"]+)"' % re.escape(binary.npm_package).encode(), start)
    launcher = (program.parent / os.fsdecode(shim[1])).resolve() if shim else program
    if not any(folder.match(f"node_modules/{binary.npm_package}") for folder in launcher.parents):
        return program
    native = f"{binary.npm_native or binary.npm_package}-linux-{_NPM_PROCESSORS.get(platform.machine())}"
    for folder in launcher.parents:  # as Node.js looks for a dependency
        for found in (folder / "node_modules" / native).glob(binary.npm_path):
            return found.resolve()
    raise ProviderUnavailable(
        f"{program} is a launcher with no native program in {native}: it is too old, or was installed without its "
        f"optional dependencies; run `npm install -g --include=optional {binary.npm_package}@latest`"
    )


def _version(program: Path) -> str | None:
    return _version_when(program, program.stat().st_ctime_ns)


@lru_cache(maxsize=32)
def _version_when(program: Path, _changed_at: int) -> str | None:
    with TemporaryDirectory() as home:  # so that the agent sees none of the user's settings or keys
        return version_of(str(program), {"HOME": home, "PATH": os.defpath})
