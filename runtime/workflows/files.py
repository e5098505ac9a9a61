"""The files that flow through a workflow. They stay with the daemon, and a session's id stands for them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from pinfold.runtime.errors import RunError
from pinfold.runtime.workflows.recording.resume import here, recorded

if TYPE_CHECKING:
    from pinfold.runtime.sandboxed.sessions import Access

Folder = str | None
"""A runner's `cwd`. It is empty for an empty workspace, and None where a session came with no word of its folder."""


class MergeConflictError(RunError):
    """The work of steps that ran side by side cannot be joined. `paths` are the files that stand in the way."""

    type = "merge_conflict"

    def __init__(self, message: str, *, paths: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.paths = paths


@dataclass(frozen=True)
class Files:
    """The latest session for each folder, the newest last. Most workflows have one folder."""

    by_folder: dict[Folder, str] = field(default_factory=dict)

    @classmethod
    def of(cls, session_id: str | None) -> "Files":
        return cls({None: session_id} if session_id else {})

    @property
    def latest(self) -> str | None:
        return next(reversed(self.by_folder.values()), None)

    def start_for(self, folder: Folder) -> str | None:
        """A runner with no folder of its own takes the latest files."""
        return self.by_folder.get(folder) or self.by_folder.get(None) if folder else self.latest

    def with_session(self, session_id: str | None, folder: Folder = None) -> "Files":
        if session_id is None or session_id in self.by_folder.values():
            return self
        folder = folder or next(reversed(self.by_folder), folder)
        others = {each: session for each, session in self.by_folder.items() if each not in (folder, None)}
        return Files(others | {folder: session_id})

    def with_changes(self, changes: "Files") -> "Files":
        files = self
        for folder, session_id in changes.by_folder.items():
            files = files.with_session(session_id, folder)
        return files

    def since(self, earlier: "Files") -> "Files":
        return Files({each: new for each, new in self.by_folder.items() if new not in earlier.by_folder.values()})


@dataclass(frozen=True)
class Fork:
    """A session that came of a run or a workflow which a step's own code started."""

    name: str
    folder: Folder
    start: str | None
    session_id: str
    succeeded: bool


_in_force: ContextVar[tuple[Files, list[Fork]]] = ContextVar("files")


def files_in_force() -> Files:
    """For what a step calls without a scope: judges, and the runs and workflows that a function starts."""
    return _in_force.get((Files(), []))[0]


def forks_in_force() -> list[Fork]:
    """Those of the innermost step, to read or to add to. Outside a step, a list that nobody reads."""
    return _in_force.get((Files(), []))[1]


def note_forks(name: str, start: Files, added: Files, succeeded: bool) -> None:
    for folder, session_id in added.since(start).by_folder.items():
        forks_in_force().append(Fork(name, folder, start.start_for(folder), session_id, succeeded))


@contextmanager
def starting_from(files: Files) -> Iterator[None]:
    token = _in_force.set((files, []))
    try:
        yield
    finally:
        _in_force.reset(token)


def folder_of(runner: object) -> Folder:
    access: Access | None = getattr(runner, "_access", None)
    return access.folder if access else None


def note_daemon(runner: object) -> None:
    """Remembers how a sandboxed runner reaches its daemon, so that the run can merge and apply its sessions."""
    if (access := getattr(runner, "_access", None)) and (place := here()) and access not in place.run.daemons:
        place.run.daemons.append(access)


def known_daemons() -> tuple["Access", ...]:
    return tuple(place.run.daemons) if (place := here()) else ()


async def merged_session(sessions: Mapping[str, str], base: str | None) -> str:
    """A session with the changes that these, by their steps' names, have made since `base` or since their start.

    Raises MergeConflictError.
    """
    from pinfold.runtime.sandboxed.merging import merge

    if len(set(sessions.values())) == 1:
        return next(iter(sessions.values()))
    return await recorded("merge", partial(merge, known_daemons(), sessions, base), [dict(sessions), base], shown=True)


async def changed_sessions(sessions: Mapping[str, str], base: str | None) -> dict[str, str]:
    """Those whose files differ from `base`, or from their start. Of sessions with equal files, the first."""
    from pinfold.runtime.sandboxed.merging import changed

    return await recorded("changed", partial(changed, known_daemons(), sessions, base), [dict(sessions), base])
