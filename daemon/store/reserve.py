"""Space kept aside on the state volume, since deleting rows takes some before it gives any back."""

import os
from contextlib import suppress
from pathlib import Path

from pinfold.contract.limits import MIB

_BYTES = 8 * MIB


class Reserve:
    """A file that holds the space, and is shortened or removed when the volume is full."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "reserve"

    def refill(self) -> None:
        """Takes at most half of the room that there is."""
        with suppress(OSError), self._path.open("ab") as file:
            held, volume = file.tell(), os.fstatvfs(file.fileno())
            wanted = min(_BYTES, (held + volume.f_bavail * volume.f_frsize) // 2)
            if wanted > held:
                os.posix_fallocate(file.fileno(), 0, wanted)

    def give(self, size: int) -> None:
        with suppress(OSError):
            os.truncate(self._path, max(self._path.stat().st_size - size, 0))

    def give_all(self) -> None:
        """With its inode, as the volume may have run out of those."""
        with suppress(OSError):
            self._path.unlink()
