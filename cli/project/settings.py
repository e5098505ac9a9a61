"""The keys of `pinfold.toml`, and which of them need approval."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from pinfold.contract.model import OsText, Params, TimeLimit
from pinfold.contract.options import McpServer
from pinfold.contract.settings import Cap, Policy

DEFAULT_RETRIES = 2

_Text = Annotated[OsText, Field(pattern=r"\S")]
_Texts = Annotated[list[_Text], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Settings(Params):
    """Each key is named after a flag of `pinfold run`."""

    check: _Text | None = None
    protect: _Texts = []
    may_change: _Texts = []
    include: _Texts = []
    agent: _Texts = []
    model: dict[str, _Text] = {}
    """By agent."""
    retries: int | None = Field(default=None, ge=0)
    attempts: int | None = Field(default=None, ge=1, le=100)
    first: bool | None = None
    budget_usd: Cap | None = None
    timeout: TimeLimit | None = None
    policy: Policy | None = None
    trust_workspace: bool | None = None
    mcp_servers: dict[str, McpServer] = {}
    backend: _Text | None = None
    image: _Text | None = None
    allow_hosts: _Texts = []
    env: _Texts = []
    mounts: _Texts = []
    host_tools: bool | None = None
    setup: _Text | None = None
    setup_allow_hosts: _Texts = []
    setup_secrets: _Texts = []
    cache: bool | None = None

    @field_validator("env", mode="before")
    @classmethod
    def _read_table(cls, env: Any) -> Any:
        if not isinstance(env, dict):
            return env
        for name, value in env.items():
            if name in cls.model_fields:
                raise ValueError(f"'{name}' would be a variable, as it stands under [env]; move it above that line")
            if not isinstance(value, str):
                raise ValueError(f"the value of {name} must be text; put it in quotes")
        return [f"{name}={value}" for name, value in env.items()]


# These keys judge or restrict a job, in a sandbox that has no model. Any other key needs approval, a new one too.
_HARMLESS = ("check", "protect", "first")
_SPENDS = "decides what is spent"
_REACHES = "lets the sandbox reach these hosts"
_ISOLATES = "chooses the sandbox"
_EFFECTS = {
    "may_change": "lets a patch rewrite the tests that judge it",
    "include": "shows the agent ignored files",
    "agent": "decides which vendor gets the code",
    "policy": "replaces your rules for tool calls",
    "trust_workspace": "runs the repository's hooks and servers",
    "mcp_servers": "starts programs beside the agent",
    "allow_hosts": _REACHES,
    "setup_allow_hosts": "lets the set-up reach these hosts",
    "env": "sets the agent's variables, and takes those with no value from your shell",
    "mounts": "shows the sandbox files of this machine",
    "host_tools": "lends your toolchains, whatever your configuration says",
    "setup": "runs before the agent, outside your rules for tool calls",
    "setup_secrets": "gives the set-up secrets of your shell",
    "cache": "reuses a set-up, whatever your configuration says",
    **dict.fromkeys(("backend", "image"), _ISOLATES),
    **dict.fromkeys(("model", "retries", "attempts", "budget_usd", "timeout"), _SPENDS),
}


def needing_approval(settings: Settings) -> dict[str, str]:
    """What each such key does. One that is off, empty or zero asks for nothing, but for a lifted cap."""
    asking = [key for key, value in settings if (value or (key, value) == ("budget_usd", 0)) and key not in _HARMLESS]
    modest = {"retries": DEFAULT_RETRIES, "attempts": 1}
    return {key: _EFFECTS[key] for key in asking if key not in modest or getattr(settings, key) > modest[key]}
