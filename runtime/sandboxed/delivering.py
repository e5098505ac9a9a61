"""Brings a session's work out of the daemon, as `pinfold diff` and `pinfold apply` do."""

import os
from collections.abc import Sequence

import anyio.from_thread
import anyio.to_thread

from pinfold.client.apply.branch import BranchOptions
from pinfold.client.apply.deliver import Delivery, default_message, deliver
from pinfold.client.apply.work import Work
from pinfold.client.groups import Diff
from pinfold.client.paths import host_path
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.sandboxed.sessions import Access, holding


async def diff(daemons: Sequence[Access], session_id: str) -> Diff:
    async with holding(daemons, {"the run": session_id}) as (client, _):
        return await client.workspace.diff(session_id)


async def apply(
    daemons: Sequence[Access],
    session_id: str,
    folder: str | os.PathLike[str] | None,
    branch: str | None,
    message: str | None,
    task: str,
) -> Delivery:
    """Without a `message`, the commit on the branch is named after the task."""
    if message is not None and branch is None:
        raise ConfigError("a message is for the commit on a branch; give branch=... too")
    async with holding(daemons, {"the run": session_id}) as (client, _):
        if (target := folder or (await client.get_session(session_id)).cwd) is None:
            raise ConfigError("the work began in an empty workspace; give the folder to apply it to")
        work = Work(client, anyio.from_thread.run, session_id, await client.workspace.diff(session_id))
        options = None if branch is None else BranchOptions(branch, message or default_message(task, session_id))
        done = await anyio.to_thread.run_sync(deliver, host_path("folder", target), work, options)
    done.warnings += [f"the {each.kind} {each.name!r} is not in the patch" for each in work.diff.left_out]
    return done
