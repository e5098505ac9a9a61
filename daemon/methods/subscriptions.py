"""Follows the log by cursor. A subscriber reads at its own pace, so a slow one holds nobody up."""

import secrets

import anyio
import anyio.lowlevel

from pinfold.contract.errors import InvalidParams
from pinfold.contract.events import EVENT_CLASSES
from pinfold.contract.model import suggest
from pinfold.contract.sessions import SubscribeParams
from pinfold.daemon.rpc.outbox import Outbox
from pinfold.daemon.rpc.quota import Quota
from pinfold.daemon.sessions.supervisor import Supervisor

_PAGE = 1000
_RETRY_SECONDS = 0.25


class Subscription:
    """One subscriber's place in the events of a session, or of all sessions."""

    def __init__(self, supervisor: Supervisor, params: SubscribeParams, cursor: int) -> None:
        self.id = secrets.token_hex(8)
        self._supervisor = supervisor
        self._store = supervisor.context.store
        self._params = params
        self._cursor = cursor
        self._caught_up_at: int | None = None  # the commit at which a read last found nothing

    @classmethod
    async def open(cls, supervisor: Supervisor, params: SubscribeParams) -> "Subscription":
        """Checks the request and fixes its starting point now."""
        for name in params.types or ():
            if name not in EVENT_CLASSES:
                raise InvalidParams(f"unknown event type {name[:100]!r}: {suggest(name, EVENT_CLASSES)}")
        if params.session_id is not None:
            await supervisor.context.store.session(params.session_id)
            return cls(supervisor, params, params.after)
        if params.after:
            raise InvalidParams("'after' is a seq of one session; give 'sessionId' with it")
        return cls(supervisor, params, await supervisor.context.store.last_event_number())

    async def forward(self, outbox: Outbox, quota: Quota) -> None:
        """Sends events until the session has ended, or is being deleted. While it waits, it holds no events."""
        while self._caught_up_at is None or self._params.session_id is None:
            await self._wait_for_events()
            lacking = await outbox.in_turn(Subscription, lambda: self._put_page(outbox, quota))
            while lacking and not quota.affords(lacking):
                await anyio.sleep(_RETRY_SECONDS)
        outbox.put(self._opening(b"end") + b"}}\n")

    async def _wait_for_events(self) -> None:
        if self._params.session_id is None:
            while self._store.commits == self._caught_up_at:
                await self._store.until_next_commit()
        elif live := self._supervisor.live.get(self._params.session_id):
            while not live.journal.closed and live.journal.committed_seq <= self._cursor:
                await live.journal.grown.wait()

    async def _put_page(self, outbox: Outbox, quota: Quota) -> int:
        """Returns the page's size if there was no room for it, and else 0."""
        commits, types = self._store.commits, self._params.types
        rows = await self._store.events(self._params.session_id, self._cursor, _PAGE)
        await anyio.lowlevel.checkpoint_if_cancelled()  # nothing follows the answer to `events.unsubscribe`
        self._caught_up_at = None if rows else commits
        opening = self._opening(b"event") + b',"event":'
        page = b"".join(b"%b%b}}\n" % (opening, body) for _, name, body in rows if types is None or name in types)
        if page:
            if not quota.affords(len(page)):
                return len(page)
            outbox.put(page)
        if rows:
            self._cursor = rows[-1][0]
        return 0

    def _opening(self, name: bytes) -> bytes:
        return b'{"jsonrpc":"2.0","method":"events.%b","params":{"subscriptionId":"%b"' % (name, self.id.encode())
