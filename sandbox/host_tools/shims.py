"""Works out which installed versions the shims of pyenv, asdf, mise and Volta would run.

The managers are not lent: their settings hold secrets, and their other versions belong to other projects. A version
comes from a file that may be a stranger's, so it only ever picks among the names in the manager's own folder.
"""

import os
import re

from pinfold.sandbox.host_tools.lender import Lender
from pinfold.sandbox.host_tools.reading import names_in, read_table, read_text
from pinfold.sandbox.host_tools.survey import ancestry
from pinfold.sandbox.host_tools.toolchains import Toolchains

_MISE_FILES = ("mise.local.toml", ".mise.local.toml", "mise.toml", ".mise.toml", ".config/mise/config.toml")
_MISE_NAMES = {"nodejs": "node", "golang": "go"}

_Choices = dict[str, list[str]]  # versions by tool


def folders_behind(shims: str, lender: Lender, toolchains: Toolchains) -> list[str] | None:
    """What takes the place of this entry of PATH, or None if it is no folder of shims."""
    manager, name = os.path.split(shims)
    if name == "shims" and os.path.isdir(f"{manager}/versions") and os.path.lexists(f"{shims}/python"):
        toolchains.pyenv = manager
        return _pyenv(manager, lender)
    if shims == f"{toolchains.asdf}/shims":
        return _installs(toolchains.asdf, _asdf_choices(lender))
    if shims == f"{toolchains.mise}/shims":
        return _installs(toolchains.mise, _mise_choices(lender))
    if name == "bin" and manager == lender.place("VOLTA_HOME", "HOME/.volta"):
        return _volta(manager, lender)
    return None


def _pyenv(root: str, lender: Lender) -> list[str]:
    files = [f"{folder}/.python-version" for folder in ancestry(lender.project.folder)] + [f"{root}/version"]
    versions = lender.variables.get("PYENV_VERSION", "").replace(":", " ").split()
    for path in files:
        versions = versions or [words[0] for words in _lines(path)]
    return [f"{found}/bin" for version in versions if (found := _installed(f"{root}/versions", version))]


def _asdf_choices(lender: Lender) -> _Choices:
    choices = _from_variables(lender, "ASDF")
    for folder in _searched(lender):
        choices = _tool_versions(folder) | choices
    return choices


def _mise_choices(lender: Lender) -> _Choices:
    found = [_from_variables(lender, "MISE")]
    for folder in _searched(lender):
        found += [*(_mise_tools(f"{folder}/{name}") for name in _MISE_FILES), _tool_versions(folder)]
    found.append(_mise_tools(lender.place("", "XDG_CONFIG_HOME/mise/config.toml")))
    choices: _Choices = {}
    for tool, versions in (choice for each in found for choice in each.items()):
        choices.setdefault(re.sub("[:/]", "-", _MISE_NAMES.get(tool, tool)).replace("@", ""), versions)
    return choices


def _mise_tools(path: str) -> _Choices:
    choices = {}
    for tool, wanted in read_table(path, "tools").items():
        each = wanted if isinstance(wanted, list) else [wanted]
        choices[tool] = [str(one.get("version") if isinstance(one, dict) else one) for one in each]
    return choices


def _from_variables(lender: Lender, manager: str) -> _Choices:
    named = ((re.fullmatch(f"{manager}_(.+)_VERSION", name), value) for name, value in lender.variables.items())
    return {found[1].lower(): [value] for found, value in named if found}


def _searched(lender: Lender) -> list[str]:
    return ancestry(lender.project.folder) + ([lender.home] if lender.home else [])


def _tool_versions(folder: str) -> _Choices:
    return {words[0]: words[1:] for words in _lines(f"{folder}/.tool-versions")}


def _installs(manager: str, choices: _Choices) -> list[str]:
    folders = []
    for tool in names_in(f"{manager}/installs"):
        for version in choices.get(tool, ()):
            if found := _installed(f"{manager}/installs/{tool}", version):
                folders.append(next(filter(os.path.isdir, (f"{found}/go/bin", f"{found}/bin")), found))
    return folders


def _volta(root: str, lender: Lender) -> list[str]:
    defaults = read_table(f"{root}/tools/user/platform.json")
    node = defaults["node"] if isinstance(defaults.get("node"), dict) else {}
    chosen = {**defaults, "node": node.get("runtime"), "npm": node.get("npm")}
    for folder in reversed(lender.project.upwards):
        chosen |= read_table(f"{folder}/package.json", "volta")
    found = (_installed(f"{root}/tools/image/{tool}", str(chosen.get(tool))) for tool in ("yarn", "node"))
    return [f"{folder}/bin" for folder in found if folder]


def _installed(folder: str, version: str) -> str | None:
    """The version of that name, or else the newest that starts with it."""
    names = names_in(folder)
    if version not in names:
        fitting = [name for name in names if re.fullmatch(re.escape(version) + r"(\.\d+)+", name)]
        version = max(fitting, key=lambda name: [int(number) for number in re.findall(r"\d+", name)], default="")
    return f"{folder}/{version}" if version else None


def _lines(path: str) -> list[list[str]]:
    return [words for line in (read_text(path, 4096) or "").splitlines() if (words := line.partition("#")[0].split())]
