"""Runs after each of an agent's tool calls, and tells it of the notes, rules and skills for the files it touched.

It is a process of its own, which both agents start as a PostToolUse hook, and again when they compact a conversation.
"""

from __future__ import annotations

import json
import os
import sys

from pinfold.sandbox.guest.instructions.preparing import STATE, Workspace, render
from pinfold.sandbox.guest.instructions.search import Search

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pinfold.sandbox.guest.link.channels import Json

_PATH_FIELDS = ("file_path", "notebook_path", "path")
_PATCH_HEADERS = ("*** Add File", "*** Update File", "*** Delete File", "*** Move to")
_NOT_THE_PROJECTS = frozenset({".git", "node_modules", "site-packages"})
_COMMAND_CHARS = 8192
_POINTER_CHARS = 300  # kept free for naming the file with the notes that do not fit


def main() -> None:
    folder = os.path.join(sys.argv[1], STATE)
    event = json.loads(sys.stdin.buffer.read())
    # A subagent has a conversation of its own.
    told = os.path.join(folder, "told-" + "".join(filter(str.isalnum, event.get("agent_id") or "")))
    with open(told, "a+b") as record:
        if event["hook_event_name"] == "PostCompact":  # the agent has forgotten what it was told
            record.truncate(0)
            return
        with open(os.path.join(folder, "state.json"), "rb") as file:
            state = json.loads(file.read())
        notes = _notes_for(state, event)
        os.lockf(record.fileno(), os.F_LOCK, 0)  # calls run in parallel
        record.seek(0)
        known = record.read().split(b"\n")
        news = list({note["name"]: note for note in notes if os.fsencode(note["name"]) not in known}.values())
        record.write(b"".join(os.fsencode(note["name"]) + b"\n" for note in news))
    if news:
        context = {"hookEventName": event["hook_event_name"], "additionalContext": _fitted(news, state, told)}
        sys.stdout.buffer.write(json.dumps({"hookSpecificOutput": context}).encode())


def _notes_for(state: Json, event: Json) -> list[Json]:
    workspace = Workspace(state["roots"], state["readRules"])
    absolute = (os.path.normpath(path) for path in _touched(event) if path.isprintable())
    paths = [path for path in map(workspace.inside, absolute) if path and _NOT_THE_PROJECTS.isdisjoint(path.split("/"))]
    folders = {folder for path in paths for folder in _way_to(path)}
    search, notes = Search(workspace), list(state["scoped"])
    for folder in sorted(folder for folder in folders if os.path.isdir(workspace.shown(folder))):
        notes += search.notes(folder, state["names"])
        for skill in search.skills(folder):
            text = f"This file is a skill, to be read when the task fits: {skill['description']}"
            notes.append({"name": workspace.shown(skill["file"]), "text": text})
    return [note for note in notes if "globs" not in note or _applies(note, paths)]


def _touched(event: Json) -> list[str]:
    """Absolute paths. Any word of a command may be one."""
    arguments, folder = event.get("tool_input"), event["cwd"]
    if not isinstance(arguments, dict):
        return []
    names = [arguments[field] for field in _PATH_FIELDS if isinstance(arguments.get(field), str)]
    command = arguments.get("command")
    if isinstance(command, str) and event["tool_name"] == "apply_patch":
        headers = (line.strip().partition(": ") for line in command.split("\n"))
        names += [path for header, _, path in headers if header in _PATCH_HEADERS]
    elif isinstance(command, str):
        words = _words(command[:_COMMAND_CHARS])
        for before, word in zip(["", *words], words):
            names.append(os.path.join(folder, word))
            if before == "cd" and os.path.isdir(names[-1]):
                folder = names[-1]
    return [folder, *(os.path.join(folder, name) for name in names)]


def _words(command: str) -> list[str]:
    """Roughly as a shell splits it. `shlex` is slow to import, and refuses an open quote."""
    words, quote, escaped = [""], None, False
    for char in command:
        if escaped:
            words[-1], escaped = words[-1] + char, False
        elif char == quote:
            quote = None
        elif quote:
            words[-1] += char
        elif char in "'\"":
            quote = char
        elif char == "\\":
            escaped = True
        elif char in " \t\n;&|()<>=`":
            words.append("")
        else:
            words[-1] += char
    return list(filter(None, words))


def _way_to(path: str) -> list[str]:
    parts = path.split("/")[:64]
    return ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]


def _applies(rule: Json, paths: list[str]) -> bool:
    """Its globs are matched as a `.gitignore` would. One from above the workspace has the `lead` from there to here."""
    from pinfold.gitformat.ignore import Rules

    rules = Rules(os.fsencode("\n".join(rule["globs"])))
    within = os.path.join(rule["within"], "")
    seen_by_it = [rule.get("lead", "") + path[len(within) :] for path in paths if path.startswith(within)]
    return any(rules.verdict(os.fsencode(step), step != path) for path in seen_by_it for step in _way_to(path))


def _fitted(notes: list[Json], state: Json, beside: str) -> str:
    """Claude Code shows only the start of a longer text."""
    text, left_out = render(notes, state["hookChars"] - _POINTER_CHARS)
    if not left_out:
        return text
    rest = f"{beside}-{os.urandom(4).hex()}.md"
    with open(rest, "xb") as file:
        file.write(
            render([note for note in notes if note["name"] in left_out], sys.maxsize)[0].encode(errors="replace")
        )
    return f"{text}More instructions hold for the files that you just touched. Read {rest} before you go on."
