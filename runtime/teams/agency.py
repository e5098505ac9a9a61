"""Who is in a team."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from pinfold.runtime.agents import Agent, Capability, Judgment, Mission, Persona, Role
from pinfold.runtime.checks import require_count
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.run import RunnerProtocol
from pinfold.runtime.teams.events import SYSTEM
from pinfold.runtime.teams.transport import Transport
from pinfold.runtime.tools import Tool

_GUIDANCE = (
    "Send at most two messages in a turn, then end it: an answer starts your next turn. Send no thanks or "
    "acknowledgements."
)
_LEADS_REPLY = "Teammates see only what you send with these tools. Your last reply is the team's answer."
_MEMBERS_REPLY = "Your reply goes to the teammate who asked you, unless you have sent them a message in that turn."


@dataclass(frozen=True)
class AgentSpec:
    role: str
    instructions: str = ""
    _: KW_ONLY
    is_coordinator: bool = False
    persona: Persona | None = None
    judgment: Judgment | None = None
    capabilities: Sequence[Capability] = ()
    tools: Sequence[Tool] = ()
    model: str | None = None
    max_turns: int = 10
    max_iterations: int | None = None
    """Model calls in a turn. None leaves it to the runner."""
    runner: RunnerProtocol | None = None
    """In place of the team's."""

    def __post_init__(self) -> None:
        require_name(self.role, "a role")
        if self.role == SYSTEM:
            raise ConfigError(f"injected messages come from the role {SYSTEM!r}; give the member another")
        require_count(self.max_turns, f"{self.role}'s max_turns")
        if self.max_iterations is not None:
            require_count(self.max_iterations, f"{self.role}'s max_iterations")
        if not isinstance(self.capabilities, list | tuple) or not isinstance(self.tools, list | tuple):
            raise ConfigError(f"{self.role}'s capabilities and tools must be lists")


@dataclass(frozen=True)
class Agency:
    name: str
    agents: Sequence[AgentSpec]
    _: KW_ONLY
    description: str = ""
    transport: Transport | None = None
    """None gives each run an InProcessTransport."""

    def __post_init__(self) -> None:
        require_name(self.name, "an agency's name")
        if not isinstance(self.agents, list | tuple) or not all(isinstance(each, AgentSpec) for each in self.agents):
            raise ConfigError(f"{self.name}'s agents must be a list of AgentSpec")
        object.__setattr__(self, "agents", tuple(self.agents))
        for role, count in Counter(self.roles).items():
            if count > 1:
                raise ConfigError(f"{self.name} has {count} members with the role {role!r}; rename one")
        if (count := sum(bool(each.is_coordinator) for each in self.agents)) != 1:
            raise ConfigError(f"{self.name} needs exactly one member with is_coordinator=True, and has {count}")

    @property
    def roles(self) -> list[str]:
        return [each.role for each in self.agents]

    @property
    def coordinator(self) -> AgentSpec:
        return next(each for each in self.agents if each.is_coordinator)


def member_agent(agency: Agency, spec: AgentSpec, messaging: Sequence[Tool]) -> Agent:
    guidance = f"{_LEADS_REPLY if spec.is_coordinator else _MEMBERS_REPLY} {_GUIDANCE}"
    role = Role(
        spec.role,
        spec.persona or Persona(f"You are the {spec.role} in a team of agents."),
        judgments=[spec.judgment] if spec.judgment else [],
        capabilities=[*spec.capabilities, Capability("Messaging", tools=messaging, guidance=guidance)],
    )
    lead = "You coordinate it." if spec.is_coordinator else f"Its coordinator is {agency.coordinator.role}."
    mission = Mission(f"Do the work of {spec.role} in the team {agency.name}. {lead} {agency.description}".strip())
    return Agent(spec.role, spec.instructions, tools=spec.tools, role=role, mission=mission, model=spec.model)


def require_name(name: object, what: str) -> None:
    if not isinstance(name, str) or not name.strip():
        raise ConfigError(f"{what} must be text that is not blank, not {name!r}")
