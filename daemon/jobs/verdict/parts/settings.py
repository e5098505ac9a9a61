"""Puts back the test runners' settings in files that have other settings too."""

import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterable
from copy import deepcopy
from typing import Any

from pinfold.daemon.jobs.verdict.parts.spans import Finder, matches, statements, swap

_PACKAGE_KEYS = ("jest", "mocha", "ava", "vitest", "tap", "c8", "nyc", "config")
_TOML_KEYS = {
    "pyproject.toml": """
        tool.pytest tool.tox tool.coverage tool.hatch.envs tool.pdm.scripts tool.poe tool.taskipy
        project.entry-points.pytest11 tool.poetry.plugins.pytest11
    """,
    "Cargo.toml": """
        test lib.test lib.doctest lib.harness package.autotests workspace.default-members profile.test
        profile.dev.debug-assertions profile.dev.overflow-checks
    """,
}
_FINDERS: dict[str, Finder] = {
    r"setup\.cfg": matches(r"^\[((?:tool:pytest|coverage:|tox:|testenv)[^]\n]*)\].*\n(?:(?!\[).*\n?)*"),
    r"CMakeLists\.txt|.*\.cmake": matches(
        r"(?i)^[ \t]*((?:add_test|set_tests_properties|enable_testing|\w+_discover_tests)\s*\(\s*(?:NAME\s+)?[^\s)]*"
        r'|set_property\s*\(\s*TEST\s+\S+)(?:"[^"]*"|[^")])*\)'
    ),
    r"pom\.xml": matches(
        r"[ \t]*<(skipTests|test|maven\.test\.[\w.]+|testFailureIgnore|surefire\.[\w.]+|testSourceDirectory"
        r"|plugin(?=>(?:\s*<groupId>[^<]*</groupId>)?\s*<artifactId>maven-(?:surefire|failsafe)))>(?s:.{0,9999}?)</\1>"
    ),
    r".*\.gradle(\.kts)?": statements(
        r"""^[ \t]*(?:(?:tasks\.)?test\b(?=\s*[{.])|tasks\.\w+(?:<Test>|\(\s*(?:Test\b|['"]test['"]))"""
        r"|gradle\.startParameter)"
    ),
    r"vite\.config\.\w+": statements(r"(?<![\w.])test\s*:(?=\s*\{)"),
}


def settings_put_back(name: str, start: str, patched: str) -> str:
    """For a file of that name. One that has no such settings stays as it is."""
    if name == "package.json":
        return _keys_put_back(start, patched, [[key] for key in _PACKAGE_KEYS], _json, json.dumps)
    if name in _TOML_KEYS:
        return _keys_put_back(start, patched, [key.split(".") for key in _TOML_KEYS[name].split()], _toml, _as_toml)
    find = next((find for names, find in _FINDERS.items() if re.fullmatch(names, name)), None)
    return swap(start, patched, find) if find else patched


def scripts_of(package: str) -> dict[str, str]:
    scripts = (_json(package) or {}).get("scripts")
    return {name: str(script) for name, script in scripts.items()} if isinstance(scripts, dict) else {}


def scripts_put_back(start: str, patched: str, names: Collection[str]) -> str:
    """In a `package.json`: those scripts, and the ones that npm runs before and after them."""
    keys = [["scripts", when + name] for name in names for when in ("pre", "", "post")]
    return _keys_put_back(start, patched, keys, _json, json.dumps)


def _keys_put_back(
    start: str,
    patched: str,
    keys: Iterable[list[str]],
    load: Callable[[str], dict[str, Any] | None],
    dump: Callable[[dict[str, Any]], str],
) -> str:
    """A start that does not parse is what the patch repairs. A patch that does not parse could hide anything."""
    old, new = load(start), load(patched)
    if old is None or new is None:
        return patched if old is None else start
    merged = deepcopy(new)
    for *parents, key in keys:
        if (value := _table(old, parents).get(key)) != _table(new, parents).get(key):
            table = _table(merged, parents, create=True)
            table.pop(key, None)
            table.update({} if value is None else {key: value})
    return patched if merged == new else dump(merged)


def _table(table: dict[str, Any], names: list[str], *, create: bool = False) -> dict[str, Any]:
    for name in names:
        if create and not isinstance(table.get(name), dict):
            table[name] = {}
        table = inner if isinstance(inner := table.get(name), dict) else {}
    return table


def _json(text: str) -> dict[str, Any] | None:
    try:
        found = json.loads(text.removeprefix("\ufeff") or "{}")
    except ValueError:
        return None
    return found if isinstance(found, dict) else None


def _toml(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text.removeprefix("\ufeff"))
    except ValueError:
        return None


def _as_toml(table: dict[str, Any]) -> str:
    """Only programs read it, so each table is written inline."""

    def value_of(value: object) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{value_of(key)} = {value_of(each)}" for key, each in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(value_of, value)) + "]"
        return json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else str(value)

    return "".join(f"{value_of(key)} = {value_of(value)}\n" for key, value in table.items())
