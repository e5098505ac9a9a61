import base64
import os
import random
import shutil

import pytest

from pinfold.client.apply import AlreadyApplied, PatchConflict, apply_patch
from pinfold.contract.errors import NotFound, Unsupported
from pinfold.sandbox.workspace import base85, large_files

NAMES = ["a", "b", "c d", "é", 'q"\\', "new\nline", "tab\t", "-x", ":y", os.fsdecode(b"\xff\xfe"), "end "]
LINES = b"".join(b"line %d\n" % n for n in range(30))
CONTENTS = [b"", b"x", b"y", b"a\r\nb\r\n", b"a\nb", b"\0\1\2", b"\xef\xbb\xbfbom\n", b"\xff\n", LINES, LINES + b"!\n"]


def edit(root, rng):
    path = root.joinpath(*rng.choices(NAMES[: rng.choice([2, 3, len(NAMES)])], k=rng.randint(1, 3)))
    for parent in reversed(path.parents):
        if root in parent.parents and (parent.is_symlink() or parent.is_file()):
            parent.unlink()
    path.parent.mkdir(parents=True, exist_ok=True)
    action = rng.choice(["write", "write", "write", "link", "delete", "chmod", "append"])
    is_plain = path.is_file() and not path.is_symlink()
    if action == "chmod" and is_plain:
        path.chmod(path.stat().st_mode ^ 0o111)
    elif action == "append" and is_plain:
        path.write_bytes(path.read_bytes() + rng.choice(CONTENTS))
    elif action == "write" and is_plain:
        path.write_bytes(rng.choice(CONTENTS))
    else:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        if action == "link":
            path.symlink_to(rng.choice(["a", "..", "/nowhere"][path.name == "a" :]))  # `git apply` fails on a loop
        elif action != "delete":
            path.write_bytes(rng.choice(CONTENTS))


@pytest.mark.parametrize("seed", range(25))
async def test_any_edits_give_a_patch_and_a_fork_with_the_same_tree(bench, seed, monkeypatch):
    if seed % 2:
        for name, value in (("LARGE_BYTES", 3), ("_BLOCK", 16), ("_REACH", 8)):
            monkeypatch.setattr(large_files, name, value)
    rng = random.Random(seed)
    source = bench.folder()
    for _ in range(25):
        edit(source, rng)
    for parent, _, _ in os.walk(source, topdown=False):  # git cannot put a file where an empty folder's parent is
        if parent != str(source) and not os.listdir(parent):
            os.rmdir(parent)
    session = await bench.start(source)
    trees = [bench.read(source)]
    assert bench.read(session.root) == trees[0]
    for turn in "12":
        for _ in range(10):
            edit(session.root, rng)
            if rng.random() < 0.1:
                await session.snapshot()
        snapshot = await session.snapshot(turn)
        trees.append(bench.read(session.root))
        differing = {path for path, _ in trees[-1].items() ^ trees[-2].items()}
        assert sorted(snapshot.changed) == sorted(os.fsencode(path).decode(errors="replace") for path in differing)
    for turn in "12":
        assert await bench.applied(session, source, turn) == trees[int(turn)]
        assert bench.read((await bench.fork(session, turn)).root) == trees[int(turn)]
    patch = (await session.workspace.patch("2")).path.read_bytes()
    apply_patch(source, patch)
    assert bench.read(source) == trees[2]


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
async def test_large_files_take_little_of_a_patch_unless_they_are_new(bench, monkeypatch, object_format):
    monkeypatch.setattr(large_files, "LARGE_BYTES", 100_000)
    rng = random.Random(0)
    old = {name: rng.randbytes(2_000_000) for name in ("edited", "cut")}
    old |= {name: rng.randbytes(200_000) for name in ("moved", "gone", "emptied", "grown")}
    source = bench.folder(old)
    bench.git(source, "init", f"--object-format={object_format}")
    session = await bench.start(source)
    bench.write(session.root, {"grown": old["grown"] + b"1"})
    await session.snapshot()  # so that it is kept in two parts
    edited = b"head" + old["edited"][:500_000] + old["edited"][600_000:] + b"tail"
    new = {"edited": edited, "cut": old["cut"][1_500_000:], "emptied": b"", "grown": old["grown"] + b"12"}
    bench.write(session.root, {**new, "new": rng.randbytes(200_000)})
    (session.root / "gone").unlink()
    (session.root / "moved").rename(session.root / "there")
    assert await session.changes() == {
        **dict.fromkeys(new, "modified"),
        "gone": "deleted",
        "new": "added",
        "there": "renamed",
    }
    patch = (await session.workspace.patch(None)).path.read_bytes()
    assert 250_000 < len(patch) < 420_000
    assert await bench.applied(session, source) == bench.read(session.root)
    apply_patch(source, patch)
    assert bench.read(source) == bench.read(session.root)


