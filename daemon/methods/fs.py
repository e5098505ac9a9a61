"""The `fs.*` methods."""

from pinfold.contract import files, methods
from pinfold.contract.limits import MAX_COPY_BYTES, MIB
from pinfold.contract.methods import Empty
from pinfold.daemon.methods import saved_work
from pinfold.daemon.methods.live_sandbox import in_live_sandbox
from pinfold.daemon.methods.registry import handles
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.sandbox.link import transfers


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


@handles(methods.FS_STAT)
async def stat(supervisor: Supervisor, params: files.StatParams) -> files.Status:
    return await supervisor.read_files(params.session_id, lambda guest: guest.stat(params))


@handles(methods.FS_MKDIR)
async def make_folder(supervisor: Supervisor, params: files.MkdirParams) -> Empty:
    async with in_live_sandbox(supervisor, params) as (live, guest):
        with live.editing():
            await guest.make_folder(params)
    return Empty()


@handles(methods.FS_MOVE)
async def move(supervisor: Supervisor, params: files.MoveParams) -> Empty:
    async with in_live_sandbox(supervisor, params) as (live, guest):
        with live.editing():
            await guest.move(params)
    return Empty()


@handles(methods.FS_UPLOAD)
async def upload(supervisor: Supervisor, params: files.UploadParams) -> files.Copied:
    async with in_live_sandbox(supervisor, params) as (live, guest):
        disk_bytes = (live.record.plan.sandbox.disk_mb or 0) * MIB  # A larger upload would end the session.
        with live.editing():
            return await transfers.upload(guest, params, min(disk_bytes or MAX_COPY_BYTES, MAX_COPY_BYTES))


@handles(methods.FS_DOWNLOAD)
async def download(supervisor: Supervisor, params: files.DownloadParams) -> files.Copied:
    return await supervisor.read_files(params.session_id, lambda guest: transfers.download(guest, params))
