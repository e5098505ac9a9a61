"""The first page, and the form for a new job."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args

from markupsafe import Markup

from pinfold.client.jobs.keys import own_model_api
from pinfold.contract.errors import InvalidParams, SessionNotFound
from pinfold.contract.jobs import JobInfo
from pinfold.contract.overview import MAX_SEARCH_CHARS, WorkItem
from pinfold.contract.sessions import Approval, Session
from pinfold.contract.usage import Usage
from pinfold.contract.verdicts import Verdict
from pinfold.ui import status
from pinfold.ui.chart import SPANS, ChartReader
from pinfold.ui.context import Console
from pinfold.ui.view import Regions, View
from pinfold.ui.work import latest_usage, path_of

_ROWS = 50
_QUESTIONS = 20
_CHART_SECONDS = 2


@dataclass(frozen=True)
class Row:
    about: JobInfo | Session
    path: str
    agents: list[str]
    status: status.Status
    verdict: Verdict | None
    usage: Usage


class Overview(View):
    def __init__(self, console: Console, query: Mapping[str, str]) -> None:
        super().__init__(console)
        self._query = {name: query.get(name, "") for name in ("q", "state", "agent", "verdict", "span", "page")}
        self._span = self._query["span"] or "day"
        page = self._query["page"] or "1"
        if self._span not in SPANS or not page.isdecimal() or not 0 < len(page.lstrip("0")) < 9:
            raise InvalidParams("this address has an unknown 'span' or 'page'")
        self._page = int(page)
        self._spend = ChartReader(self.client, SPANS[self._span])
        self._chart, self._chart_at = Markup(), -float(_CHART_SECONDS)

    async def page(self) -> Markup:
        agents = [each.name for each in (await self.client.info(backends=False)).providers]
        choices = {"agents": agents, "verdicts": get_args(Verdict), "most_chars": MAX_SEARCH_CHARS}
        return self.render("overview.html", regions=await self.regions(), query=self._query, **choices)

    async def regions(self) -> Regions:
        query, offset = self._query, (self._page - 1) * _ROWS
        filters = {name: query[name] or None for name in ("state", "agent", "verdict")}
        found = await self.client.overview.list(query["q"], offset=offset, limit=_ROWS, **filters)
        approvals = sorted(await self.client.approvals.list(), key=lambda approval: approval.expires_at)
        jobs = [job for state in ("queued", "running") for job in await self.client.jobs.list(state=state)]
        keyless = [job for job in jobs if job.needs_secrets]
        rows = [_row_of(item, {approval.session_id for approval in approvals}) for item in found.items]
        rows.sort(key=lambda row: row.status != status.ASKING)
        total = found.counts.get(query["state"], sum(found.counts.values()))
        if time.monotonic() - self._chart_at >= _CHART_SECONDS:
            chart = await self._spend.read()
            self._chart, self._chart_at = self._part("spend", chart, SPANS, query), time.monotonic()
        waiting = len(approvals) + len(keyless)
        return {
            "title": self.render.part("common.html", "title", "Overview", waiting),
            "waiting": self._part("waiting", await self._questions(approvals[:_QUESTIONS], jobs), keyless, waiting),
            "spend": self._chart,
            "states": self._part("states", found.counts, query),
            "rows": self._part("table", rows, query, self._page, offset, total),
        }

    async def _questions(
        self, approvals: list[Approval], jobs: list[JobInfo]
    ) -> list[tuple[Approval, Session, JobInfo | None]]:
        job_of = {each: job for job in jobs for attempt in job.attempts for each in attempt.session_ids}
        questions = []
        for approval in approvals:
            with suppress(SessionNotFound):
                session = await self.client.get_session(approval.session_id)
                questions.append((approval, session, job_of.get(session.session_id)))
        return questions

    def _part(self, macro: str, *arguments: object) -> Markup:
        return self.render.part("overview_parts.html", macro, *arguments)


def _row_of(item: WorkItem, asking: set[str]) -> Row:
    job, about = item.job, item.job or item.session
    assert about
    if isinstance(about, JobInfo):
        agents = [attempt.agent for attempt in about.attempts]
        is_asking = any(asking.intersection(attempt.session_ids) for attempt in about.attempts)
    else:
        agents, is_asking = [about.kind], about.session_id in asking
    standing = status.of_work(job, item.session, is_asking=is_asking)
    usage = latest_usage(about.usage, item.session.usage if item.session else None)
    return Row(about, path_of(about), agents, standing, job.verdict if job else None, usage)


class NewJob(View):
    def __init__(self, console: Console, like: str | None) -> None:
        """`like` is the id of a job to fill the form from."""
        super().__init__(console)
        self._like = like

    async def page(self) -> Markup:
        like = await self.client.jobs.get(self._like) if self._like else None
        agents = (await self.client.info(backends=False)).providers
        keyless = {each.name for each in agents if each.vendor and not each.has_key and not _own_key(each.vendor)}
        recent = [(item.job or item.session) for item in (await self.client.overview.list()).items]
        folders = list(dict.fromkeys([os.getcwd(), *(each.cwd for each in recent if each and each.cwd)]))
        return self.render("new.html", agents=agents, keyless=keyless, folders=folders, like=like)


def _own_key(vendor: str) -> bool:
    return bool((api := own_model_api(vendor)) and api.secret)
