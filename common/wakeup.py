"""A wake-up call with no lock, for state that only the event loop's own tasks change."""

import asyncio

import anyio


class Signal:
    """Wakes all that wait for it, in order. They check their own condition again."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], None] = {}  # cheaper than a new `anyio.Event` each time

    async def wait(self) -> None:
        woken = asyncio.get_running_loop().create_future()
        self._waiting[woken] = None
        try:
            await woken
        finally:
            self._waiting.pop(woken, None)

    def notify(self) -> None:
        if self._waiting:
            waiting, self._waiting = self._waiting, {}
            for woken in waiting:
                if not woken.done():
                    woken.set_result(None)

    async def wait_at_most(self, seconds: float | None) -> None:
        with anyio.move_on_after(seconds):
            await self.wait()
