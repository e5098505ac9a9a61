"""`pinfold wait`."""

from argparse import Namespace
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import anyio

from pinfold.cli import exits
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.commands.run.outcome import print_outcome
from pinfold.cli.commands.sessions.logs import narrate
from pinfold.cli.commands.sessions.lookup import Named, find
from pinfold.cli.render import output
from pinfold.cli.render.cures import explain_error
from pinfold.client.client import Client
from pinfold.client.jobs.folder import ResultFolder
from pinfold.client.jobs.following import follow_job
from pinfold.client.jobs.job import own_keys
from pinfold.client.jobs.result import job_of, read_session, with_patches
from pinfold.client.paths import host_path
from pinfold.contract import events
from pinfold.contract.errors import Conflict
from pinfold.contract.jobs import JobInfo


@with_client
async def wait(client: Client, args: Namespace) -> int:
    named = list({each.id: each for each in [await find(client, name) for name in args.sessions]}.values())
    for each in named:
        each.job = each.job or await job_of(client, await client.get_session(each.id))
    is_one, codes = len(named) == 1, []
    out = None if args.out is None else host_path("--out", args.out)
    paths = [out and (out if is_one else out / each.id) for each in named]
    with ExitStack() as cleanup:
        folders = [cleanup.enter_context(closing(ResultFolder(path))) if path else None for path in paths]
        async with anyio.create_task_group() as tasks:  # All at once, since any of them may need its key again.
            for each, folder in zip(named, folders, strict=True):
                tasks.start_soon(_until_ended, client, each, folder)
        for each, folder, path in zip(named, folders, paths, strict=True):
            codes.append(await _report(client, each, folder, path, as_json=args.json, with_patch=is_one))
    return next(filter(None, codes), exits.DONE)


async def _until_ended(client: Client, named: Named, folder: ResultFolder | None) -> None:
    has_ended = named.job is not None and named.job.state == "ended"

    def see(event: events.Event) -> None:
        if folder and event.seq:
            folder.add_event(event)
        if isinstance(event, events.ApprovalRequestedEvent) and not has_ended:
            output.say(output.one_line(narrate(event) or ""))

    if not named.job:
        async for event in client.stream_events(named.id):
            see(event)
    elif folder or not has_ended:
        offer = partial(_offer_own_keys, client, named.job)
        named.job = await follow_job(client, named.job.job_id, on_event=see, offer_secrets=offer)


async def _offer_own_keys(client: Client, job: JobInfo) -> None:
    if (await client.jobs.get(job.job_id)).state == "ended":
        return
    try:
        sessions = [await client.get_session(each.session_ids[-1]) for each in job.attempts if each.session_ids]
        keys = await own_keys(client, [attempt.agent for attempt in job.attempts], sessions)
        await client.jobs.set_secrets(job.job_id, model_api={kind: api for kind, api in keys.items() if api} or None)
    except Conflict as error:
        output.say(f"pinfold: warning: {explain_error(error)}")
    output.say(f"The daemon has restarted, and job {job.job_id} needs its keys again; this shell's were offered.")


async def _report(
    client: Client, named: Named, folder: ResultFolder | None, out: Path | None, *, as_json: bool, with_patch: bool
) -> int:
    stored = named.job.result if named.job else None
    result = await with_patches(client, stored) if stored else (await read_session(client, named.id))[0]
    if folder:
        folder.save(result, [each.session_ids for each in named.job.attempts] if named.job else [[named.id]])
    return print_outcome(result, out, as_json=as_json, with_patch=with_patch)
