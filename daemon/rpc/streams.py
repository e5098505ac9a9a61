"""What a method that is bound to its connection may do with it: open and close streams of notifications."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from pinfold.daemon.rpc.outbox import Outbox
from pinfold.daemon.rpc.quota import Quota


class Stream(Protocol):
    """A source of notifications. A `PinfoldError` from `forward` closes the connection."""

    id: str

    async def forward(self, outbox: Outbox, quota: Quota) -> None:
        """Writes notifications until there are no more. It is cancelled if the client closes it, or hangs up."""


@dataclass(frozen=True)
class Streams:
    """The streams of the connection that a call came on."""

    open: Callable[[Stream], None]
    """The stream starts once the call has been answered."""
    close: Callable[[str], bool]
    """Takes a stream's id, and returns whether that stream was open."""
