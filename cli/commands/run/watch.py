"""Runs a job in front of a person or a log: signals, progress, questions, and the result."""

import os
import signal
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from pathlib import Path

import anyio

from pinfold.cli import exits, signals
from pinfold.cli.commands.connecting import say_whose_config
from pinfold.cli.commands.run.approvals import TerminalApprover
from pinfold.cli.commands.run.outcome import print_outcome
from pinfold.cli.render.progress import Progress, open_progress
from pinfold.client.client import Client
from pinfold.client.jobs.folder import ResultFolder
from pinfold.client.jobs.running import Job, run_job
from pinfold.common.job_results import refusal
from pinfold.contract.errors import PinfoldError


def watch_job(job: Job, *, out: str | None, as_json: bool) -> int:
    return anyio.run(_watch, job, None if out is None else Path(os.path.expanduser(out)), as_json)


def save_refusal(error: PinfoldError, out: str) -> None:
    """Or an earlier run's results would pass for this one's."""
    with suppress(PinfoldError), closing(ResultFolder(Path(os.path.expanduser(out)))) as folder:
        folder.save(refusal(error), [])


async def _watch(job: Job, out: Path | None, as_json: bool) -> int:
    is_contest = (job.attempts or (1 if isinstance(job.agent, str | None) else len(job.agent))) > 1
    received: list[int] = []
    stop = anyio.Event()

    async def stop_on(arrivals: AsyncIterator[signal.Signals], progress: Progress) -> None:
        # A second signal does not abandon the patch: `timeout` and other wrappers deliver each one twice.
        async for number in arrivals:
            received.append(number)
            progress.line(f"{number.name}: stopping the job and keeping its patch", "yellow")
            stop.set()

    with anyio.open_signal_receiver(*signals.stopping()) as arrivals:
        with closing(open_progress(labelled=is_contest)) as progress:
            async with Client(start_daemon=True) as client, anyio.create_task_group() as tasks:
                tasks.start_soon(stop_on, arrivals, progress)
                tasks.start_soon(_note_config, client, progress)
                approver = TerminalApprover(client, progress)
                try:
                    result = await run_job(
                        client, job, out=out, on_event=progress.show, approve=approver.ask, stop=stop
                    )
                except PinfoldError as error:
                    result = refusal(error)
                tasks.cancel_scope.cancel()
        code = print_outcome(result, out, as_json=as_json, meant_to_apply=job.apply or bool(job.branch))
    signals.ignore()
    return exits.SIGNALLED + received[0] if received else code


async def _note_config(client: Client, progress: Progress) -> None:
    with suppress(PinfoldError):  # the job meets the same refusal, and reports it
        await say_whose_config(client, lambda text: progress.line(text, "yellow"))
