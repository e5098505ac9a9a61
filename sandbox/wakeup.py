"""A wake-up call with no lock, for state that only the event loop's own tasks change."""

import anyio


class Signal:
    """Wakes all that wait for it. They check their own condition again."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    async def wait(self) -> None:
        if self._event is None:
            self._event = anyio.Event()
        await self._event.wait()

    def notify(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None

    async def wait_at_most(self, seconds: float | None) -> None:
        with anyio.move_on_after(seconds):
            await self.wait()
