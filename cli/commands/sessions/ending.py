"""`pinfold stop` and `rm`."""

from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from pinfold.cli import exits
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.commands.sessions.lookup import Named, find, resolve_id
from pinfold.cli.render import output
from pinfold.cli.render.cures import explain_error
from pinfold.client.client import Client
from pinfold.contract.errors import Conflict, PinfoldError, SessionNotFound

_AT_ONCE = 8


@with_client
async def stop(client: Client, args: Namespace) -> int:
    async def end(named: Named) -> object:
        return await (client.jobs.stop(named.id) if named.job else client.stop_session(named.id))

    return await _for_each(client, args, "stopped", end)


@with_client
async def remove(client: Client, args: Namespace) -> int:
    async def delete(named: Named) -> None:
        if not args.force and named.job and named.job.state != "ended" and named.job.session_id != named.id:
            raise Conflict(f"job {named.id} is {named.job.state}; stop it first, or add -f")
        if not args.force and (session_id := named.job.session_id if named.job else named.id):
            with suppress(SessionNotFound):
                if (state := (await client.get_session(session_id)).state) != "ended":
                    raise Conflict(f"session {session_id} is {state}; stop it first, or add -f")
        await (client.jobs.delete(named.id) if named.job else client.delete_session(named.id))

    return await _for_each(client, args, "removed", delete)


async def _for_each(client: Client, args: Namespace, done_as: str, act: Callable[[Named], Awaitable[object]]) -> int:
    """Every name is resolved before any is acted on: a deletion must not make an ambiguous prefix unique."""
    names: dict[str, str] = {}  # by id
    errors: dict[str, PinfoldError] = {}  # by name
    limiter = anyio.Semaphore(_AT_ONCE)

    async def attempt(session_id: str, name: str) -> None:
        try:
            async with limiter:
                await act(await find(client, session_id))
        except PinfoldError as error:
            errors[name] = error

    for name in args.sessions:
        try:
            names[await resolve_id(client, name)] = name
        except PinfoldError as error:
            errors[name] = error
    async with anyio.create_task_group() as tasks:
        for session_id, name in names.items():
            tasks.start_soon(attempt, session_id, name)

    done = [session_id for session_id, name in names.items() if name not in errors]
    failed = [
        {"session": name, "error": explain_error(error), "errorType": error.type} for name, error in errors.items()
    ]
    for failure in failed:
        output.say(f"pinfold: {failure['error']}")
    first = {key: failed[0][key] if failed else None for key in ("error", "errorType")}
    output.print_result(args.json, {done_as: done, "failed": failed, **first}, "\n".join(done) or None)
    return max((exits.of_error(error.type) for error in errors.values()), default=exits.DONE)
