"""`pinfold check`: a job's first check, with no job around it."""

import argparse
import signal
from collections.abc import AsyncIterator
from contextlib import closing
from dataclasses import dataclass

import anyio

from pinfold.cli import exits, signals
from pinfold.cli.commands.connecting import say_whose_config
from pinfold.cli.commands.project.causes import Cause, blocked_host, find_causes
from pinfold.cli.inputs.reading import given
from pinfold.cli.project.merge import either, read_project
from pinfold.cli.render import output
from pinfold.cli.render.progress import Progress, open_progress
from pinfold.client.checking import CheckRun
from pinfold.client.client import Client
from pinfold.client.jobs.check import Checker, note
from pinfold.client.jobs.helpers import helper_sessions
from pinfold.client.jobs.plan import Job, Plan
from pinfold.contract import events
from pinfold.contract.errors import InvalidParams, PinfoldError
from pinfold.contract.settings import Budget

_FOR_AGENTS = (
    *("agent", "model", "policy", "trust_workspace", "mcp_servers", "budget_usd"),
    *("protect", "retries", "attempts", "first"),
)


@dataclass
class _Trial:
    """One run of the check, with the likely causes if it failed."""

    outcome: CheckRun
    causes: list[Cause]
    backend: str | None = None
    timed_out: bool = False


def run(args: argparse.Namespace) -> int:
    project = read_project(args, unused=_FOR_AGENTS)
    if (command := either(args.check, project.settings.check)) is None:
        raise InvalidParams('no check; give one, as in `pinfold check "make test"`, or let `pinfold init` find it')
    job = Job(
        prompt=command,
        agent="none",
        cwd=project.folder,
        check=command,
        workspace=project.workspace,
        sandbox=project.sandbox,
        budget=given(Budget, timeout=either(args.timeout, project.settings.timeout)),
    )
    if not command.strip():
        raise InvalidParams("the check is empty; give a shell command")
    trial = anyio.run(_watch, job)
    if isinstance(trial, signal.Signals):
        raise KeyboardInterrupt(trial)
    return _deliver(command, trial, args.json)


async def _watch(job: Job) -> _Trial | signal.Signals:
    """A signal cuts the check short, and still leaves no session behind."""
    ending: list[_Trial | signal.Signals | PinfoldError] = []

    async def stop_on(arrivals: AsyncIterator[signal.Signals]) -> None:
        ending.append(await anext(arrivals))
        tasks.cancel_scope.cancel()

    with anyio.open_signal_receiver(*signals.stopping()) as arrivals:
        async with Client(start_daemon=True) as client, anyio.create_task_group() as tasks:
            tasks.start_soon(stop_on, arrivals)
            try:
                with closing(open_progress()) as progress:
                    ending.append(await _try(client, Plan(job), progress))
            except PinfoldError as error:
                ending.append(error)  # The task group would wrap a raised error in a group.
            tasks.cancel_scope.cancel()
    if isinstance(ending[0], PinfoldError):
        raise ending[0]
    return ending[0]


async def _try(client: Client, plan: Plan, progress: Progress) -> _Trial:
    trial = _Trial(CheckRun(None, ""), [])

    def tell(event: events.Event) -> None:
        if isinstance(event, events.NetworkBlockedEvent):
            trial.causes.append(blocked_host(event))
        progress.show(event)

    async with helper_sessions(client) as helpers:
        with anyio.CancelScope(deadline=plan.deadline) as clock:
            await say_whose_config(client, lambda text: progress.line(text, "yellow"))
            await plan.choose_tools(client)
            async with helpers.session("none", **plan.settings("none", helper="check"), **plan.source) as session:
                trial.backend = session.backend
                running = note(str(plan.job.check))
                checker = Checker(client, plan, helpers)
                trial.outcome = await checker.run_in(session.session_id, tell, when_ready=lambda: tell(running))
                if trial.outcome.exit_code:
                    # Hosts come last: tools also look for their own updates, and carry on without.
                    trial.causes[:0] = await find_causes(client, session, plan, trial.outcome.output)
    trial.timed_out = clock.cancelled_caught and trial.outcome.exit_code is None
    return trial


def _deliver(command: str, trial: _Trial, as_json: bool) -> int:
    exit_code, text = trial.outcome.exit_code, trial.outcome.output
    causes = [] if exit_code == 0 else list(dict.fromkeys(trial.causes))
    error = error_type = None
    if trial.timed_out:
        code, error = exits.OUT_OF_BUDGET, "the check did not finish in time; raise --timeout"
    elif exit_code is None:
        code, error, error_type, text = exits.USAGE, f"the check cannot run: {text}", InvalidParams.type, ""
    else:
        code = exits.REJECTED if exit_code else exits.DONE
    if as_json:
        found = [{"kind": each.kind, "message": each.message, "flags": each.flags} for each in causes]
        about = {"command": command, "backend": trial.backend, "exitCode": exit_code, "output": text, "causes": found}
        output.print_json({**about, "error": error, "errorType": error_type})
    elif text:
        output.print_text(text.removesuffix("\n"))
    verdict = f"failed with exit {exit_code}" if exit_code else "passed"
    output.say(f"pinfold: {error}" if error else f"The check {verdict}, on {trial.backend}.")
    for cause in causes:
        output.say(output.one_line(f"  {cause.message}" + (f"; add {cause.flags}" if cause.flags else "")))
    if exit_code and not causes:
        output.say("  Nothing that it names is missing from the sandbox. If your shell agrees, a job can fix it.")
    return code
