"""Takes edits of the configuration and the key files while the daemon runs."""

import logging
import threading
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path

import anyio

from pinfold.contract.errors import InvalidParams
from pinfold.daemon.config.file import load_config
from pinfold.daemon.config.settings import Config

log = logging.getLogger(__name__)

_LOOK_ANYWAY_MS = 2000  # for an edit made before the watch began, or on a disk that reports none
_SETTLE_MS = 150


class ConfigWatch:
    """Holds the settings in force, and the fault of the last edit that was not taken."""

    def __init__(self, path: Path, *, required: bool) -> None:
        """Raises InvalidParams: at the start there are no old settings to keep."""
        self.path = path
        self._load = partial(load_config, path, required=required)
        self._stamps = _stamps([path])
        self.config = self._load()
        self.error: str | None = None
        self._loading = anyio.Lock()

    async def run(self, apply: Callable[[Config], None]) -> None:
        stop = threading.Event()  # cancelling alone would wait out the watcher's thread, and hold up the daemon's exit
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._follow, apply, stop)
            try:
                await anyio.sleep_forever()
            finally:
                stop.set()

    async def catch_up(self, apply: Callable[[Config], None]) -> None:
        """Takes any edit that has been saved by now."""
        async with self._loading:
            stamps = _stamps(self._files())
            # After a bad edit, the cure may be a file that we do not know of yet.
            if stamps == self._stamps and not self.error:
                return
            try:
                config = await anyio.to_thread.run_sync(self._load)
            except InvalidParams as error:
                if str(error) != self.error:
                    log.error("the old settings stay: %s", error)
                self._stamps, self.error = stamps, str(error)
                return
            self._stamps, self.error = stamps, None
            if config != self.config:
                self.config = config
                apply(config)
                log.info("took new settings from %s", self.path)

    def _files(self) -> list[Path]:
        return [self.path, *self.config.key_files()]

    async def _follow(self, apply: Callable[[Config], None], stop: threading.Event) -> None:
        while True:
            await self._wait_for_change(self._files(), stop)
            await self.catch_up(apply)

    async def _wait_for_change(self, files: list[Path], stop: threading.Event) -> None:
        from watchfiles import awatch

        # Folders, since an editor may save by rename; and both ends of a link.
        places = (place for file in files for place in (file, file.resolve()))
        folders = {next(folder for folder in place.parents if folder.is_dir()) for place in places}
        changes = awatch(
            *folders,
            recursive=False,
            watch_filter=None,
            step=_SETTLE_MS,
            rust_timeout=_LOOK_ANYWAY_MS,
            yield_on_timeout=True,
            stop_event=stop,
        )
        with suppress(Exception):  # no watch is to be had, or a name in the folder is not UTF-8
            async with aclosing(changes):
                async for _ in changes:
                    if self.error or _stamps(files) != self._stamps:
                        return
        await anyio.sleep(_LOOK_ANYWAY_MS / 1000)


def _stamps(files: list[Path]) -> list[tuple[int, int, int] | None]:
    def stamp(file: Path) -> tuple[int, int, int] | None:
        with suppress(OSError):
            status = file.stat()
            return status.st_ino, status.st_size, status.st_ctime_ns
        return None

    return [stamp(file) for file in files]
