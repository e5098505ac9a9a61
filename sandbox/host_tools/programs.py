"""Lends the programs of a folder on PATH that is no toolchain's. Its other files, such as scripts, can hold tokens."""

import os
import re

from pinfold.sandbox.host_tools.contents import entry_point_python
from pinfold.sandbox.host_tools.lender import Lender, is_system
from pinfold.sandbox.host_tools.reading import link_chain, matching, names_in, read_start, read_text
from pinfold.sandbox.host_tools.toolchains import NODE_SETTINGS, Toolchains

# Development tools that come as one compiled file. A compiled program of another name may be the user's own.
_SINGLE_FILES = {
    *("uv", "uvx", "ruff", "ty", "pnpm", "bun", "bunx", "deno", "biome", "golangci-lint", "gotestsum", "staticcheck"),
    *("just", "task", "make", "cmake", "ninja", "protoc", "buf", "shellcheck", "shfmt", "jq", "yq", "rg", "fd"),
}
RUNTIMES = ("python3", "python", "node", "go", "cargo", "java", "mvn", "gradle")


def lend_programs(folder: str, lender: Lender, toolchains: Toolchains) -> bool:
    """Whether any was lent."""
    lent = [name for name in names_in(folder) if _lend_program(f"{folder}/{name}", lender, toolchains)]
    if lent:
        lender.name(", ".join(lent[:4]) + (f" and {len(lent) - 4} more" if len(lent) > 4 else ""), folder)
    return bool(lent)


def lend_linked_from_system(folder: str, lender: Lender, toolchains: Toolchains) -> None:
    """As where /usr/local/bin/node leads to /opt/node."""
    for name in names_in(folder) if folder == "/usr/local/bin" else RUNTIMES:
        if len(chain := link_chain(f"{folder}/{name}")) > 1 and not lender.shows(chain[-1]):
            toolchains.lend_around(os.path.dirname(chain[-1]))


def lend_compiled(folder: str, lender: Lender) -> bool:
    """For a folder that `cargo install` or `go install` fills: whatever else is in it, its user put there."""
    compiled = [name for name in names_in(folder) if _is_compiled(f"{folder}/{name}")]
    return bool(compiled) and lender.lend_only(folder, "|".join(map(re.escape, compiled)))


def _lend_program(path: str, lender: Lender, toolchains: Toolchains) -> bool:
    real = lender.real(path)
    if real is None or lender.project.holds(real) or not os.access(real, os.X_OK):
        return False
    if python := entry_point_python(read_text(real, 1024)):
        prefix = os.path.dirname(os.path.dirname(python))
        has_python = is_system(python) or toolchains.lend(prefix, named=False)
        return has_python and lender.lend(real, at=path)
    if os.path.basename(path) in _SINGLE_FILES and _is_compiled(real) and not is_system(real):
        return lender.lend(real, at=path)
    if os.path.islink(path):
        if is_system(real) or toolchains.lend_around(os.path.dirname(real), named=False):
            return lender.link(path, real)
        packages, found, _ = real.partition("/lib/node_modules/")  # of npm, with ~/.local as its prefix
        return (
            bool(found)
            and lender.lend(f"{packages}/lib/node_modules", hidden=NODE_SETTINGS)
            and lender.link(path, real)
        )
    prefix, name = os.path.dirname(os.path.dirname(path)), os.path.basename(path)
    if name.startswith("python3") and _is_compiled(real) and matching(prefix, f"lib/{name}/os.py"):
        toolchains.lend_bare_python(prefix)
        return lender.shows(path)
    return name == "node" and _is_compiled(real) and lender.lend(real, at=path)


def _is_compiled(path: str) -> bool:
    return read_start(path, 4) == b"\x7fELF"
