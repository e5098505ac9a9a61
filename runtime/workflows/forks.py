"""Joins the files of sessions that began from the same ones: those of steps, and those that one step's code started."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pinfold.contract.job_results import JobResult
from pinfold.runtime.run import RunResult, Summarised
from pinfold.runtime.workflows.files import (
    Files,
    Folder,
    Fork,
    changed_sessions,
    files_in_force,
    forks_in_force,
    merged_session,
)
from pinfold.runtime.workflows.recording.resume import has_succeeded
from pinfold.runtime.workflows.results import PatternResult, StepResult, failure_of, results_in


async def merged_files(results: Sequence[StepResult], files: Files) -> Files:
    """`files` with the changes of all the results. Raises MergeConflictError."""
    for folder, sessions, base in _by_folder(results):
        files = files.with_session(await merged_session(sessions, base), folder)
    return files


async def with_own_changes(results: Sequence[StepResult]) -> list[StepResult]:
    """The steps that have changed files. Of steps that made the same changes, the first."""
    groups = _by_folder(results)
    if len(names := [name for _, sessions, _ in groups for name in sessions]) > 1:
        names = [name for _, sessions, base in groups for name in await changed_sessions(sessions, base)]
    return [result for result in results if result.name in names]


def _by_folder(results: Sequence[StepResult]) -> list[tuple[Folder, dict[str, str], str | None]]:
    """For each folder: the steps' sessions, and the session that they all began from, if there is one."""
    # A session of no known folder, or of an empty workspace, goes with the others, so that it is not overlooked.
    folders = [folder for result in results for folder in result._files.by_folder]
    usual = next(filter(None, folders), next(iter(folders), None))
    sessions: dict[Folder, dict[str, str]] = {}
    starts: dict[Folder, set[str | None]] = {}
    for result in results:
        for folder, session_id in result._files.by_folder.items():
            sessions.setdefault(folder or usual, {})[result.name] = session_id
            starts.setdefault(folder or usual, set()).add(result._began_with.start_for(folder))
    bases = {folder: each.pop() if len(each) == 1 else None for folder, each in starts.items()}
    return [(folder, sessions[folder], bases[folder]) for folder in sessions]


@dataclass(frozen=True)
class WithFiles:
    """A value, and the sessions that came of making it. They are recorded as one, so a resume finds both."""

    value: Any
    files: Files

    @property
    def succeeded(self) -> bool:
        return has_succeeded(self.value)


async def with_its_files(work: Callable[[], Awaitable[Any]], *, knows_session: bool = False) -> Any:
    """The work's value; as `WithFiles` if that alone would leave files behind.

    With `knows_session`, the work was given the latest session, so a job that it returns may have resumed that.
    """
    value = await work()
    files = await files_left_by(value, knows_session=knows_session)
    return WithFiles(value, files) if files.by_folder else value


async def files_left_by(value: Any, *, knows_session: bool = False) -> Files:
    """The merged work of the coding agents that a function or a tool has run. Raises MergeConflictError.

    A function that returns results has chosen those, and the work of the others is left out.
    """
    start, returned = files_in_force(), results_in(value)
    if any(failure_of("", each) for each in returned):
        return Files()
    chosen = set(filter(None, map(session_of, returned)))
    jobs = [each for each in returned if isinstance(each, JobResult) and session_of(each)]
    if session_of(value) and (not jobs or knows_session or start.latest is None):
        return Files()  # the value itself names its files
    results = _latest(forks_in_force(), start, chosen)
    job_start = start if knows_session else Files()
    for job in jobs:
        results.append(StepResult(name=f"the job {job.job_id}", _files=Files.of(job.session_id), _began_with=job_start))
    if jobs and not knows_session:  # a job starts from its folder, and so lacks the earlier steps' files
        results.insert(0, StepResult(name="the steps before", _files=Files.of(start.latest)))
    return (await merged_files(results, start)).since(start)


def _latest(forks: Sequence[Fork], start: Files, chosen: set[str]) -> list[StepResult]:
    """Of the runs that succeeded and build on `start`, those that no other of them builds on."""
    by_session = {fork.session_id: fork for fork in forks}
    lineages: dict[str, list[Fork]] = {}
    for fork in forks:
        lineage = [fork]
        while (parent := by_session.get(lineage[-1].start or "")) and parent not in lineage:
            lineage.append(parent)
        is_wanted = fork.session_id in chosen if chosen else fork.succeeded
        if is_wanted and lineage[-1].start == start.start_for(lineage[-1].folder):
            lineages[fork.session_id] = lineage
    built_on = {fork.session_id for lineage in lineages.values() for fork in lineage[1:]}
    return [
        StepResult(name=f"{lineage[0].name} ({each})", _files=Files({lineage[-1].folder: each}), _began_with=start)
        for each, lineage in lineages.items()
        if each not in built_on
    ]


def session_of(value: object) -> str | None:
    """The session whose files a result passes on. A job that has delivered its patch, or has none, passes on none."""
    if isinstance(value, JobResult) and (value.applied or value.branch or not value.files):
        return None
    if isinstance(value, Summarised):
        value = value._as_run_result()
    return value.session_id if isinstance(value, RunResult | StepResult | PatternResult | JobResult) else None
