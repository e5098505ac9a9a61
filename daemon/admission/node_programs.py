"""An agent that is a script for Node.js: its package as the installer left it, and a Node.js that it accepts."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from pinfold.contract.errors import ProviderUnavailable
from pinfold.contract.limits import KIB

_SHIM_BYTES = 16 * KIB
# pnpm's shims and the agents' own installers name the script in double quotes.
_SHIMMED = re.compile(r'"((?:\$basedir)?/[^"$\n]+\.[cm]?js)"')
_BOUND = re.compile(r"(>=|<|\^|~|>|<=)?\s*v?(\d+(?:\.\d+)*)")
_NODE_FOLDERS = (
    ".nvm/versions/node/*/bin",
    ".config/nvm/versions/node/*/bin",
    ".local/share/fnm/node-versions/*/installation/bin",
    ".local/share/mise/installs/node/*/bin",
    ".asdf/installs/nodejs/*/bin",
    ".volta/tools/image/node/*/bin",
)


def script_behind(program: Path) -> Path | None:
    """None if the program is no script for Node.js, and starts none."""
    with program.open("rb") as file:
        start = os.fsdecode(file.read(_SHIM_BYTES))
    if not start.startswith("#!"):
        return None
    if re.search(r"\bnode\b", start.partition("\n")[0]):
        return program
    named = (Path(path.replace("$basedir", str(program.parent))) for path in _SHIMMED.findall(start))
    return next((path.resolve() for path in named if path.is_file()), None)


def tree_of(script: Path) -> Path:
    """All that the script can import."""
    package = _package_of(script)
    modules = [folder for folder in script.parents if folder.name == "node_modules"]
    # `npm install -g` puts a package's dependencies inside it. Other installs put them beside it.
    return modules[-1] if modules and modules[-1].parent.name != "lib" else package or script


def find_node(script: Path, configured: Path | None, setting: str, version_of: Callable[[Path], str | None]) -> Path:
    wanted, passed_over = _wanted_versions(script), []
    for node in dict.fromkeys(path.resolve() for path in ([configured] if configured else _candidates(script))):
        if _is_native(node) and (version := version_of(node)):  # A version manager's shim would not run in a sandbox.
            if satisfies(version, wanted):
                return node
            passed_over.append(f"{node} is {version}")
    found = ", ".join(passed_over[:3]) or "none was found"
    raise ProviderUnavailable(f"{script} needs Node.js {wanted} ({found}); install it, or name it with {setting}")


def version(script: Path) -> str | None:
    found = _BOUND.match(str(_about(_package_of(script)).get("version")))
    return found[2] if found else None


def satisfies(version: str, wanted: str) -> bool:
    """Reads as much of npm's ranges as `engines` has in practice."""
    have = numbers(version)

    def holds(operator: str, bound: list[int]) -> bool:
        start = have[: len(bound)]
        fixed = {"^": 1, "~": 2, "": len(bound)}.get(operator)
        if fixed:
            return start >= bound and start[:fixed] == bound[:fixed]
        return {">=": start >= bound, ">": start > bound, "<=": start <= bound, "<": start < bound}[operator]

    choices = (_BOUND.findall(choice) for choice in wanted.split("||"))
    return any(all(holds(operator, numbers(bound)) for operator, bound in bounds) for bounds in choices)


def numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def _package_of(script: Path) -> Path | None:
    """A package may have more such files below its top, and only its own has a name."""
    return next((folder for folder in script.parents[:4] if folder != Path.home() and "name" in _about(folder)), None)


def _about(folder: Path | None) -> dict[str, object]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / "package.json").read_bytes())) if folder else {}
    return {}


def _wanted_versions(script: Path) -> str:
    engines = _about(_package_of(script)).get("engines")
    return str(engines.get("node", "*")) if isinstance(engines, dict) else "*"


def _candidates(script: Path) -> Iterator[Path]:
    """First the one that it was installed with, as its native modules may fit no other."""
    yield from (folder.parent / "bin/node" for folder in script.parents if folder.name == "lib")
    yield from (Path(folder, "node") for folder in os.get_exec_path() if os.path.isabs(folder))
    for pattern in _NODE_FOLDERS:
        yield from sorted(Path.home().glob(f"{pattern}/node"), reverse=True)


def _is_native(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(4) == b"\x7fELF"
    return False
