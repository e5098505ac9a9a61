import os
import subprocess
import tracemalloc
from pathlib import Path

import pytest

from pinfold.contract.errors import InvalidParams, NotFound, TooLarge, Unsupported
from pinfold.contract.settings import WorkspaceSettings
from pinfold.sandbox.workspace.capture import Source, check_source
from pinfold.sandbox.workspace.controls import git_control_paths


def with_submodule(bench):
    source = bench.repository({"top": "1\n"})
    bench.git(source, "submodule", "add", bench.repository({"inner": "1\n"}), "libs/sub")
    bench.commit(source)
    return source


def stamps(folder):
    return {path: path.lstat().st_ctime_ns for path in folder.rglob("*")}


async def test_the_copy_has_uncommitted_work_and_the_source_is_untouched(bench, monkeypatch):
    source = bench.repository({"a": "1", "gone": "1", "out/kept.log": "1", ".gitignore": "*.log\nout/\n"})
    bench.write(source, {"a": "2", "staged": "s", "new": "n", "x.log": "", "out/y": "", "mine": "", "global": ""})
    bench.write(source, {".git/info/exclude": "mine\n"})
    bench.write(bench.top / "home", {".config/git/ignore": "global\n"})
    bench.git(source, "add", "staged")
    (source / "gone").unlink()
    (source / "empty").mkdir()
    status, before = bench.git(source, "status", "--porcelain", "--branch"), stamps(source)
    monkeypatch.setenv("GIT_INDEX_FILE", "/nowhere")
    session = await bench.start(source)
    assert stamps(source) == before
    assert set(bench.read(session.root)) == {"a", "staged", "new", "out/kept.log", ".gitignore"}
    assert (session.root / "empty").is_dir()
    assert bench.git(session.root, "status", "--porcelain", "--branch") == status
    (session.root / "out/kept.log").unlink()
    assert await session.changes() == {"out/kept.log": "deleted"}
    bench.write(session.root, dict.fromkeys(["out/kept.log", "out/z", "z.log", "mine", "global"], "3"))
    assert await session.changes() == {"out/kept.log": "modified"}


async def test_no_secret_or_hook_enters_and_none_runs(bench):
    source = with_submodule(bench)
    marker = bench.top / "marker"
    bench.write(source, {".git/hooks/post-index-change": f"#!/bin/sh\ntouch {marker} # SECRET\n"})
    (source / ".git/hooks/post-index-change").chmod(0o755)
    for folder in (source, source / "libs/sub"):
        for key, value in {
            "remote.origin.url": "https://me:SECRET@example.test/r.git?token=SECRET",
            "branch.main.remote": "https://SECRET@example.test/r.git",
            "remote.https://SECRET@example.test/r.git.promisor": "true",
            "http.https://example.test/.extraheader": "Authorization: SECRET",
            "core.fsmonitor": f"touch {marker} # SECRET",
        }.items():
            bench.git(folder, "config", key, value)
    if os.getuid() == 0:
        subprocess.run(["chown", "-R", "54322", source], check=True)
    for settings in ({}, {"ref": "main"}):
        session = await bench.start(source, **settings)
        assert b"SECRET" not in (session.store / "base").read_bytes()
        assert bench.git(session.root, "remote", "get-url", "origin") == "https://example.test/r.git\n"
    assert not marker.exists()


async def test_a_linked_worktree_with_a_submodule_stands_alone(bench):
    main, source = with_submodule(bench), bench.folder() / "tree"
    bench.git(main, "worktree", "add", "-b", "side", source)
    bench.git(source, "submodule", "update", "--init")
    session = await bench.start(source)
    main.rename(bench.top / "away")
    for folder in (session.root, session.root / "libs/sub"):
        bench.git(folder, "fsck")
        assert bench.git(folder, "status", "--porcelain") == ""
    assert bench.git(session.root, "branch", "--show-current") == "side\n"
    (bench.top / "away").rename(main)
    bench.write(session.root, {"libs/sub/inner": "2\n"})
    assert await session.changes() == {"libs/sub/inner": "modified"}
    bench.git(source, "apply", (await session.workspace.patch(None)).path)
    assert bench.read(source) == bench.read(session.root)


