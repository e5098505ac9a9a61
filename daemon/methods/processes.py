"""The `processes.*` methods."""

from contextlib import suppress

import anyio

from pinfold.contract import methods, processes, sessions
from pinfold.contract.errors import InternalError, PinfoldError
from pinfold.contract.methods import Empty
from pinfold.daemon.methods.live_sandbox import in_live_sandbox
from pinfold.daemon.methods.registry import handles
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.sandbox.link.client import GuestClient

_HANGUP_SECONDS = 1


@handles(methods.PROCESSES_LIST)
async def list_processes(supervisor: Supervisor, params: sessions.SessionParams) -> processes.ProcessList:
    async with in_live_sandbox(supervisor, params) as (_, guest):
        return await guest.list_processes()


@handles(methods.PROCESSES_KILL)
async def kill(supervisor: Supervisor, params: processes.KillParams) -> processes.Killed:
    async with in_live_sandbox(supervisor, params) as (_, guest):
        return await guest.kill(params)


@handles(methods.PROCESSES_RUN)
async def run(supervisor: Supervisor, params: processes.RunParams) -> processes.RunResult:
    async with in_live_sandbox(supervisor, params) as (live, guest):
        live.note_files_touched()
        seq = live.record.session.last_seq
        result = await guest.run(params.command, params.stdin, params.timeout, params.env, params.cwd)
    if live.record.session.last_seq > seq:  # The caller may next list what its command caused, such as a blocked host.
        with suppress(InternalError):
            await supervisor.context.store.committed_or_raise()
    await live.wait_if_ending()  # so that the caller can tell why its command was killed
    return result


@handles(methods.PROCESSES_START)
async def start(supervisor: Supervisor, params: processes.StartParams) -> processes.StartedProcess:
    async with in_live_sandbox(supervisor, params) as (live, guest):
        live.note_files_touched()
        return await guest.started.start(params)


@handles(methods.PROCESSES_LOGS)
async def logs(supervisor: Supervisor, params: processes.LogsParams) -> processes.Logs:
    async with in_live_sandbox(supervisor, params) as (_, guest):
        return await guest.started.logs(params)


@handles(methods.PROCESSES_INPUT)
async def write_input(supervisor: Supervisor, params: processes.InputParams) -> Empty:
    async with in_live_sandbox(supervisor, params) as (live, guest):
        live.note_files_touched()
        await guest.started.write(params)
    return Empty()


@handles(methods.PROCESSES_RESIZE)
async def resize(supervisor: Supervisor, params: processes.ResizeParams) -> Empty:
    async with in_live_sandbox(supervisor, params) as (_, guest):
        await guest.started.resize(params)
    return Empty()


@handles(methods.PROCESSES_WAIT)
async def wait(supervisor: Supervisor, params: processes.WaitParams) -> processes.StartedProcess:
    async with in_live_sandbox(supervisor, params) as (live, guest):
        try:
            process = await guest.started.wait(params.process_id, params.timeout)
        except anyio.get_cancelled_exc_class():
            if params.kill_on_hangup:
                supervisor.context.tasks.start_soon(_kill_soon, guest, params)
            raise
    await live.wait_if_ending()  # so that the caller can tell why its process was killed
    return process


async def _kill_soon(guest: GuestClient, params: processes.WaitParams) -> None:
    """A daemon that exits cancels the waiting call too, but it is gone before this pause is over."""
    await anyio.sleep(_HANGUP_SECONDS)
    with suppress(PinfoldError):
        await guest.kill(
            processes.KillParams(session_id=params.session_id, process_id=params.process_id, signal="KILL")
        )
