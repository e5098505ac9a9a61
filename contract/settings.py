"""The groups of settings that `sessions.create` takes, and that the configuration file gives defaults for."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    WithJsonSchema,
    WrapValidator,
    field_validator,
    model_validator,
)

from pinfold.contract.errors import InvalidParams
from pinfold.contract.events import ToolKind
from pinfold.contract.model import Megabytes, OsText, Params, TimeLimit
from pinfold.contract.model_access import (
    BaseUrl,
    ExtraHeaders,
    Key,
    check_key,
    check_url,
    private_values,
    read_header_lines,
)

NO_CAP = "none"
_LEAST_SECRET_CHARS = 6

Vendor = Literal["anthropic", "openai"]
ApiProtocol = Literal["messages", "responses", "chat"]  # Anthropic's Messages; OpenAI's Responses and Chat Completions
VENDOR_OF_PROTOCOL: dict[ApiProtocol, Vendor] = {"messages": "anthropic", "responses": "openai", "chat": "openai"}
ApiName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
ModelAlias = Literal["default", "opus", "sonnet", "haiku", "fable", "subagent"]
BASE_URLS: dict[Vendor, str] = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
# The variables that set each field of `ModelApi`, or one entry of a field. The first that is set wins.
MODEL_API_VARIABLES: dict[Vendor, dict[str, tuple[str, ...]]] = {
    "anthropic": {
        "base_url": ("ANTHROPIC_BASE_URL",),
        "api_key": ("ANTHROPIC_API_KEY",),
        "auth_token": ("ANTHROPIC_AUTH_TOKEN",),
        "oauth_token": ("CLAUDE_CODE_OAUTH_TOKEN",),
        "headers": ("ANTHROPIC_CUSTOM_HEADERS",),
        "models.default": ("ANTHROPIC_MODEL",),
        "models.opus": ("ANTHROPIC_DEFAULT_OPUS_MODEL",),
        "models.sonnet": ("ANTHROPIC_DEFAULT_SONNET_MODEL",),
        "models.haiku": ("ANTHROPIC_DEFAULT_HAIKU_MODEL",),
        "models.fable": ("ANTHROPIC_DEFAULT_FABLE_MODEL",),
        "models.subagent": ("CLAUDE_CODE_SUBAGENT_MODEL",),
    },
    "openai": {
        "base_url": ("OPENAI_BASE_URL",),
        "api_key": ("OPENAI_API_KEY", "CODEX_API_KEY"),
        "headers": ("OPENAI_CUSTOM_HEADERS",),
        "headers.openai-organization": ("OPENAI_ORGANIZATION",),
        "headers.openai-project": ("OPENAI_PROJECT",),
    },
}
KEY_FIELDS = ("api_key", "auth_token", "oauth_token")
_VARIABLE_READERS: dict[str, Callable[[str], object]] = {"base_url": check_url, "headers": read_header_lines}


def vendor_named(name: str | None) -> Vendor | None:
    """None for any other model API, which exists only in the daemon's configuration."""
    return next((vendor for vendor in BASE_URLS if vendor == name), None)


def model_variables(vendor: Vendor) -> dict[str, str]:
    """The variable that names the model of each alias."""
    settings = MODEL_API_VARIABLES[vendor].items()
    return {setting.removeprefix("models."): names[0] for setting, names in settings if setting.startswith("models.")}


def _check_variable_name(name: str) -> str:
    if not name or "=" in name:
        raise ValueError("is not the name of an environment variable")
    return name


Environment = dict[Annotated[OsText, AfterValidator(_check_variable_name)], OsText]
Dollars = Annotated[float, Field(gt=0, le=1_000_000)]
Cap = Annotated[  # "none" is held as 0, which no caller can give, so that it differs from a cap that is left out
    Dollars,
    WrapValidator(lambda value, validate: 0.0 if value == NO_CAP else validate(value)),
    PlainSerializer(lambda usd: usd or NO_CAP),
    WithJsonSchema({"anyOf": [{"type": "number", "exclusiveMinimum": 0, "maximum": 1_000_000}, {"const": NO_CAP}]}),
]
Action = Literal["allow", "deny", "ask"]