@pytest.mark.parametrize("option", ["--depth=1", "--shared", "--filter=blob:none", "--sparse"])
async def test_every_kind_of_clone_works_detached(bench, option):
    origin, source = bench.repository({"a": "1", "d/b": "1"}), bench.folder()
    bench.write(origin, {"a": "2"})
    bench.commit(origin)
    bench.git(origin, "config", "uploadpack.allowFilter", "true")
    bench.git(source, "clone", option, origin if option == "--shared" else f"file://{origin}", ".")
    bench.git(source, "checkout", "--detach")
    bench.git(source, "update-index", "--split-index")
    log = bench.git(source, "log", "--oneline", "--decorate")
    session = await bench.start(source)
    origin.rename(bench.top / "away")
    assert bench.git(session.root, "log", "--oneline", "--decorate") == log
    assert bench.git(session.root, "status", "--porcelain") == ""


async def test_repositories_without_commits_nested_or_not(bench):
    source = bench.folder({"a": "1", ".gitignore": "*.txt\n", "inner/b.txt": "1"})
    bench.git(source, "init", "-b", "trunk")
    bench.git(source / "inner", "init")
    bench.write(source, {"stray/.git": f"gitdir: {bench.repository({'private': '1'})}/.git\n"})
    session = await bench.start(source)
    assert bench.git(session.root, "branch", "--show-current") == "trunk\n"
    assert bench.git(session.root / "inner", "status", "--porcelain") == "?? b.txt\n"
    assert not (session.root / "stray/.git").exists()
    bench.write(session.root, {"inner/c.txt": "1", "c.txt": "1"})
    snapshot = await session.snapshot("1")
    assert snapshot.changed == ["inner/c.txt"]
    assert "'stray/.git'" in snapshot.skipped[0]
    assert (await session.snapshot("2")).skipped == []


async def test_a_subfolder_keeps_its_parents_rules_and_none_of_their_history(bench):
    top = bench.repository({"other": "elsewhere", "x/app/a": "1\n", ".gitignore": "*.log\n/x/app/out\n/new\n"})
    bench.write(top, {"x/app/a": "2\n", "x/app/old.log": ""})
    session = await bench.start(top / "x/app")
    assert set(bench.read(session.root)) == {"a"}
    bench.write(session.root, {"b.log": "", "out/c": "", "new": "n"})
    assert bench.git(session.root, "status", "--porcelain") == " M a\n?? new\n"
    assert "elsewhere" not in bench.git(session.root, "cat-file", "--batch-all-objects", "--batch", "--buffer")
    assert await session.changes() == {"new": "added"}
    assert bench.read((await bench.start(top / "x/app", ref="HEAD")).root) == {"a": (b"1\n", 0)}


async def test_a_folder_that_its_repository_ignores_is_a_plain_folder(bench):
    top = bench.repository({".gitignore": "*\n"})
    bench.write(top, {"project/a": "1", "project/.gitignore": "b\n", "project/b": ""})
    assert sorted(os.listdir((await bench.start(top / "project")).root)) == [".gitignore", "a"]


async def test_a_ref_with_its_submodule_and_included_files(bench):
    source = with_submodule(bench)
    bench.git(source, "tag", "-a", "v1", "-m", "v1")
    wanted = bench.read(source)
    bench.write(source, {"top": "2\n", ".gitignore": ".env\n", "libs/sub/inner": "2\n"})
    bench.commit(source)
    bench.write(source, {".env": "e", "untracked": ""})
    before = stamps(source)
    session = await bench.start(source, ref="v1", include=[".env"])
    assert stamps(source) == before
    assert bench.read(session.root) == {**wanted, ".env": (b"e", 0)}
    assert bench.git(session.root, "status", "--porcelain") == "?? .env\n"
    bench.write(session.root, {".env": "changed", "top": "3\n"})
    assert await session.changes() == {"top": "modified"}


