"""The work of `pinfold acp` and `pinfold mcp`: reads the flags as `run` does, and starts the server."""

import os
from argparse import Namespace
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from pinfold.cli import exits
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.commands.run.inputs import read_job
from pinfold.cli.render.cures import explain
from pinfold.client.client import Client
from pinfold.client.jobs.follow_up import for_one_agent
from pinfold.client.jobs.job import Job, as_request
from pinfold.contract.errors import InvalidParams, Unsupported

# The flags of `run` that a server may lack. The prompt is replaced for each job.
_LEFT_OUT = {
    **dict.fromkeys(("prompt_file", "resume", "output_schema", "ref", "attempts", "first", "branch")),
    **dict.fromkeys(("keep_alive", "ask", "apply"), False),
    "prompt": "to come",
}


@with_client
async def acp(client: Client, args: Namespace) -> int:
    _require_extra("acp")
    from pinfold.doors.acp.server import serve
    from pinfold.doors.acp.thread import Setup

    if len(args.agent or ()) > 1:
        raise InvalidParams("a thread has one agent; give --agent once, and add an entry to the editor for each")
    await serve(Setup(client, partial(_read_turn, args), explain))
    return exits.DONE


@with_client
async def mcp(client: Client, args: Namespace) -> int:
    _require_extra("mcp")
    from pinfold.doors.mcp.server import serve

    as_request(job := _read_template(args, apply=False))
    assert job.cwd
    await serve(client, replace(job, cwd=os.path.realpath(job.cwd)), may_apply=args.apply)  # A link could be moved.
    return exits.DONE


def _read_turn(args: Namespace, folder: Path) -> Job:
    """A project's check is for finished work: it would send a question, or half a change, back to the agent."""
    job = _read_template(args, cwd=str(folder), no_check=args.no_check or not args.check, attempts=1)
    assert job.agent
    return for_one_agent(replace(job, attempts=None), job.agent[0])


def _read_template(args: Namespace, **changes: object) -> Job:
    return read_job(Namespace(**_LEFT_OUT | vars(args) | changes))


def _require_extra(name: str) -> None:
    if find_spec(name) is None:
        cure = f"install Pinfold again with it, as in pip install '.[{name}]' in its checkout"
        raise Unsupported(f"`pinfold {name}` needs the extra {name!r}: {cure}")
