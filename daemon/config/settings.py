"""The daemon's settings."""

import os
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import Field, field_validator

from pinfold.contract.errors import InvalidParams
from pinfold.contract.model import Megabytes, OsText, Params, Seconds, suggest
from pinfold.contract.model_access import public_url
from pinfold.contract.options import Options
from pinfold.contract.settings import (
    BASE_URLS,
    KEY_FIELDS,
    MODEL_API_VARIABLES,
    ApiName,
    ApiProtocol,
    Budget,
    ModelApi,
    Policy,
    SandboxSettings,
    vendor_named,
)
from pinfold.daemon.config.ceilings import Ceilings
from pinfold.gateway.egress.hosts import AllowList
from pinfold.gateway.model.prices import ModelPrice
from pinfold.providers.acp.description import Description
from pinfold.providers.acp.kinds import provider_of
from pinfold.providers.base import Provider
from pinfold.providers.registry import PROVIDERS
from pinfold.sandbox.backends.kubernetes.settings import KubernetesSettings
from pinfold.sandbox.backends.registry import BACKENDS

S = TypeVar("S", bound=Params)

DEFAULT_SANDBOX = SandboxSettings(backend="auto", memory_mb=4096, cpus=4, pids=1024, disk_mb=10240)
DEFAULT_BUDGET = Budget(stall=1800.0)
_VENDORS_PROTOCOLS: dict[str, tuple[ApiProtocol, ...]] = {"anthropic": ("messages",), "openai": ("responses", "chat")}
_HIDDEN = "(hidden)"


class ProviderConfig(Params):
    binary: OsText | None = None
    node: OsText | None = None
    user_instructions: bool = False
    model_api: ApiName | None = None
    """For a session that names none."""


class ModelApiConfig(ModelApi):
    """Loading reads each file into the field of that name, and makes its path absolute."""

    protocol: ApiProtocol | None = None
    """By default `chat`, but for the two vendors' own."""
    context_tokens: int | None = Field(default=None, ge=1024, le=10**8)
    """Of its models, for the agents that must be told."""
    api_key_file: OsText | None = Field(default=None, min_length=1, repr=False)
    auth_token_file: OsText | None = Field(default=None, min_length=1, repr=False)
    oauth_token_file: OsText | None = Field(default=None, min_length=1, repr=False)

    def key_files(self) -> dict[str, str]:
        """By the field that each fills."""
        return {field: name for field in KEY_FIELDS if (name := getattr(self, f"{field}_file"))}


class Retention(Params):
    """Of ended sessions. `false` lifts a bound."""

    max_age: Annotated[Seconds, Field(gt=0)] | None = 30 * 86400.0
    max_size_mb: Annotated[Megabytes, Field(ge=1)] | None = 20 * 1024

    @field_validator("*", mode="before")
    @classmethod
    def _read_false(cls, value: object) -> object:
        return None if value is False else value


