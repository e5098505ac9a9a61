"""One run of a team on a transport: posts its events, and keeps the ledger from those that come back."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Self, TypeVar
from weakref import WeakValueDictionary

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from pinfold.runtime.errors import ConfigError, RunError
from pinfold.runtime.loop.bus import EventBus, Unsubscribe
from pinfold.runtime.loop.calling import describe
from pinfold.runtime.loop.trace import new_id, place_of
from pinfold.runtime.teams.agency import Agency, require_name
from pinfold.runtime.teams.events import (
    AgentAddress,
    AgentBroadcastEvent,
    HealthPingEvent,
    HealthPongEvent,
    TeamEvent,
    decode,
    encode,
)
from pinfold.runtime.teams.ledger import Ledger
from pinfold.runtime.teams.subjects import token
from pinfold.runtime.teams.transport import Transport, TransportClosed, TransportError, TransportMessage

E = TypeVar("E", bound=TeamEvent)

GRACE = 5.0
"""Seconds for last words, when the transport or a handler may be stuck."""
_ECHO_TIMEOUT = 120

_log = logging.getLogger("pinfold.runtime")


class Channel:
    _shared: WeakValueDictionary[tuple[int, int, str], Self] = WeakValueDictionary()

    def __init__(self, transport: Transport, agency: Agency, run_id: str) -> None:
        self.transport, self.agency, self.run_id = transport, agency, run_id
        self.ledger = Ledger(agency.roles, agency.coordinator.role)
        self.here: dict[str, float] = {}
        """When each role that this process runs was started."""
        self._root = f"agency.{token(agency.name)}.run.{token(run_id)}"
        self._followers: list[MemoryObjectSendStream[TeamEvent] | None] = []
        self._unsubscribe: Unsubscribe = lambda: None
        self._news: anyio.Event | None = None

    @classmethod
    def of(cls, transport: Transport, agency: Agency, run_id: str) -> Self:
        """The nodes, toolboxes and runtimes of one run share a channel, and so one subscription and one view."""
        if not all(callable(getattr(transport, name, None)) for name in ("subscribe", "publish", "request")):
            raise ConfigError(
                f"a transport has subscribe, publish and request, and a {type(transport).__name__} has not"
            )
        if not isinstance(agency, Agency):
            raise ConfigError(f"a team is described by an Agency, not by {type(agency).__name__}")
        require_name(run_id, "a run's id")
        return cls._shared.setdefault((id(transport), id(agency), run_id), cls(transport, agency, run_id))

    @asynccontextmanager
    async def following(self, bus: EventBus | None = None) -> AsyncIterator[None]:
        if not self._followers:
            self._unsubscribe = self.transport.subscribe(f"{self._root}.>", self._receive, replay=True)
        events = relay = None
        if bus:
            # In a task of its own, so that a handler may be slow, or itself post and wait for the echo.
            events, unread = anyio.create_memory_object_stream[TeamEvent](math.inf)
            relay = asyncio.create_task(_relay(unread, bus))
        self._followers.append(events)
        try:
            yield
        finally:
            self._followers.remove(events)
            if not self._followers:
                self._unsubscribe()
            if events and relay:
                events.close()
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([relay], timeout=GRACE)
                    relay.cancel()
                    await asyncio.wait([relay])

    async def post(self, event: E) -> E:
        """Returns it as sent, when the ledger holds it and all that came before it."""
        event = self._stamped(event)
        if event.target:
            subject = f"agent.{token(event.target.agent_id)}"
        else:
            subject = "_broadcast" if isinstance(event, AgentBroadcastEvent) else "_events"
        async with self.following():
            await self.transport.publish(f"{self._root}.{subject}", encode(event), message_id=event.message_id)
            if not await self.until(lambda: event.message_id in self.ledger.seen, _ECHO_TIMEOUT):
                raise TransportError("the transport took a message, but did not deliver it to its own subscription")
        return event

    async def catch_up(self) -> None:
        """Returns when the ledger holds all that the transport has kept."""
        await self.post(HealthPingEvent())

    async def ping(self, role: str | None, timeout: float) -> bool:
        """Whether the role's process answers. None asks anybody, which tests the transport."""
        ping = self._stamped(HealthPingEvent(target=AgentAddress(role=role) if role else None))
        self._tell(ping)
        try:
            self._tell(decode(await self.transport.request(f"{self._root}._health", encode(ping), timeout=timeout)))
        except TransportClosed:
            raise
        except (RunError, OSError, ValueError):
            return False
        return True

    def record(self, event: TeamEvent) -> None:
        if self.ledger.apply(event):
            self._tell(event)
        self.wake()

    def wake(self) -> None:
        if self._news:
            self._news.set()
            self._news = None

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        with anyio.move_on_after(timeout):
            while not condition():
                self._news = self._news or anyio.Event()
                await self._news.wait()
        return bool(condition())

    async def _receive(self, message: TransportMessage) -> None:
        try:
            event = decode(message.data)
        except (ValueError, RecursionError) as error:
            _log.warning("Skipped a message on %s that is no team event: %.300s", message.subject, describe(error))
            return
        if not message.respond:
            self.record(event)
        elif isinstance(event, HealthPingEvent) and (not event.target or event.target.role in self.here):
            pong = HealthPongEvent(status="running", uptime_seconds=0, correlation_id=event.message_id)
            if event.target:
                pong.origin = AgentAddress(role=event.target.role)
                pong.uptime_seconds = anyio.current_time() - self.here[event.target.role]
            await message.respond(encode(self._stamped(pong)))

    def _tell(self, event: TeamEvent) -> None:
        for events in filter(None, self._followers):
            events.send_nowait(event)

    def _stamped(self, event: E) -> E:
        place = place_of(new_id(), event.trace_id or None)
        stamp = {
            "agency_id": self.agency.name,
            "lineup_run_id": self.run_id,
            "run_id": event.run_id or self.run_id,
            "trace_id": place.trace_id,
            "span_id": event.span_id or new_id(),
            "parent_span_id": event.parent_span_id or place.parent_span_id,
        }
        return event.model_copy(update=stamp)


async def _relay(events: MemoryObjectReceiveStream[TeamEvent], bus: EventBus) -> None:
    with events:
        async for event in events:
            await bus.publish(event)
