"""Reads the Markdown of notes, rules and skills. A stranger may have written it, so all work here is linear."""

from __future__ import annotations

import re

_FENCE = re.compile(r"\s{0,8}(`{3,}|~{3,})")
_IMPORT = re.compile(r"(?<![^\s(*_])@((?:\\ |[^\s`])+)")
_FIELD = re.compile(r"([\w-]+):(.*)")
_LIST_ITEM = re.compile(r"""(?:\{[^{}]{0,200}\}|[^,\n])+""")
_MAX_GLOBS = 200


def front_matter(text: str) -> tuple[dict[str, str], str]:
    """The top-level fields, each as its raw lines, and the body. The guest has no YAML parser."""
    lines = text.split("\n")
    end = next((number for number, line in enumerate(lines) if number and line.rstrip() == "---"), None)
    if lines[0].rstrip() != "---" or end is None:
        return {}, text
    fields: dict[str, list[str]] = {}
    value: list[str] = []
    for line in lines[1:end]:
        if field := _FIELD.match(line):
            value = fields[field[1]] = [field[2].strip()]
        elif not line.lstrip().startswith("#"):
            value.append(line.strip())
    return {name: "\n".join(parts).strip() for name, parts in fields.items()}, "\n".join(lines[end + 1 :])


def scalar(raw: str) -> str:
    """A field's text, on one line."""
    words = raw.split()
    if words and words[0].rstrip("+-") in (">", "|"):
        return " ".join(words[1:])
    text = " ".join(words)
    if text[:1] == text[-1:] == '"':
        return text[1:-1].replace('\\"', '"')
    return text[1:-1].replace("''", "'") if text[:1] == text[-1:] == "'" else text


def globs(raw: str) -> list[str]:
    """A rule's `paths`, in any of YAML's ways to write a list or separated by commas, with braces expanded."""
    lines = (line.partition(" #")[0].removeprefix("- ") for line in raw.split("\n"))
    listed = "\n".join(lines).strip()
    if listed.startswith("[") and listed.endswith("]"):
        listed = listed[1:-1]
    pending = [item.strip(" \t\"'")[:1000] for item in _LIST_ITEM.findall(listed)][:_MAX_GLOBS]
    found: list[str] = []
    while pending and len(found) < _MAX_GLOBS:
        glob = pending.pop()
        if braces := re.search(r"\{([^{}]*)\}", glob):
            pending += [glob[: braces.start()] + choice + glob[braces.end() :] for choice in braces[1].split(",")]
        else:
            found.append(glob.removeprefix("./"))
    return list(filter(None, found))


def imports(text: str) -> list[str]:
    """The paths after each `@` outside code."""
    found, fence = [], None
    for line in text.split("\n"):
        mark = _FENCE.match(line)
        if fence:
            fence = None if mark and mark[1].startswith(fence) else fence
        elif mark:
            fence = mark[1]
        else:
            found += _IMPORT.findall(" ".join(line.split("`")[::2]))
    paths = (path.partition("#")[0].rstrip(".,;:!?)*").replace("\\ ", " ") for path in found)
    return list(dict.fromkeys(filter(None, paths)))


def fenced(text: str) -> str:
    """As a code block, in which an agent follows no import by itself."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}markdown\n{text.strip()}\n{fence}"


def defused(body: str) -> str:
    """A skill's text without the marks on which Claude Code runs a command or reads a file, past the policy."""
    body = re.sub(r"(?<![\w`])!`", "the output of `", body).replace("```!", "```sh")
    body, escaped = re.subn(r"(?<![A-Za-z0-9`'\"])@", r"\\@", body)
    return f"{body}\n\nAbove, `\\@` stands for `@`. Read any file that is named after one.\n" if escaped else body
