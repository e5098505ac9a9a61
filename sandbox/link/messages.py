"""What the daemon asks of a guest and hears back, where the public contract has no model for it."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from pinfold.contract.model import Result


@dataclass(frozen=True)
class LoopbackRoute:
    """An address in the sandbox at which the guest listens, and tunnels to `to` through its relayed port `via`."""

    address: str
    port: int
    to: str
    via: int


@dataclass(frozen=True)
class Configured:
    python: str  # the guest's own interpreter
    lacks_programs: bool  # whether any of `needs` is missing


@dataclass(frozen=True)
class AgentScreen:
    """A terminal for the agent, which clients reach as that of a started process."""

    process_id: str
    rows: int
    cols: int
    env: dict[str, str]  # the client's, which the agent's own overrule
    dialogs: dict[str, str]  # the keys that the guest presses, by a text that shows at the start


@dataclass(frozen=True)
class AgentLaunch:
    generation: int  # numbers the agent's processes within a session; starting one twice has no effect
    argv: list[str]
    env: dict[str, str]
    home_files: dict[str, str]
    spool_bytes: int  # how much unacknowledged stdout the guest holds
    screen: AgentScreen | None = None


@dataclass(frozen=True)
class InstructionRules:
    """Which of the workspace's notes and skills the guest gathers for an agent, and where it puts them."""

    roots: list[str]
    read_rules: list[tuple[str, bool]]
    names: Sequence[Sequence[str]]
    notes_file: str
    shadowed_file: str | None
    skills_folder: str
    native_skills: list[str]
    hook_chars: int


@dataclass(frozen=True)
class AgentExit:
    code: int  # negative after a signal
    stderr: str  # its end


class LimitFacts(Result):
    """What the guest has seen of the sandbox's resource limits."""

    disk_full: bool = False
    oom_kills: int = Field(default=0, ge=0, lt=2**53)
    busy: bool = False
    agent_pid: int | None = None
    agent_out_of_memory: bool = False
