"""Resumes a run by running its code again, with each finished piece of work answered from its record.

A piece of work is known by its place: the names of the steps around it, and how often each name has come up there. So
code that takes the same turns finds the same records, also in loops, branches and nested workflows.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote

from pinfold.contract.usage import Usage
from pinfold.runtime.budget import charge, metered
from pinfold.runtime.errors import AbortError, ConfigError
from pinfold.runtime.loop.trace import new_id
from pinfold.runtime.workflows.recording import values
from pinfold.runtime.workflows.recording.records import Record, Records, RunStore, State, opened

T = TypeVar("T")

_MAX_RUN_ID_CHARS = 1024  # that a session's label can hold


class WorkflowChangedError(ConfigError):
    """The records under this `run_id` are those of another workflow, or of another task. `step` is where they part."""

    type = "workflow_changed"

    def __init__(self, message: str, *, step: str = "") -> None:
        super().__init__(message)
        self.step = step


@dataclass
class _Run:
    id: str
    records: Records | None = None
    succeeded: set[str] = field(default_factory=set)
    """The keys of the places that have succeeded in this call."""
    daemons: list[Any] = field(default_factory=lambda: around.run.daemons if (around := here()) else [])
    """How its sandboxed runners reach their daemons."""


@dataclass
class Place:
    run: _Run
    key: str = ""
    step: str = ""
    """For people: the names of the steps around it, such as `fix/claude/coder#2`."""
    parent: "Place | None" = None
    counts: Counter[str] = field(default_factory=Counter)
    has_replayed: bool = False
    has_worked: bool = False

    def child(self, name: str, *, shown: bool = False) -> "Place":
        self.counts[name] += 1
        again = f"#{self.counts[name]}" if self.counts[name] > 1 else ""
        step = "/".join(filter(None, [self.step, name + again])) if shown else self.step
        return Place(self.run, f"{self.key}/{quote(name, safe='', errors='backslashreplace')}{again}", step, self)

    def and_parents(self) -> Iterator["Place"]:
        place: Place | None = self
        while place is not None:
            yield place
            place = place.parent


_here: ContextVar[Place | None] = ContextVar("workflow_place", default=None)


def here() -> Place | None:
    return _here.get()


def next_place(name: str, *, shown: bool = False) -> Place | None:
    """None outside a run. Tasks that run side by side each need a place of their own, made before they start."""
    around = _here.get()
    return None if around is None else around.child(name, shown=shown)


@contextmanager
def at(place: Place | None) -> Iterator[None]:
    token = _here.set(place)
    try:
        yield
    finally:
        _here.reset(token)


class Slot:
    """The next record of this name. Outside a recorded run it is never found, and saves nothing."""

    def __init__(self, name: str, given: Any = None, *, shown: bool = False) -> None:
        self.place = place = next_place(name, shown=shown)
        self.is_found = self.is_doubtful = False
        self.spent = Usage()
        """What earlier calls of the run have spent on it."""
        self._records = place.run.records if place else None
        if place is None or self._records is None:
            return
        self._given = values.digest(given)
        self._record = record = self._records.by_key.get(place.key)
        if record is not None:
            if record.state == "final" and record.given != self._given:
                raise _changed(place, place.step, "is given other input than before")
            self.is_found = record.state != "void" and record.given == self._given
            self.is_doubtful = record.state == "doubtful"
            self.spent = Usage.model_validate_json(record.usage)

    @property
    def is_kept(self) -> bool:
        return self._records is not None

    def read(self) -> Any:
        assert self.place and self._record
        try:
            return values.load(self._record.value)
        except ValueError as error:
            raise _changed(self.place, self.place.step, f"has a record that cannot be read, as {error}") from None

    async def save(self, value: Any, usage: Usage | None = None, *, provisional: bool = False) -> None:
        """A provisional record is dropped when the run fails, unless a step around it has succeeded."""
        if self.place is None or self._records is None:
            return
        try:
            text = values.dump(value)
        except ValueError as error:
            cure = "give JSON values, dataclasses or pydantic models"
            raise ConfigError(f"cannot record the value of {_called(self.place.step)}, as {error}; {cure}") from None
        state: State = "provisional" if provisional else "final"
        await self._records.add(Record(self.place.key, state, self._given, (usage or Usage()).model_dump_json(), text))


async def recorded(
    name: str, work: Callable[[], Awaitable[T]], given: Any = None, *, shown: bool = False, provisional: bool = False
) -> T:
    """Does the work and records its value or its exception, or replays them. Either way its cost is charged.

    `given` is all that the value depends on. With `shown`, the name is a part of the step's label.
    """
    slot = Slot(name, given, shown=shown)
    if (place := slot.place) is None or not slot.is_kept:
        return await _in_place(place, work)
    for each in place.and_parents():
        each.has_replayed, each.has_worked = each.has_replayed or slot.is_found, each.has_worked or not slot.is_found
    if slot.is_found:
        earlier: tuple[T, Exception | None] = slot.read()
        charge(slot.spent)
        if earlier[1] is not None:
            raise earlier[1]
        if has_succeeded(earlier[0]):
            place.run.succeeded.add(place.key)
        return earlier[0]
    with metered() as meter:
        if not _has_inner_costs(slot):
            charge(slot.spent)
        try:
            value = await _in_place(place, work)
        except (ConfigError, AbortError):
            raise
        except Exception as error:
            await slot.save((None, error), meter.usage, provisional=True)
            raise
    await slot.save((value, None), meter.usage, provisional=provisional or not has_succeeded(value))
    return value


def _has_inner_costs(slot: Slot) -> bool:
    """Records inside the work charge for themselves as it is done again."""
    if slot.spent == Usage() or slot.place is None or slot.place.run.records is None:
        return False
    inner = (each for key, each in slot.place.run.records.by_key.items() if key.startswith(f"{slot.place.key}/"))
    return any(Usage.model_validate_json(each.usage) != Usage() for each in inner)


async def in_step(name: str, work: Callable[[], Awaitable[T]]) -> T:
    """Names a part of the run that is not recorded as a whole, but holds work that is."""
    return await _in_place(next_place(name, shown=True), work)


async def _in_place(place: Place | None, work: Callable[[], Awaitable[T]]) -> T:
    with at(place):
        value = await work()
    if place is not None and place.run.records is not None and has_succeeded(value):
        place.run.succeeded.add(place.key)
    return value


def has_succeeded(value: object) -> bool:
    return getattr(value, "succeeded", True) is not False


async def resumable(
    name: str,
    work: Callable[[], Awaitable[T]],
    outline: Callable[[], Mapping[str, Any]],
    *,
    run_id: str | None = None,
    store: RunStore | None = None,
) -> T:
    """Runs a whole workflow or pattern: as a run of its own, or with no `run_id` as a part of the run around it.

    `outline` gives each step's definition by its name, and under `""` that of the whole, with its task.
    """

    async def checked_work() -> T:
        await _require_same(outline)
        return await work()

    if run_id is None and store is None:
        return await _in_place(next_place(name, shown=True) or Place(_Run(new_id())), checked_work)
    if not isinstance(run_id, str) or not 0 < len(run_id) <= _MAX_RUN_ID_CHARS or not run_id.isprintable():
        raise ConfigError(
            f"a store needs a run_id of 1 to {_MAX_RUN_ID_CHARS} printable characters, not {run_id!r:.80}"
        )
    if not isinstance(store, RunStore):
        raise ConfigError(f"a run_id needs a store, such as store=SQLiteStore('runs.db'), not {store!r:.80}")
    async with opened(store, run_id) as records:
        run = _Run(run_id, records)
        try:
            value = await _in_place(Place(run), checked_work)
        except (ConfigError, AbortError):
            raise
        except Exception:
            await _reopen_failures(run, records)
            raise
        if not has_succeeded(value):
            await _reopen_failures(run, records)
        return value


async def _require_same(outline: Callable[[], Mapping[str, Any]]) -> None:
    slot = Slot("outline")
    if slot.place is None or not slot.is_kept:
        return None
    now = {step: values.digest(definition) for step, definition in outline().items()}
    if not slot.is_found or slot.is_doubtful:
        return await slot.save(now)
    before: dict[str, str] = slot.read()
    changes = [
        *((step, "is gone") for step in before if step not in now),
        *((step, "is new") for step in now if step not in before),
        *((step, "has moved") for step, old in zip(now, before, strict=False) if step != old),
        *((step, "has changed") for step in now if step and now[step] != before.get(step)),
        *([("", "has another task or kind")] if now.get("") != before.get("") else []),
    ]
    if changes:
        step, how = changes[0]
        if how == "is gone" and (new := next((each for each in now if each not in before), None)):
            how = f"is gone and {new!r} is new"
        raise _changed(slot.place, "/".join(filter(None, [slot.place.step, step])), how)
    return None


async def _reopen_failures(run: _Run, records: Records) -> None:
    """The next call tries again what made this one fail. What followed from those failures may then differ."""
    states: dict[str, State] = {}
    for key, record in records.by_key.items():
        parts = key.split("/")
        is_settled = any("/".join(parts[:end]) in run.succeeded for end in range(1, len(parts)))
        if record.state == "provisional" and (states or not is_settled):
            states[key] = "void"
        elif record.state == "final" and states:
            states[key] = "doubtful"
    await records.restate(states)


def _called(step: str) -> str:
    return f"the step {step!r}" if step else "the workflow"


def _changed(place: Place, step: str, how: str) -> WorkflowChangedError:
    cure = "undo the change, or choose another run_id"
    return WorkflowChangedError(f"cannot resume the run {place.run.id!r}: {_called(step)} {how}; {cure}", step=step)
