"""What a judge needs of the daemon."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from pinfold.common.check_command import CheckRun
from pinfold.contract.processes import RunResult


class Box(Protocol):
    """A fresh sandbox, after its set-up. It may have ended already: a patch can break the set-up, or use up memory."""

    async def check(self, command: str) -> CheckRun: ...

    async def run(self, arguments: list[str], stdin: str | None = None) -> RunResult | None:
        """None if the sandbox has ended."""


class Bench(Protocol):
    """The starting files, and one patch on them."""

    def sandbox(self, *, patched: bool) -> AbstractAsyncContextManager[Box]: ...

    async def starting_file(self, path: bytes, most_bytes: int) -> bytes | None:
        """Its first bytes; None if the start has no such file."""

    def say(self, message: str) -> None:
        """Tells whoever watches the job."""
