"""`git diff-files` does not refresh the index, so it shows which files git doubts. A copy must doubt the same."""

import os
import time

import pytest

from support.rpc import eventually

LONG = "d/" + "n" * 200  # in version 4, the next path drops more than one byte can count
FILES = dict.fromkeys(["clean", "d/clean", f"{LONG}/a", "d/touched", "d/edited", "d/disguised", "d/assumed"], "1\n")


def aged(bench, *options):
    source = bench.repository(FILES, *options)
    (source / "d/link").symlink_to("clean")
    for name in [*FILES, "d/link"]:
        os.utime(source / name, (1e9, 1e9), follow_symlinks=False)
    bench.commit(source)
    return source


def disguise(path):
    """An edit that keeps the size and the time. It takes another inode, which git notices within the same second."""
    (draft := path.with_name("draft")).write_text("2\n")
    os.utime(draft, (1e9, 1e9))
    draft.replace(path)


def doubted(bench, folder):
    return bench.git(folder, "diff-files", "--name-only", "--relative").split()


def settle(source):
    eventually(lambda: time.time() > (source / ".git/index").stat().st_ctime + 0.05)


@pytest.mark.parametrize(
    "form", ["--index-version=2", "--index-version=4", "--split-index", "--untracked-cache", "sha256"]
)
async def test_the_copy_doubts_the_files_that_the_source_doubts(bench, form):
    source = aged(bench, *(["--object-format=sha256"] if form == "sha256" else []))
    bench.write(source, {"announced": "1\n", "d/edited": "more\n", "d/assumed": "2\n"})
    bench.git(source, "add", "--intent-to-add", "announced")
    bench.git(source, "update-index", "--assume-unchanged", "d/assumed")
    bench.git(source, "update-index", "--force-write-index" if form == "sha256" else form)
    os.utime(source / "d/touched")
    disguise(source / "d/disguised")
    root = (await bench.start(source)).root
    assert doubted(bench, root) == doubted(bench, source) == ["announced", "d/disguised", "d/edited", "d/touched"]
    bench.git(root, "fsck")
    bench.git(root, "update-index", "--no-assume-unchanged", "d/assumed")
    assert bench.git(root, "diff", "--name-only").split() == ["announced", "d/assumed", "d/disguised", "d/edited"]


async def test_a_later_copy_doubts_what_has_changed_since_and_only_until_it_is_staged(bench):
    settle(source := aged(bench))
    assert doubted(bench, (await bench.start(source)).root) == []
    disguise(source / "d/disguised")
    assert doubted(bench, (await bench.start(source)).root) == ["d/disguised"]
    bench.git(source, "add", ".")
    assert doubted(bench, (await bench.start(source)).root) == []


async def test_a_subfolder_a_ref_and_a_submodule_are_known_too(bench):
    source = aged(bench)
    bench.git(source, "submodule", "add", aged(bench), "sub")
    bench.commit(source)
    bench.git(source, "update-index", "--assume-unchanged", "d/assumed")
    disguise(source / "d/assumed")
    disguise(source / "d/disguised")
    disguise(source / "sub/clean")
    assert doubted(bench, (await bench.start(source / "d")).root) == ["assumed", "disguised"]
    assert doubted(bench, (await bench.start(source)).root / "sub") == ["clean"]
    root = (await bench.start(source, ref="HEAD")).root
    assert doubted(bench, root) == doubted(bench, root / "sub") == []


async def test_a_later_copy_may_lack_a_repository_that_the_first_had(bench):
    source = bench.folder({"a": "1"})
    aged(bench).rename(source / "inner")
    await bench.start(source)
    (source / "inner").rename(bench.top / "away")
    assert set(bench.read((await bench.start(source)).root)) == {"a"}


async def test_a_fork_knows_the_files_that_its_parent_committed(bench):
    parent = await bench.start(aged(bench))
    bench.write(parent.root, {"d/edited": "more\n", "new": "1\n"})
    bench.commit(parent.root)
    bench.write(parent.root, {"clean": "more\n"})
    await parent.snapshot("1")
    assert doubted(bench, (await bench.fork(parent, "1")).root) == ["clean"]


@pytest.mark.parametrize("name", ["own", ""])
async def test_asking_git_about_the_files_runs_no_filter(bench, name):
    source, marker = bench.folder({"a": "1"}), bench.top / "marker"
    (inner := aged(bench).rename(source / "inner")).joinpath(".gitattributes").write_text(f"* filter={name}\n")
    bench.git(inner, "config", f"filter.{name}.clean", f"touch {marker}; cat")
    os.utime(inner / ".git/index", (1e9, 1e9))  # Git reads each file that is no older than its index.
    root = (await bench.start(source)).root
    assert ((root / "inner/clean").read_text(), marker.exists()) == ("1\n", False)