class Config(Params):
    max_sessions: int = Field(default=256, ge=1)
    """More wait in a queue."""
    max_queued_sessions: int = Field(default=1000, ge=0)
    max_log_mb: Megabytes = Field(default=256, ge=1)
    """Of one session's events."""
    overlays: bool = True
    """False gives each sandbox a whole copy of its files, as on a host where overlays do not work."""
    retention: Retention = Field(default_factory=Retention)
    ceilings: Ceilings = Field(default_factory=Ceilings)
    sandbox: SandboxSettings = Field(default_factory=SandboxSettings)
    kubernetes: KubernetesSettings | None = None  # read through `table_of`
    policy: Policy = Field(default_factory=Policy)
    budget: Budget = Field(default_factory=Budget)
    host_lists: dict[str, list[str]] = {}
    model_apis: dict[str, ModelApiConfig] = {}
    prices: dict[str, ModelPrice] = {}
    providers: dict[str, ProviderConfig] = {}
    agents: dict[Annotated[str, Field(pattern="^[a-z][a-z0-9-]{0,47}$")], Description] = {}

    @field_validator("sandbox")
    @classmethod
    def _refuse_secrets(cls, sandbox: SandboxSettings) -> SandboxSettings:
        if sandbox.setup_secrets:
            raise ValueError("'setup_secrets' would reach every repository's set-up; give them with each request")
        return sandbox

    def all_providers(self) -> dict[str, type[Provider]]:
        return {**PROVIDERS, **{kind: provider_of(agent) for kind, agent in self.agents.items()}}

    def default_api(self, kind: str) -> str | None:
        """The name of the model API that an agent calls unless a session names another."""
        provider = self.all_providers().get(kind)
        return self.providers.get(kind, ProviderConfig()).model_api or (provider.vendor if provider else None)

    def shared_protocols(self, kind: str, name: str) -> list[ApiProtocol]:
        """Those that both an agent and a model API speak. Refuses a pair that has none."""
        if name not in (names := [*BASE_URLS, *self.model_apis]):
            raise InvalidParams(
                f"the configuration has no model API named {name!r}; {suggest(name, dict.fromkeys(names))}"
            )
        chosen = self.model_apis.get(name, ModelApiConfig()).protocol
        served = (chosen,) if chosen else _VENDORS_PROTOCOLS.get(name, ("chat",))
        spoken = self.all_providers()[kind].spoken_protocols()
        if shared := [protocol for protocol in served if protocol in spoken]:
            return shared
        raise InvalidParams(
            f"{kind} speaks {' and '.join(spoken)}, and the model API {name!r} speaks {' and '.join(served)}; "
            "choose another of either, or set 'protocol' under [model_apis.NAME] if the server speaks that too"
        )

    def model_api(self, name: str) -> ModelApi:
        """The daemon's own. It may have no key. Only the two vendors' take anything from the environment."""
        configured, vendor = self.model_apis.get(name, ModelApi()), vendor_named(name)
        if configured.secret or vendor is None:
            return configured
        ambient = ModelApi.from_environment(vendor, os.environ)
        if ambient.base_url and configured.base_url not in (None, ambient.base_url):
            return configured  # the environment's key is for the environment's address
        if configured.base_url not in (None, ambient.base_url or BASE_URLS[vendor]):
            ambient.oauth_token = None  # a subscription's token goes only to an address that is given beside it
        return layered(ambient, configured)

    def table_of(self, backend: str) -> Params | None:
        """A backend with settings has a field of its name. None unless they are given, or it is the default backend."""
        if backend not in Config.model_fields:
            return None
        table: Params | None = getattr(self, backend)
        if table is None and self.sandbox.backend == backend:
            table = get_args(Config.model_fields[backend].annotation)[0]()
        return table

    def expand_hosts(self, entries: list[str]) -> list[str]:
        """With each `@name` replaced by that list. Refuses an entry that is no host."""
        hosts = []
        for entry in entries:
            if not entry.startswith("@"):
                hosts.append(entry)
            elif entry[1:] in self.host_lists:
                hosts += self.host_lists[entry[1:]]
            else:
                cure = suggest(entry[1:], self.host_lists) if self.host_lists else "add it under [host_lists]"
                raise InvalidParams(f"the configuration has no list of hosts named {entry[1:100]!r}: {cure}")
        AllowList(hosts)
        return hosts

    def shown(self) -> dict[str, Any]:
        """What is in force, the built-in defaults too, with no secret."""
        sandbox, budget = layered(DEFAULT_SANDBOX, self.sandbox), layered(DEFAULT_BUDGET, self.budget)
        self.ceilings.lower(sandbox, None, "sandbox")
        self.ceilings.lower(budget, None, "budget")
        sandbox.env = dict.fromkeys(sandbox.env or (), _HIDDEN) or None
        apis = {name: _shown_api(self.model_api(name)) for name in (*MODEL_API_VARIABLES, *self.model_apis)}
        shown = self.model_copy(update={"sandbox": sandbox, "budget": budget}).model_dump(
            mode="json", exclude_none=True
        )
        retention = {name: value or False for name, value in self.retention}
        for agent in shown["agents"].values():  # its variables and files may hold a token for one of its tools
            agent |= {name: dict.fromkeys(agent[name], _HIDDEN) for name in ("env", "files")}
        return {**shown, "retention": retention, "model_apis": apis}

    def key_files(self) -> list[Path]:
        return [Path(name) for api in self.model_apis.values() for name in api.key_files().values()]

    def options(self, kind: str) -> Options:
        """The defaults for a request's."""
        return Options(user_instructions=kind in self.providers and self.providers[kind].user_instructions)

    def binary(self, kind: str) -> Path | None:
        return _expanded(self.providers.get(kind, ProviderConfig()).binary)

    def node(self, kind: str) -> Path | None:
        return _expanded(self.providers.get(kind, ProviderConfig()).node)


def _expanded(path: str | None) -> Path | None:
    return Path(os.path.expanduser(path)) if path else None


def _shown_api(api: ModelApi) -> dict[str, Any]:
    shown = api.model_dump(exclude_none=True)
    if api.base_url:
        shown["base_url"] = public_url(api.base_url)
    if api.headers:
        shown["headers"] = dict.fromkeys(api.headers, _HIDDEN)
    return shown | dict.fromkeys(shown.keys() & set(KEY_FIELDS), _HIDDEN)


def check_backend_name(name: str | None) -> None:
    if name not in (None, "auto", *BACKENDS):
        raise InvalidParams(f"there is no backend {str(name)[:100]!r}; valid ones are: auto, {', '.join(BACKENDS)}")


def layered(base: S, *overrides: S | None) -> S:
    """A copy, with what each later one sets."""
    given = ((name, value) for layer in overrides if layer for name, value in layer if name in layer.model_fields_set)
    return base.model_copy(update={name: value for name, value in given if value is not None})
