"""The work of `pinfold acp` and `pinfold mcp`: reads the flags as `run` does, and starts the server."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import anyio

from pinfold.cli import exits, signals
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.commands.run import flags as run_flags
from pinfold.cli.commands.run.inputs import read_job
from pinfold.cli.render.cures import explain
from pinfold.client.client import Client
from pinfold.client.jobs.follow_up import for_one_agent
from pinfold.client.jobs.job import Job, as_request
from pinfold.contract.errors import InvalidParams, Unsupported


@with_client
async def acp(client: Client, args: Namespace) -> int:
    _require_extra("acp")
    from pinfold.doors.acp.server import opened
    from pinfold.doors.acp.thread import Setup

    if len(args.agent or ()) > 1:
        raise InvalidParams("a thread has one agent; give --agent once, and add an entry to the editor for each")
    return await _serve(opened(Setup(client, partial(_read_turn, args), explain)))


@with_client
async def mcp(client: Client, args: Namespace) -> int:
    _require_extra("mcp")
    from pinfold.doors.mcp.server import opened

    as_request(job := _read_template(args, apply=False))
    assert job.cwd
    job = replace(job, cwd=os.path.realpath(job.cwd))  # The caller could point a link elsewhere.
    return await _serve(opened(client, job, may_apply=args.apply))


async def _serve(server: AbstractAsyncContextManager[Callable[[], Awaitable[None]]]) -> int:
    """Until stdin ends, or a signal comes. Either way the server winds its work up first."""
    is_over, number = anyio.Event(), None

    async def until_input_ends(serve: Callable[[], Awaitable[None]]) -> None:
        await serve()
        is_over.set()

    async def until_signalled() -> None:
        nonlocal number
        number = await anext(received)
        is_over.set()

    with anyio.open_signal_receiver(*signals.stopping()) as received:
        async with anyio.create_task_group() as tasks:
            async with server as serve:
                tasks.start_soon(until_input_ends, serve)
                tasks.start_soon(until_signalled)
                await is_over.wait()
            if number:
                os._exit(exits.SIGNALLED + number)  # MCP's SDK reads stdin in a thread that nothing can interrupt.
            tasks.cancel_scope.cancel()
    return exits.DONE


def _read_turn(args: Namespace, folder: Path) -> Job:
    """A project's check is for finished work: it would send a question, or half a change, back to the agent."""
    job = _read_template(args, cwd=str(folder), no_check=args.no_check or not args.check, attempts=1)
    assert job.agent
    return for_one_agent(replace(job, attempts=None), job.agent[0])


def _read_template(args: Namespace, **changes: object) -> Job:
    """The flags of `run` that a server lacks have their defaults. The prompt is replaced for each job."""
    run_flags.add_parser((parser := ArgumentParser()).add_subparsers())
    defaults = vars(parser.parse_args(["run", "to come"]))
    return read_job(Namespace(**defaults | vars(args) | changes))


def _require_extra(name: str) -> None:
    if find_spec(name) is None:
        cure = f"install Pinfold again with it, as in pip install '.[{name}]' in its checkout"
        raise Unsupported(f"`pinfold {name}` needs the extra {name!r}: {cure}")
