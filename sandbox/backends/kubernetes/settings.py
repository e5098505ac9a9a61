"""`[kubernetes]` in the daemon's configuration."""

import os
from typing import Annotated, Literal

from pydantic import Field, field_validator

from pinfold.contract.model import Megabytes, OsText, Params, Seconds


class Toleration(Params):
    key: str | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    toleration_seconds: int | None = None


class KubernetesSettings(Params):
    kubeconfig: OsText | None = None
    """Without one, the daemon must itself run in the cluster."""
    context: str | None = None
    namespace: str = Field(default="pinfold", pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")
    image: OsText | None = Field(default=None, min_length=1)
    """In place of the one under [sandbox]."""
    image_pull_secrets: list[str] = []
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    runtime_class: str | None = None
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []
    cpu_request: float = Field(default=0.1, ge=0.001)
    memory_request_mb: Megabytes = Field(default=256, ge=1)
    run_as_user: int | None = Field(default=None, ge=1, lt=2**31)
    """Without one, each pod has a user of its own, which is what lets its processes be counted."""
    accept_unenforced_network_policy: bool = False
    start_timeout: Annotated[Seconds, Field(ge=1)] = 600.0
    abandon_after: Annotated[Seconds, Field(ge=5)] = 3600.0
    """How long a pod and its daemon wait for each other."""

    @field_validator("kubeconfig")
    @classmethod
    def _make_absolute(cls, path: str | None) -> str | None:
        if path is not None and not os.path.isabs(path := os.path.expanduser(path)):
            raise ValueError("must be an absolute path, or begin with ~/")
        return path
