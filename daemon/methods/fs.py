"""The `fs.*` methods."""

from pinfold.contract import files, methods
from pinfold.contract.methods import Empty
from pinfold.daemon.methods import saved_work
from pinfold.daemon.methods.live_sandbox import in_live_sandbox
from pinfold.daemon.methods.registry import handles
from pinfold.daemon.sessions.supervisor import Supervisor


@handles(methods.FS_READ)
async def read(supervisor: Supervisor, params: files.ReadParams) -> files.Chunk:
    if params.original:
        return await saved_work.read_original(supervisor, params)
    return await supervisor.read_files(params.session_id, lambda guest: guest.read(params))


@handles(methods.FS_LIST)
async def list_files(supervisor: Supervisor, params: files.ListFilesParams) -> files.EntryPage:
    return await supervisor.read_files(params.session_id, lambda guest: guest.list_files(params))


@handles(methods.FS_WRITE)
async def write(supervisor: Supervisor, params: files.WriteParams) -> files.Written:
    async with in_live_sandbox(supervisor, params) as (live, guest):
        with live.editing():
            return await guest.write(params)


@handles(methods.FS_DELETE)
async def delete_file(supervisor: Supervisor, params: files.DeleteParams) -> Empty:
    async with in_live_sandbox(supervisor, params) as (live, guest):
        with live.editing():
            await guest.delete(params)
    return Empty()