class ModelApi(Params):
    """Where model calls go. A key or a header never reaches the sandbox, the database, a log or a result."""

    name: ApiName | None = None
    """`anthropic`, `openai`, or another that the configuration has under `[model_apis]` with its address and key."""
    base_url: BaseUrl | None = Field(default=None, repr=False)
    """Its query is sent with each call. All of that but `api-version` is kept as secret as a key."""
    api_key: Key | None = Field(default=None, repr=False)
    auth_token: Key | None = Field(default=None, repr=False)
    """A gateway's bearer token. Anthropic's API gets it beside an API key, and OpenAI's in place of one."""
    oauth_token: Key | None = Field(default=None, repr=False)
    """A Claude subscription's token; for `claude-code` only. It is not sent if either of the other two is given."""
    headers: ExtraHeaders | None = Field(default=None, repr=False)
    """Added to each call. They need a key beside them."""
    models: dict[ModelAlias, Key] | None = None
    """What this API calls each model, as in `{"sonnet": "my-deployment"}`. `default` stands in for `model`."""

    @property
    def secret(self) -> str | None:
        """The credential that counts most."""
        return self.auth_token or self.api_key or self.oauth_token

    @property
    def is_subscription(self) -> bool:
        return bool(self.oauth_token) and not (self.auth_token or self.api_key)

    @property
    def has_access(self) -> bool:
        """Whether it has anything that is meant for one server."""
        return bool(self.secret or self.base_url or self.headers)

    def secrets(self, *, doubtful: bool = False) -> list[str]:
        """Every credential. With `doubtful`, also the values of the headers and the query that look like none."""
        others = (value for value, is_sure in private_values(self.base_url, self.headers or {}) if is_sure or doubtful)
        return [*filter(None, (getattr(self, field) for field in KEY_FIELDS)), *others]

    @classmethod
    def from_environment(cls, vendor: Vendor, environ: Mapping[str, str]) -> Self:
        found: dict[str, Any] = {}
        faults = []
        for setting, names in MODEL_API_VARIABLES[vendor].items():
            if name := next((name for name in names if environ.get(name, "").strip()), None):
                field, _, entry = setting.partition(".")
                try:
                    value = _VARIABLE_READERS.get(setting, check_key)(environ[name])
                    found[field] = {**found.get(field, {}), entry: value} if entry else value
                except ValueError as error:
                    faults.append(f"{name} {error}")
        if faults:
            raise InvalidParams("; ".join(faults))
        return cls.from_python(found)


class WorkspaceSettings(Params):
    """How the host folder becomes `/workspace`."""

    mode: Literal["copy", "direct"] = "copy"
    """`copy` never writes the host folder; `direct` works in it."""
    ref: OsText | None = Field(default=None, min_length=1)
    """Start from this commit, not from the working tree."""
    include: list[OsText] = []
    """Ignored files to bring, as `.gitignore` patterns. They stay out of the patch."""


class Mount(Params):
    """A host file or folder, shown read-only."""

    source: OsText
    target: OsText | None = None
    """By default the same path as the source."""

    @model_validator(mode="before")
    @classmethod
    def _read_short_form(cls, value: object) -> object:
        if isinstance(value, str):
            source, _, target = value.removesuffix(":ro").partition(":")
            return {"source": source, "target": target or None}
        return value


