"""Turns an archive into layers, once for all the sandboxes that start from it."""

import subprocess
import sys
from pathlib import Path

import anyio

from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.cache import Cache
from pinfold.sandbox.layers import unpacking


async def layers_of(cache: Cache, archive: Path, archive_id: str, user: tuple[int, int], sandbox: str) -> list[Path]:
    """Topmost first. They stay for as long as that sandbox exists."""
    async with cache.entry(f"layers-{archive_id}-{user[0]}") as entry:
        if not entry.exists():
            async with cache.draft() as draft:
                command = [sys.executable, "-P", "-m", unpacking.__name__, *map(str, (archive, draft, *user))]
                done = await anyio.run_process(command, stdin=subprocess.DEVNULL, check=False, start_new_session=True)
                if done.returncode:
                    said = done.stderr.decode(errors="replace").strip()[-300:]
                    raise SandboxUnavailable(f"cannot unpack the sandbox's files in {cache.top}: {said}")
                draft.rename(entry)
        cache.lend(entry, sandbox)
        return [entry / name for name in (unpacking.FILES, unpacking.DELETIONS) if (entry / name).exists()]
