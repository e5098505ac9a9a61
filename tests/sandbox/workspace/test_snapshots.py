import json
import os
import shutil
import signal

import anyio
import pytest

from pinfold.contract.errors import InternalError, NotFound, Unsupported
from pinfold.contract.settings import WorkspaceSettings
from pinfold.sandbox.guest.snapshots import archive, tree
from pinfold.sandbox.guest.snapshots.archive import record
from pinfold.sandbox.workspace.capture import Source

TALK = ".agent/talk/log"


async def test_forks_have_a_turns_files_and_conversation_and_outlive_their_parent(bench):
    source = bench.repository({"a": "0", "d/b": "0"})
    parent = await bench.start(source)
    assert not (await parent.snapshot("0")).has_conversation
    for turn in "12":
        bench.write(parent.root, {"a": turn, f"new{turn}": turn})
        bench.write(parent.home, {TALK: "said " * 10_000 + "." * int(turn), ".agent/key": "other"})
        assert (await parent.snapshot(turn)).has_conversation
    assert sum(pack.stat().st_size for pack in parent.store.glob("pack-*")) < 51_000
    first, latest = bench.session(), bench.session()
    with pytest.raises(NotFound):
        await first.workspace.inherit(parent.workspace, "3", conversation=True)
    await first.workspace.inherit(parent.workspace, "1", conversation=True)
    await latest.workspace.inherit(parent.workspace, None, conversation=False)
    shutil.rmtree(parent.store)
    for child in (first, latest):
        await child.workspace.restore(child.jobs)
    assert bench.read(first.home) == {TALK: (b"said " * 10_000 + b".", 0)}
    assert bench.read(latest.home) == {}
    assert bench.read(latest.root) == bench.read(parent.root)
    bench.write(first.root, {"d/b": "x"})
    assert (await first.snapshot("f")).changed == ["d/b"]
    assert await first.changes("f") == {"a": "modified", "d/b": "modified", "new1": "added"}


async def test_each_turn_adds_the_same_to_the_record_and_stays_whole(bench):
    parent, sizes = await bench.start(None), []
    for turn in range(1, 13):
        bench.write(parent.root, {f"file{turn}": "new"})
        bench.write(parent.home, {TALK: "." * turn})
        await parent.snapshot(f"{turn:02}")
        sizes.append((parent.store / "state.json").stat().st_size)
    assert sizes[-1] - sizes[-2] == sizes[2] - sizes[1]
    child = bench.session()
    await child.workspace.inherit(parent.workspace, "07", conversation=True)
    shutil.rmtree(parent.store)
    await child.workspace.restore(child.jobs)
    assert bench.read(child.home) == {TALK: (b"." * 7, 0)}
    assert bench.read(child.root) == {f"file{turn}": (b"new", 0) for turn in range(1, 8)}


async def test_the_files_and_the_conversation_share_their_room(bench):
    session = await bench.start(None, max_bytes=10_000)
    bench.write(session.root, {"a": bytes(6000)})
    bench.write(session.home, {TALK: bytes(6000)})
    snapshot = await session.snapshot("1")
    assert (snapshot.changed, snapshot.has_conversation) == (["a"], False)
    assert "'log' was left out: it is larger than the 4000 bytes" in snapshot.skipped[0]


async def test_repeating_a_checkpoint_replaces_it(bench):
    session = await bench.start(None)
    for name in "ab":
        bench.write(session.root, {name: name})
        snapshot = await session.snapshot("1")
    assert snapshot.changed == ["a", "b"]
    assert await session.changes("1") == {"a": "added", "b": "added"}
    bench.write(session.root, {".gitignore": "a\n"})
    assert await session.changes() == {".gitignore": "added", "b": "added"}


