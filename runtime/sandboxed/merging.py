"""Joins the files of sessions that ran side by side, in a new session whose patch is still against the first start."""

import os
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from pinfold.client.apply.parse import LINK, PROGRAM, parse_patch
from pinfold.client.apply.plan import File, Plan, make_plan, parents
from pinfold.client.surface import Surface
from pinfold.contract.errors import Conflict, NotFound
from pinfold.runtime.errors import RunError
from pinfold.runtime.sandboxed.rejoin import step_labels
from pinfold.runtime.sandboxed.sessions import Access, holding, owned_session
from pinfold.runtime.workflows.files import MergeConflictError

_CURE = "run these steps one after the other, give each its own files, or keep one of them with choose=..."
_LISTED = 20


class _Tree:
    """A session's files: its starting ones, which are fetched as they are needed, under what its patch leaves."""

    def __init__(self, client: Surface, session_id: str) -> None:
        self.session_id = session_id
        self.changes: Plan = {}
        self.originals: Plan = {}
        self._client = client

    async def load(self) -> "_Tree":
        if changes := parse_patch((await self._client.workspace.diff(self.session_id)).patch):
            await self.fetch(path for change in changes for path in change.paths)
            self.changes = make_plan(changes, self, _CURE)
        return self

    async def fetch(self, paths: Iterable[bytes]) -> None:
        unknown = [path for path in dict.fromkeys(paths) if path not in self.originals]
        for path, found in zip(unknown, await self._client.workspace.originals(self.session_id, unknown), strict=True):
            self.originals[path] = None
            if found is not None:
                content = await self._client.fs.read(self.session_id, path, original=True)
                self.originals[path] = File(found.mode.encode(), content)

    def now(self, path: bytes) -> File | None:
        return self.changes[path] if path in self.changes else self.originals[path]

    def read(self, path: bytes) -> File | None:
        return self.originals[path]

    def obstacle(self, path: bytes, removed: Collection[bytes], is_written: bool) -> None:
        """Nothing bars a patch from the files that it was made from."""


async def changed(daemons: Sequence[Access], sessions: Mapping[str, str], base: str | None) -> dict[str, str]:
    async with holding(daemons, sessions) as (client, _):
        seen, found = {(await client.workspace.diff(base)).patch if base else b""}, {}
        for name, session_id in sessions.items():
            if (patch := (await client.workspace.diff(session_id)).patch) not in seen:
                seen.add(patch)
                found[name] = session_id
        return found


async def merge(daemons: Sequence[Access], sessions: Mapping[str, str], base: str | None) -> str:
    if len(differing := await changed(daemons, sessions, base)) < 2:
        return next(iter((differing or sessions).values()))
    async with holding(daemons, differing) as (client, access):
        if len({(await client.get_session(each)).cwd for each in differing.values()}) > 1:
            raise MergeConflictError(f"{_joined(differing)} changed different folders, which make no one patch")
        trees = {name: await _Tree(client, session_id).load() for name, session_id in differing.items()}
        before = (await _Tree(client, base).load()).changes if base else {}
        # The first session is forked, so its commits are kept. The work of the others joins it uncommitted.
        first = next(iter(trees.values()))
        wanted = await _join(trees, before)
        settings = {"from_session_id": first.session_id, "sandbox": access.sandbox, "labels": step_labels() or None}
        async with owned_session(client, "none", **settings) as session:
            await _write(client, session.session_id, wanted, first)
            ended = await client.stop_session(session.session_id, completed=True)
        if ended.end_reason != "completed":
            raise RunError(f"the session that merges {_joined(differing)} ended as {ended.end_reason}")
        await _require_all(await _Tree(client, session.session_id).load(), first.changes | wanted)
        return session.session_id


