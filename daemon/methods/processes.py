"""The `processes.*` methods."""

from pinfold.contract import methods, processes, sessions
from pinfold.daemon.methods.live_sandbox import in_live_sandbox
from pinfold.daemon.methods.registry import handles
from pinfold.daemon.sessions.supervisor import Supervisor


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
        result = await guest.run(params.command, params.stdin, params.timeout)
    await live.wait_if_ending()  # so that the caller can tell why its command was killed
    return result
