"""Takes a session from nothing to a sandbox that has its files, its limits and what its set-up command leaves."""

from collections.abc import Callable
from pathlib import Path

from pinfold.contract import events, layout
from pinfold.contract.errors import PinfoldError, SandboxUnavailable
from pinfold.daemon.exits import Exits
from pinfold.daemon.host import Host
from pinfold.daemon.journal import Journal
from pinfold.daemon.limiter import Limiter
from pinfold.daemon.site import Site
from pinfold.daemon.state import Record
from pinfold.sandbox.handle import Sandbox
from pinfold.sandbox.image import lacks


class Provisioner:
    """One start of one session. A daemon that finds a start unfinished begins it afresh."""

    def __init__(
        self, host: Host, record: Record, site: Site, limiter: Limiter, exits: Exits, journal: Journal
    ) -> None:
        self._host = host
        self._plan = record.plan
        self._state = record.state
        self._site = site
        self._limiter = limiter
        self._exits = exits
        self._journal = journal

    async def furnish(self, connect: Callable[[], Sandbox]) -> Sandbox:
        plan, site = self._plan, self._site
        if plan.cwd and not plan.inherited:
            self._progress("workspace", f"{'reading' if site.is_direct else 'copying'} {plan.cwd}")
        enforced = await site.start(self._progress)
        await self._host.store.committed()  # until now it is empty, and after a crash would be reaped as a leak
        sandbox = connect()
        if not plan.inherited:
            private = list(self._host.private_paths()) if plan.cwd else []
            await site.workspace.capture(Path(plan.cwd) if plan.cwd else None, plan.workspace, private)
        environment = {"HOME": layout.HOME, "LANG": "C.UTF-8", **self._exits.environment, **(plan.sandbox.env or {})}
        settings = {"env": environment, "ports": self._exits.ports, "needs": ["git"], "noSetuid": site.is_direct}
        found = await sandbox.call("configure", {**settings, "options": self._exits.options})
        if found.get("missing") and plan.sandbox.image:
            raise SandboxUnavailable(lacks(plan.sandbox.image, "git"))
        await (site.workspace.restamp if site.is_direct else site.workspace.restore)(sandbox)
        await self._limiter.apply(sandbox, enforced)
        return sandbox

    async def set_up(self, sandbox: Sandbox, secrets: dict[str, str]) -> None:
        if not (command := self._plan.sandbox.setup):
            return
        self._progress("setup", command)
        async with self._exits.during_setup():
            result = await sandbox.run(f"exec 2>&1\n{command}", None, None)
        await self._exits.settle()
        if result.exit_code != 0:
            await self._limiter.check(sandbox)
            raise PinfoldError(f"the setup command exited with {result.exit_code}: {result.stdout[-4000:].strip()}")
        await self._site.workspace.restamp(sandbox)

    def _progress(self, stage: str, message: str) -> None:
        self._journal.emit(events.SessionProgressEvent(stage=stage, message=message))
