"""Which tool calls may run."""

import re
import shlex
import unicodedata
from collections.abc import Collection
from fnmatch import fnmatchcase

from pinfold.contract import layout
from pinfold.contract.errors import InvalidParams
from pinfold.contract.settings import Action, Policy, Rule
from pinfold.providers.base import ToolCall
from pinfold.providers.registry import PROVIDERS

_STRICTNESS: dict[Action, int] = {"allow": 0, "ask": 1, "deny": 2}
_KINDS_WITH_SUBJECT = ("execute", "read", "edit")
# Of all agents, since one policy may serve several.
_TOOL_KINDS = {name: kind for provider in PROVIDERS.values() for name, kind in provider.tool_kinds.items()}


def judge(policy: Policy, call: ToolCall, root: str) -> tuple[Action, str | None]:
    """A call on several paths gets the strictest of their verdicts. `root` is the workspace's other path."""
    verdicts = (_first_match(policy, call, subject, root) for subject in _subjects(call, root))
    return max(verdicts, key=lambda verdict: _STRICTNESS[verdict[0]])


def read_rules(policy: Policy, root: str) -> list[tuple[str, bool]]:
    """The globs of the rules on reading a file, in order, each with whether instructions may bring such a file in."""
    call = ToolCall("", "Read", "read", {})
    return [
        (_glob(rule, call, root) or "*", rule.action == "allow")
        for rule in policy.rules
        if rule.tool_kind in (None, call.kind)
        and fnmatchcase(call.name, rule.tool or "*")
        and (rule.match or rule.action != "ask")  # to ask about every call marks no file as secret
    ]


def check_rules(policy: Policy, client_tools: Collection[str] = ()) -> None:
    """Refuses a rule that can never apply: its author believes in a guard that is not there."""
    for number, rule in enumerate(policy.rules):
        if fault := _fault(rule, policy.rules[:number], client_tools):
            raise InvalidParams(f"'policy.rules.{number}' can never match: {fault}")


def _first_match(policy: Policy, call: ToolCall, subject: str | None, root: str) -> tuple[Action, str | None]:
    for rule in policy.rules:
        if (
            rule.tool_kind in (None, call.kind)
            and (rule.tool is None or fnmatchcase(call.name, rule.tool))
            and (rule.match is None or (subject is not None and fnmatchcase(subject, _glob(rule, call, root))))
        ):
            return rule.action, rule.reason
    return policy.default, None


def _glob(rule: Rule, call: ToolCall, root: str) -> str:
    """A rule's `match`, spelled as the call's subjects are."""
    glob = _respell(rule.match or "", root)
    # A rule that allows the programs in a folder must not come to allow edits of them.
    if call.kind == "execute" or (rule.action == "allow" and not (rule.tool_kind or rule.tool)):
        return glob
    return glob.removeprefix(f"{layout.WORKSPACE}/")


def _respell(command: str, root: str) -> str:
    """Writes `/workspace` for the root, so that no verdict depends on which of the two a command names."""
    if root == layout.WORKSPACE:
        return command
    if shlex.quote(root) != root:  # Quotes that only the root needed are removed with it.
        quoted = rf"""(['"]){re.escape(root)}((?:/[\w@%+=:,./-]*)?)\1"""
        command = re.sub(quoted, rf"{layout.WORKSPACE}\2", command)
    escaped_or_not = "".join(char if char.isalnum() else rf"\\?{re.escape(char)}" for char in root[1:])
    return re.sub(rf"(?<![\w.~-])/{escaped_or_not}(?![\w.@+-])", layout.WORKSPACE, command)


def _subjects(call: ToolCall, root: str) -> list[str | None]:
    if call.kind == "execute":
        return [_respell(str(call.arguments.get("command", "")).strip(), root)]
    paths = call.arguments.get("paths")
    return [str(path) for path in paths] if isinstance(paths, list) and paths else [None]


def _pasted_character(rule: Rule) -> str | None:
    """One that a web page or a word processor puts for a plain one. It would disarm a rule that denies or asks."""
    lookalikes = "" if rule.tool_kind in ("read", "edit") else "\u2013\u2014\u2018\u2019\u201c\u201d"
    text = "" if rule.action == "allow" else f"{rule.tool or ''}{rule.match or ''}"
    return next((char for char in text if char in lookalikes or not (char.isascii() or char.isprintable())), None)


def _fault(rule: Rule, earlier: list[Rule], client_tools: Collection[str]) -> str | None:
    if char := _pasted_character(rule):
        name = unicodedata.name(char, f"U+{ord(char):04X}").lower()
        return f"it has the character '{name}', as in pasted text; type the plain one, or '?' for any one character"
    kind = rule.tool_kind
    if rule.tool in client_tools:
        pass  # A client tool may have any name, however like an agent's own.
    elif rule.tool in _TOOL_KINDS:
        kind = _TOOL_KINDS[rule.tool]
        if rule.tool_kind not in (None, kind):
            return f"{rule.tool} calls are of kind {kind}; leave out 'toolKind'"
    elif rule.tool:
        if meant := next((name for name in _TOOL_KINDS if name.lower() == rule.tool.strip().lower()), None):
            return f"no agent has a tool named {rule.tool!r}; did you mean '{meant}'?"
        if (name := rule.tool.partition("(")[0]) in _TOOL_KINDS:  # as in Claude Code's own settings
            return f"'tool' is only a name; give '{name}', and put the command or the path in 'match'"
    if rule.match is not None:
        if kind and kind not in _KINDS_WITH_SUBJECT:
            return f"'match' looks at a command or a path, and {kind} calls have neither; leave it out"
        if rule.match != rule.match.strip():
            return "'match' begins or ends with white space; remove it"
        if kind in ("read", "edit") and (
            rule.match.startswith((f"{layout.WORKSPACE}/", "./")) or rule.match.endswith("/")
        ):
            return "paths are files, relative to the workspace; write it like 'src/*'"
    for number, other in enumerate(earlier):
        if (
            other.tool_kind in (None, kind)
            and _covers(other.tool or "*", rule.tool or "*")
            and (other.match is None or (rule.match is not None and _covers(other.match, rule.match)))
        ):
            return f"rule {number} takes all its calls first; put the narrower rule before the wider"
    return None


def _covers(wide: str, narrow: str) -> bool:
    """Whether one glob surely takes all that another does: its stars can swallow the other's wildcards."""
    return wide in ("*", narrow) or ("?" not in wide and "[" not in wide + narrow and fnmatchcase(narrow, wide))