async def test_what_setup_changed_stays_out_and_the_patch_still_applies(bench):
    source = bench.folder({"lock": "0\n", "a": "0\n", "swap": "file\n", "d/x": "x\n", "gone": "g\n"})
    session = await bench.start(source)
    for name in ("swap", "gone"):
        (session.root / name).unlink()
    shutil.rmtree(session.root / "d")
    made = {"lock": "setup\n", "a": "setup\n", "made": "m\n", "swap/inner": "i\n"}
    bench.write(session.root, made)
    await session.workspace.reset_baseline(session.jobs)
    assert await session.changes() == {}
    bench.write(session.root, made)
    assert await session.changes() == {}
    bench.write(session.root, {"a": "agent\n", "swap/inner": "agent\n", "d": "now a file\n"})
    await session.snapshot()
    files = {path: content for path, (content, _) in (await bench.applied(session, source)).items()}
    assert files == {"lock": b"0\n", "a": b"agent\n", "swap/inner": b"agent\n", "d": b"now a file\n", "gone": b"g\n"}


@pytest.mark.parametrize("inherited", [{}, {"lock": "parent\n", "gone": "parent\n", "new": "parent\n"}])
async def test_what_setup_changed_stays_out_when_it_is_stashed_for_a_turn(bench, inherited):
    start = {"lock": "0\n", "a": "0\n", "gone": "0\n", "d/x": "0\n"}
    source = bench.folder(start)
    bench.git(source, "init")
    bench.commit(source)
    parent = await bench.start(source)
    bench.write(parent.root, inherited)
    await parent.snapshot("1")
    session = await bench.fork(parent, "1")
    (session.root / "gone").unlink()
    shutil.rmtree(session.root / "d")
    bench.write(session.root, {"lock": "setup\n", "made": "setup\n"})
    await session.workspace.reset_baseline(session.jobs)

    bench.git(session.root, "stash", "--include-untracked")
    await session.snapshot("1")
    bench.git(session.root, "stash", "pop")
    bench.write(session.root, {"a": "agent\n"})
    await session.snapshot("2")
    files = {path: content.decode() for path, (content, _) in (await bench.applied(session, source)).items()}
    assert files == {**start, **inherited, "a": "agent\n"}

    (session.root / "lock").unlink()
    bench.write(session.root, {"made": "agent\n"})
    changes = await session.changes()
    assert (changes["lock"], changes["made"]) == ("deleted", "added")


async def test_direct_mode_copies_no_git_and_tracks_in_place(bench):
    session = bench.session()
    bench.write(session.root, {"a": "1", "kept.log": "1", ".gitignore": "*.log\n"})
    bench.git(session.root, "init")
    bench.commit(session.root)
    bench.write(session.root, {"old.log": "mine"})
    await session.workspace.capture(Source(session.root, WorkspaceSettings(mode="direct")), bench.cache)
    assert b".git/" not in (session.store / "base").read_bytes()
    await session.workspace.reset_baseline(session.jobs)
    bench.write(session.root, {"kept.log": "2", ".gitignore": ""})
    assert await session.changes() == {"kept.log": "modified", ".gitignore": "modified"}


