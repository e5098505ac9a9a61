"""What set-up commands have left, in the cache: for each, an archive of every folder that it wrote to."""

import json
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from anyio.to_thread import run_sync

from pinfold.sandbox.cache import Cache
from pinfold.sandbox.setup.inputs import Inputs, Tree

MAX_AGE_SECONDS = 86400  # a registry's answers are no input that we can see
PREFIX = "setup-"
_RECORD = "record.json"
_MOST_COMPARED = 8


@dataclass(frozen=True)
class Saved:
    folder: Path
    made_at: float
    env: dict[str, str | None]  # None: it was unset
    volumes: list[str]  # each has an archive of its name

    def archive(self, volume: str) -> tuple[Path, str]:
        """Its path and its id."""
        return self.folder / volume, f"{self.folder.name.rpartition('-')[2]}-{volume}"


class SavedSetups:
    """A key stands for all that bears on a set-up, apart from the workspace."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._running: set[str] = set()
        self._never_saved: set[str] = set()  # last time, so there is no point in waiting for each other

    @asynccontextmanager
    async def turn(self, key: str, on_wait: Callable[[], None]) -> AsyncIterator[None]:
        """Around finding a set-up and, if there is none, running it: sessions that start together run it once."""
        async with AsyncExitStack() as held:
            if key not in self._never_saved:
                if key in self._running:
                    on_wait()
                await held.enter_async_context(self._cache.entry(f"{PREFIX}{key}"))
            if key in self._never_saved:
                await held.aclose()
            try:
                yield
            finally:
                self._running.discard(key)

    def begin(self, key: str) -> None:
        self._running.add(key)

    def give_up(self, key: str) -> None:
        self._never_saved.add(key)

    async def find(self, key: str, command: str, tree: Tree, sandbox: str) -> Saved | None:
        """It stays for as long as that sandbox exists."""
        for entry, record in sorted(self._records(key), key=lambda pair: -pair[1]["made_at"])[:_MOST_COMPARED]:
            is_fresh = 0 <= time.time() - record["made_at"] < MAX_AGE_SECONDS
            if (
                is_fresh
                and await run_sync(tree.fingerprint, command, Inputs(**record["inputs"])) == record["fingerprint"]
            ):
                async with self._cache.entry(entry.name):
                    if entry.exists():
                        self._cache.lend(entry, sandbox)
                        return Saved(entry, record["made_at"], record["env"], record["volumes"])
        return None

    async def keep(self, key: str, command: str, tree: Tree, inputs: Inputs, draft: Saved) -> None:
        fingerprint = await run_sync(tree.fingerprint, command, inputs)
        record = {"made_at": draft.made_at, "env": draft.env, "volumes": draft.volumes}
        (draft.folder / _RECORD).write_text(
            json.dumps({**record, "inputs": asdict(inputs), "fingerprint": fingerprint})
        )
        draft.folder.rename(self._cache.folder / f"{PREFIX}{key}-{secrets.token_hex(8)}")
        self._never_saved.discard(key)

    def forget(self, key: str) -> None:
        """Their files stay for those who use them, until they are evicted."""
        for entry, _ in self._records(key):
            (entry / _RECORD).unlink(missing_ok=True)

    def _records(self, key: str) -> list[tuple[Path, Any]]:
        records = []
        for entry in self._cache.folder.glob(f"{PREFIX}{key}-*"):
            with suppress(FileNotFoundError):
                records.append((entry, json.loads((entry / _RECORD).read_bytes())))
        return records
