"""The groups of settings as Python callers write them, so that a type checker finds a mistyped key.

Each has the fields of its model in settings.py or options.py, which says what they mean and checks their values.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, Required, TypedDict

from pinfold.contract.events import ToolKind
from pinfold.contract.settings import Action, ModelAlias

Duration = float | str
"""Seconds, or text such as `10m`."""
Size = int | str
"""Megabytes, or text such as `4g`."""


class ModelApiDict(TypedDict, total=False):
    name: str | None
    base_url: str | None
    api_key: str | None
    auth_token: str | None
    oauth_token: str | None
    headers: Mapping[str, str] | None
    models: Mapping[ModelAlias, str] | None


class WorkspaceDict(TypedDict, total=False):
    mode: Literal["copy", "direct"]
    ref: str | None
    include: Sequence[str]


class MountDict(TypedDict, total=False):
    source: Required[str]
    target: str | None


class SandboxDict(TypedDict, total=False):
    backend: str | None
    image: str | None
    runtime: str | None
    memory_mb: Size | None
    cpus: float | None
    pids: int | None
    disk_mb: Size | None
    allow_hosts: Sequence[str] | None
    env: Mapping[str, str] | None
    mounts: Sequence[MountDict | str] | None
    setup: str | None
    setup_allow_hosts: Sequence[str] | None
    setup_secrets: Mapping[str, str] | None
    setup_cache: bool | None
    host_tools: bool | Mapping[str, str] | None


class RuleDict(TypedDict, total=False):
    action: Required[Action]
    tool: str | None
    tool_kind: ToolKind | None
    match: str | None
    reason: str | None


class PolicyDict(TypedDict, total=False):
    default: Action
    rules: Sequence[RuleDict]
    ask_before: Sequence[ToolKind]
    approval_timeout: Duration
    calls_per_minute: int | None


class PoolDict(TypedDict):
    name: str
    usd: float
    strict: NotRequired[bool]


class BudgetDict(TypedDict, total=False):
    usd: float | Literal["none"] | None
    tokens: int | None
    timeout: Duration | None
    stall: Duration | None
    pool: PoolDict | None


class ClientToolDict(TypedDict, total=False):
    name: Required[str]
    description: str
    input_schema: Mapping[str, Any]


class MockStepDict(TypedDict, total=False):
    say: str | None
    think: str | None
    run: str | None
    write: str | None
    content: str | None
    sleep: float | None
    chunks: int | None
    per_second: float | None
    raw: str | None
    stream: Literal["stdout", "stderr"] | None
    fail: str | None
    exit: int | None


class McpServerDict(TypedDict, total=False):
    type: Literal["stdio"]
    command: Required[str]
    args: Sequence[str]
    env: Mapping[str, str]


class OptionsDict(TypedDict, total=False):
    trust_workspace: bool
    user_instructions: bool
    mcp_servers: Mapping[str, McpServerDict]
    script: Sequence[Sequence[MockStepDict]]
