"""What a session has saved, for code that blocks."""

from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pinfold.client.groups import Commits, Diff
from pinfold.client.surface import Surface
from pinfold.contract.errors import NotFound
from pinfold.contract.files import Original

T = TypeVar("T")


@dataclass
class Work:
    client: Surface
    run: Callable[[Callable[[], Coroutine[Any, Any, Any]]], Any]
    """Runs a call on the client's event loop, and waits."""
    session_id: str
    diff: Diff
    turn_id: str | None = None
    _originals: dict[bytes, Original | None] = field(default_factory=dict)

    def commits(self) -> Commits:
        return self._wait(lambda: self.client.workspace.commits(self.session_id, turn_id=self.turn_id))

    def look_up(self, paths: Iterable[bytes]) -> None:
        if unknown := [path for path in paths if path not in self._originals]:
            found = self._wait(lambda: self.client.workspace.originals(self.session_id, unknown))
            self._originals.update(zip(unknown, found, strict=True))

    def original(self, path: bytes) -> Original | None:
        self.look_up([path])
        return self._originals[path]

    def read_original(self, path: bytes) -> bytes:
        return self._wait(lambda: self.client.fs.read(self.session_id, path, original=True))

    def open_merge(self) -> list[str]:
        """What the sandbox's git says that it is still merging."""
        try:
            listed = self._wait(lambda: self.client.fs.read(self.session_id, ".git/MERGE_HEAD", length=4096))
        except NotFound:
            return []
        return listed.decode(errors="replace").split()

    def _wait(self, function: Callable[[], Coroutine[Any, Any, T]]) -> T:
        result: T = self.run(function)
        return result
