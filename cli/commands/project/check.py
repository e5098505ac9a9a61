"""`pinfold check`: a job's first check, with no job around it."""

import argparse
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass

import anyio

from pinfold.cli import exits, signals
from pinfold.cli.commands.connecting import say_whose_config
from pinfold.cli.commands.project.causes import Cause, blocked_host, find_causes
from pinfold.cli.inputs.reading import given
from pinfold.cli.project.merge import either, read_project
from pinfold.cli.render import output
from pinfold.cli.render.progress import Progress, open_progress
from pinfold.client.checking import run_check
from pinfold.client.client import Client
from pinfold.client.jobs.job import Job, add_own_tools, as_request
from pinfold.common.check_command import OUTPUT_CHARS, CheckRun, as_typed, blame_patch
from pinfold.common.text import shortened
from pinfold.contract import events
from pinfold.contract.errors import InvalidParams, PinfoldError, SandboxUnavailable, SessionEnded
from pinfold.contract.jobs import CreateJobParams
from pinfold.contract.settings import Budget

_FOR_AGENTS = (
    *("agent", "model", "policy", "trust_workspace", "mcp_servers", "budget_usd"),
    *("protect", "may_change", "retries", "attempts", "first"),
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
                    ending.append(await _try(client, as_request(job), progress))
            except PinfoldError as error:
                ending.append(error)  # The task group would wrap a raised error in a group.
            tasks.cancel_scope.cancel()
    if isinstance(ending[0], PinfoldError):
        raise ending[0]
    return ending[0]


async def _try(client: Client, job: CreateJobParams, progress: Progress) -> _Trial:
    trial, session_id = _Trial(CheckRun(None, ""), []), None

    def tell(event: events.Event) -> None:
        if isinstance(event, events.NetworkBlockedEvent):
            trial.causes.append(blocked_host(event))
        if isinstance(event, events.SessionProgressEvent | events.NetworkBlockedEvent | events.ErrorEvent):
            progress.show(event)

    try:
        with anyio.move_on_after(job.budget.timeout if job.budget else None) as clock:
            await say_whose_config(client, lambda text: progress.line(text, "yellow"))
            job.sandbox = await add_own_tools(client, job.sandbox)
            with anyio.CancelScope(shield=True):  # Cut short, the call would leave a session behind.
                session = await client.create_session(
                    "none",
                    cwd=job.cwd,
                    workspace=job.workspace,
                    sandbox=job.sandbox,
                    labels={"helper": "check"},
                    attached=True,
                )
            session_id, trial.backend = session.session_id, session.backend
            trial.outcome = await _run_when_ready(client, session_id, as_typed(job.check or ""), tell)
            if trial.outcome.exit_code:
                # Hosts come last: tools also look for their own updates, and carry on without.
                trial.causes[:0] = await find_causes(client, session, job, trial.outcome.output)
    finally:
        with anyio.CancelScope(shield=True), suppress(PinfoldError):
            if session_id:
                await client.stop_session(session_id)  # Unlike deleting, this waits out a restart.
                await client.delete_session(session_id)
    trial.timed_out = clock.cancelled_caught and trial.outcome.exit_code is None
    return trial


async def _run_when_ready(
    client: Client, session_id: str, command: str, tell: Callable[[events.Event], None]
) -> CheckRun:
    seq = 0
    async with aclosing(client.stream_events(session_id)) as stream:
        async for event in stream:
            seq = event.seq
            tell(event)
            if isinstance(event, events.SessionProgressEvent) and event.stage == "ready":
                tell(events.SessionProgressEvent(stage="check", message=command))
                break
    found = await run_check(client, session_id, command, after=seq, on_event=tell)
    if not isinstance(found, CheckRun):
        blame_patch(found)
        return CheckRun(None, found.error or found.reason)
    with suppress(SessionEnded, SandboxUnavailable):
        if found.exit_code and (parsed := await client.processes.run(session_id, "sh -n", stdin=command)).exit_code:
            raise InvalidParams(f"the check is not a valid command for /bin/sh: {parsed.stderr.strip()}")
    return CheckRun(found.exit_code, shortened(found.output, OUTPUT_CHARS))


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
