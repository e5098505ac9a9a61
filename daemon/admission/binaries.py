"""Finds an agent's program on the host: in the configuration, else in our extra, else on PATH."""

import importlib.util
import os
import platform
import re
import shutil
import subprocess
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from pinfold.contract import layout
from pinfold.contract.errors import ProviderUnavailable
from pinfold.contract.limits import KIB
from pinfold.providers.base import Binary
from pinfold.sandbox.backends.base import Bind

_NPM_PROCESSORS = {"x86_64": "x64", "aarch64": "arm64"}
_SHIM_BYTES = 16 * KIB
_VERSION = re.compile(r"(?<![\d.])\d+(\.\d+)*")
_VERSION_SECONDS = 20


def locate(kind: str, binary: Binary, configured: Path | None) -> Path:
    setting = f"'binary' under [providers.{kind}] in the configuration"
    found = configured or _from_extra(binary) or shutil.which(binary.name)
    if not found:
        raise ProviderUnavailable(
            f"no {binary.name} binary was found; install Pinfold with its [{binary.extra}] extra, "
            f"put {binary.name} on the daemon's PATH, or set {setting}"
        )
    if not os.path.isfile(found) or not os.access(found, os.X_OK):
        raise ProviderUnavailable(f"{found} is not an executable file; correct {setting}")
    return _behind_launcher(binary, Path(found).resolve())


async def require_version(kind: str, binary: Binary, program: Path) -> None:
    """Refuses a program that is too old, which would crash on our flags. One that names no version may try."""
    if binary.oldest_version is None:
        return
    version = await anyio.to_thread.run_sync(_version, program, program.stat().st_ctime_ns)
    if version and "." in version and _numbers(version) < _numbers(binary.oldest_version):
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
    return Bind(program, f"{layout.AGENT}/{binary.name}"), f"{layout.AGENT}/{binary.name}"


def _from_extra(binary: Binary) -> Path | None:
    spec = importlib.util.find_spec(binary.package)  # does not import it
    paths = (Path(folder, binary.path) for folder in (spec and spec.submodule_search_locations) or ())
    return next((path for path in paths if path.is_file()), None)


def _behind_launcher(binary: Binary, program: Path) -> Path:
    """The native program that a package manager's launcher would start. Any other program is itself."""
    if not binary.npm_package:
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
    native = f"{binary.npm_package}-linux-{_NPM_PROCESSORS.get(platform.machine())}"
    for folder in launcher.parents:  # as Node.js looks for a dependency
        for found in (folder / "node_modules" / native).glob(binary.npm_path):
            return found.resolve()
    raise ProviderUnavailable(
        f"{program} is a launcher with no native program in {native}: it is too old, or was installed without its "
        f"optional dependencies; run `npm install -g --include=optional {binary.npm_package}@latest`"
    )


@lru_cache(maxsize=16)
def _version(program: Path, _changed_at: int) -> str | None:
    with TemporaryDirectory() as home:  # so that the agent sees none of the user's settings or keys
        return version_of(str(program), {"HOME": home, "PATH": os.defpath})


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
