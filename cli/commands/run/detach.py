"""`pinfold run --detach`."""

import argparse

import anyio

from pinfold.cli import exits
from pinfold.cli.commands.connecting import say_whose_config
from pinfold.cli.commands.run.inputs import read_job
from pinfold.cli.render import output
from pinfold.client.client import Client
from pinfold.client.jobs.keys import vendors_by_kind
from pinfold.client.jobs.running import Job, detach_job
from pinfold.contract.errors import InvalidParams
from pinfold.contract.job_results import JobResult

_NEED_A_WAITING_COMMAND = {
    "out": "give it to `pinfold wait`",
    "ask": "drop one of the two, or give a --policy that asks, and answer with `pinfold approve`",
    "apply": "run `pinfold wait ID && pinfold apply ID`",
    "branch": "run `pinfold wait ID && pinfold apply ID --branch NAME`",
}


def detach(args: argparse.Namespace) -> int:
    for name, cure in _NEED_A_WAITING_COMMAND.items():
        if getattr(args, name):
            raise InvalidParams(f"--{name} needs this command to stay, and --detach leaves; {cure}")
    return anyio.run(_start, read_job(args), args.json)


async def _start(job: Job, as_json: bool) -> int:
    async with Client(start_daemon=True) as client:
        await say_whose_config(client)
        detached, vendors = await detach_job(client, job), await vendors_by_kind(client)
        started, warning = detached.job, None
        backend = (await client.get_session(started.session_id)).backend if started.session_id else None
    if started.cap_usd:
        output.say(f"budget: the job stops at ${started.cap_usd:g}")
    if detached.callers_keys:
        warning = (
            "the daemon has no key of its own for this API, and stores none: if it restarts, the job's model calls "
            "wait until `pinfold wait` offers one. Set 'api_key_file' under "
            f"[model_apis.{vendors[detached.callers_keys[0]]}] in its configuration"
        )
        output.say(f"pinfold: warning: {warning}")
    elif any(vendors.get(attempt.agent) for attempt in started.attempts):
        output.say("This job uses the daemon's own key.")
    so_far = JobResult(job_id=started.job_id, session_id=started.session_id, backend=backend).to_wire()
    output.print_result(as_json, {**so_far, "reason": None, "warning": warning}, started.job_id)
    return exits.DONE
