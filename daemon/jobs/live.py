"""A job that has not ended: its stored parts, the secrets that only memory has, and its way into the store."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from pinfold.common.wakeup import Signal
from pinfold.contract import events
from pinfold.contract.jobs import AttemptInfo, JobInfo
from pinfold.contract.settings import ModelApi
from pinfold.contract.usage import Usage
from pinfold.daemon.jobs.records import Halted, JobPlan, JobState
from pinfold.daemon.state.step import LoggedEvent
from pinfold.daemon.store import job_rows
from pinfold.daemon.store.batch import Batch
from pinfold.daemon.store.store import Store


class LiveJob:
    """Whoever changes `state` calls `save`. The change is then stored no later than anything that follows from it."""

    def __init__(self, store: Store, info: JobInfo, plan: JobPlan, state: JobState) -> None:
        self.id = info.job_id
        self.info, self.plan, self.state = info, plan, state
        self.model_apis: dict[str, ModelApi] = {}  # by kind
        self.setup_secrets: dict[str, str] = {}
        self.changed = Signal()
        self.was_answered = False  # Until `jobs.create` has answered, a job that cannot start is refused.
        self._store = store
        self._pending: list[LoggedEvent] = []
        self._waits: set[anyio.CancelScope] = set()

    def save(self) -> None:
        self._store.include(self._contribute)
        self.changed.notify()

    def tell(self, event: events.Event) -> None:
        self.state.notes += 1
        body = json.dumps(event.to_wire()).encode()
        self._pending.append((job_rows.OWN + self.id, self.state.notes, job_rows.OWN + event.type, body))
        self.save()

    def note_stage(self, stage: str | None) -> None:
        """Takes a stage of any of its sessions' starts."""
        if self.info.state == "queued" and stage not in (None, "queue"):
            self.info.state = "running"
            self.save()

    def halt(self, why: Halted) -> None:
        """Ends the job early, and keeps its patches. The first reason stands."""
        if self.state.halted is None:
            self.state.halted = why
            self.save()
            for scope in self._waits:
                scope.cancel()

    @contextmanager
    def until_halted(self) -> Iterator[None]:
        with anyio.CancelScope() as scope:
            if self.state.halted:
                scope.cancel()
            self._waits.add(scope)
            try:
                yield
            finally:
                self._waits.remove(scope)

    def lacks_key(self, kind: str) -> bool:
        return kind in self.plan.agents and self.plan.agents[kind].has_own_key and kind not in self.model_apis

    @property
    def lacks_setup_secrets(self) -> bool:
        return bool(self.plan.secret_names) and not self.setup_secrets

    @property
    def needs_secrets(self) -> bool:
        """Whether it cannot finish without them."""
        unfinished = [] if self.state.result else [each for each in self.state.attempts if each.phase != "done"]
        has_setup_to_run = any(each.stage != "ready" for each in unfinished)
        lacks_key = any(self.lacks_key(each.result.agent) for each in unfinished)
        return lacks_key or (has_setup_to_run and self.lacks_setup_secrets)

    def describe(self) -> JobInfo:
        """As it stands now, without its result."""
        attempts, result = self.state.attempts, self.state.result
        first_id = next((each.session_ids[-1] for each in attempts if each.session_ids), None)
        progress = {
            "attempts": [
                AttemptInfo(agent=each.result.agent, session_ids=each.session_ids, verdict=each.result.verdict)
                for each in attempts
            ],
            "session_id": result.session_id if result else first_id,
            "needs_secrets": self.needs_secrets,
            "usage": sum((each.result.usage for each in attempts), Usage()),
        }
        return self.info.model_copy(update=progress)

    def _contribute(self, batch: Batch) -> None:
        job, state = self.describe().model_dump_json(), self.state.model_dump_json()
        job_rows.save(batch, self.id, job, state, ended=self.state.result is not None)
        batch.events += self._pending
        self._pending = []


def note(stage: str, message: str, session_id: str | None = None) -> events.Event:
    return events.SessionProgressEvent(stage=stage, message=message, session_id=session_id)
