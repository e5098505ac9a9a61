"""`pinfold fs`."""

import base64
import os
import stat
from argparse import Namespace
from collections.abc import Iterator

from pinfold.cli import exits
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.commands.sessions.lookup import live, resolve
from pinfold.cli.render import output
from pinfold.cli.render.tables import local_time, print_table
from pinfold.client.client import Client
from pinfold.contract.errors import InvalidParams
from pinfold.contract.files import Entry, encode_content
from pinfold.contract.limits import MIB

_PART_BYTES = 16 * MIB  # Up to this size, a file is written all at once.


@with_client
async def list_files(client: Client, args: Namespace) -> int:
    entries = await client.fs.list(await resolve(client, args.session), args.path, recursive=args.recursive)
    if args.json:
        output.print_json({"entries": [entry.to_wire() for entry in entries]})
    else:
        print_table([("TYPE", "BYTES", "MODIFIED", "PATH"), *map(_row, entries)])
    return exits.DONE


@with_client
async def print_file(client: Client, args: Namespace) -> int:
    session_id = await resolve(client, args.session)
    if args.json:
        data = await client.fs.read(session_id, args.path)
        content, encoding = encode_content(data)
        output.print_json({"content": content, "encoding": encoding, "size": len(data)})
        return exits.DONE
    async for data in client.fs.stream(session_id, args.path):
        if not output.print_bytes(data):
            break
    return exits.DONE


@with_client
async def put(client: Client, args: Namespace) -> int:
    written = 0
    async with live(client, args.session) as session_id:
        for data, is_executable in _read_parts(args.file):
            mode = 0o755 if is_executable and not args.append else None
            written += await client.fs.write(session_id, args.path, data, append=args.append or written > 0, mode=mode)
    output.print_result(args.json, {"bytesWritten": written})
    return exits.DONE


@with_client
async def remove(client: Client, args: Namespace) -> int:
    async with live(client, args.session) as session_id:
        await client.fs.delete(session_id, args.path, recursive=args.recursive)
    output.print_result(args.json, {})
    return exits.DONE


def _read_parts(file: str) -> Iterator[tuple[bytes, bool]]:
    """At least one part of a file or of stdin, each with whether that is a named, executable file."""
    try:
        with open(0 if file == "-" else os.path.expanduser(file), "rb", closefd=file != "-") as stream:
            mode = os.fstat(stream.fileno()).st_mode
            is_executable = file != "-" and stat.S_ISREG(mode) and bool(mode & stat.S_IXUSR)
            while len(part := stream.read(_PART_BYTES)) == _PART_BYTES:
                yield part, is_executable
            yield part, is_executable
    except OSError as error:
        cure = "; `pinfold cp` copies a folder" if isinstance(error, IsADirectoryError) else ""
        raise InvalidParams(f"cannot read {'stdin' if file == '-' else file}: {error.strerror}{cure}") from None


def _row(entry: Entry) -> tuple[object, ...]:
    path = base64.b64decode(entry.path_base64).decode(errors="backslashreplace") if entry.path_base64 else entry.path
    return entry.entry_type, entry.size, local_time(entry.modified), path