async def test_a_process_of_its_own_makes_the_patch_and_passes_on_a_refusal(bench, monkeypatch):
    monkeypatch.setattr("pinfold.sandbox.workspace.patch._SUBPROCESS_BYTES", 0)
    source = bench.folder({"text": LINES})
    session = await bench.start(source)
    bench.write(session.root, {"text": LINES + b"more\n", "binary": b"\0"})
    with monkeypatch.context() as patched, pytest.raises(Unsupported, match="git is not on"):
        patched.setenv("PATH", "/nowhere")
        await session.changes()
    assert await bench.applied(session, source) == bench.read(session.root)


def test_binary_lines_hold_what_the_standard_encoder_gives():
    edges = [number * 85**power + step for power in range(5) for number in (1, 82) for step in (-1, 0)]
    data = b"".join(word.to_bytes(4) for word in [2**32 - 1, *edges]) + random.Random(0).randbytes(50_000)
    for size in (*range(1, 110), len(data)):
        pieces = [data[at : min(at + 52, size)] for at in range(0, size, 52)]
        lines = base85.lines_of(data[:size]).splitlines(keepends=True)
        assert [line[1:] for line in lines] == [base64.b85encode(piece, pad=True) + b"\n" for piece in pieces]
        assert [line[0] for line in lines] == [len(piece) + (64 if len(piece) <= 26 else 70) for piece in pieces]


async def test_a_hunk_never_lands_on_a_look_alike(bench):
    block = b"def f():\n    a\n    b\n    c\n    return 1\n    d\n    e\n    f\n"
    first, second = b"class A:\n" + block + LINES, b"class B:\n" + block + b"end\n"
    source = bench.folder({"m": first + second})
    session = await bench.start(source)
    bench.write(session.root, {"m": first + second.replace(b"return 1", b"return 2")})
    await session.snapshot()
    patch = (await session.workspace.patch(None)).path.read_bytes()
    for mine in (first, first + second.replace(b"return 1", b"return 3")):
        bench.write(source, {"m": mine})
        with pytest.raises(PatchConflict, match="'m'"):
            apply_patch(source, patch)
    padding = b"#\n" * first.count(b"\n")  # puts the look-alike on the hunk's line
    bench.write(source, {"m": padding + first + second})
    apply_patch(source, patch)
    assert (source / "m").read_bytes() == padding + (session.root / "m").read_bytes()
    with pytest.raises(AlreadyApplied):
        apply_patch(source, patch)


async def test_widened_hunks_of_repetitive_files_are_exact_and_survive_a_shift(bench):
    rng = random.Random(0)
    old, new = {}, {}
    for number in range(150):
        lines = [b"top %d\n" % n for n in range(80)] + rng.choices([b"a\n", b"b\n", b"-- a/x\n"], [20, 2, 1], k=60)
        ending = rng.choice([b"", b"a"])
        old[f"é {number}"] = b"".join(lines) + ending
        for _ in range(rng.randint(1, 5)):
            at = rng.randrange(80, len(lines) + 1)
            lines[at : at + rng.randint(0, 2)] = rng.choices([b"a\n", b"c\n"], k=rng.randint(0, 2))
        new[f"é {number}"] = b"".join(lines) + ending
    source = bench.folder(old)
    session = await bench.start(source)
    bench.write(session.root, new)
    await session.snapshot()
    assert await bench.applied(session, source) == bench.read(session.root)
    patch = (await session.workspace.patch(None)).path.read_bytes()
    merged = 0
    for section in patch.split(b"diff --git ")[1:]:
        name = "é " + section.split(b'"')[1].split()[-1].decode()
        bench.write(source, {name: b"mine\n" + old[name]})
        apply_patch(source, b"diff --git " + section)
        with pytest.raises((AlreadyApplied, PatchConflict)):
            apply_patch(source, b"diff --git " + section)
        assert (source / name).read_bytes() == b"mine\n" + new[name]
        merged += 1
    assert merged == sum(old[name] != new[name] for name in old)