async def test_included_files_never_reach_the_patch(bench):
    source = bench.repository({".gitignore": "deps/\nbuild/\n"})
    bench.write(source, {"deps/x/a": "1", "deps/cache/b": "1", "build/c.so": "1", "build/c.o": "1"})
    session = await bench.start(source, include=["deps/", "!cache", "*.so"])
    assert set(bench.read(session.root)) == {".gitignore", "deps/x/a", "build/c.so"}
    bench.write(session.root, {".gitignore": "", "deps/x/a": "2", "build/c.so": "2"})
    assert await session.changes() == {".gitignore": "modified"}


async def test_links_pipes_and_our_own_state_stay_out(bench):
    outside = bench.folder({"a": "private"})
    source = bench.repository({"d/a": "1", "state/tracked": "private", "pipe": ""})
    (source / "d").rename(source / "e")
    (source / "d").symlink_to(outside)
    (source / "pipe").unlink()
    os.mkfifo(source / "pipe")
    session = await bench.start(source, exclude=[source / "state"], include=["*"])
    assert bench.read(session.root) == {"d": str(outside), "e/a": (b"1", 0)}
    assert ["'pipe'" in note for note in (await session.snapshot()).skipped] == [True]


async def test_too_large_a_folder_is_refused_and_capture_can_be_repeated(bench):
    source = bench.folder({"big": bytes(100_000)})
    session = bench.session(max_bytes=50_000)
    with pytest.raises(TooLarge, match="'big'"):
        await session.workspace.capture(Source(source, WorkspaceSettings()), bench.cache)
    assert os.listdir(session.store) == []
    bench.write(source, {".gitignore": "big"})
    for _ in range(2):
        await session.workspace.capture(Source(source, WorkspaceSettings()), bench.cache)
    assert not session.workspace.is_restored()
    await session.workspace.restore(session.jobs)
    assert os.listdir(session.root) == [".gitignore"]
    assert 0 < (session.store / "base").stat().st_size < 50_000


async def test_quick_refusals(bench):
    source = bench.repository({"a": "1"})
    await check_source(source, WorkspaceSettings(ref="main"))
    for cwd, settings, error in [
        (source / "missing", {}, NotFound),
        (source, {"ref": "nope"}, NotFound),
        (source, {"ref": "--all"}, NotFound),
        (source, {"ref": "HEAD:a"}, NotFound),
        (source, {"ref": "main", "mode": "direct"}, InvalidParams),
        (source / "a", {}, InvalidParams),
        (Path("relative"), {}, InvalidParams),
        (bench.folder(), {"ref": "main"}, InvalidParams),
        (bench.folder({".git": "gitdir: /nowhere\n"}), {"ref": "main"}, InvalidParams),
    ]:
        with pytest.raises(error):
            await check_source(cwd, WorkspaceSettings(**settings))


def test_control_paths_cover_all_that_git_would_run(bench):
    assert git_control_paths(bench.folder({"a": ""})) == []
    source = with_submodule(bench)
    bench.write(source, {"hooks/pre-push": "", "tools/check": "", "shared.cfg": ""})
    (source / ".git/hooks/pre-commit").symlink_to("../../tools/check")
    bench.git(source, "config", "core.hooksPath", "hooks")
    bench.git(source, "config", "include.path", "../shared.cfg")
    assert git_control_paths(source) == [".git", "hooks", "libs/sub/.git", "shared.cfg", "tools/check"]
    bench.git(source, "submodule", "deinit", "--all")
    assert git_control_paths(source / "libs") == ["sub"]
    bench.git(source, "config", "core.hooksPath", "not-yet")
    with pytest.raises(Unsupported, match="not-yet"):
        git_control_paths(source)


async def test_a_capture_needs_little_memory_for_each_file(bench):
    """Git's own index takes about 240 bytes a file."""
    source, peaks = bench.repository({"a": ""}), []
    for batch in range(2):
        bench.write(source, {f"d{batch}-{n // 50}/file{n}.py": "" for n in range(1500)})
        bench.commit(source)
        for _ in range(2):  # a base, then a delta
            workspace = bench.session().workspace
            tracemalloc.start()
            await workspace.capture(Source(source, WorkspaceSettings(include=[f"{batch}"])), bench.cache)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert max(peaks[2] - peaks[0], peaks[3] - peaks[1]) < 1500 * 240
