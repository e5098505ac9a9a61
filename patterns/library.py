"""Finds the pattern that a step names."""

import re
from collections.abc import Iterator, Sequence

from pinfold.patterns.definitions import Pattern, PatternStep
from pinfold.patterns.findings import Path


def find_pattern(reference: str, patterns: Sequence[Pattern]) -> Pattern | None:
    """The highest version that fits `name` or `name@1.x`."""
    name, _, pin = reference.partition("@")

    def fits(pattern: Pattern) -> bool:
        parts = zip(pin.split(".", 2), pattern.version.split(".", 2), strict=False)
        return pattern.name == name and all(wanted in ("", "x", "*", part) for wanted, part in parts)

    def rank(pattern: Pattern) -> tuple[list[int], bool]:
        return [int(number) for number in re.findall(r"\d{1,18}", pattern.version)[:3]], "-" not in pattern.version

    return max(filter(fits, patterns), key=rank, default=None)


def steps_of(pattern: Pattern) -> Iterator[tuple[Path, PatternStep]]:
    """The pattern's steps, and the cases of its switch."""
    for index, step in enumerate(pattern.steps or ()):
        yield ("steps", index), step
    for name, case in pattern.switch.cases.items() if pattern.switch else ():
        yield ("switch", "cases", name), case


def cycle_through(start: Pattern, reference: str, patterns: Sequence[Pattern]) -> list[str] | None:
    """The names on a way from that reference back to `start`."""
    pending, seen = [(reference, [str(start.name)])], set()
    while pending:
        reference, way = pending.pop()
        found = find_pattern(reference, [start, *patterns])
        if found is start:
            return [*way, str(start.name)]
        if found and id(found) not in seen:
            seen.add(id(found))
            pending += [(step.pattern, [*way, str(found.name)]) for _, step in steps_of(found) if step.pattern]
    return None
