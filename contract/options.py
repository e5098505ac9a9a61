"""Settings that only some providers take."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from pinfold.contract.model import OsText, Params
from pinfold.contract.settings import Environment

_ACTIONS = ("say", "think", "run", "write", "sleep", "chunks", "raw", "fail", "exit")
_BELONGS_TO = {"content": "write", "per_second": "chunks", "stream": "raw"}


class MockStep(Params):
    """One step of a mock's turn."""

    say: str | None = None
    think: str | None = None
    run: OsText | None = None
    """A tool call named `shell`."""
    write: OsText | None = None
    """An edit tool call that writes `content` to this path."""
    content: str | None = None
    sleep: float | None = Field(default=None, ge=0, le=10**8)
    """Seconds."""
    chunks: int | None = Field(default=None, ge=0)
    """Stream this many chunks; the delta of chunk n is `"n "`, from 0."""
    per_second: float | None = Field(default=None, gt=0)
    raw: str | None = None
    """Print this line as it is."""
    stream: Literal["stdout", "stderr"] | None = None
    fail: str | None = None
    """Fail the turn."""
    exit: int | None = Field(default=None, ge=0, le=255)
    """End the process, and so the session, as `crashed`."""

    @model_validator(mode="after")
    def _check_one_action(self) -> Self:
        if sum(getattr(self, action) is not None for action in _ACTIONS) != 1:
            raise ValueError(f"a step needs exactly one of: {', '.join(_ACTIONS)}")
        for detail, action in _BELONGS_TO.items():
            if getattr(self, detail) is not None and getattr(self, action) is None:
                raise ValueError(f"'{type(self).model_fields[detail].alias}' goes only with '{action}'")
        return self


class McpServer(Params):
    """An MCP server that the agent starts inside the sandbox."""

    type: Literal["stdio"] = "stdio"
    command: OsText = Field(min_length=1)
    args: list[OsText] = []
    env: Environment = {}


class Options(Params):
    """An option that the session's kind does not take is refused."""

    trust_workspace: bool = False
    """Let the repository's own hooks, settings and MCP servers run."""
    user_instructions: bool = False
    """Also give the agent the notes, rules and skills in the home of the daemon's user."""
    mcp_servers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,48}$")], McpServer] = {}
    """By name. `daemon.info` says which agents take them."""
    script: list[list[MockStep]] = []
    """`mock`: a list of turns, each a list of steps."""

    @field_validator("mcp_servers", mode="before")
    @classmethod
    def _check_names_first(cls, servers: object) -> object:
        # pydantic copies a name into the error for each bad value under it, so a long one could exhaust memory.
        if isinstance(servers, dict) and any(len(str(name)) > 48 for name in servers):
            raise ValueError("a server's name may have 48 characters")
        return servers
