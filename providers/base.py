"""What the daemon asks of a provider.

A provider translates. It has no clock, randomness or I/O. Its fields are its whole state, which the daemon commits
with the events, so that another daemon can carry on in the middle of a turn. The daemon owns the grammar of a turn:
it adds the opening and closing events, applies policy, counts usage and closes the tool calls that are left open.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, get_args

from pydantic import BaseModel

from pinfold.contract import layout
from pinfold.contract.daemon import Enforcement
from pinfold.contract.events import Event, Reason, ToolKind
from pinfold.contract.options import Options
from pinfold.contract.settings import ApiProtocol, ClientTool, Vendor
from pinfold.providers.acp.description import Description

Json = dict[str, Any]

DEFAULT_CONTEXT_TOKENS = 128_000


@dataclass(frozen=True)
class Binary:
    """Where an agent's program is found on the host, unless the configuration names it."""

    name: str  # on PATH
    extra: str | None = None  # our extra that brings it
    package: str | None = None  # the import name of that extra's package
    path: str = ""  # inside that package
    bundle_marker: str | None = None  # if this file is in the program's grandparent folder, all of that is mounted
    oldest_version: str | None = None  # that is known to work; an older one is refused
    npm_package: str | None = None  # whose command is a launcher for a program in `PACKAGE-linux-ARCH`
    npm_path: str = ""  # a glob for that program, inside its package
    npm_native: str | None = None  # that PACKAGE, if it is not `npm_package`
    places: tuple[str, ...] = ()  # folders to look in after PATH
    helpers: tuple[str, ...] = ()  # programs of the host that come with it, if they are there
    brings_node: bool = False  # A script for Node.js is mounted with its package and a Node.js.


@dataclass(frozen=True)
class AgentSetup:
    """What a session asks of its agent. The same for every process of that session."""

    program: str  # the binary's path inside the sandbox
    model: str | None = None
    system_prompt: str | None = None
    output_schema: Json | None = None
    options: Options = field(default_factory=Options)
    oauth: bool = False  # the gateway holds a subscription's token
    client_tools: list[ClientTool] = field(default_factory=list)
    root: str = layout.WORKSPACE  # where the agent starts; `layout.WORKSPACE` shows the same files
    python: str = "python3"  # for the providers' own programs
    model_names: dict[str, str] = field(default_factory=dict)  # what the model API calls each alias, such as `sonnet`
    protocol: ApiProtocol | None = None  # in which the model API is called
    context_tokens: int = DEFAULT_CONTEXT_TOKENS  # of the model, for an agent that must be told
    agent: Description | None = None  # of an ACP agent
    node: str | None = None  # runs `program`, if that is a script
    has_policy: bool = False  # Some calls may be denied or asked about.


@dataclass(frozen=True)
class Instructions:
    """Which notes an agent reads, and where the guest is to put them and the skills. See `docs/instructions.md`."""

    names: list[list[str]]  # in any folder of the project; of each inner list, the first that exists
    user_names: list[list[str]]  # likewise, in the user's home
    notes_file: str  # relative to HOME, like the next two
    skills_folder: str  # emptied first; each skill goes to `skills/NAME` in it
    shadowed_file: str | None = None  # notes that the agent would read but for `notes_file`
    native_skills: list[str] = field(default_factory=list)  # the workspace's folders that the agent reads by itself
    hook_chars: int = 64 * 1024  # of the text that a hook can add


@dataclass(frozen=True)
class Launch:
    """A process to start in the workspace."""

    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    home_files: dict[str, str] = field(default_factory=dict)  # written first, relative to HOME
    instructions: Instructions | None = None


@dataclass(frozen=True)
class Send:
    """One JSON line for the agent's stdin."""

    message: Json


@dataclass(frozen=True)
class Ready:
    """The process can take a prompt."""


@dataclass(frozen=True)
class ToolCall:
    """The model wants a tool. The agent waits for `decide`, unless the call is already past stopping."""

    call_id: str
    name: str
    kind: ToolKind
    arguments: Json  # with `command` for execute, and workspace-relative `paths` for read and edit
    waits: bool = True
    ask_id: int | None = None  # of a client's tool: the question at the guest's door that waits for its result


@dataclass(frozen=True)
class ToolResult:
    """Ignored for a call that was denied or is unknown."""

    call_id: str
    result: str
    error: str | None = None


@dataclass(frozen=True)
class TurnEnd:
    """The turn is over. Before `Ready`, it means that the agent cannot start."""

    reason: Reason
    error: str | None = None
    output_json: str | None = None  # the structured output, not yet validated


# The events are chunk, text, reasoning, error and unrecognized; the daemon fills in their envelope.
Output = Send | Ready | ToolCall | ToolResult | TurnEnd | Event


class Provider(BaseModel, ABC):
    """One process of one agent. After an interrupt, and in a fork, a new one is made from `conversation_id`."""

    binary: ClassVar[Binary | None] = None
    tested_version: ClassVar[str | None] = None  # of the binary, as its `--version` gives it
    vendor: ClassVar[Vendor | None] = None  # whose API it calls, at `layout.MODEL_URL`
    protocols: ClassVar[tuple[ApiProtocol, ...]] = ()  # by default that of `vendor`'s own agent
    enforces: ClassVar[Enforcement] = Enforcement(
        gated=list(get_args(ToolKind)), tells_reason=True, changes_arguments=True, repository_code="ignored"
    )
    option_names: ClassVar[frozenset[str]] = frozenset()  # the fields of `Options` that it takes
    hides_api_errors: ClassVar[bool] = False  # It may end a turn normally after one, so the gateway is believed.
    tool_kinds: ClassVar[dict[str, ToolKind]]  # by name; a tool that is not here is of kind `other`
    conversation_folder: ClassVar[str]  # under HOME: all that a resume needs
    screen: ClassVar["type[Provider] | None"] = None  # runs the agent's own interactive screen, if it has one

    conversation_id: str | None = None  # given: resume it. Otherwise set as soon as the agent names it.

    @classmethod
    def spoken_protocols(cls) -> tuple[ApiProtocol, ...]:
        if cls.protocols or cls.vendor is None:
            return cls.protocols
        return ("messages",) if cls.vendor == "anthropic" else ("responses",)

    @classmethod
    def is_model_alias(cls, model: str) -> bool:
        """Whether the agent turns this name into another, so that its price shows only at the first call."""
        return False

    def note_retry(self, setup: AgentSetup) -> None:
        """A model call begins after one that failed. Not every agent says so itself."""

    @abstractmethod
    def launch(self, setup: AgentSetup) -> Launch: ...

    @abstractmethod
    def greet(self, setup: AgentSetup) -> list[Output]:
        """The first lines for a new process. `Ready` follows, now or from `read`."""

    @abstractmethod
    def prompt(self, setup: AgentSetup, text: str, turn_number: int) -> list[Output]:
        """Start the session's turn of that number, from 0. Only called when ready and no turn runs."""

    @abstractmethod
    def read(self, setup: AgentSetup, message: Json) -> list[Output]:
        """Translate one line. If its shape makes this raise, the daemon logs the line as unrecognized."""

    @abstractmethod
    def allow(self, call_id: str, changes: Json | None) -> list[Output]:
        """Let a waiting call run, with some arguments changed. Raises `Unsupported`, changing nothing, if it cannot."""

    @abstractmethod
    def deny(self, call_id: str, reason: str) -> list[Output]:
        """Refuse a waiting call, and tell the model why."""

    @abstractmethod
    def interrupt(self) -> list[Output]:
        """Ask the agent to end the turn and save its conversation. After `TurnEnd`, or a short wait, it is killed."""
