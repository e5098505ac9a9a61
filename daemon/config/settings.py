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
    Budget,
    ModelApi,
    Policy,
    SandboxSettings,
    Vendor,
)
from pinfold.daemon.config.ceilings import Ceilings
from pinfold.gateway.egress.hosts import AllowList
from pinfold.gateway.model.prices import ModelPrice
from pinfold.sandbox.backends.kubernetes.settings import KubernetesSettings
from pinfold.sandbox.backends.registry import BACKENDS

S = TypeVar("S", bound=Params)

DEFAULT_SANDBOX = SandboxSettings(backend="auto", memory_mb=4096, cpus=4, pids=1024, disk_mb=10240)
DEFAULT_BUDGET = Budget(stall=1800.0)
_HIDDEN = "(hidden)"


class ProviderConfig(Params):
    binary: OsText | None = None
    user_instructions: bool = False


class ModelApiConfig(ModelApi):
    """Loading reads each file into the field of that name, and makes its path absolute."""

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
    model_apis: dict[Vendor, ModelApiConfig] = {}
    prices: dict[str, ModelPrice] = {}
    providers: dict[str, ProviderConfig] = {}

    @field_validator("sandbox")
    @classmethod
    def _refuse_secrets(cls, sandbox: SandboxSettings) -> SandboxSettings:
        if sandbox.setup_secrets:
            raise ValueError("'setup_secrets' would reach every repository's set-up; give them with each request")
        return sandbox

    def model_api(self, vendor: Vendor) -> ModelApi:
        """The daemon's own. It may have no key."""
        configured = self.model_apis.get(vendor, ModelApi())
        if configured.secret:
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
        apis = {vendor: _shown_api(self.model_api(vendor)) for vendor in MODEL_API_VARIABLES}
        shown = self.model_copy(update={"sandbox": sandbox, "budget": budget}).model_dump(
            mode="json", exclude_none=True
        )
        retention = {name: value or False for name, value in self.retention}
        return {**shown, "retention": retention, "model_apis": apis}

    def key_files(self) -> list[Path]:
        return [Path(name) for api in self.model_apis.values() for name in api.key_files().values()]

    def options(self, kind: str) -> Options:
        """The defaults for a request's."""
        return Options(user_instructions=kind in self.providers and self.providers[kind].user_instructions)

    def binary(self, kind: str) -> Path | None:
        chosen = self.providers[kind].binary if kind in self.providers else None
        return Path(os.path.expanduser(chosen)) if chosen else None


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