class SandboxSettings(Params):
    """The sandbox. What is left out comes from the daemon's configuration."""

    backend: str | None = Field(default=None, min_length=1)
    """`auto`, `docker`, `bubblewrap` or `kubernetes`. `auto` takes Docker where that works, and else bubblewrap."""
    image: OsText | None = Field(default=None, min_length=1)
    runtime: OsText | None = Field(default=None, min_length=1)
    """A Docker runtime, such as `runsc`."""
    memory_mb: Megabytes | None = Field(default=None, ge=32, le=2**24)
    cpus: float | None = Field(default=None, ge=0.01, le=4096)
    pids: int | None = Field(default=None, ge=8, le=2**22)
    """Processes and threads."""
    disk_mb: Megabytes | None = Field(default=None, ge=1, le=2**30)
    """What the session may add to its starting files."""
    allow_hosts: list[str] | None = None
    """`name`, `*.suffix` or an address, each with an optional `:port`; or `@list` from the configuration."""
    env: Environment | None = None
    mounts: list[Mount] | None = None
    """Each an object, or `SOURCE[:TARGET]`."""
    setup: OsText | None = None
    """A shell command to run first. What it changes is not in the patch; what it exports reaches later commands."""
    setup_allow_hosts: list[str] | None = None
    """Like `allowHosts`, while the set-up runs."""
    setup_secrets: Environment | None = Field(default=None, repr=False)
    """Variables for the set-up alone. They are never stored, and never reach a set-up on an agent's changes."""
    setup_cache: bool | None = None
    """False: run the set-up, even if what an earlier one left could be used."""
    host_tools: bool | Environment | None = None
    """Under bubblewrap, lend the toolchains of a shell with these variables. `true` takes the daemon's own."""

    @field_validator("setup_secrets")
    @classmethod
    def _refuse_short_secrets(cls, secrets: dict[str, str] | None) -> dict[str, str] | None:
        for name, value in (secrets or {}).items():
            if len(value.strip()) < _LEAST_SECRET_CHARS:
                raise ValueError(
                    f"{name[:100]} has under {_LEAST_SECRET_CHARS} characters, so it could not be told from other text "
                    "in the set-up's files; give it as a plain variable"
                )
        return secrets


class Rule(Params):
    """Applies to a tool call that meets all of its conditions."""

    action: Action
    tool: str | None = Field(default=None, min_length=1)
    """A glob on the agent's own name for the tool."""
    tool_kind: ToolKind | None = None
    match: str | None = Field(default=None, min_length=1, max_length=4096)
    """A glob on the whole command, or on the path relative to the workspace."""
    reason: str | None = None


class Policy(Params):
    """A guard rail on tool calls. The sandbox is the boundary."""

    default: Action = "allow"
    rules: list[Rule] = []
    """The first that matches wins."""
    ask_before: list[ToolKind] = []
    """A call of these kinds waits for an approval even if it is allowed. A denied call stays denied."""
    approval_timeout: TimeLimit = Field(default=600.0, alias="approvalTimeoutMs")
    """With no answer by then, the call is denied."""
    calls_per_minute: int | None = Field(default=None, ge=1, le=1_000_000)

    @property
    def restricts(self) -> bool:
        """Whether any call could be denied or asked about."""
        actions = {self.default, *(rule.action for rule in self.rules)}
        return actions != {"allow"} or bool(self.ask_before or self.calls_per_minute)


class Pool(Params):
    """One cap shared by all sessions that name it."""

    name: str = Field(min_length=1, max_length=256)
    usd: Dollars
    strict: bool = False
    """Near the cap, sessions that say so take turns, and together overshoot by one call, not by one each."""


class Budget(Params):
    """Caps on a session."""

    usd: Cap | None = None
    """`"none"` lifts a cap that would come from the configuration, an earlier session or a job's default."""
    tokens: int | None = Field(default=None, gt=0, le=10**12)
    """Input and output together."""
    timeout: TimeLimit | None = Field(default=None, alias="timeoutMs")
    """For the whole session, from when it leaves the queue."""
    stall: TimeLimit | None = Field(default=None, alias="stallMs")
    """How long a turn may show no progress. Waiting for an approval or a client tool does not count."""
    pool: Pool | None = None


class ClientTool(Params):
    """A tool that the client runs."""

    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,48}$")
    description: str = ""
    input_schema: dict[str, Any] = {"type": "object"}
    """A JSON Schema of type `object`. It guides the model; checking the arguments is up to the client."""