async def _join(trees: Mapping[str, _Tree], before: Plan) -> Plan:
    """What has to change in the first tree. `before` is what all of them began with, over their starting files."""
    first = next(iter(trees.values()))
    wanted: Plan = {}
    changers: dict[bytes, list[str]] = {}
    conflicts: dict[bytes, list[str]] = {}
    for name, tree in trees.items():
        paths = [*{**before, **tree.changes}]
        await tree.fetch(paths)
        await first.fetch(paths)
        for path in paths:
            old, theirs = before.get(path, tree.originals[path]), tree.now(path)
            if theirs == old:
                continue
            changers.setdefault(path, []).append(name)
            try:
                wanted[path] = await _three_way(old, wanted.get(path, first.now(path)), theirs)
            except Conflict:
                conflicts[path] = changers[path]
    for path, file in wanted.items():
        for parent in filter(wanted.get, parents(path) if file else ()):  # one made a file where another has a folder
            conflicts[parent] = list(dict.fromkeys([*changers[parent], *changers[path]]))
    if conflicts:
        raise _conflict("conflict in", {path: f" ({_joined(names)})" for path, names in conflicts.items()}, _CURE)
    return {path: file for path, file in wanted.items() if file != first.now(path)}


async def _three_way(old: File | None, ours: File | None, theirs: File | None) -> File | None:
    if ours in (old, theirs):
        return theirs
    if old is None or ours is None or theirs is None or LINK in (old.mode, ours.mode, theirs.mode):
        raise Conflict("only files that both have edited can be merged")
    mode = theirs.mode if ours.mode == old.mode else ours.mode
    if len({old.content, ours.content, theirs.content}) < 3:
        return File(mode, theirs.content if ours.content == old.content else ours.content)
    with tempfile.TemporaryDirectory() as folder:
        for name, file in ("ours", ours), ("old", old), ("theirs", theirs):
            Path(folder, name).write_bytes(file.content)
        # No repository and no settings of the user's have a say.
        env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": os.devnull}
        command = ["git", "merge-file", "--stdout", "ours", "old", "theirs"]
        done = await anyio.run_process(command, cwd=folder, env=env, check=False)
    if done.returncode:
        raise Conflict("both changed the same lines, or the file is binary")
    return File(mode, done.stdout)


async def _write(client: Surface, session_id: str, wanted: Plan, first: _Tree) -> None:
    for path in filter(first.now, wanted):
        await client.fs.delete(session_id, path)  # or a write would follow a link
    for path, file in wanted.items():
        if file is None:
            continue
        if first.now(path) is None and any(each.startswith(path + b"/") for each in wanted):
            with suppress(NotFound):  # a file takes the place of a folder that has just been emptied
                await client.fs.delete(session_id, path, recursive=True)
        if file.mode == LINK:
            await _link(client, session_id, path, file.content)
        else:
            await client.fs.write(session_id, path, file.content, mode=0o755 if file.mode == PROGRAM else 0o644)


async def _link(client: Surface, session_id: str, path: bytes, target: bytes) -> None:
    """The `fs` methods make no links. A failure shows when the merged files are compared."""
    script = 'mkdir -p -- "$(dirname -- "$2")" && ln -s -- "$1" "$2"'
    names = [each.decode(errors="replace") for each in (target, path)]
    await client.processes.run(session_id, ["sh", "-c", script, "sh", *names])


async def _require_all(result: _Tree, wanted: Plan) -> None:
    await result.fetch(wanted)
    if lost := [path for path, file in wanted.items() if result.now(path) != file]:
        cure = "if one step's .gitignore hides what another has added, run the two one after the other"
        raise _conflict("cannot be joined without losing", dict.fromkeys(lost, ""), cure)


def _conflict(what: str, notes: Mapping[bytes, str], cure: str) -> MergeConflictError:
    paths = sorted(notes)
    listed = ", ".join(f"{os.fsdecode(path)!r}{notes[path]}" for path in paths[:_LISTED])
    more = f" and {len(paths) - _LISTED} more" if len(paths) > _LISTED else ""
    message = f"the steps' changes {what} {listed}{more}; {cure}"
    return MergeConflictError(message, paths=tuple(map(os.fsdecode, paths)))


def _joined(names: Iterable[str]) -> str:
    return " and ".join(names)
