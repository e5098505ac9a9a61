"""Ends a job early without losing its results: waits are cut short, and the work of delivering goes on."""

from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from pinfold.contract.errors import DaemonUnavailable, Problem

PATIENCE = 60  # for a daemon that does not answer


class Halt:
    """Why a job is ending early, once it is, and the waits that this cuts short."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self.error: str | Problem | None = None
        self._called = anyio.Event()
        self._scopes: set[anyio.CancelScope] = set()

    def call(self, reason: str, error: str | Problem | None = None) -> None:
        """The first reason stands."""
        if self.reason is None:
            self.reason, self.error = reason, error
            self._called.set()
            for scope in self._scopes:
                scope.cancel()

    async def wait(self) -> None:
        await self._called.wait()

    @contextmanager
    def cuts_short(self) -> Iterator[None]:
        with anyio.CancelScope() as scope:
            if self.reason:
                scope.cancel()
            self._scopes.add(scope)
            try:
                yield
            finally:
                self._scopes.remove(scope)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """For calls that make or remove a session: cut short, they would leak it."""
    with anyio.move_on_after(PATIENCE, shield=True) as scope:
        yield
    if scope.cancelled_caught:
        raise DaemonUnavailable(f"the daemon gave no answer in {PATIENCE} s; see its log")
