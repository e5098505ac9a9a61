"""Answers the dialogs of a screen's start that no setting of its agent skips."""

from __future__ import annotations

from pinfold.sandbox.guest import loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pinfold.sandbox.guest.processes.started import Started

_START_BYTES = 128 * 1024  # of output, past which the start is over
_ERASURES = (b"\x1b[J", b"\x1b[K")
_FIRST_PAUSE_SECONDS = 0.05


async def answer(screen: Started, text: str, keys: str) -> None:
    """Presses the keys for as long as the text shows, since a dialog drops those that come while it is first drawn.

    If the agent has reworded its dialog, the person sees it and answers it.
    """
    pause = _FIRST_PAUSE_SECONDS
    while screen.exit_code is None and screen.log.end < _START_BYTES:
        shown = b"".join(part for _, part in screen.log.read(0, _START_BYTES, 1))
        _, found, since = shown.rpartition(text.encode())
        if found and not any(erasure in since for erasure in _ERASURES):
            await screen.write(keys.encode(), False, None)
            await loop.sleep(pause)
            pause *= 2
        else:
            await screen.changed.wait()
