"""Turns a shell's variables and a project into a loan. It only reads: nothing of the project or its tools is run."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from pinfold.contract import layout
from pinfold.sandbox.backends.base import DEFAULT_PATH
from pinfold.sandbox.host_tools import caches, programs, shims
from pinfold.sandbox.host_tools.lender import Lender, is_system
from pinfold.sandbox.host_tools.loan import Loan
from pinfold.sandbox.host_tools.project import is_withheld
from pinfold.sandbox.host_tools.reading import matching, names_in, normal, read_text
from pinfold.sandbox.host_tools.toolchains import Toolchains

_PREFIXES = ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "CONDA_PREFIX", "JAVA_HOME", "GOROOT", "MAVEN_HOME", "M2_HOME")
_SEARCH_PATHS = ("LD_LIBRARY_PATH", "NODE_PATH", "PKG_CONFIG_PATH", "PYTHONPATH")
_CHOICES = ("CGO_ENABLED", "GOEXPERIMENT", "GOFLAGS", "GOTOOLCHAIN", "RUSTUP_TOOLCHAIN")
_PROGRAMS = ("CC", "CXX", "UV_PYTHON")
# Where settings lie in the dependencies at a repository's top. Those are mounted, and too large to walk.
_LOOKED_AT = ("*", "bin/*", "conda-meta/*", ".pnpm/lock.yaml", "*/.npmrc", "*/.env", "@*/*/.npmrc", "@*/*/.env")


def discover(
    variables: Mapping[str, str],
    cwd: str | None,
    may_lend: Callable[[str], bool],
    *,
    taken: Iterable[str] = (),
    agent_has_hosts: bool = False,
    setup_has_hosts: bool = False,
) -> Loan:
    """`may_lend` judges a real path. `taken` are the targets of the sandbox's own mounts, which win."""
    lender = Lender(variables, cwd, may_lend, taken)
    toolchains = Toolchains(lender)
    _lend_from_above(lender)
    path = [folder for entry in variables.get("PATH", "").split(":") for folder in _entry(entry, lender, toolchains)]
    for name in _PREFIXES:
        if prefix := lender.setting(name):
            if (real := lender.real(prefix)) and lender.project.holds(real):  # the shell reached it by a link
                prefix = real
            if not lender.shows(prefix):
                toolchains.lend(prefix)
            if lender.shows(prefix) or lender.shows(f"{prefix}/bin"):
                lender.env[name] = prefix
    for venv in lender.project.venvs:
        toolchains.lend_interpreter_of(venv, trusted=False)
    _lend_user_site(lender)
    _pass_variables(lender)
    caches.lend_caches(lender, toolchains)
    if not agent_has_hosts:
        _keep_uv_offline(lender, setup_has_hosts)
    lender.env["PATH"] = ":".join(dict.fromkeys([*path, *DEFAULT_PATH.split(":")]))
    _name_what_stays(lender)
    return lender.loan()


def _entry(entry: str, lender: Lender, toolchains: Toolchains) -> list[str]:
    """What stands for one entry of the shell's PATH in the sandbox."""
    if not entry.startswith("/"):
        return [entry] if entry and not entry.startswith("~") else []
    folder = normal(entry)
    if lender.in_workspace(folder):
        return [folder]
    if lender.project.holds(folder):
        return [folder] if lender.shows(folder) else []
    if (real := lender.real(folder)) is None:
        return []
    if lender.project.holds(real):  # the shell reached the project by a link
        return [real] if lender.shows(real) else []
    if (behind := shims.folders_behind(folder, lender, toolchains)) is not None:
        return [each for each in behind if toolchains.lend_around(each)]
    if os.path.exists(f"{folder}/rustup"):
        _lend_rustup(lender)
    if is_system(folder) and is_system(real):
        programs.lend_linked_from_system(folder, lender, toolchains)
        return [folder]
    is_lent = (
        toolchains.lend_around(folder)
        or lender.shows(folder)
        or _lend_installers_folder(folder, lender)
        or programs.lend_programs(folder, lender, toolchains)
    )
    return [folder] if is_lent else []


