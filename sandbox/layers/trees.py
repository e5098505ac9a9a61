"""Turns an archive into layers, once for all the sandboxes that start from it."""

import os
import sys
from pathlib import Path

import anyio

from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.cache import Cache
from pinfold.sandbox.layers import unpacking

_UNPACK = f"import sys; from {unpacking.__name__} import main; main(*sys.argv[1:])"  # `-m` would import more
_BYTES_FOR_A_PROCESS = 4 * 2**20
_MOST_PROCESSES = 4


async def layers_of_start(
    cache: Cache, archives: dict[str, Path], user: tuple[int, int], sandbox: str
) -> list[list[Path]]:
    """`archives` has a base and perhaps its delta, by their ids. The layers of each, topmost first."""
    found: list[list[Path]] = []
    below = ""
    for archive_id, archive in archives.items():
        if below:  # A delta's git index names inodes of the base's layer, so it serves no other unpacking of that.
            archive_id += f"-{os.stat(f'{below}/{unpacking.FILES}').st_ctime_ns:x}"
        shares = min(archive.stat().st_size // _BYTES_FOR_A_PROCESS + 1, _cores())
        found.insert(0, await _layers_of(cache, archive, archive_id, user, sandbox, shares, below))
        below = str(found[0][0].parent)
    return found


async def layers_of_setup(
    cache: Cache, archive: Path, archive_id: str, user: tuple[int, int], sandbox: str
) -> list[Path]:
    """A guest's archive gets one process: with two, it could have one make a link where the other makes a folder."""
    return await _layers_of(cache, archive, archive_id, user, sandbox, 1, None)


async def _layers_of(
    cache: Cache, archive: Path, archive_id: str, user: tuple[int, int], sandbox: str, shares: int, below: str | None
) -> list[Path]:
    """Topmost first. They stay for as long as that sandbox exists."""
    async with cache.entry(_name(archive_id, user)) as entry:
        if not entry.exists():
            async with cache.draft() as draft:
                await _unpack(archive, draft, user, shares, below)
                draft.rename(entry)
        cache.lend(entry, sandbox)
        return [entry / name for name in (unpacking.FILES, unpacking.DELETIONS) if (entry / name).exists()]


async def unpack_while_written(
    cache: Cache, archive: Path, archive_id: str, user: tuple[int, int], is_written: anyio.Event
) -> None:
    """Prepares a base's layer, on the cores that the archive's writer leaves free. Cancel it if the writer fails."""
    async with cache.entry(_name(archive_id, user)) as entry, cache.draft() as draft:
        if not entry.exists():
            await _unpack(archive, draft, user, max(_cores() - 1, 1), "", is_written)
            draft.rename(entry)


def size_of_layers(entry: Path) -> int | None:
    """As their unpacking counted it, which spares a look at each file. None for another kind of entry."""
    try:
        return sum(map(int, (entry / unpacking.SIZES).read_bytes().split()))
    except (OSError, ValueError):  # A power cut may have left zeros.
        return None


async def _unpack(
    archive: Path,
    folder: Path,
    user: tuple[int, int],
    shares: int,
    below: str | None,
    is_written: anyio.Event | None = None,
) -> None:
    failures: list[str] = []

    async def run(share: int) -> None:
        command = [sys.executable, "-Pc", _UNPACK, *map(str, (archive, folder, *user, share, shares))]
        command += [] if below is None else [below]
        done = await anyio.run_process(command, stdin=until_written, check=False, start_new_session=True)
        if done.returncode:
            failures.append(done.stderr.decode(errors="replace").strip()[-300:] or f"exit {done.returncode}")

    reading, writing = os.pipe()
    with open(reading, "rb") as until_written, open(writing, "wb") as while_writing:
        async with anyio.create_task_group() as tasks:
            for share in range(shares):
                tasks.start_soon(run, share)
            if is_written:
                await is_written.wait()
            while_writing.close()
    if failures:
        raise SandboxUnavailable(f"cannot unpack the sandbox's files in {folder.parent}: {failures[0]}")


def _name(archive_id: str, user: tuple[int, int]) -> str:
    return f"layers-{archive_id}-{user[0]}"


def _cores() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)
