"""Finds an agent's program on the host: in the configuration, else in our extra, else on PATH."""

import importlib.util
import os
import shutil
from pathlib import Path

from pinfold.contract import layout
from pinfold.contract.errors import ProviderUnavailable
from pinfold.providers.base import Binary
from pinfold.sandbox.backends.base import Bind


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
    return Path(found).resolve()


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
