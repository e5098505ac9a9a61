"""Runs a set-up command in a sandbox, and fetches what it has left."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from pinfold.sandbox.guest.snapshots import archive, setup_export
from pinfold.sandbox.link.client import GuestClient
from pinfold.sandbox.link.receiving import receive_into
from pinfold.sandbox.setup.inputs import Inputs

# Its stderr carries the variables as they are before and after the command, which may also end by `exit`.
_SCRIPT = """exec 9>&2 2>&1
pinfold_report() { /bin/cat /proc/self/environ >&9; printf '\\0' >&9; }
pinfold_report
trap pinfold_report EXIT
eval "set --; $1"
pinfold_status=$?
pinfold_report
exit $pinfold_status"""
_SHELLS_OWN = {"_", "PWD", "OLDPWD", "SHLVL"}
_LEAVING_SECONDS = 0.3  # for a helper process to notice that its parent has gone
_MOST_SECTION_BYTES = 64 * 2**20
_MOST_OVERHEAD = 2**30  # of an archive beyond its files' content


@dataclass(frozen=True)
class Ran:
    exit_code: int | None
    output: str
    env: dict[str, str | None]  # what it has changed; None for a variable that it has unset


@dataclass(frozen=True)
class Export:
    """Which folder `fetch` takes a set-up's changes from."""

    root: str
    merged: str  # where processes see the folder, if `root` is only its upper layer
    mounts: list[str]
    secrets: list[str]
    with_reads: bool  # whether to list what the set-up read there
    max_bytes: int


@dataclass
class Left:
    """In one folder."""

    is_empty: bool = True
    unsaved: str = ""  # why its archive must not be used
    lists: dict[bytes, list[str]] = field(default_factory=dict)

    @property
    def blanked(self) -> list[str]:
        return self.lists.get(setup_export.BLANKED, [])

    @property
    def inputs(self) -> Inputs:
        listed, written = (self.lists.get(name, []) for name in (setup_export.LISTED, setup_export.WRITTEN))
        return Inputs(self.lists.get(setup_export.OPENED), listed, written)


async def run_setup(sandbox: GuestClient, command: str, secrets: dict[str, str]) -> Ran:
    result = await sandbox.run(["/bin/sh", "-c", _SCRIPT, "sh", command], None, None, secrets)
    reports = [
        dict(entry.partition("=")[::2] for entry in report.split("\0")) for report in result.stderr.split("\0\0")[:-1]
    ]
    before, after = (reports[0], reports[-1]) if reports else ({}, {})
    names = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)} - _SHELLS_OWN
    return Ran(result.exit_code, result.stdout, {name: after.get(name) for name in names - secrets.keys() if name})


async def services_in(sandbox: GuestClient) -> list[str]:
    """The programs that still run, where nothing but the set-up has."""
    with anyio.move_on_after(_LEAVING_SECONDS):
        while await _programs_in(sandbox):
            await anyio.sleep(0.02)
        return []
    return await _programs_in(sandbox)


async def fetch(sandbox: GuestClient, export: Export, path: Path) -> Left:
    """Has the guest blank the export's secrets, and writes its archive to that path."""
    places = {"root": export.root, "merged": export.merged, "mounts": export.mounts}
    request = {**places, "secrets": export.secrets, "reads": export.with_reads, "max_bytes": export.max_bytes}
    with path.open("wb") as file:
        async with sandbox.job("export", request) as job:
            await job.send_eof()
            if not await receive_into(file, job, export.max_bytes + _MOST_OVERHEAD):
                raise archive.BadArchive("it holds more than was allowed")
    return await run_sync(_read_left, path)


async def send(sandbox: GuestClient, root: str, path: Path) -> None:
    """Unpacks a fetched archive, where it cannot be a layer."""
    with path.open("rb", buffering=0) as file:
        async with sandbox.job("unpack", {"root": root}) as job:
            while chunk := await run_sync(file.read, archive.CHUNK):
                await job.send(chunk)
            await job.send_eof()
            async for _ in job:
                pass


async def _programs_in(sandbox: GuestClient) -> list[str]:
    found = (await sandbox.list_processes()).processes
    return [process.command[0] for process in found if process.pid != 1 and process.state != "zombie"]


def _read_left(path: Path) -> Left:
    left = Left()
    with path.open("rb") as source:
        for record in archive.read_records(source):
            if record.kind != archive.SECTION:
                left.is_empty = False
                source.seek(record.size, os.SEEK_CUR)
            elif record.size > _MOST_SECTION_BYTES:
                raise archive.BadArchive("it lists too many paths")
            elif record.path == setup_export.UNSAVED:
                left.unsaved = archive.read_exactly(source, record.size).decode(errors="replace")[:200]
            else:
                left.lists[record.path] = os.fsdecode(archive.read_exactly(source, record.size)).split("\0")[:-1]
    return left
