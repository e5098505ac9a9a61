"""Tells by its text whether a file that a tool needs is still free of what its user may have added."""

import re

_URL = re.compile(r"://([^\s\"'<>]*)")
_USER = re.compile(r"(?!git@)[^/]*@")
_RANDOM_SEGMENT = re.compile(r"[/=](?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{16,}(?![\w.-])")
_SECRET_SETTING = re.compile(r"token|passw|secret|credential|authorization|extraheader|api.?key|\benv\b", re.IGNORECASE)

_ASSIGNED = re.compile(r"(?:\bexport\s+([A-Z_]\w*)|\b(\w+)=)")
_ACTIVATION_VARIABLE = re.compile(
    r"(_OLD_(VIRTUAL_)?)?((SCRIPT_|PKG_CONFIG_)?PATH|PS1|PSVAR|PYTHONHOME|TCL_LIBRARY|TK_LIBRARY)"
    r"|VIRTUAL_ENV(_PROMPT)?|_VIRTUAL_\w+|CURRENT_(PATH|DIR|ENV)|LC_ALL"
)
_ACTIVATION_END = re.compile(r"\bhash -r[^\n]*\s*(fi\s*)?\Z")

_ENTRY_POINT = re.compile(
    r"#!(?P<python>/\S+)( -[EIPs]+)?\n(# -\*- coding: utf-8 -\*-\n)?"
    r"(import re\n)?import sys\n+(from [\w.]+ import \w+\n+)?"
    r"if __name__ == .__main__.:\n( +from [\w.]+ import \w+\n)?"
    r"( +(el)?if sys\.argv\[0\]\.endswith\(.[\w.-]{1,12}.\):\n| +sys\.argv\[0\] = [^\n]{1,70}\n)*"
    r" +sys\.exit\([\w.]+\(\)\)\n"
)


def has_login(text: str) -> bool:
    """In a URL."""
    return any(_USER.match(rest) for rest in _URL.findall(text))


def may_hold_secret(text: str | None) -> bool:
    """For a settings file, comments and all. Some registries put the token in the path of their address."""
    if text is None or has_login(text) or any(map(_RANDOM_SEGMENT.search, _URL.findall(text))):
        return True
    return bool(_SECRET_SETTING.search(text))


def is_stock_activation(text: str | None) -> bool:
    """Whether a venv's `bin/activate` is as venv, virtualenv or uv wrote it. People keep their keys in this file."""
    if text is None or has_login(text) or not _ACTIVATION_END.search(text):
        return False
    return all(_ACTIVATION_VARIABLE.fullmatch(exported or name) for exported, name in _ASSIGNED.findall(text))


def entry_point_python(text: str | None) -> str | None:
    """The interpreter of a script that an installer wrote, and that does nothing but call a package."""
    found = _ENTRY_POINT.fullmatch(text or "")
    return found["python"] if found else None
