"""Keeps an open page up to date, over a WebSocket to the page's own address.

The page first says where each of its conversations has got to, and gets what has come since. So after a restart of the
daemon, or any other break, it only has to connect again. A message has some of these keys:

    isUp      whether a daemon answers
    regions   the HTML of the regions that have changed
    feed      a conversation's id, with `entries` and the `place` after them
    trouble   why the page cannot be kept up to date
    reload    what the page shows is gone
"""

from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress

import anyio
from aiohttp import WSMsgType, web
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from pydantic import TypeAdapter

from pinfold.client.report.templating import as_text
from pinfold.common.wakeup import Signal
from pinfold.contract.errors import DaemonUnavailable, NotFound, PinfoldError, SessionNotFound
from pinfold.contract.events import Event, MessageChunkEvent
from pinfold.ui.context import Console
from pinfold.ui.conversation import SHOWN_TYPES, Entry, Place, entries_of
from pinfold.ui.view import Regions, View

_LEAST_PAUSE = 0.05  # between two renderings
_LONGEST_PAUSE = 1  # Deletions, verdicts and the passing of time have no event.
_EVENTS_A_MESSAGE = 1000
_PLACES = TypeAdapter(dict[str, str])


async def keep_live(
    request: web.Request, console: Console, open_view: Callable[[], Awaitable[View]]
) -> web.StreamResponse:
    socket = web.WebSocketResponse(compress=False)
    await socket.prepare(request)
    try:
        hello = await socket.receive()
        places = _PLACES.validate_json(hello.data) if hello.type is WSMsgType.TEXT else {}
        feeds = {feed: Place.parse(place) for feed, place in places.items()}
    except ValueError:
        return socket

    async def until_closed() -> None:
        async for _ in socket:
            pass
        tasks.cancel_scope.cancel()

    with suppress(ConnectionError):
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(until_closed)
                await _Page(console, socket).follow(open_view, feeds)
                tasks.cancel_scope.cancel()
        except* (DaemonUnavailable, ConnectionError):
            pass  # The page connects again.
        except* (NotFound, SessionNotFound):
            await socket.send_json({"reload": True})
        except* PinfoldError as errors:
            await socket.send_json({"isUp": True, "trouble": str(errors.exceptions[0])})
    return socket


class _Page:
    def __init__(self, console: Console, socket: web.WebSocketResponse) -> None:
        self._console, self._link, self._send = console, console.link, socket.send_json
        self._refreshed = Signal()

    async def follow(self, open_view: Callable[[], Awaitable[View]], feeds: dict[str, Place]) -> None:
        """Returns when the daemon goes."""
        link = self._link
        if not link.is_up:
            await self._send({"isUp": False})
            await link.until(lambda: link.is_up)
        view = await open_view()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._refresh, view)
            tasks.start_soon(view.watch)
            for feed, place in feeds.items():
                events, arriving = anyio.create_memory_object_stream[tuple[int, Event]](_EVENTS_A_MESSAGE)
                tasks.start_soon(self._read_feed, view, feed, place, events)
                tasks.start_soon(self._send_feed, feed, arriving)
            await link.until(lambda: not link.is_up)
            tasks.cancel_scope.cancel()

    async def _refresh(self, view: View) -> None:
        sent: Regions | None = None
        while True:
            changes = self._link.changes
            regions = await view.regions()
            self._refreshed.notify()
            if regions != sent:
                changed = {name: html for name, html in regions.items() if not sent or sent.get(name) != html}
                await self._send({"isUp": True, "regions": changed})
                sent = regions
            await anyio.sleep(_LEAST_PAUSE)
            with anyio.move_on_after(_LONGEST_PAUSE):
                await self._link.until_changed_since(changes)

    async def _read_feed(
        self, view: View, feed: str, place: Place, events: MemoryObjectSendStream[tuple[int, Event]]
    ) -> None:
        index, after = place
        with events:
            while True:
                while len(session_ids := view.sessions_of_feed(feed)) <= index:
                    await self._refreshed.wait()
                stream = self._link.client.stream_events(session_ids[index], after=after, types=SHOWN_TYPES)
                with suppress(SessionNotFound):
                    async with aclosing(stream):
                        async for event in stream:
                            await events.send((index, event))
                index, after = index + 1, 0

    async def _send_feed(self, feed: str, arriving: MemoryObjectReceiveStream[tuple[int, Event]]) -> None:
        with arriving:
            async for first in arriving:
                batch = [first, *(arriving.receive_nowait() for _ in range(arriving.statistics().current_buffer_used))]
                entries = [
                    self._entry(entry)
                    for index in dict.fromkeys(index for index, _ in batch)
                    for entry in entries_of(index, (event for at, event in batch if at == index))
                ]
                await self._send(
                    {"feed": feed, "entries": entries, "place": str(Place(batch[-1][0], batch[-1][1].seq))}
                )
                await anyio.sleep(_LEAST_PAUSE / 2)

    def _entry(self, entry: Entry) -> dict[str, str]:
        sent = {"id": entry.id, "html": self._console.render.part("conversation.html", "entry", entry)}
        return sent | ({"more": as_text("".join(entry.deltas))} if isinstance(entry.event, MessageChunkEvent) else {})