async def test_an_edit_that_keeps_size_and_mtime_is_seen(bench):
    session = await bench.start(bench.folder({"a": "1"}))
    await session.workspace.reset_baseline(session.jobs)
    before = (session.root / "a").stat()
    bench.write(session.root, {"a": "2"})
    os.utime(session.root / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert await session.changes() == {"a": "modified"}


async def test_settled_folders_that_move_go_and_return_are_seen(bench):
    session = await bench.start(bench.folder({"a/x": "1", "b/x": "2", "still/x": "3", "still/far": "4"}))
    root = session.root
    os.utime(root / "still/far", (0, 2**33 + 2**32))  # past what 64 bits of nanoseconds hold
    await session.workspace.reset_baseline(session.jobs)
    for moves, changed in [
        ({}, []),
        ({"a": "c"}, ["a/x", "c/x"]),
        ({"b": "a"}, ["a/x", "b/x"]),
        ({"a": "b", "c": "a"}, ["a/x", "b/x", "c/x"]),
    ]:
        for old, new in moves.items():
            (root / old).rename(root / new)
        assert (await session.snapshot(str(moves))).changed == changed
    assert await session.changes() == {}
    update = json.loads((session.store / "state.json").read_bytes())["data"]["files_update"]
    assert b"still" not in (session.store / update).read_bytes()


async def test_a_damaged_index_is_refused(bench):
    session = await bench.start(bench.folder({"a": "1", "b": "2"}))
    bench.write(session.root, {"b": "3"})
    whole = (session.store / "index").read_bytes()
    for damaged in (b"", whole[:-1], b"\xff" * 50):
        (session.store / "index").write_bytes(damaged)
        with pytest.raises(InternalError, match="index is damaged"):
            await session.snapshot()


async def test_a_file_too_fresh_to_trust_is_sent_again(bench):
    session = await bench.start(None)
    bench.write(session.root, {"a": "1"})
    written = (session.root / "a").stat().st_ctime_ns

    def in_the_same_tick(request, source, sink):
        tree.time.time_ns = lambda: written
        tree.JOBS["snapshot"](request, source, sink)

    await session.workspace.snapshot(bench.jobs_of({"snapshot": in_the_same_tick}))
    session.max_bytes = 0  # so that an attempt to send it is reported
    assert "'a'" in (await session.snapshot()).skipped[0]


async def test_what_cannot_be_saved_is_named_and_is_no_deletion(bench):
    outside = bench.folder({"x": "private", "log": "private"})
    session = await bench.start(bench.folder({"locked": "1", "shut/a": "1", "d/x": "1"}), max_bytes=1 << 20)
    root = session.root
    bench.write(root, {"ok": "1", "locked": "2", ".GIT/config": "", "git~1": "", "deep/" + "d/" * 300 + "f": ""})
    for name in ("locked", "shut"):
        (root / name).chmod(0)
    os.mkfifo(root / ".gitignore")
    (root / ".gitmodules").symlink_to("ok")
    with open(root / "sparse", "wb") as sparse:
        sparse.truncate(1 << 40)
    shutil.rmtree(root / "d")
    (root / "d").symlink_to(outside)
    (session.home / ".agent").mkdir()
    (session.home / ".agent/talk").symlink_to(outside)
    snapshot = await session.snapshot("1")
    assert snapshot.changed == ["d", "d/x", "ok"]
    assert not snapshot.has_conversation
    named = sorted(note.split("'")[1][:11] for note in snapshot.skipped)
    assert named == [
        *[".GIT", ".agent/talk", ".gitignore", ".gitmodules"],
        *["deep/d/d/d/", "git~1", "locked", "shut", "sparse"],
    ]
    (root / "locked").chmod(0o644)
    assert (await session.snapshot("2")).changed == ["locked"]


async def test_a_tracked_file_that_no_patch_may_name_does_not_stop_the_saving(bench):
    edited, deleted = ".g\u200cit", ".gi\u200ct"  # only macOS takes these for .git
    session = await bench.start(bench.repository({edited: "1", deleted: "1", "a": "1"}))
    await session.workspace.reset_baseline(session.jobs)
    bench.write(session.root, {edited: "2", "a": "2"})
    (session.root / deleted).unlink()
    snapshot = await session.snapshot("1")
    assert snapshot.changed == ["a"]
    assert ["git refuses its name" in note for note in snapshot.skipped] == [True, True]


@pytest.mark.parametrize("swap", ["link", "pipe", "shrink"])
async def test_a_file_swapped_during_a_snapshot_is_not_saved(bench, swap):
    outside = bench.folder({"x": "private"})
    session = await bench.start(None)
    bench.write(session.root, {"d/x": "12345"})
    (session.root / "d").chmod(0o777)
    (session.root / "d/x").chmod(0o666)

    class Meddler:
        """Acts once the walk is over: at the first write, or at the file's header."""

        def __init__(self, sink):
            self.sink, self.flush = sink, sink.flush

        def write(self, data):
            if data == archive.OPENING and swap == "link":
                (session.root / "d").rename(session.root / "e")
                (session.root / "d").symlink_to(outside)
            elif data == archive.OPENING and swap == "pipe":
                (session.root / "d/x").unlink()
                os.mkfifo(session.root / "d/x")
            elif data == archive.header(archive.FILE, b"d/x", 5):
                os.truncate(session.root / "d/x", 2)
            self.sink.write(data)

    jobs = bench.jobs_of({"snapshot": lambda request, source, sink: tree._snapshot(request, source, Meddler(sink))})
    snapshot = await session.workspace.snapshot(jobs)
    assert snapshot.changed == []
    assert "'d/x'" in snapshot.skipped[0]


BAD_PATHS = [b"../x", b"/x", b"a//b", b"", b"a\0", b".git/config", b"a/.GiT", b".git. /x", b"a\\.git", b"GIT~1/x"]
RUBBISH = [
    *(record(archive.FILE, path, b"x") for path in [*BAD_PATHS, ".g\u200cit/x".encode(), b".git::$X/y"]),
    record(archive.FILE, b"a") + record(archive.FILE, b"a/b"),
    record(archive.LINK, b".gitmodules", b"x"),
    record(archive.LINK, b"link", b""),
    record(archive.DELETED, b"../x"),
    record(archive.FILE, b"big", bytes(20_000)),
    archive.header(archive.FILE, b"short", 5000),
    record(archive.VERSION, b"2"),
    record(b"?"),
]


@pytest.mark.parametrize("rubbish", RUBBISH, ids=range(len(RUBBISH)))
async def test_a_guests_rubbish_changes_nothing(bench, rubbish):
    session = await bench.start(None, max_bytes=10_000)
    before = bench.read(session.store)

    def lie(request, source, sink):
        source.read()
        sink.write(archive.OPENING + record(archive.FILE, b"fine", b"x") + rubbish + archive.CLOSING)

    with pytest.raises(InternalError, match="cannot be used"):
        await session.workspace.snapshot(bench.jobs_of({"snapshot": lie}))
    assert bench.read(session.store) == before


async def test_a_cancelled_snapshot_changes_nothing(bench):
    session = await bench.start(None)
    bench.write(session.root, {"a": "1"})
    before = bench.read(session.store)

    def hang_on_the_conversation(request, source, sink):
        if "folder" in request:
            signal.pause()
        tree.JOBS["snapshot"](request, source, sink)

    jobs = bench.jobs_of({"snapshot": hang_on_the_conversation})
    async with anyio.create_task_group() as group:
        group.start_soon(session.workspace.snapshot, jobs, "1")
        while len(jobs.ran) < 2:
            await anyio.sleep(0.005)
        group.cancel_scope.cancel()
    assert bench.read(session.store) == before
    assert (await session.snapshot("1")).changed == ["a"]


async def test_a_crash_before_the_commit_leaves_the_old_state(bench, monkeypatch):
    session = await bench.start(None)
    bench.write(session.root, {"a": "1"})
    await session.snapshot("1")
    bench.write(session.root, {"a": "2", "b": "2"})
    frozen, replace = bench.top / "frozen", os.replace

    def freeze(source, target):
        if str(target).endswith("state.json"):
            shutil.copytree(session.store, frozen)
        replace(source, target)

    with monkeypatch.context() as patched:
        patched.setattr(os, "replace", freeze)
        await session.snapshot("2")
    session.store = frozen
    assert [file.path for file in (await session.workspace.patch(None)).files] == ["a"]
    assert (await session.snapshot("2")).changed == ["a", "b"]
    assert not list(frozen.glob("spool-*"))


async def test_a_newer_format_is_refused_and_left_alone(bench):
    session = await bench.start(bench.folder({"a": "1"}))
    bench.write(session.store, {"state.json": json.dumps({"version": 99})})
    before = bench.read(session.store)
    with pytest.raises(Unsupported, match="newer"):
        await session.snapshot()
    assert bench.read(session.store) == before
