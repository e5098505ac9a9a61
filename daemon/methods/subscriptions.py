"""Follows the log by cursor. A subscriber reads at its own pace, so a slow one holds nobody up."""

import secrets
from contextlib import nullcontext

import anyio
import anyio.lowlevel

from pinfold.contract.errors import InvalidParams
from pinfold.contract.events import EVENT_CLASSES
from pinfold.contract.model import suggest
from pinfold.contract.sessions import SubscribeParams
from pinfold.daemon.rpc.outbox import Outbox
from pinfold.daemon.rpc.quota import Quota
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.daemon.store import job_rows

_PAGE = 1000
_RETRY_SECONDS = 0.25


def require_known_types(types: list[str] | None) -> None:
    for name in types or ():
        if name not in EVENT_CLASSES:
            raise InvalidParams(f"unknown event type {name[:100]!r}: {suggest(name, EVENT_CLASSES)}")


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
        require_known_types(params.types)
        store = supervisor.context.store
        if params.job_id is not None:
            if params.session_id is not None:
                raise InvalidParams("give 'sessionId' or 'jobId', not both")
            await job_rows.row(store, params.job_id)
            return JobSubscription(supervisor, params, params.after)
        if params.session_id is not None:
            await store.session(params.session_id)
            return cls(supervisor, params, params.after)
        if params.after:
            raise InvalidParams("'after' is a seq of one session; give 'sessionId' with it")
        return cls(supervisor, params, await store.last_event_number())

    async def forward(self, outbox: Outbox, quota: Quota) -> None:
        """Sends events until the session has ended, or is being deleted. While it waits, it holds no events."""
        held = self._params.hold and (self._params.session_id or self._params.job_id)
        with self._supervisor.attachments.holding(held) if held else nullcontext():
            while self._has_more():
                await self._wait_for_events()
                lacking = await outbox.in_turn(Subscription, lambda: self._put_page(outbox, quota))
                while lacking and not quota.affords(lacking):
                    await anyio.sleep(_RETRY_SECONDS)
        outbox.put(self._opening(b"end") + b"}}\n")

    def _has_more(self) -> bool:
        return self._caught_up_at is None or self._params.session_id is None

    async def _wait_for_events(self) -> None:
        if self._params.session_id is None:
            while self._store.commits == self._caught_up_at:
                await self._store.until_next_commit()
        elif live := self._supervisor.live.get(self._params.session_id):
            while not live.journal.closed and live.journal.committed_seq <= self._cursor:
                await live.journal.grown.wait()

    async def _put_page(self, outbox: Outbox, quota: Quota) -> int:
        """Returns the page's size if there was no room for it, and else 0."""
        commits = self._store.commits
        page, cursor = await self._read_page()
        await anyio.lowlevel.checkpoint_if_cancelled()  # nothing follows the answer to `events.unsubscribe`
        self._caught_up_at = commits if cursor == self._cursor else None
        if page:
            if not quota.affords(len(page)):
                return len(page)
            outbox.put(page)
        self._cursor = cursor
        return 0

    async def _read_page(self) -> tuple[bytes, int]:
        """The notifications, and the cursor after them."""
        rows, types = await self._store.events(self._params.session_id, self._cursor, _PAGE), self._params.types
        if types is None:
            bodies = [body for _, name, body in rows if not name.startswith(job_rows.OWN)]
        else:
            wanted = {job_rows.OWN + name if name.startswith("job.") else name for name in types}
            bodies = [body for _, name, body in rows if name in wanted]
        opening = self._opening(b"event") + b',"event":'
        return b"".join(b"%b%b}}\n" % (opening, body) for body in bodies), rows[-1][0] if rows else self._cursor

    def _opening(self, name: bytes) -> bytes:
        return b'{"jsonrpc":"2.0","method":"events.%b","params":{"subscriptionId":"%b"' % (name, self.id.encode())


class JobSubscription(Subscription):
    """One subscriber's place in the events of a job. Its cursor counts the events of the whole daemon."""

    _last: int | None = None  # the cursor of the job's last event, once it has ended

    def _has_more(self) -> bool:
        return self._last is None or self._cursor < self._last

    async def _read_page(self) -> tuple[bytes, int]:
        job_id, types = str(self._params.job_id), self._params.types
        first, last, has_ended = await job_rows.span(self._store, job_id)
        self._last = last if has_ended else None
        rows = await job_rows.events(self._store, job_id, max(self._cursor, first - 1), last, _PAGE, types)
        opening = self._opening(b"event")
        page = b"".join(b'%b,"cursor":%d,"event":%b}}\n' % (opening, cursor, body) for cursor, body in rows)
        return page, rows[-1][0] if rows else max(last, self._cursor)
