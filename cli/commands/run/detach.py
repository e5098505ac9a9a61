"""`pinfold run --detach`."""

import argparse
from dataclasses import replace

import anyio

from pinfold.cli import exits
from pinfold.cli.commands.connecting import say_whose_config
from pinfold.cli.commands.run.inputs import read_job
from pinfold.cli.render import output
from pinfold.client.client import Client
from pinfold.client.jobs.result import JobResult
from pinfold.client.jobs.running import Detached, Job, detach_job
from pinfold.contract.errors import InvalidParams

_NEED_A_WAITING_COMMAND = ("out", "ask", "check", "protect", "apply", "branch")


def detach(args: argparse.Namespace) -> int:
    for name in _NEED_A_WAITING_COMMAND:
        if getattr(args, name):
            raise InvalidParams(f"--{name} needs this command to stay, and --detach leaves; drop one of the two")
    if len(args.agent or ()) > 1 or (args.attempts or 1) > 1:
        raise InvalidParams("several attempts need this command to stay, and --detach leaves; drop one of the two")
    job = read_job(args)
    if job.check is not None or job.protect or len(job.agent) > 1 or (job.attempts or 1) > 1:
        output.say("pinfold: warning: a detached job is one attempt, and is not judged, whatever pinfold.toml says")
    detached = anyio.run(_start, replace(job, agent=job.agent[:1], attempts=None, check=None, protect=()))
    session, warning = detached.session, None
    if detached.key == "caller":
        warning = (
            "the daemon has no key of its own for this API, and stores none: if it restarts, the session's model calls "
            f"wait until a client offers one. Set 'api_key_file' under [model_apis.{detached.vendor}] "
            "in its configuration"
        )
        output.say(f"pinfold: warning: {warning}")
    elif detached.key == "daemon":
        output.say("This session uses the daemon's own key.")
    if args.json:
        so_far = JobResult(session_id=session.session_id, backend=session.backend).to_wire()
        output.print_json({**so_far, "reason": None, "warning": warning})
    else:
        output.print_text(session.session_id)
    return exits.DONE


async def _start(job: Job) -> Detached:
    async with Client(start_daemon=True) as client:
        await say_whose_config(client)
        return await detach_job(client, job)
