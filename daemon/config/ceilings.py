"""Bounds that the operator sets and no request can raise."""

from os.path import realpath
from pathlib import Path

from pydantic import Field

from pinfold.contract.errors import InvalidParams
from pinfold.contract.model import Megabytes, OsText, Params, TimeLimit
from pinfold.contract.settings import Budget, Dollars, SandboxSettings


class Ceilings(Params):
    memory_mb: Megabytes | None = Field(default=None, ge=32)
    cpus: float | None = Field(default=None, ge=0.01)
    pids: int | None = Field(default=None, ge=8)
    disk_mb: Megabytes | None = Field(default=None, ge=1)
    usd: Dollars | None = None
    tokens: int | None = Field(default=None, gt=0)
    timeout: TimeLimit | None = None
    allow_hosts: list[str] | None = None
    """The only entries that a session may have, as written here."""
    mounts: list[OsText] | None = None
    """The only folders from which a session may mount, or borrow the host's tools."""
    direct: bool = True

    def lower(self, settings: SandboxSettings | Budget, asked: SandboxSettings | Budget | None, group: str) -> None:
        """What was asked for above a ceiling is refused. A default above it, or no limit at all, becomes it."""
        for name, field in type(settings).model_fields.items():
            ceiling = getattr(self, name, None)
            if not isinstance(ceiling, int | float):
                continue
            if (getattr(asked, name, None) or 0) > ceiling:
                unit = " s" if name == "timeout" else ""
                raise _above(f"'{group}.{field.alias}' may be at most {ceiling:.12g}{unit}", name)
            setattr(settings, name, min(getattr(settings, name) or ceiling, ceiling))

    def check_reach(self, sandbox: SandboxSettings, allowed_hosts: list[str], *, direct: bool) -> None:
        """Both lists of hosts have their `@names` expanded."""
        for host in (*(sandbox.allow_hosts or ()), *(sandbox.setup_allow_hosts or ())):
            if self.allow_hosts is not None and host.lower() not in map(str.lower, allowed_hosts):
                raise _above(f"'sandbox.allowHosts' may not have {host!r}", "allow_hosts")
        for mount in sandbox.mounts or ():
            if not self.may_mount(realpath(mount.source)):
                raise _above(f"{mount.source!r} may not be mounted", "mounts")
        if direct and not self.direct:
            raise _above("direct mode is not allowed", "direct")

    def may_mount(self, real_path: str) -> bool:
        return self.mounts is None or any(Path(real_path).is_relative_to(realpath(root)) for root in self.mounts)


def _above(what: str, setting: str) -> InvalidParams:
    return InvalidParams(f"{what}; ask for less, or change '{setting}' under [ceilings] in the daemon's configuration")
