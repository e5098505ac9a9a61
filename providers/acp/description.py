"""An ACP agent as data: a file of `agents/`, or a table under `[agents]` in the configuration. See `docs/agents.md`."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from pinfold.contract import layout
from pinfold.contract.events import ToolKind
from pinfold.contract.model import OsText, Params, suggest
from pinfold.contract.settings import ApiProtocol

# What `launch.py` gives a value to.
PLACEHOLDERS = (
    *("model", "url", "key", "context_tokens", "output_tokens"),
    *("home", "workspace", "programs", "trusted", "gate_hook", "notes_hook"),
)
_PLACEHOLDER = re.compile(r"\$\{([a-z_]+)\}")


def _check_inside(path: str) -> str:
    if {"", ".", ".."} & set(path.split("/")):
        raise ValueError("must be a relative path with no '..', such as '.agent/settings.json'")
    return path


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is no regular expression: {error}") from None
    return pattern


def _check_port(port: int) -> int:
    if port in (own := layout.OWN_PORTS):
        raise ValueError(f"Pinfold uses the ports {own[0]} to {own[-1]} in a sandbox; choose another")
    return port


_Inside = Annotated[OsText, AfterValidator(_check_inside)]
_Pattern = Annotated[str, AfterValidator(_check_pattern)]


class Service(Params):
    """The same program, started first with other arguments, for an agent whose ACP command is only a bridge."""

    args: list[OsText]
    port: Annotated[int, Field(ge=1, le=65535), AfterValidator(_check_port)]
    """On the sandbox's loopback."""
    ready_path: str = Field(default="/", pattern=r"^/[!-~]*$")
    """The agent starts once a GET of this is answered with 200."""


class Description(Params):
    """A stored format, since each session keeps the description that it started with."""

    # Its program.
    program: OsText = Field(min_length=1)
    """A name on `PATH`, or a path."""
    npm_package: str | None = None
    npm_native: str | None = None
    """For a launcher: the package `NAME-linux-ARCH` has the real program, in `bin/`."""
    places: list[OsText] = []
    """Folders where its installer puts it, which the daemon's `PATH` may lack."""
    helpers: list[Annotated[str, Field(pattern=r"^\w[\w.-]*$")]] = []
    """Programs of the host that its tools run."""
    tested_version: str | None = None
    oldest_version: Annotated[str, Field(pattern=r"^[0-9]+(\.[0-9]+)*$")] | None = None

    # How it is started, and pointed at the gateway.
    protocols: list[ApiProtocol] = Field(min_length=1)
    """The first decides whose API it calls by default."""
    values: dict[Literal[ApiProtocol, "trusted", "untrusted"], dict[str, JsonValue]] = {}
    """More placeholders, by the protocol in use and by whether the workspace is trusted."""
    args: list[OsText] = []
    env: dict[Annotated[OsText, Field(pattern="^[^=]+$")], OsText] = {}
    files: dict[_Inside, JsonValue] = {}
    """Written under HOME before each start: text as it is, and anything else as JSON."""
    service: Service | None = None
    start_seconds: int = Field(default=120, ge=1, le=86400)
    """How long it may take to be ready for a prompt."""
    notes_file: _Inside | None = None
    """Under HOME, for the repository's notes. Without it the agent finds them by itself."""
    own_notes: list[_Inside] = []
    """Its own names for notes, which come after `AGENTS.md`."""
    system_prompt_file: _Inside | None = None
    """Under HOME. Without it the system prompt goes before each process's first prompt."""
    skills_folder: _Inside = ".pinfold/local"
    """Under HOME. It is emptied, and each skill goes to `skills/NAME` in it."""
    mcp_prefix: str | None = None
    """How it names an MCP server's tools, as in `${server}_`. Without it, it is given no servers."""
    mcp_needs_trust: bool = False
    """It starts no MCP server in a workspace that it does not trust."""

    # Its conversation.
    conversation: _Inside
    """The folder under HOME that has all that a resume needs."""
    scratch: list[_Inside] = []
    """Folders under HOME that are removed before each start, such as one with the locks of a dead process."""
    resume: Literal["auto", "load"] = "auto"
    """`load` is for an agent that offers `session/resume` and cannot keep its word."""
    continues_replies: bool = False
    """After a reply breaks off, it asks the model for the rest, and not for a new one."""
    own_messages: _Pattern | None = None
    """Matches the start of a message that is the program's own, and not the model's."""

    # Its tool calls.
    gate: Literal["hook", "permission", "none"] = "none"
    """`hook`: it runs `${gate_hook}` before every call. `permission`: it asks over ACP before the calls in `asks`."""
    asks: list[ToolKind] = []
    changes_arguments: bool = False
    """It takes `updatedInput` from the hook."""
    tools: dict[str, str] = {}
    """For each of its tools, the name of Claude Code's like it, so that one policy serves all agents."""

    # The repository.
    repository_code: dict[_Inside, _Pattern] | None = None
    """Globs of the files that make it run code even when untrusted, each with a pattern for their content.

    Empty: there are none. Left out: nobody knows, so it runs only in a trusted workspace.
    """
    rewrites: list[_Inside] = []
    """Files of the workspace that it changes as it starts. They are put back."""

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if bool(self.asks) != (self.gate == "permission"):
            raise ValueError("""'asks' goes with gate = "permission", and lists the kinds of call that always ask""")
        if self.changes_arguments and self.gate != "hook":
            raise ValueError("""'changes_arguments' needs gate = "hook": an answer over ACP carries no arguments""")
        used = set(
            _PLACEHOLDER.findall(json.dumps([self.args, self.env, self.files, self.service and self.service.args]))
        )
        for protocol in self.protocols:
            for trusted in (False, True):
                known = [*PLACEHOLDERS, *self.values_for(protocol, trusted)]
                if unknown := used - set(known):
                    raise ValueError(f"${{{min(unknown)}}} has no value; {suggest(min(unknown), known)}")
        if "url" not in used:
            raise ValueError("nothing points it at the gateway; use ${url} in 'args', 'env' or 'files'")
        if self.gate == "hook" and "gate_hook" not in used:
            raise ValueError("""gate = "hook" needs ${gate_hook} in 'args', 'env' or 'files'""")
        return self

    def values_for(self, protocol: ApiProtocol, trusted: bool) -> dict[str, JsonValue]:
        return {**self.values.get(protocol, {}), **self.values.get("trusted" if trusted else "untrusted", {})}


def filled(template: Any, values: Mapping[str, object]) -> Any:
    """With each `${name}` replaced. A string that is one placeholder takes that value's type."""
    if isinstance(template, dict):
        return {filled_text(key, values): filled(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [filled(item, values) for item in template]
    if isinstance(template, str):
        return values[whole[1]] if (whole := _PLACEHOLDER.fullmatch(template)) else filled_text(template, values)
    return template


def filled_text(template: str, values: Mapping[str, object]) -> str:
    return _PLACEHOLDER.sub(lambda found: as_text(values[found[1]]), template)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
