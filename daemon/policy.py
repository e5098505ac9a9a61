"""Which tool calls may run."""

from fnmatch import fnmatchcase

from pinfold.contract import layout
from pinfold.contract.errors import InvalidParams
from pinfold.contract.settings import Action, Policy, Rule
from pinfold.providers.base import ToolCall

_STRICTNESS: dict[Action, int] = {"allow": 0, "ask": 1, "deny": 2}


def judge(policy: Policy, call: ToolCall) -> tuple[Action, str | None]:
    """A call on several paths gets the strictest of their verdicts."""
    return max((_first_match(policy, call, subject) for subject in _subjects(call)), key=lambda v: _STRICTNESS[v[0]])


def check_rules(policy: Policy) -> None:
    """Refuses a rule that can never apply: its author believes in a guard that is not there."""
    for number, rule in enumerate(policy.rules):
        if fault := _fault(rule, policy.rules[:number]):
            raise InvalidParams(f"'policy.rules.{number}' can never match: {fault}")


def _first_match(policy: Policy, call: ToolCall, subject: str | None) -> tuple[Action, str | None]:
    for rule in policy.rules:
        if (
            rule.tool_kind in (None, call.kind)
            and (rule.tool is None or fnmatchcase(call.name, rule.tool))
            and (rule.match is None or (subject is not None and fnmatchcase(subject, rule.match)))
        ):
            return rule.action, rule.reason
    return policy.default, None


def _subjects(call: ToolCall) -> list[str | None]:
    if call.kind == "execute":
        return [str(call.arguments.get("command", "")).strip()]
    paths = call.arguments.get("paths")
    return [str(path) for path in paths] if isinstance(paths, list) and paths else [None]


def _fault(rule: Rule, earlier: list[Rule]) -> str | None:
    if rule.match is not None:
        if rule.tool_kind in ("fetch", "delegate", "other"):
            return f"'match' looks at a command or a path, and {rule.tool_kind} calls have neither; use 'tool'"
        if rule.match != rule.match.strip():
            return "'match' begins or ends with white space; remove it"
        if rule.tool_kind in ("read", "edit") and (
            rule.match.startswith((f"{layout.WORKSPACE}/", "./")) or rule.match.endswith("/")
        ):
            return "paths are files, relative to the workspace; write it like 'src/*'"
    for number, other in enumerate(earlier):
        if (
            other.tool_kind in (None, rule.tool_kind)
            and other.tool in (None, "*", rule.tool)
            and (other.match in (None, rule.match) or (other.match == "*" and rule.match is not None))
        ):
            return f"rule {number} takes all its calls first; put the narrower rule before the wider"
    return None
