"""What a resumed run compares with its first call, so that a changed pattern is refused before any agent runs."""

from collections.abc import Iterator, Sequence
from typing import Any

from pinfold.patterns.agents import PatternAgent, matching
from pinfold.patterns.definitions import AgentConfig, Pattern, Work
from pinfold.patterns.library import find_pattern, steps_of

# Steps have entries of their own. Limits may be raised, and notes change no answer.
_LEFT_OUT: dict[str, Any] = {
    **dict.fromkeys(("steps", "author", "tags", "metadata"), True),
    "switch": {"cases"},
    "agents": {"task_timeout"},
    "execution": {"timeout"},
    "validation": {"max_retries", "retry_delay"},
}


def outline(
    pattern: Pattern, agents: Sequence[PatternAgent], patterns: Sequence[Pattern], path: str = ""
) -> Iterator[tuple[str, Any]]:
    """The definition of the pattern, of each step and of each agent that it can ask, by path."""
    yield f"{path}{pattern.name}@{pattern.version}", pattern.model_dump(exclude=_LEFT_OUT, exclude_unset=True)
    if not (pattern.steps or pattern.switch):
        yield from _agents_of(pattern, agents, path)
    for place, step in steps_of(pattern):
        name = f"{path}{step.id if pattern.steps else place[-1]}"
        yield name, step.model_dump(exclude=_LEFT_OUT, exclude_unset=True)
        if inner := find_pattern(step.pattern or "", patterns):
            yield from outline(inner, agents, patterns, f"{name}/")
        else:
            yield from _agents_of(step, agents, f"{name}/")


def _agents_of(work: Work, agents: Sequence[PatternAgent], path: str) -> Iterator[tuple[str, Any]]:
    for agent in matching(work.agents or AgentConfig(), agents):
        yield path + agent.name, [sorted(agent.capabilities), agent._definition()]
