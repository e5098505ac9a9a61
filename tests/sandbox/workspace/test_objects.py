"""The copy has the objects that its refs and index reach, and a later session does not copy them again."""

import os
import random
import subprocess

import pytest


def everything(bench, folder):
    return bench.git(folder, "cat-file", "--batch-all-objects", "--batch")


def assert_exact(bench, folder):
    """Whole, and with nothing beyond what git can name."""
    assert bench.git(folder, "fsck", "--unreachable", "--no-reflogs") == ""


def history(bench, commits, *options):
    source = bench.repository({"a": "0"}, *options)
    for number in range(commits):
        bench.write(source, {"a": f"version {number}"})
        bench.commit(source)
    return source


@pytest.mark.parametrize("form", ["sha1", "sha256"])
@pytest.mark.parametrize("settings", [{}, {"ref": "main"}])
async def test_what_the_user_put_aside_stays_out(bench, form, settings):
    source = history(bench, 2, f"--object-format={form}")
    bench.write(source, {"a": "DECOY amended"})
    bench.commit(source)
    bench.git(source, "update-ref", "refs/original/refs/heads/main", "HEAD")
    bench.write(source, {"a": "clean"})
    bench.git(source, "commit", "--amend", "-am", "Clean")
    bench.write(source, {"a": "DECOY stashed"})
    bench.git(source, "stash")
    bench.git(source, "worktree", "add", "--detach", other := bench.folder() / "other")
    bench.write(other, {"a": "DECOY committed elsewhere"})
    bench.commit(other)
    bench.write(other, {"a": "DECOY staged elsewhere"})
    bench.git(other, "add", "a")
    bench.git(source, "tag", "-a", "v1", "-m", "A release", "HEAD~")
    bench.git(source, "gc")
    for content in ("DECOY unstaged", "staged here"):
        bench.write(source, {"b": content})
        bench.git(source, "add", "b")
    root = (await bench.start(source, **settings)).root
    assert "DECOY" not in everything(bench, root)
    assert ("staged here" in everything(bench, root)) == (not settings)
    assert bench.git(root, "describe") == bench.git(source, "describe")
    assert_exact(bench, root)


async def test_a_borrowed_store_and_a_submodule_give_only_what_is_reached(bench):
    origin, source = history(bench, 1), bench.folder()
    bench.git(source, "clone", "--shared", origin, ".")
    bench.git(source, "submodule", "add", history(bench, 1), "sub")
    for folder in (origin, source / "sub"):
        bench.git(folder, "hash-object", "-w", "--stdin", input=b"DECOY")
    root = (await bench.start(source)).root
    for folder in (root, root / "sub"):
        assert "DECOY" not in everything(bench, folder)
        assert_exact(bench, folder)


async def test_a_later_session_copies_only_the_new_objects(bench):
    source = bench.repository({"old": random.Random(1).randbytes(3 << 20)})
    (source / "old").unlink()
    for number in range(3):
        bench.write(source, {"a": f"{number}"})
        bench.commit(source)
    first = await bench.start(source)
    for command in (
        ["status"],
        ["commit", "--amend", "-m", "Amended"],
        ["commit", "--allow-empty", "-m", "New"],
        ["gc"],
    ):
        bench.git(source, *command)
        later = await bench.start(source)
        assert (later.store / "base").samefile(first.store / "base")
        assert (later.store / "delta").stat().st_size < 10_000
        assert bench.git(later.root, "log", "--format=%H") == bench.git(source, "log", "--format=%H")
        assert_exact(bench, later.root)


@pytest.mark.parametrize(
    "commands",
    [
        "git reset --hard HEAD~; git branch -D side; git tag -d v1",
        "git reset --hard HEAD~3; git branch -D side; git tag -d v1; "
        "git reflog expire --expire=now --all; git gc --prune=now",
        "git branch -D side",
        "git tag -d v1",
        "git reset --hard",
        "git checkout -f side; git branch -D main",
        "git checkout --orphan fresh; git rm -rf .; git branch -D main side; git tag -d v1",
    ],
)
async def test_a_later_session_lacks_what_has_become_unreachable(bench, commands):
    source = history(bench, 4)
    bench.git(source, "checkout", "-b", "side", "HEAD~")
    bench.write(source, {"a": "side"})
    bench.commit(source)
    bench.git(source, "checkout", "main")
    bench.git(source, "tag", "-a", "v1", "-m", "Words")
    bench.write(source, {"b": "staged"})
    bench.git(source, "add", "b")
    before = everything(bench, (await bench.start(source)).root)
    for command in commands.split("; "):
        bench.git(source, *command.split()[1:])
    root = (await bench.start(source)).root
    assert len(everything(bench, root)) < len(before)
    assert bench.git(root, "log", "--all", "--patch") == bench.git(source, "log", "--all", "--patch")
    assert_exact(bench, root)


@pytest.mark.parametrize(
    ("option", "fetch"),
    [("--depth=1", "fetch --unshallow"), ("--filter=blob:none", "log --patch"), ("--filter=tree:0", "log --patch")],
)
async def test_what_a_clone_fetches_later_arrives(bench, option, fetch):
    origin, source = history(bench, 3), bench.folder()
    bench.git(origin, "config", "uploadpack.allowFilter", "true")
    bench.git(source, "clone", option, f"file://{origin}", ".")
    root = (await bench.start(source)).root
    assert "version 0" not in everything(bench, root) + everything(bench, source)
    bench.git(root, "fsck")
    bench.git(source, *fetch.split())
    assert "version 0" in everything(bench, (await bench.start(source)).root)


async def test_a_repository_that_merely_lies_in_the_folder_runs_and_reads_nothing(bench):
    source, marker = bench.repository({"a": "1"}), bench.top / "marker"
    private = bench.folder({"key": "name DECOY\n"}) / "key"
    bench.repository({"x": "1", ".gitattributes": "x filter=own\n"}).rename(inner := source / "inner")
    for key in ("filter.own.clean", "filter.own.smudge"):
        bench.git(inner, "config", key, f"touch {marker}; cat")
    for key in ("core.attributesFile", "core.excludesFile"):
        bench.git(inner, "config", key, private)
    bench.write(inner, {"x": "2"})
    session = await bench.start(source)
    assert not marker.exists()
    assert b"DECOY" not in (session.store / "base").read_bytes()
    if os.getuid() == 0:
        subprocess.run(["chown", "-R", "54322", inner], check=True)
        session = await bench.start(inner, ref="HEAD")
        assert not marker.exists()
        assert "x stayed out" in session.workspace.snapshots.load().warnings["content_unavailable"]
        subprocess.run(["chown", "-R", "0", inner], check=True)
    await bench.start(inner)
    assert marker.exists()
