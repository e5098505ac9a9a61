"""The page of a job or a session, with its tabs."""

import hashlib
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass

import anyio.to_thread
from markupsafe import Markup

from pinfold.client.jobs.choosing import Chosen, choose_patch
from pinfold.client.report.diff import shown_diffs
from pinfold.contract import events
from pinfold.contract.errors import DaemonUnavailable, NotFound, PinfoldError, SessionNotFound
from pinfold.ui.context import Console
from pinfold.ui.conversation import History, Place, read_history
from pinfold.ui.view import Regions, View
from pinfold.ui.work import Attempt, Work

TABS = ("attempts", "conversation", "changes", "check")
_COLUMNS = 4
# The patch of a live session costs a snapshot, so it is read again only after this long.
_SECONDS_AFTER_EVENTS, _SECONDS_WITHOUT_EVENTS = 1, 5
_JOB_STEPS = ["agent.session.progress", "agent.error"]


@dataclass(frozen=True)
class _ShownPatch:
    html: Markup
    states: tuple[str, str]
    """The job's and the session's when it was read, like `last_seq`."""
    last_seq: int
    read_at: float


def digest_of(patch: bytes) -> str:
    return hashlib.sha256(patch).hexdigest()


class WorkView(View):
    def __init__(
        self, console: Console, read: Callable[[], Awaitable[Work]], work: Work, tab: str | None, attempt: str | None
    ) -> None:
        """`work` is what `read` gave just now."""
        super().__init__(console)
        self._read, self._work = read, work
        self._tab = tab or ("attempts" if len(work.attempts) > 1 and not attempt else "conversation")
        if attempt and attempt not in [str(each.number) for each in work.attempts]:
            raise NotFound("this job has no such attempt")
        # Side by side, the actions go over to the best attempt once there is one.
        self._number = int(attempt) if attempt else None if self._tab == "attempts" else work.best.number
        first = (self._attempt.number - 1) // _COLUMNS * _COLUMNS
        self._columns = slice(first, first + _COLUMNS)
        self._patches: dict[str, _ShownPatch] = {}
        self._hosts: dict[str, Counter[str]] = defaultdict(Counter)  # by session, like the next
        self._hosts_read_to: dict[str, int] = {}
        self._notes: list[events.Event] = []
        self._notes_cursor = 0

    @property
    def _attempt(self) -> Attempt:
        return self._work.attempts[self._number - 1] if self._number else self._work.best

    @property
    def _shown(self) -> list[Attempt]:
        return self._work.attempts[self._columns] if self._tab == "attempts" else [self._attempt]

    async def page(self) -> Markup:
        with_feeds = self._shown if self._tab in ("attempts", "conversation") else []
        histories = {each.number: await read_history(self.client, each.session_ids) for each in with_feeds}
        pinned = self._number or (self._columns.start and self._attempt.number)
        values = {"work": self._work, "tab": self._tab, "shown": self._shown, "histories": histories, "pinned": pinned}
        return self.render("work.html", regions=await self._render_regions(), **values)

    async def earlier(self, before: Place) -> History:
        return await read_history(self.client, self._attempt.session_ids, before)

    async def regions(self) -> Regions:
        self._work = await self._read()
        return await self._render_regions()

    async def watch(self) -> None:
        if (job := self._work.job) and job.state != "ended":
            async with aclosing(self.client.stream_job(job.job_id, types=_JOB_STEPS)) as steps:
                async for _ in steps:
                    self.console.link.note_change()

    def sessions_of_feed(self, feed: str) -> list[str]:
        return next((each.session_ids for each in self._work.attempts if feed == f"feed-{each.number}"), [])

    async def _render_regions(self) -> Regions:
        work, attempt, tab = self._work, self._attempt, self._tab
        notes = await self._read_notes()
        regions = {
            "title": self.render.part("common.html", "title", work.about.task or "Session", len(work.approvals)),
            "head": self._part("head", work, attempt, tab),
            "dock": self._part("dock", work, attempt, notes),
        }
        match tab:
            case "conversation":
                regions["side"] = self._part("side", work, attempt, await self._blocked_hosts(attempt), notes)
            case "changes":
                regions["patch"] = await self._patch(attempt)
            case "check":
                regions["check"] = self._part("check", work, attempt, notes)
            case "attempts":
                regions["summary"] = self._part("summary", work)
                for each in self._shown:
                    hosts = await self._blocked_hosts(each)
                    regions[f"top-{each.number}"] = self._part("column_top", work, each)
                    regions[f"foot-{each.number}"] = self._part("column_foot", work, each, hosts)
                    regions[f"patch-{each.number}"] = await self._patch(each)
        return regions

    async def _read_notes(self) -> list[events.Event]:
        """What the job says of its own steps."""
        while job := self._work.job:
            page = await self.client.jobs.events(job.job_id, after=self._notes_cursor, own=True)
            if not page.events:
                break
            self._notes += [events.parse_event(each) for each in page.events if each["type"] in _JOB_STEPS]
            self._notes_cursor = page.cursor
        return self._notes

    async def _blocked_hosts(self, attempt: Attempt) -> list[tuple[str, int]]:
        for session_id in attempt.session_ids:
            with suppress(SessionNotFound):
                after, last = self._hosts_read_to.get(session_id, 0), attempt.session.last_seq if attempt.session else 0
                found = await self.client.list_events(session_id, after=after, types=["agent.network.blocked"])
                for event in found:
                    if isinstance(event, events.NetworkBlockedEvent):
                        self._hosts[session_id][f"{event.host}:{event.port}"] += event.count
                known = [after, *(event.seq for event in found), last if session_id == attempt.session_ids[-1] else 0]
                self._hosts_read_to[session_id] = max(known)
        return sum((self._hosts[each] for each in attempt.session_ids), Counter[str]()).most_common()

    async def _patch(self, attempt: Attempt) -> Markup:
        if not (session := attempt.session) or session.state in ("queued", "starting"):
            return self._part("no_patch", self._work, None)
        states, shown = (self._work.about.state, session.state), self._patches.get(session.session_id)
        if shown and shown.states == states:
            patience = _SECONDS_WITHOUT_EVENTS if shown.last_seq == session.last_seq else _SECONDS_AFTER_EVENTS
            if session.state == "ended" or time.monotonic() - shown.read_at < patience:
                return shown.html
        try:
            chosen = await choose_patch(self.client, session, self._work.job)
            html = await anyio.to_thread.run_sync(self._render_patch, attempt, chosen)
        except DaemonUnavailable:
            raise
        except PinfoldError as error:
            html = self._part("no_patch", self._work, error)
        self._patches[session.session_id] = _ShownPatch(html, states, session.last_seq, time.monotonic())
        return html

    def _render_patch(self, attempt: Attempt, chosen: Chosen) -> Markup:
        diff, check = chosen.diff, attempt.result.check if attempt.result else None
        diffs = shown_diffs(diff.patch, diff.files, check, len(self._shown))
        if self._tab == "attempts":
            return self._part("column_patch", diffs, diff.files)
        return self._part("changes", self._work, attempt, chosen, diffs, digest_of(diff.patch))

    def _part(self, macro: str, *arguments: object) -> Markup:
        return self.render.part("work_parts.html", macro, *arguments)
