"""`pinfold fs`."""

import base64
import os
import stat
from argparse import Namespace

from pinfold.cli import exits
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.commands.sessions.lookup import live, resolve
from pinfold.cli.render import output
from pinfold.cli.render.tables import local_time, print_table
from pinfold.client.client import Client
from pinfold.contract.errors import InvalidParams, TooLarge
from pinfold.contract.files import Entry, encode_content
from pinfold.contract.limits import MAX_CHUNK_BYTES, MIB

_MAX_PUT_BYTES = 1024 * MIB  # The whole file is held in memory.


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
    offset = 0
    while True:
        data = await client.fs.read(session_id, args.path, offset=offset, length=MAX_CHUNK_BYTES)
        if not output.print_bytes(data) or len(data) < MAX_CHUNK_BYTES:
            return exits.DONE
        offset += len(data)


@with_client
async def put(client: Client, args: Namespace) -> int:
    async with live(client, args.session) as session_id:
        data, is_executable = read_local(args.file, _MAX_PUT_BYTES)
        mode = 0o755 if is_executable and not args.append else None
        written = await client.fs.write(session_id, args.path, data, append=args.append, mode=mode)
    output.print_result(args.json, {"bytesWritten": written})
    return exits.DONE


@with_client
async def remove(client: Client, args: Namespace) -> int:
    async with live(client, args.session) as session_id:
        await client.fs.delete(session_id, args.path, recursive=args.recursive)
    output.print_result(args.json, {})
    return exits.DONE


def read_local(file: str, limit: int) -> tuple[bytes, bool]:
    """The bytes of a file or of stdin, and whether it is a named, executable file."""
    name = "stdin" if file == "-" else file
    data = bytearray()
    try:
        with open(0 if file == "-" else os.path.expanduser(file), "rb", closefd=file != "-") as stream:
            while part := stream.read1(MIB):
                data += part
                if len(data) > limit:
                    raise TooLarge(
                        f"{name} holds more than {limit // MIB} MiB; send it in parts with `fs put --append`"
                    )
            mode = os.fstat(stream.fileno()).st_mode
    except OSError as error:
        raise InvalidParams(f"cannot read {name}: {error.strerror}") from None
    return bytes(data), file != "-" and stat.S_ISREG(mode) and bool(mode & stat.S_IXUSR)


def _row(entry: Entry) -> tuple[object, ...]:
    path = base64.b64decode(entry.path_base64).decode(errors="backslashreplace") if entry.path_base64 else entry.path
    return entry.entry_type, entry.size, local_time(entry.modified), path
