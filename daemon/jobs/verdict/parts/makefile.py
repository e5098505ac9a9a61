"""Reads a Makefile's rules, and puts back those that run a check. How the program is built stays the patch's."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from pinfold.daemon.jobs.verdict.parts.spans import Span, swap

_LINE = r"(?:\\\r?\n|[^\n])*"
_STATEMENT = re.compile(
    r"^ *(?:(?P<export>export +)?(?:override +)?(?:"
    r"define +(?P<macro>\S+)(?s:.*?)(?:^endef|\Z)"
    rf"|(?P<variable>[\w.-]+)[ \t]*[:+?!]{{0,2}}=(?P<value>{_LINE}))"
    rf"|(?P<directive>[-s]?include|export|unexport|\$\(eval)[ \t]+(?P<subject>{_LINE})"
    rf"|(?P<targets>[^\s:=#][^:=#\n]*)::?(?!=)(?P<needs>{_LINE})"
    rf"(?P<recipe>(?:(?:\n(?:#.*|\r?|(?:ifn?eq|ifn?def|else|endif)\b.*)(?=\n))*\n\t{_LINE})*))",
    re.M,
)
_REFERENCE = re.compile(r"(?<!\$)\$[({]([\w.-]+)[)}]")
_COMPILES = re.compile(r"\s*@?(?:\$[({](?:CC|CXX|LD|AR)[)}]|cc|gcc|g\+\+|c\+\+|clang\+*|javac|rustc)\s[^;&|]*(?:&&|$)")
_STEERING = {
    *("SHELL", ".SHELLFLAGS", "MAKEFLAGS", "GNUMAKEFLAGS", "MAKE", ".RECIPEPREFIX", ".DEFAULT_GOAL", "PATH"),
    *(".IGNORE", ".ONESHELL", ".PHONY", ".DEFAULT"),
}
_MAX_EXPANDED_CHARS = 20_000


@dataclass
class Rule:
    needs: list[str]
    recipe: list[str]


class Makefile:
    """Conditionals are not evaluated: every branch counts."""

    def __init__(self, text: str) -> None:
        found = list(_STATEMENT.finditer(text))
        self.variables = {each["variable"]: each["value"].strip() for each in found if each["variable"]}
        self.includes = [
            name
            for each in found
            if (each["directive"] or "").endswith("include")
            for name in self.expanded(each["subject"]).split()
        ]
        self.rules: dict[str, Rule] = {}
        for each in found:
            for target in self.expanded(each["targets"] or "").split():
                rule, own = self.rules.setdefault(target, Rule([], [])), _rule_of(each)
                rule.needs += self.expanded(" ".join(own.needs)).split()
                rule.recipe += own.recipe

    @property
    def default_goal(self) -> str:
        first = next((name for name in self.rules if not name.startswith(".") and "%" not in name), "")
        return self.variables.get(".DEFAULT_GOAL", first)

    def expanded(self, text: str) -> str:
        known = {"MAKE": "make", **self.variables}
        for _ in range(4):
            text = _REFERENCE.sub(lambda found: known.get(found[1], found[0]), text)[:_MAX_EXPANDED_CHARS]
        return text

    def commands_of(self, target: str) -> list[str]:
        """As the shell gets them."""
        return [self.expanded(line).lstrip("@+- \t").replace("$$", "$") for line in self.rules[target].recipe]


def rules_put_back(start: str, patched: str, checks: Collection[str], builds: Collection[str]) -> str:
    """`checks` are the targets that judge the program, and `builds` the goals that only make it."""
    old = Makefile(start)
    lines = [line for target in checks if target in old.rules for line in _steps(old.rules[target])]
    variables = set(_REFERENCE.findall(" ".join(lines)))
    for _ in range(4):
        variables.update(_REFERENCE.findall(" ".join(old.variables.get(name, "") for name in variables)))
    guarded = {*checks, *builds, *_STEERING}

    def find(text: str) -> Iterator[Span]:
        for found in _STATEMENT.finditer(text):
            variable, targets = found["variable"] or found["macro"], old.expanded(found["targets"] or "").split()
            if found["directive"] or found["export"] or variable in variables | _STEERING or guarded & {*targets}:
                yield Span(variable or found["directive"] or " ".join(targets), *found.span())

    def is_alike(before: str, after: str) -> bool:
        was, now = (_STATEMENT.match(text) for text in (before, after))
        if before == after or not (was and now and was["targets"] and now["targets"]):
            return before == after
        first, second = _rule_of(was), _rule_of(now)
        if not {*first.needs} <= {*second.needs} or "=" in "".join(second.needs):
            return False
        if {*old.expanded(was["targets"]).split()} <= {*builds}:
            return _programs(first) <= _programs(second) and _excuses(second) <= _excuses(first)
        return _steps(first) == _steps(second)

    return swap(start, patched, find, is_alike=is_alike)


def _rule_of(statement: re.Match[str]) -> Rule:
    needs, _, inline = re.sub(r"\\\r?\n", " ", statement["needs"]).partition("#")[0].partition(";")
    lines = re.sub(r"\\\r?\n", " ", statement["recipe"]).split("\n")
    recipe = [inline, *(line for line in lines if line.startswith("\t"))]
    return Rule(needs.split(), [line.strip() for line in recipe if line.strip()])


def _steps(rule: Rule) -> list[str]:
    """Its recipe without the compiler's arguments, where a real fix may lie."""
    return [f"cc {line[found.end() :]}" if (found := _COMPILES.match(line)) else line for line in rule.recipe]


def _programs(rule: Rule) -> set[str]:
    return {step.split()[0] for step in _steps(rule)}


def _excuses(rule: Rule) -> int:
    """How often it lets a failure pass."""
    return sum(len(re.findall(r"^@?-|\|\||;", line)) for line in rule.recipe)
