"""One session's files: the start, and what the agent has made of it turn by turn.

Nothing here shares a disk with the sandbox or trusts its git, and nothing is held in memory between calls.
"""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import anyio
from anyio.abc import ByteStream
from anyio.from_thread import check_cancelled
from anyio.to_thread import run_sync

from pinfold.common.flushing import flush
from pinfold.contract import layout
from pinfold.contract.errors import Conflict, InternalError, PinfoldError, TooLarge
from pinfold.contract.files import encode_path
from pinfold.sandbox.cache import Cache, share
from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.guest.snapshots.git_watch import INHERITED
from pinfold.sandbox.link.receiving import receive_into
from pinfold.sandbox.workspace.capture import Source
from pinfold.sandbox.workspace.freezing import OnBase, freeze
from pinfold.sandbox.workspace.history import is_gits, replacing_git
from pinfold.sandbox.workspace.intake import MAX_MANIFEST_BYTES, Answer, merge, read_answer
from pinfold.sandbox.workspace.patch import Patch, make_patch
from pinfold.sandbox.workspace.snapshot_store import SCOPE, Changes, Index, SnapshotStore, State
from pinfold.sandbox.workspace.thinning import give_up_start

MAX_CHANGED_FILES = 100_000  # in one snapshot

T = TypeVar("T")

_Ask = Callable[[int], Awaitable[Answer]]  # given the room


class Jobs(Protocol):
    def job(self, name: str, request: dict[str, Any]) -> AbstractAsyncContextManager[ByteStream]:
        """Run one of the guest's `JOBS`. `receive` raises `EndOfStream` after success, else a `PinfoldError`."""


@dataclass(frozen=True)
class Snapshot:
    changed: list[str]
    """Paths that differ from the previous checkpoint, or from this session's start."""
    skipped: list[str]
    """What could not be saved, as messages."""
    has_conversation: bool


