"""What kind of engine this is, and which limits it can enforce."""

from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from pinfold.contract.limits import MIB
from pinfold.contract.sessions import Limit
from pinfold.sandbox.backends.base import MOST_PIDS, Limits

if TYPE_CHECKING:
    from docker import APIClient

_CPU_PERIOD = 100_000  # microseconds
_CONTROLLERS = {"MemoryLimit": "memory", "CpuCfsQuota": "cpu", "PidsLimit": "pids"}
# gVisor has threads of its own on the host, and several for each one inside. It hangs if it cannot start another.
_GVISOR_THREADS, _GVISOR_THREADS_EACH = 1024, 32


@dataclass(frozen=True)
class Abilities:
    """An engine's answers about itself."""

    info: dict[str, Any]
    podman: dict[str, Any] | None = None  # the `host` of Podman's own information, which Docker's API leaves out

    @classmethod
    def ask(cls, api: "APIClient") -> "Abilities":
        """Blocks."""
        info = api.info()
        if "BuildahVersion" not in info:
            return cls(info)
        answer = api.get(f"{api.base_url}/v4.0.0/libpod/info", timeout=api.timeout)
        answer.raise_for_status()
        return cls(info, answer.json()["host"])

    @property
    def is_rootless_podman(self) -> bool:
        return bool(self.podman and self.podman["security"]["rootless"])

    @property
    def rootless_user(self) -> int | None:
        """Who runs a rootless Podman."""
        return self.podman["idMappings"]["uidmap"][0]["host_id"] if self.podman and self.is_rootless_podman else None

    @property
    def shifts_users(self) -> bool:
        """A container's user is then another one on the host, who cannot write to our folders."""
        options = self.info.get("SecurityOptions") or ()
        return self.is_rootless_podman or not {"name=rootless", "name=userns"}.isdisjoint(options)

    def is_gvisor(self, runtime: str | None) -> bool:
        return any("runsc" in program for program in self._names_of(runtime))

    def needs_network_driver(self, runtime: str | None) -> bool:
        """Docker's driver `none` only brings loopback up, and takes half of a start. runc does that by itself."""
        return self.podman is not None or self._names_of(runtime) != {"runc"}

    def resources(self, limits: Limits, runtime: str | None) -> tuple[dict[str, int], dict[str, Limit]]:
        """Asks only for what the engine can enforce: it would drop the rest with a mere warning."""
        limits = replace(limits, cpus=min(limits.cpus, self.info.get("NCPU") or limits.cpus))
        is_gvisor = self.is_gvisor(runtime)
        pids = min(_GVISOR_THREADS + _GVISOR_THREADS_EACH * limits.pids, MOST_PIDS) if is_gvisor else limits.pids
        by_ability = {
            "MemoryLimit": {"Memory": limits.memory_mb * MIB},
            "SwapLimit": {"MemorySwap": limits.memory_mb * MIB} if self._has("MemoryLimit") else {},
            "CpuCfsQuota": {"CpuPeriod": _CPU_PERIOD, "CpuQuota": round(limits.cpus * _CPU_PERIOD)},
            "PidsLimit": {"PidsLimit": pids},
        }
        asked = {name: value for able, part in by_ability.items() if self._has(able) for name, value in part.items()}
        return asked, limits.enforced_by(
            memory="cgroup" if "Memory" in asked else "none",
            cpus="cgroup" if "CpuQuota" in asked else "none" if is_gvisor else "affinity",
            # Containers share their user's RLIMIT_NPROC, but gVisor keeps a count of its own.
            pids="rlimit" if is_gvisor else "cgroup" if "PidsLimit" in asked else "none",
        )

    def _names_of(self, runtime: str | None) -> set[str]:
        name = runtime or self.info.get("DefaultRuntime", "")
        entry = self.info.get("Runtimes", {}).get(name, {})
        return {name, PurePosixPath(entry.get("path", "")).name, entry.get("runtimeType", "")} - {""}

    def _has(self, ability: str) -> bool:
        """Podman's answers to Docker's API are about the kernel, even where it may make no cgroup."""
        if self.podman is None or ability not in _CONTROLLERS:
            return bool(self.info.get(ability))
        if self.is_rootless_podman and (self.podman["cgroupVersion"], self.podman["cgroupManager"]) != (
            "v2",
            "systemd",
        ):
            return False
        return _CONTROLLERS[ability] in (self.podman["cgroupControllers"] or ())
