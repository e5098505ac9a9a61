"""`pinfold cp`."""

import os
import posixpath
import re
from argparse import Namespace

from pinfold.cli import exits
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.commands.sessions.lookup import live, resolve
from pinfold.cli.render import output
from pinfold.client.client import Client
from pinfold.client.paths import host_path
from pinfold.contract.errors import InvalidParams, NotFound
from pinfold.contract.files import Copied

_IN_A_SESSION = re.compile(r"([0-9a-fA-F]+):(.*)", re.DOTALL)


@with_client
async def run(client: Client, args: Namespace) -> int:
    source, target = _IN_A_SESSION.fullmatch(args.source), _IN_A_SESSION.fullmatch(args.target)
    if source and not target:
        copied = await _download(client, await resolve(client, source[1]), source[2] or ".", args.target)
    elif target and not source:
        async with live(client, target[1]) as session_id:
            copied = await _upload(client, session_id, args.source, target[2] or ".")
    else:
        raise InvalidParams("write exactly one side as SESSION:PATH; a path of yours that looks so needs ./ before it")
    if copied.skipped:
        more = copied.skipped_count - len(copied.skipped)
        names = output.one_line(", ".join(copied.skipped)) + (f" and {more} more" if more else "")
        kinds = "FIFOs, sockets and devices are not copied" + (", nor is a .git inside a folder" if source else "")
        output.say(f"pinfold: left out {names}: {kinds}")
    output.print_result(args.json, copied.to_wire())
    return exits.DONE


async def _upload(client: Client, session_id: str, source: str, target: str) -> Copied:
    path = host_path("SOURCE", source)
    try:
        into_folder = (await client.fs.stat(session_id, target, follow=True)).entry_type == "directory"
    except NotFound:
        into_folder = target.endswith("/")
    return await client.fs.upload(session_id, path, _inside(target, source) if into_folder else target)


async def _download(client: Client, session_id: str, source: str, target: str) -> Copied:
    path = str(host_path("TARGET", target))
    if os.path.isdir(path) or target.endswith("/"):
        path = _inside(os.path.realpath(path), source)
    return await client.fs.download(session_id, source, path)


def _inside(folder: str, source: str) -> str:
    """As with `cp`, a source that ends in `.` stands for its contents."""
    name = posixpath.basename(source.rstrip("/"))
    return folder if name in ("", ".", "..", "~") else posixpath.join(folder, name)
