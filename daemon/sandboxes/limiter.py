"""A session's resource limits as the daemon keeps them: sets them up, watches them, and names the one that struck."""

import anyio

from pinfold.contract.limits import MIB
from pinfold.contract.sessions import Limit, SessionStats
from pinfold.daemon.sandboxes.volumes import Mounting
from pinfold.daemon.state import bookkeeping, machine
from pinfold.daemon.store.journal import Journal
from pinfold.sandbox.backends.base import Backend, SandboxGone
from pinfold.sandbox.link.client import GuestClient
from pinfold.sandbox.link.messages import LimitFacts

# Between two rounds of the watchdog.
_LEAST_SECONDS = 0.02
_BUSY_SECONDS = 0.1
_QUIET_SECONDS = 60  # a leak that takes no CPU to speak of is slow


class Limiter:
    """Ends a session when its sandbox has run out of disk or memory."""

    def __init__(self, journal: Journal, backend: Backend) -> None:
        record = journal.record
        self._name = record.session.session_id
        self._state = record.state
        self._journal = journal
        self._backend = backend
        self._disk_mb, self._memory_mb = record.plan.sandbox.disk_mb or 0, record.plan.limits.memory_mb

    async def apply(self, guest: GuestClient, enforced: dict[str, Limit], mounting: Mounting) -> dict[str, Limit]:
        """Has the guest take on what the backend has left to it. Returns all limits, as they are enforced."""
        pids, cpus = enforced["pids"], enforced["cpus"]
        await guest.apply_limits(
            folders=[volume.written for volume in mounting.volumes],
            mounts=[target for volume in mounting.volumes for target in volume.targets],
            disk_bytes=self._disk_mb * MIB,
            pids=int(pids.value) if pids.enforced_by == "rlimit" else None,
            cpus=int(cpus.value) if cpus.enforced_by == "affinity" else None,
        )
        return {**enforced, "diskMb": Limit(value=self._disk_mb, enforced_by="watchdog")}

    async def watch(self, guest: GuestClient) -> None:
        """Until a limit ends the session. Does nothing while the sandbox does nothing."""
        self._renew()
        by_watchdog = self._state.limits["memoryMb"].enforced_by == "watchdog"
        facts = LimitFacts(oom_kills=self._state.oom_kills)
        while not facts.disk_full:
            with anyio.move_on_after((_BUSY_SECONDS if facts.busy else _QUIET_SECONDS) if by_watchdog else None):
                facts = await guest.watch_limits(facts, with_activity=by_watchdog)
            if facts.oom_kills != self._state.oom_kills:
                self._journal.apply(bookkeeping.count_oom_kills, facts.oom_kills)
            if by_watchdog and not await self._backend.shed_memory(self._name, facts.agent_pid, self._memory_mb * MIB):
                self._end_for_memory("the agent")
                return
            await anyio.sleep(0 if facts.disk_full else _LEAST_SECONDS)
        self._end_for_disk()

    async def check(self, guest: GuestClient) -> None:
        """Ends the session if a limit has struck. For when the agent, a turn or the setup has ended."""
        facts = await guest.check_limits()
        if facts.disk_full:
            self._end_for_disk()
        elif facts.agent_out_of_memory:
            self._end_for_memory("the agent")

    def explain(self, loss: BaseException | None) -> None:
        """Ends the session as out of memory, if that is how its sandbox was lost."""
        if isinstance(loss, SandboxGone) and loss.oom_kills > self._state.oom_kills:
            self._end_for_memory("the sandbox")

    async def stats(self, guest: GuestClient) -> SessionStats:
        return await guest.stats(self._state.limits)

    def _renew(self) -> None:
        limits = dict(self._state.limits)
        for name, means in self._backend.renew_limits(self._name).items():
            limits[name] = Limit(value=limits[name].value, enforced_by=means)
        if limits != self._state.limits:
            self._journal.apply(bookkeeping.describe_sandbox, self._state.python, limits)

    def _end_for_disk(self) -> None:
        message = f"the session has added over {self._disk_mb} MB; raise 'sandbox.diskMb'"
        self._journal.apply(machine.strike_limit, "disk", message)

    def _end_for_memory(self, who: str) -> None:
        message = f"{who} ran out of its {self._memory_mb} MB of memory; raise 'sandbox.memoryMb'"
        self._journal.apply(machine.strike_limit, "oom", message)
