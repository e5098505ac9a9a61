"""The daemon's settings."""

import os
from pathlib import Path
from typing import Literal

from pydantic import Field

from pinfold.contract.model import Megabytes, OsText, Params
from pinfold.contract.settings import Budget, ModelApi, Policy, SandboxSettings, Vendor
from pinfold.gateway.prices import ModelPrice


class ProviderConfig(Params):
    binary: OsText | None = None


class ModelApiConfig(ModelApi):
    """Loading reads each file into the field of that name, and makes its path absolute."""

    api_key_file: OsText | None = Field(default=None, min_length=1, repr=False)
    oauth_token_file: OsText | None = Field(default=None, min_length=1, repr=False)


class Config(Params):
    max_sessions: int = Field(default=256, ge=1)
    """More wait in a queue."""
    max_queued_sessions: int = Field(default=1000, ge=0)
    max_log_mb: Megabytes = Field(default=256, ge=1)
    """Of one session's events."""
    sandbox: SandboxSettings = Field(default_factory=SandboxSettings)
    policy: Policy = Field(default_factory=Policy)
    budget: Budget = Field(default_factory=Budget)
    host_lists: dict[str, list[str]] = {}
    model_apis: dict[Vendor, ModelApiConfig] = {}
    prices: dict[str, ModelPrice] = {}
    providers: dict[Literal["claude-code", "codex"], ProviderConfig] = {}

    def model_api(self, vendor: Vendor) -> ModelApi:
        """The daemon's own. It may have no key."""
        configured = self.model_apis.get(vendor, ModelApi())
        if configured.secret:
            return configured
        ambient = ModelApi.from_environment(vendor, os.environ)
        if ambient.base_url and configured.base_url not in (None, ambient.base_url):
            return configured  # the environment's key is for the environment's address
        return ambient.model_copy(update={"base_url": configured.base_url or ambient.base_url})

    def key_files(self) -> list[Path]:
        names = (name for api in self.model_apis.values() for name in (api.api_key_file, api.oauth_token_file))
        return [Path(name) for name in names if name]

    def binary(self, kind: str) -> Path | None:
        chosen = next((provider.binary for name, provider in self.providers.items() if name == kind), None)
        return Path(chosen).expanduser() if chosen else None
