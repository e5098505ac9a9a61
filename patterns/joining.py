"""What becomes of the files that a round's sandboxed agents leave."""

from collections.abc import Sequence

from pinfold.patterns.agents import PatternAgent
from pinfold.patterns.outcome import Answer, PatternFailedError
from pinfold.runtime import MergeConflictError, StepResult
from pinfold.runtime.workflows.files import Files, changed_sessions
from pinfold.runtime.workflows.forks import merged_files, with_own_changes

Answered = Sequence[tuple[PatternAgent, Answer]]


def after(files: Files, agent: PatternAgent, answer: Answer) -> Files:
    return files.with_session(answer.session_id, agent._folder)


async def merged(files: Files, answered: Answered) -> Files:
    """The changes of all, for agents that each did a part of the work."""
    try:
        return await merged_files(_as_steps(files, answered), files)
    except MergeConflictError as error:
        agents, paths = ", ".join(agent.name for agent, _ in answered), ", ".join(map(repr, error.paths[:20]))
        message = f"the changes of {agents} conflict in {paths}; give each its own files, or run them in sequence"
        raise PatternFailedError("merge_conflict", message if paths else str(error)) from error


async def uncontested(files: Files, winners: Answered, answered: Answered) -> Files:
    """The winners' changes, for agents that competed. Raises if taking them would be a choice that nobody made."""
    winning = {agent.name for agent, _ in winners}
    outvoted = [(agent, answer) for agent, answer in answered if agent.name not in winning]
    # Of agents that made the same changes the first is listed, so the winners come first.
    steps = await with_own_changes(_as_steps(files, [*winners, *outvoted]))
    cure = "set execution.files to winner, merge or discard"
    if len(steps) > 1:
        names = ", ".join(step.name for step in steps)
        raise PatternFailedError("merge_conflict", f"{names} changed files in different ways; {cure}")
    for step in steps:
        if step.name in winning:
            return files.with_changes(step._files)
        for folder, session_id in step._files.by_folder.items():  # a lone session is listed even if it has no change
            if await changed_sessions({step.name: session_id}, step._began_with.start_for(folder)):
                raise PatternFailedError("merge_conflict", f"{step.name} was outvoted, but changed files; {cure}")
    return files


def _as_steps(files: Files, answered: Answered) -> list[StepResult]:
    return [
        StepResult(name=agent.name, _files=after(Files(), agent, answer), _began_with=agent._starting_files(files))
        for agent, answer in answered
        if answer.session_id
    ]
