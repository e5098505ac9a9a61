"""What a judge needs of the daemon."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeVar

from pinfold.contract.processes import RunResult
from pinfold.daemon.jobs.verdict.tree import Changes, Tree

T = TypeVar("T")


class Box(Protocol):
    """A fresh sandbox, after its set-up. It may have ended already: a patch can break the set-up, or use up memory."""

    python: str
    """The guest's own, since the first on `PATH` may be the project's."""
    stall: float | None
    """For how many seconds a check may be silent."""

    async def run(
        self, arguments: Sequence[str], stdin: str | None = None, timeout: float | None = None
    ) -> RunResult | None:
        """None if the sandbox has ended."""

    def why_ended(self) -> str:
        """Raises if the files in it cannot have been the cause."""


class Bench(Protocol):
    """The starting files, and one patch on them."""

    def sandbox(self, *, patched: bool) -> AbstractAsyncContextManager[Box]: ...

    async def look(self, read: Callable[[Tree, Changes], T]) -> T:
        """Calls `read` in a thread, with the starting files and the patch's. They can be read until it returns."""

    def say(self, message: str) -> None:
        """Tells whoever watches the job."""
