"""Parameters and results of `overview.*`."""

from datetime import datetime
from typing import Literal

from pydantic import AwareDatetime, Field

from pinfold.contract.jobs import JobInfo
from pinfold.contract.model import OsText, Params, Result, Seconds
from pinfold.contract.sessions import Kind, Seq, Session
from pinfold.contract.units import MAX_SECONDS
from pinfold.contract.usage import Usage
from pinfold.contract.verdicts import Verdict

MAX_SEARCH_CHARS = 200


class ListWorkParams(Params):
    search: OsText = Field(default="", max_length=MAX_SEARCH_CHARS)
    """Words that must each occur, in any case, in the task, the folder, the id, an agent or a label."""
    state: Literal["idle", "working", "ended"] | None = None
    """`idle` has an agent that waits for a message. `working` is all else that has not ended."""
    agent: Kind | None = None
    verdict: Verdict | None = None
    offset: Seq = 0
    limit: int = Field(default=50, ge=1, le=200)


class WorkItem(Result):
    """A job, or a session that no job has made."""

    job: JobInfo | None = None
    """Without its result."""
    session: Session | None = None
    """Beside a job: the session that it has left alive."""


class WorkPage(Result):
    items: list[WorkItem]
    """The idle ones, the working ones, then the ended ones; of each, the newest first."""
    counts: dict[str, int]
    """For each `state`, how many meet the other conditions."""


class SpendParams(Params):
    since: AwareDatetime = Field(strict=False)
    step: Seconds = Field(alias="stepMs", ge=1, le=MAX_SECONDS)
    """The length of a period."""
    periods: int = Field(ge=1, le=1000)


class SpendPeriod(Result):
    """The model calls that ended in one period."""

    start: datetime
    by_agent: dict[str, Usage]
    """The cost is that of the calls whose price is known."""
    unpriced_calls: int = 0


class SpendOverTime(Result):
    periods: list[SpendPeriod]
    """Oldest first, the empty ones too."""
