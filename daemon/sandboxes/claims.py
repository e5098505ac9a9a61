"""Which sandboxes are in use. Any other that a backend finds is a leak."""

import logging
from collections.abc import Collection, Iterable
from contextlib import suppress

import anyio

from pinfold.contract.errors import PinfoldError, SandboxUnavailable
from pinfold.sandbox.backends.base import Backend
from pinfold.sandbox.direct import release

log = logging.getLogger(__name__)


class SandboxClaims:
    """The names of the sandboxes that this daemon uses. A name is claimed before its sandbox starts."""

    def __init__(self, backends: Iterable[Backend]) -> None:
        self._backends = list(backends)
        self._names: set[str] = set()
        self._reaping = anyio.Lock(fast_acquire=True)  # held while an unclaimed sandbox is destroyed

    @property
    def names(self) -> Collection[str]:
        """Follows later claims too."""
        return self._names

    def claim(self, name: str) -> None:
        """For a name that is new, or whose sandbox is adopted before any reaping."""
        self._names.add(name)

    async def claim_again(self, name: str) -> None:
        """For a name whose earlier sandbox may be being reaped just now."""
        async with self._reaping:
            self.claim(name)

    async def clear_and_claim(self, backend: Backend, name: str) -> None:
        """For a name under which an earlier daemon may have left a sandbox."""
        async with self._reaping:
            await self.destroy(backend, name)
            self.claim(name)

    async def destroy(self, backend: Backend, name: str) -> None:
        """Gives up the claim even if the sandbox stays, which makes it a leak for `reap`."""
        release(name)
        try:
            await backend.destroy(name)
        except SandboxUnavailable as error:
            log.warning("a sandbox is left to be reaped later: %s", error, extra={"session": name})
        finally:
            self._names.discard(name)

    async def reap(self) -> None:
        for backend in self._backends:
            with suppress(PinfoldError):  # An engine that is down has nothing running.
                for name in await backend.discover():
                    async with self._reaping:
                        if name not in self._names:
                            log.info("reaping a leaked %s sandbox", backend.name, extra={"session": name})
                            await self.destroy(backend, name)
