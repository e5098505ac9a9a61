"""Parameters and results of `daemon.*`."""

from typing import Any

from pydantic import Field

from pinfold.contract.model import Params, Result, Seconds


class BackendInfo(Result):
    """Whether sessions can start on a backend."""

    name: str
    available: bool
    detail: str
    """What was found, or what is missing and its cure."""
    version: str | None = None
    """Of the engine, cluster or program that it drives, if that is known."""


class Enforcement(Result):
    """What an agent can be held to. A session that asks for more is refused."""

    gated: list[str]
    """The kinds of tool call that wait for the policy."""
    tells_reason: bool
    """The model is told why a call was denied, and its turn goes on."""
    changes_arguments: bool
    """An approval may change a call's arguments."""
    repository_code: str
    """Without `trustWorkspace`, a repository's hooks and plugins are `ignored`, or a repository that has any is
    `refused`, or the agent `needs_trust` to run at all."""
    mcp_needs_trust: bool = False
    """It takes `mcpServers` and `clientTools` only with `trustWorkspace`."""


class ProviderInfo(Result):
    """Whether an agent's binary is there."""

    name: str
    available: bool
    detail: str
    """What was found, or what is missing and its cure."""
    has_key: bool
    """The daemon has a key of its own for it."""
    vendor: str | None = None
    """The model API that it calls by default, such as `anthropic` or `openai`. Null if it needs no model."""
    protocols: list[str] = []
    """Those of `messages`, `responses` and `chat` in which it can call a model."""
    options: list[str] = []
    """The fields of `options` that it takes."""
    enforces: Enforcement | None = None
    version: str | None = None
    """Of a script for Node.js, which may not run on the first `node` in `PATH`."""


class InfoParams(Params):
    backends: bool = True
    """False leaves them out, which spares the time of trying each."""


class DaemonInfo(Result):
    version: str
    protocol: int
    pid: int
    backends: list[BackendInfo]
    providers: list[ProviderInfo]
    limits: dict[str, int]


class Spend(Result):
    """Of the sessions that are still stored."""

    cost_usd: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    unpriced_sessions: int = 0
    """They used a model with no known price, so `costUsd` is too low."""


class PoolStatus(Result):
    """A cap that sessions share."""

    name: str
    usd: float
    spent_usd: float


class DiskUse(Result):
    """Space taken in the state folder."""

    database_bytes: int
    sessions_bytes: int
    """Workspaces, snapshots and patches."""
    cache_bytes: int = 0
    """Unpacked starting files and saved set-ups, which can be made again."""
    complete: bool
    """False when a folder was closed to the daemon, too deep, or too large to count in time."""
    free_bytes: int


class DaemonStatus(Result):
    version: str
    pid: int
    uptime: Seconds = Field(alias="uptimeMs")
    state_dir: str
    store_healthy: bool
    store_error: str | None
    """Cause and cure. Sessions, spend and pools are empty while the database cannot be read."""
    sessions: dict[str, int]
    """How many are in each state."""
    spend: Spend
    spend_last_day: Spend
    """In the last 24 hours."""
    pools: list[PoolStatus]
    disk: DiskUse


class StopDaemonParams(Params):
    all: bool = False
    """End every session first. Otherwise they run on, and the next daemon adopts them."""
    if_idle: bool = False
    """Answer `conflict`, and stay, if it has a live session or another client."""


class DaemonStopping(Result):
    pid: int
    stopped: list[str]
    """Ids of the sessions that were ended."""
    left_running: list[str]


class DaemonConfig(Result):
    path: str
    """Of the configuration file, which need not exist."""
    settings: dict[str, Any]
    """What is in force, without secrets."""
    error: str | None
    """Why the last edit was not taken; null if it was."""
    on_demand: bool = False
    """A client started this daemon because none answered. One with another configuration may replace it when idle."""


class GcParams(Params):
    dry_run: bool = False
    """Only say what would be deleted."""
    older_than: Seconds | None = Field(default=None, alias="olderThanMs", ge=0)
    """Delete the sessions that ended longer ago than this. By default the configured retention decides."""


class GcResult(Result):
    deleted: list[str]
    """Session ids."""
    thinned: list[str] = []
    """Sessions that have lost their starting files, and keep their events and patches."""
    freed_bytes: int
