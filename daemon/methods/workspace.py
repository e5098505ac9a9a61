"""The `workspace.*` methods."""

from pinfold.contract import files, methods
from pinfold.daemon.methods import saved_work
from pinfold.daemon.methods.registry import handles
from pinfold.daemon.sessions.supervisor import Supervisor


@handles(methods.WORKSPACE_DIFF)
async def diff(supervisor: Supervisor, params: files.PatchParams) -> files.DiffChunk:
    return await saved_work.read_diff(supervisor, params)


@handles(methods.WORKSPACE_COMMITS)
async def commits(supervisor: Supervisor, params: files.DiffParams) -> files.CommitsChunk:
    return await saved_work.read_commits(supervisor, params)


@handles(methods.WORKSPACE_ORIGINALS)
async def originals(supervisor: Supervisor, params: files.OriginalsParams) -> files.Originals:
    return await saved_work.describe_originals(supervisor, params)