async def test_a_turn_is_on_the_disk_before_the_state_names_it(bench, monkeypatch):
    session = await bench.start(bench.folder({"a": "1"}))
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.path.basename(os.readlink(f"/proc/self/fd/{fd}"))))
    for turn in "12":
        bench.write(session.root, {turn: turn})
        await session.snapshot(turn)
        assert synced[-3:] == ["store", "state.json.draft", "store"]
        assert set(os.listdir(session.store)) - {"state.json"} <= set(synced)
    assert synced.count("base") == 1


async def test_an_empty_workspace_runs_no_job_and_no_git(bench, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    session = await bench.start(None)
    assert session.jobs.ran == []
    assert session.workspace.is_restored()
    assert await session.changes() == {}
    assert (await session.workspace.patch(None)).path.read_bytes() == b""
    monkeypatch.undo()
    bench.write(session.root, {"new": "x\n"})
    assert await session.changes() == {"new": "added"}


async def test_files_have_status_and_counts(bench):
    source = bench.repository({"edit": "a\nb\n", "gone": "1\n", "old": LINES, "bin": b"\0a", "same": "s"})
    session = await bench.start(source)
    bench.write(session.root, {"edit": "a\nc\nd\n", "bin": b"\0b", os.fsdecode(b"\xff"): "n\n", "same": "s"})
    (session.root / "gone").unlink()
    (session.root / "old").rename(session.root / "moved")
    await session.snapshot()
    files = (await session.workspace.patch(None)).files
    assert [(f.path, f.status, f.old_path, f.added, f.removed, f.path_base64) for f in files] == [
        ("bin", "modified", None, None, None, None),
        ("edit", "modified", None, 2, 1, None),
        ("gone", "deleted", None, 0, 1, None),
        ("moved", "renamed", "old", 0, 0, None),
        ("\ufffd", "added", None, 1, 0, "/w=="),
    ]
    assert await bench.applied(session, source) == bench.read(session.root)
    with pytest.raises(NotFound, match="nope"):
        await session.workspace.patch("nope")


@pytest.mark.parametrize("name", ["link", "ends in a space "])
async def test_a_folder_can_take_the_place_of_a_moved_link(bench, name):
    source = bench.folder()
    (source / name).symlink_to("somewhere")
    session = await bench.start(source)
    (session.root / name).rename(session.root / "moved")
    bench.write(session.root, {f"{name}/bin": b"\0"})
    await session.snapshot()
    assert await bench.applied(session, source) == bench.read(session.root)


async def test_nothing_that_the_agent_does_to_git_matters(bench):
    source = bench.repository({"a": "1\n"})
    session = await bench.start(source)
    marker = bench.top / "marker"
    bench.write(session.root, {"a": "2\r\n", ".gitattributes": "* filter=x diff=x text\n", "b": "b\n"})
    bench.commit(session.root)
    for key in ("core.fsmonitor", "filter.x.clean", "diff.x.textconv", "diff.external"):
        bench.git(session.root, "config", key, f"touch {marker}")
    bench.write(session.root, {".git/info/exclude": "b\n", "inner/.git/config": "x"})
    assert await session.changes() == {"a": "modified", ".gitattributes": "added", "b": "added"}
    assert b"+2\r\n" in (await session.workspace.patch(None)).path.read_bytes()
    assert not marker.exists()


async def test_a_binary_patch_applies_in_a_sha256_repository(bench):
    source = bench.repository({"bin": b"\0a"}, "--object-format=sha256")
    session = await bench.start(source)
    assert bench.git(session.root, "status", "--porcelain") == ""
    bench.write(session.root, {"bin": b"\0b", "big": random.Random(0).randbytes(3_000_000)})
    await session.snapshot()
    assert await bench.applied(session, source) == bench.read(session.root)
