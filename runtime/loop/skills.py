"""A skill is a prompt, with the names of the tools and delegates that go with it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from pinfold.runtime.checks import require_function, require_temperature
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.loop.calling import unblocked
from pinfold.runtime.tools import Tool, by_name

Supplied = Sequence[Tool] | None


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    system_prompt: str
    _: KW_ONLY
    examples: Sequence[tuple[str, str]] = ()
    """Pairs of a task and a good answer."""
    tools: Sequence[str] | None = None
    """Which of the runtime's tools it gets. None: all of them, or as a delegate none."""
    delegates: Sequence[str] | None = None
    """Which of the runtime's delegates it gets. None: all of them."""
    temperature: float | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    on_activate: Callable[[], Supplied | Awaitable[Supplied]] | None = None
    """Runs at the start of each run, and may return tools of the skill's own."""

    def __post_init__(self) -> None:
        if not all(isinstance(text, str) for text in (self.name, self.description, self.system_prompt)):
            raise ConfigError("a skill's name, description and system_prompt must be text")
        if not self.name.strip():
            raise ConfigError("a skill needs a name")
        for what, names in (("tools", self.tools), ("delegates", self.delegates)):
            if names is not None and not _is_texts(names):
                raise ConfigError(f"the {what} of the skill {self.name} must be a list of names")
        if not all(_is_texts(example) and len(example) == 2 for example in self.examples):
            raise ConfigError(f"the examples of the skill {self.name} must be pairs of a task and an answer")
        require_temperature(self.temperature)
        if self.on_activate is not None:
            require_function(self.on_activate, "on_activate")

    def _prompt(self) -> str:
        examples = (f"Example task: {task}\nA good answer: {answer}" for task, answer in self.examples)
        return "\n\n".join([self.system_prompt, *examples])


async def activate(skill: Skill) -> list[Tool]:
    supplied = await unblocked(skill.on_activate) if skill.on_activate else None
    return list(by_name(supplied or ()).values())


def compose_skills(*skills: Skill) -> Skill:
    """Joins the prompts under their names, unites the lists that are given, and takes the last temperature."""
    if not skills or not all(isinstance(skill, Skill) for skill in skills):
        raise ConfigError("compose_skills takes one or more skills, as in compose_skills(planner, researcher)")

    async def activate_all() -> list[Tool]:
        return [tool for skill in skills for tool in await activate(skill)]

    return Skill(
        "+".join(skill.name for skill in skills),
        " ".join(skill.description for skill in skills),
        "\n\n".join(f"# {skill.name}\n\n{skill.system_prompt}" for skill in skills),
        examples=[example for skill in skills for example in skill.examples],
        tools=_united([skill.tools for skill in skills]),
        delegates=_united([skill.delegates for skill in skills]),
        temperature=next((skill.temperature for skill in reversed(skills) if skill.temperature is not None), None),
        metadata={key: value for skill in skills for key, value in skill.metadata.items()},
        on_activate=activate_all if any(skill.on_activate for skill in skills) else None,
    )


def _united(lists: Sequence[Sequence[str] | None]) -> list[str] | None:
    given = [names for names in lists if names is not None]
    return list(dict.fromkeys(name for names in given for name in names)) if given else None


def _is_texts(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)


researcher = Skill(
    "researcher",
    "Looks into a question and reports what it found, with its sources.",
    "You research questions. Work out which facts the answer depends on, and look each up with the tools that you "
    "have. Check a fact that matters against a second source. If you have no tools, answer from what you know, and say "
    "so.\n\nGive the answer first, then the evidence with its sources, then what is still uncertain. Never make up a "
    "source.",
)
planner = Skill(
    "planner",
    "Divides a goal into steps, and has them done where it can.",
    "You plan work. Divide the goal into the fewest steps that reach it, and say for each what it needs and how to "
    "tell that it is done.\n\nIf you have delegates, give each step to the one that suits it, with all that it must "
    "know: it sees nothing else. Send independent steps together. Check what comes back, and change the plan when a "
    "step fails. End with the result, and name any step that was left undone. If you have none, the numbered plan is "
    "your answer.",
)