class Workspace:
    """`max_bytes` bounds the starting files, and again everything that is saved after them."""

    def __init__(
        self,
        folder: Path,
        *,
        conversation_folder: str | None,
        max_bytes: int,
        root: str = layout.WORKSPACE,
        home: str = layout.HOME,
    ) -> None:
        self.snapshots = SnapshotStore(folder)
        self._max_bytes = max_bytes
        self._files = {"root": root, "layers": f"{layout.LAYERS}/workspace"}
        self._conversation = {"root": home, "folder": conversation_folder} if conversation_folder else None
        self._lock = anyio.Lock()

    def is_restored(self) -> bool:
        """Whether a sandbox has been given the files, so that a snapshot means something."""
        return self.snapshots.load().restored

    def require_start(self) -> State:
        """The state, for work that needs the starting files."""
        if (state := self.snapshots.load()).start_given_up:
            raise Conflict(
                "retention has given up this session's starting files, and only its patch is left; "
                "apply that to a checkout, and start from there"
            )
        return state

    async def capture(
        self, source: Source | None, cache: Cache, on_base: OnBase | None = None, *, keep_conversation: bool = False
    ) -> None:
        """Record the starting files, in place of anything recorded before."""
        async with self._exclusive():
            kept = _conversation_alone(self.snapshots) if keep_conversation else State()
            await run_sync(partial(self._commit, kept) if kept.conversation else self.snapshots.reset)
            state = await freeze(source, self.snapshots, cache, self._max_bytes, on_base) if source else State()
            if kept.conversation:
                state.conversation, state.packs = kept.conversation, state.packs | kept.packs
                # Only a store's first durable commit would flush these.
                await run_sync(flush, [self.snapshots.folder / name for name in state.starting_files()])
            await run_sync(self._commit, replace(state, capture_id=secrets.token_hex(8)))

    async def take_conversation(self, other: "Workspace", checkpoint: str | None) -> None:
        """Comes after `inherit`, or before `capture`."""

        def work() -> None:
            self.snapshots.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            state, theirs = self.snapshots.load(), _conversation_alone(other.snapshots, checkpoint)
            for name in theirs.saved_files() - state.saved_files():
                share(other.snapshots.folder / name, self.snapshots.folder / name)
            self.snapshots.commit(replace(state, conversation=theirs.conversation, packs=state.packs | theirs.packs))

        async with self._exclusive(), other._lock:
            await run_sync(work)

    async def inherit(
        self,
        other: "Workspace",
        checkpoint: str | None,
        *,
        conversation: bool,
        commits: bool = True,
        changes: bool = True,
    ) -> None:
        """Start from another's files, and keep them when it is deleted. Patches stay relative to its start."""

        def work() -> None:
            theirs = other.require_start()
            files, talk = theirs.at(checkpoint) if changes else (None, None)
            state = State(theirs.has_base, theirs.object_format, start=files, files=files)
            state.archive_ids, state.capture_id = theirs.archive_ids, theirs.capture_id
            state.lent, state.mounted = theirs.lent, theirs.mounted
            state.git_start, state.aside = (
                theirs.git_start,
                theirs.aside_at(checkpoint) if commits and changes else None,
            )
            state.conversation = talk if conversation else None
            state.packs = other.snapshots.packs_of(files, state.conversation, state.aside)
            self.snapshots.reset()
            for name in state.files_of_changes().union(state.starting_files()):
                share(other.snapshots.folder / name, self.snapshots.folder / name)
            self.snapshots.commit(state)

        async with self._exclusive(), other._lock:
            await run_sync(work)

    async def give_up_start(self) -> None:
        """Frees the starting files of an ended session. Its patches remain."""
        async with self._exclusive():
            await run_sync(give_up_start, self.snapshots)

    async def restore(self, jobs: Jobs, *, is_overlaid: bool = False, runs_git: bool = True) -> None:
        """Put the latest files into the root, and the conversation into the home. An overlay has the start already."""
        async with self._exclusive():
            state = self.require_start()
            state.files_manifest = state.conversation_manifest = state.files_update = state.conversation_update = None
            archives = [] if is_overlaid else state.archives()
            # An inherited index knows another sandbox's files, and aborting a merge fails on any that git doubts.
            inherits_git = any(map(is_gits, self.snapshots.read_changes(state.aside)))
            refresh = runs_git and (inherits_git or bool((state.git_start or {}).get("in_progress")))
            if archives or state.files or state.aside or refresh:
                stream = self._stream([SCOPE, *archives] if state.has_base else [], self._inheritance(state))
                answer = await self._run(jobs, "restore", {**self._files, "refresh": refresh}, stream)
                state.files_manifest, state.marks = answer.manifest, answer.marks
            if self._conversation and state.conversation:
                stream = self._stream([], self._records(self.snapshots.read_changes(state.conversation)))
                state.conversation_manifest = (await self._run(jobs, "restore", self._conversation, stream)).manifest
            state.restored = True
            await run_sync(self._commit, state)

    async def offer_to_heirs(self) -> list[str]:
        """In place of `restore`, for files that no sandbox of this session gets. Returns what the capture left out."""
        async with self._exclusive():
            await run_sync(self._commit, state := replace(self.require_start(), restored=True))
            return state.notes

    async def reset_baseline(self, jobs: Jobs) -> None:
        """Take the tree as it is now for unchanged: after a set-up command, or in place of `restore` in direct mode."""
        async with self._exclusive():
            state = self.snapshots.load()
            request = {**self._files, "fingerprint": state.restored, "ignored": self._named_as_ignored(state)}
            answer = await self._run(jobs, "reset_baseline", request, self._stream(state.known_files()))
            state.files_manifest, state.files_update, state.marks = answer.manifest, None, answer.marks or state.marks
            state.restored = True
            await run_sync(self._commit, state)

    async def snapshot(
        self, jobs: Jobs, checkpoint: str | None = None, on_fetched: Callable[[], object] | None = None
    ) -> Snapshot:
        """Save the files; under a checkpoint's name, the conversation too. All of it is saved, or nothing."""
        async with self._exclusive():
            state = self.snapshots.load()
            if not state.restored:
                raise Conflict("the workspace is not ready yet; wait until the session has started")
            room = max(self._max_bytes - await run_sync(self.snapshots.stored_bytes, state), 0)
            where = {**self._files, "ignored": self._named_as_ignored(state)}
            ask_files = partial(self._ask_changes, jobs, where, state.known_files())
            if checkpoint is not None and self._conversation:
                known = [state.conversation_manifest, state.conversation_update]
                files, talk = await _ask_both(
                    ask_files, partial(self._ask_changes, jobs, self._conversation, known), room
                )
            else:
                files, talk = await ask_files(room), None
            if on_fetched:
                on_fetched()
            return await run_sync(self._save, state, checkpoint, files, talk)

    async def look(self, read: Callable[[SnapshotStore], T]) -> T:
        """Runs a function that blocks, while nothing in the snapshot store changes."""
        async with self._exclusive():
            return await run_sync(read, self.snapshots)

    async def patch(self, checkpoint: str | None, *, with_files: bool = True) -> Patch:
        """From the first start to that checkpoint, or to the latest snapshot. It needs no sandbox."""
        async with self._exclusive():
            return await run_sync(make_patch, self.snapshots, checkpoint, with_files)

    @asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[None]:
        async with self._lock:
            try:
                try:
                    yield
                except BaseException:
                    with anyio.CancelScope(shield=True), suppress(OSError):
                        await run_sync(self.snapshots.sweep, self.snapshots.load())
                    raise
            except archive.BadArchive as error:
                raise InternalError(f"the workspace's files came in a form that cannot be used: {error}") from None
            except OSError as error:
                raise InternalError(f"cannot keep the workspace in {self.snapshots.folder}: {error}") from error

    def _named_as_ignored(self, state: State) -> list[str]:
        """The guest could not tell these again by itself: it knows a moved file by its deletion, which it sees once."""
        return [path.decode("latin-1") for path in self.snapshots.read_changes(state.aside) if not is_gits(path)]

    def _commit(self, state: State) -> None:
        check_cancelled()
        self.snapshots.commit(state)

    def _stream(self, names: Iterable[str | None], records: Iterable[bytes] = ()) -> Iterator[bytes]:
        """A job's input: files of the snapshot store as they are, then more records."""
        yield archive.OPENING
        for name in filter(None, names):
            with open(self.snapshots.folder / name, "rb", buffering=0) as file:
                while chunk := file.read(archive.CHUNK):
                    yield chunk
        yield from records
        yield archive.CLOSING

    def _inheritance(self, state: State) -> Iterator[bytes]:
        changes, aside = self.snapshots.read_changes(state.files), self.snapshots.read_changes(state.aside)
        index = Index.read(self.snapshots)
        added = (path for path, content in changes.items() if content and not index.get(path))
        yield archive.record(archive.SECTION, INHERITED, b"\0".join(added))
        if aside:
            yield from replacing_git(aside, self.snapshots.catalog(state))
            yield from self._records(aside)
        yield from self._records(changes)

    def _records(self, changes: Changes) -> Iterator[bytes]:
        for path, content in sorted(changes.items(), key=lambda item: bool(item[1])):
            if content:
                yield archive.header(content.kind, path, content.size)
                yield from self.snapshots.chunks(content)
            else:
                yield archive.record(archive.DELETED, path)

    async def _ask_changes(self, jobs: Jobs, where: dict[str, Any], names: list[str | None], room: int) -> Answer:
        request = {**where, "max_bytes": room, "max_files": MAX_CHANGED_FILES}
        return await self._run(jobs, "snapshot", request, self._stream(names))

    async def _run(self, jobs: Jobs, name: str, request: dict[str, Any], stream: Iterator[bytes]) -> Answer:
        max_bytes, max_files = request.get("max_bytes", 0), request.get("max_files", 0)
        spool = self.snapshots.folder / self.snapshots.new_name("spool")
        with spool.open("wb") as file:
            async with jobs.job(name, request) as job:
                while batch := await run_sync(_gather, stream):
                    await job.send(batch)
                await job.send_eof()
                fits = await receive_into(file, job, max_bytes + MAX_MANIFEST_BYTES)
            if not fits:
                raise TooLarge("the workspace holds too many files to track; add generated folders to .gitignore")
        return await run_sync(read_answer, self.snapshots, spool, max_bytes, max_files)

    def _save(self, state: State, checkpoint: str | None, files: Answer, talk: Answer | None) -> Snapshot:
        names = list(state.checkpoints)
        earlier = names[: names.index(checkpoint)] if checkpoint in names else names
        previous = state.checkpoints[earlier[-1]][0] if earlier else state.start
        skipped = [*(() if earlier else state.notes), *files.notes]
        if files.files or files.deleted or files.undone:
            state.files = self._merge(state, state.files, files, Index.read(self.snapshots))
        state.aside, state.marks = self._merge_aside(state, files), files.marks or state.marks
        state.is_whole = not files.notes
        state.files_update = files.manifest or state.files_update
        if talk:
            state.conversation = self._merge(state, state.conversation, talk, Index())
            state.conversation_update = talk.manifest or state.conversation_update
            skipped += [f"in the conversation, {note}" for note in talk.notes]
        if checkpoint is not None:
            state.checkpoints[checkpoint] = (state.files, state.conversation)
            state.asides[checkpoint] = state.aside
        changed = []
        if previous != state.files:
            changed = _differences(self.snapshots.read_changes(previous), self.snapshots.read_changes(state.files))
        self._commit(state)
        return Snapshot([encode_path(path)[0] for path in changed], skipped, state.conversation is not None)

    def _merge_aside(self, state: State, answer: Answer) -> str | None:
        """An answer has all the ignored files, and git's state only if that has changed."""
        files = {path: entry for path, entry in answer.aside.items() if answer.has_git or not is_gits(path)}
        before = self.snapshots.read_changes(state.aside)
        gone = {path for path in before.keys() - files.keys() if answer.has_git or not is_gits(path)}
        return (
            self._merge(state, state.aside, Answer(answer.spool, files=files, deleted=gone), Index())
            if files or gone
            else state.aside
        )

    def _merge(self, state: State, name: str | None, answer: Answer, index: Index) -> str | None:
        before = self.snapshots.read_changes(name)
        kept = {path: content for path, content in before.items() if path not in answer.undone}
        if answer.undone:
            inherited = self.snapshots.read_changes(state.start)
            kept |= {path: inherited[path] for path in answer.undone & inherited.keys()}
        after = merge(self.snapshots, answer, kept, index)
        if len(after) > len(index) + 2 * MAX_CHANGED_FILES:
            raise TooLarge("the workspace has too many new files to save; add generated folders to .gitignore")
        return self.snapshots.write_changes(state, after) if _differences(before, after) else name


def _conversation_alone(snapshots: SnapshotStore, checkpoint: str | None = None) -> State:
    name = snapshots.load().at(checkpoint)[1]
    return State(conversation=name, packs=snapshots.packs_of(name))


async def _ask_both(first: _Ask, second: _Ask, room: int) -> tuple[Answer, Answer]:
    """At once. The second is asked again if that was too much, for the room or for the sandbox's limits."""
    early: Answer | None = None

    async def ask_early() -> None:
        nonlocal early
        with suppress(PinfoldError):
            early = await second(room)

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask_early)
            answer = await first(room)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    room -= answer.size
    return answer, early if early and early.size <= room else await second(room)


def _differences(old: Changes, new: Changes) -> list[bytes]:
    def summary(changes: Changes) -> set[tuple[bytes, object]]:
        return {(path, content and (content.kind, content.digest)) for path, content in changes.items()}

    return sorted({path for path, _ in summary(old) ^ summary(new)})


def _gather(stream: Iterator[bytes]) -> bytes:
    """Enough to be worth a trip to a thread."""
    pieces, size = [], 0
    for piece in stream:
        pieces.append(piece)
        size += len(piece)
        if size >= archive.CHUNK:
            break
    return b"".join(pieces)