def _lend_installers_folder(folder: str, lender: Lender) -> bool:
    if folder == f"{caches.cargo_home(lender)}/bin":
        what, is_lent = "cargo", programs.lend_compiled(folder, lender)
    elif folder == f"{caches.go_path(lender)}/bin":
        what, is_lent = "Go's programs", programs.lend_compiled(folder, lender)
    elif folder == lender.place("PNPM_HOME", "XDG_DATA_HOME/pnpm"):
        launchers = [name for name in names_in(folder) if _is_pnpm_launcher(f"{folder}/{name}")]
        parts = "|".join([r"\.tools|global|nodejs|pnpm|pnpx", *map(re.escape, launchers)])
        what, is_lent = "pnpm", lender.lend_only(folder, parts, hidden=["global/*/.npmrc", "global/*/pnpm-lock.yaml"])
    else:
        return False
    if is_lent:
        lender.name(what, folder)
    return is_lent


def _is_pnpm_launcher(path: str) -> bool:
    return (read_text(path, 8192) or "").startswith('#!/bin/sh\nbasedir=$(dirname "$(echo "$0"')


def _lend_rustup(lender: Lender) -> None:
    """rustup itself picks the toolchain, inside, so a project's `rust-toolchain` is never read here."""
    home = lender.place("RUSTUP_HOME", "HOME/.rustup")
    if lender.lend(f"{home}/toolchains"):
        lender.make_room(home)
        lender.lend(f"{home}/settings.toml")
        lender.env["RUSTUP_HOME"] = home
        lender.name("rustup", home)


def _lend_user_site(lender: Lender) -> None:
    """What `pip install --user` installed."""
    base = lender.place("PYTHONUSERBASE", "HOME/.local")
    for site in matching(base, "lib/python*/site-packages"):
        if lender.lend(f"{base}/{site}", at=f"{layout.HOME}/.local/{site}"):
            lender.name("Python packages", f"{base}/{os.path.dirname(site)}")


def _lend_from_above(lender: Lender) -> None:
    """The dependencies that a subfolder shares with the rest of its repository."""
    project = lender.project
    above = [f"{folder}/node_modules" for folder in project.upwards[1:]]
    # A committed pyvenv.cfg would otherwise make any other folder of the repository a venv.
    named = [lender.setting("VIRTUAL_ENV"), *map(os.path.dirname, lender.variables.get("PATH", "").split(":"))]
    venvs = [venv for venv in project.venvs if venv in named or venv.endswith(("/.venv", "/venv"))]
    for path in above + [venv for venv in venvs if not lender.in_workspace(venv)]:
        parent, name = os.path.split(path)
        inside = matching(path, *_LOOKED_AT) if lender.real(path) else []
        hidden = [inner for inner in inside if is_withheld(os.fsencode(f"{name}/{inner}"), Path(parent))]
        if lender.lend(path, hidden=hidden):
            lender.name(name, parent)


def _pass_variables(lender: Lender) -> None:
    variables = lender.variables
    lender.env |= {name: variables[name] for name in _CHOICES if name in variables}
    for name in _PROGRAMS:
        if (value := variables.get(name)) and (not value.startswith("/") or lender.shows(normal(value))):
            lender.env[name] = value
    for name in _SEARCH_PATHS:
        entries = variables.get(name, "").split(":")
        if kept := [each for each in entries if each and (not each.startswith("/") or lender.shows(normal(each)))]:
            lender.env[name] = ":".join(kept)


def _keep_uv_offline(lender: Lender, setup_has_hosts: bool) -> None:
    """`uv run` takes a copied pyproject.toml for a changed one, and asks the index for what builds the project."""
    project = lender.project
    if not project.has("pyproject.toml"):
        return
    if not setup_has_hosts:
        lender.env["UV_OFFLINE"] = "1"
    # With `cache-keys`, the project wants to be built again when its sources change, and a patch changes them.
    rebuilds = any("cache-keys" in (read_text(f"{folder}/pyproject.toml") or "") for folder in project.upwards)
    if not rebuilds and any(f"{folder}/.venv" in project.venvs for folder in project.upwards):
        lender.env["UV_NO_SYNC"] = "1"


def _name_what_stays(lender: Lender) -> None:
    """Or else another version of a runtime would take its place in silence."""
    entries = [normal(entry) for entry in lender.variables.get("PATH", "").split(":") if entry.startswith("/")]
    entries = [entry for entry in entries if not entry.endswith(("/shims", "/.volta/bin"))]
    for name in programs.RUNTIMES:
        first = next((entry for entry in entries if os.path.isfile(f"{entry}/{name}")), None)
        if first and not lender.shows(f"{first}/{name}") and not lender.project.holds(first):
            lender.name(f"not {name}", first)
