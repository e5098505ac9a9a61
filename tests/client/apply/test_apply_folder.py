import errno
import fcntl
import hashlib
import itertools
import json
import os
import random
import signal
from contextlib import suppress

import pytest

from pinfold.client.apply import AlreadyApplied, PatchConflict, apply_patch
from pinfold.client.apply import stage as apply_stage
from pinfold.contract.errors import Conflict, InternalError, InvalidParams
from support.repos import make_repo, write_files

TEXT = "".join(f"line {n}\n" for n in range(40))
BLOB = random.Random(0).randbytes(200_000)
OLD = {"a": TEXT, "bin": BLOB, "d/e/gone": "1\n", "from": "moved\n" * 9, "f": "file\n", "g/h": "folder\n"}
NEW = {"a": TEXT.replace("line 20", "agent"), "bin": BLOB + b"!", "to": OLD["from"], "f/x": "x", "g": "y", "n/e/w": ""}


def apply(folder, patch):
    apply_patch(folder, patch)


def addition(path, content=b"x", mode=b"100644"):
    object_id = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest().encode()
    header = b"diff --git a/%s b/%s\nnew file mode %s\n" % (path.encode(), path.encode(), mode)
    return header + b"index 0000000..%s\n@@ -0,0 +1 @@\n+%s\n\\ No newline at end of file\n" % (object_id, content)


def test_own_edits_are_kept_and_twice_is_said(tmp_path, diff, contents):
    folder = write_files(tmp_path / "w", {**OLD, "a": "mine\n" + TEXT, "from": "mine", "other": "mine"})
    (folder / "g/empty/inner").mkdir(parents=True)
    wanted = write_files(tmp_path / "x", {**NEW, "a": "mine\n" + NEW["a"], "to": "mine", "other": "mine"})
    for each in (folder, wanted):
        (each / "a").chmod(0o700)
    apply(folder, diff(OLD, NEW))
    assert contents(folder) == contents(wanted)
    with pytest.raises(AlreadyApplied):
        apply(folder, diff(OLD, NEW))
    assert contents(folder) == contents(wanted)


def test_a_moved_file_keeps_its_permissions_and_is_on_disk_before_the_old_one_goes(tmp_path, diff, monkeypatch):
    folder, patch = write_files(tmp_path / "w", {"from": TEXT}), diff({"from": TEXT}, {"d/to": TEXT})
    (folder / "from").chmod(0o600)
    old, flushed, fsync = (folder / "from").stat().st_ino, set(), os.fsync

    def noting(descriptor):
        if old in (each.stat().st_ino for each in folder.rglob("*")):
            flushed.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", noting)
    apply(folder, patch)
    assert flushed >= {each.stat().st_ino for each in (folder, folder / "d", folder / "d/to")}
    assert (folder / "d/to").stat().st_mode & 0o777 == 0o600


def test_an_insertion_that_repeats_its_context_is_not_made_twice(tmp_path, diff):
    new = TEXT.replace("line 20\n", "new\nline 17\nline 18\nline 19\nline 20\n")
    folder = write_files(tmp_path / "w", {"a": "mine\n" + new})
    with pytest.raises(AlreadyApplied):
        apply(folder, diff({"a": TEXT}, {"a": new}))


def test_every_conflict_is_named_and_nothing_changes(tmp_path, diff, contents):
    mine = {"a": TEXT.replace("line 20", "mine"), "bin": b"\0", "d/e/gone": "2", "to": "t", "g/.env": "k", "n/e/w": "u"}
    folder = write_files(tmp_path / "w", OLD | mine)
    before = contents(folder)
    with pytest.raises(PatchConflict, match=r"'g/\.env'") as caught:
        apply(folder, diff(OLD, NEW))
    assert list(caught.value.conflicts) == ["a", "bin", "d/e/gone", "from", "g", "n/e/w"]
    assert contents(folder) == before


@pytest.mark.parametrize("trouble", [Conflict, KeyboardInterrupt])
def test_trouble_at_any_step_leaves_all_or_nothing(tmp_path, diff, contents, monkeypatch, trouble):
    folder, patch = write_files(tmp_path / "w", OLD), diff(OLD, NEW)
    before, after = contents(folder), contents(write_files(tmp_path / "x", NEW))

    def failing(call):
        def wrapper(*args, **options):
            if next(calls) == step:
                if trouble is Conflict:
                    raise OSError(errno.ENOSPC, "No space left on device")
                signal.raise_signal(signal.SIGINT)
            return call(*args, **options)

        return wrapper

    for name in ("rename", "link", "mkdir", "fsync"):
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    for step in range(100):  # noqa: B007
        calls = itertools.count()
        try:
            apply(folder, patch)
        except trouble:
            if contents(folder) == before:
                continue
            assert trouble is KeyboardInterrupt  # during the last rename
        break
    assert step > 15
    assert contents(folder) == after


def is_killed_at(step, folder, patch, *, hard_links=True):
    """Applies in a child, which dies before its `step`th change to the disk."""
    if (pid := os.fork()) == 0:
        calls = itertools.count()

        def dying(call):
            def wrapper(*args, **options):
                if next(calls) == step:
                    signal.raise_signal(signal.SIGKILL)
                if call.__name__ == "link" and not hard_links:
                    raise OSError(errno.EPERM, "no hard links")
                return call(*args, **options)

            return wrapper

        for name in ("rename", "link", "mkdir", "rmdir", "unlink"):
            setattr(os, name, dying(getattr(os, name)))
        os.fsync = lambda _: None  # a kill loses nothing that was written
        try:
            apply(folder, patch)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(pid, 0)[1])


@pytest.mark.parametrize("hard_links", [True, False])
def test_the_next_apply_finishes_one_that_was_killed(tmp_path, diff, contents, hard_links):
    patch = diff(OLD, NEW)
    wanted = contents(write_files(tmp_path / "x", {**NEW, "a": "mine\n" + NEW["a"], "to": "mine"}))
    for step in itertools.count():
        folder = write_files(tmp_path / str(step), {**OLD, "a": "mine\n" + TEXT, "from": "mine"})
        if not is_killed_at(step, folder, patch, hard_links=hard_links):
            break
        if hard_links:
            is_killed_at(step % 11, folder, patch)  # while it takes the first one back
        with suppress(AlreadyApplied):
            apply(folder, patch)
        assert contents(folder) == wanted, step
    assert step > 25


def test_a_folder_that_another_program_keeps_locked_is_not_awaited_for_ever(tmp_path, contents, monkeypatch):
    monkeypatch.setattr(apply_stage, "_LOCK_SECONDS", 0.05)
    holder = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(holder, fcntl.LOCK_EX)
    with pytest.raises(Conflict, match="locked"):
        apply(tmp_path, addition("new"))
    assert contents(tmp_path) == {}
    os.close(holder)
    apply(tmp_path, addition("new"))
    assert (tmp_path / "new").read_text() == "x"


def test_edits_made_after_a_kill_are_never_lost(tmp_path, diff, contents):
    patch = diff({"a": TEXT, "b": TEXT}, {"a": NEW["a"], "b": NEW["a"]})
    folder = write_files(tmp_path / "w", {"a": TEXT, "b": TEXT})
    assert is_killed_at(4, folder, patch)
    assert [(folder / name).read_text() for name in "ab"] == [NEW["a"], TEXT]
    write_files(folder, {"a": "later", "b": "mine\n" + TEXT})
    before = contents(folder)
    with pytest.raises(Conflict, match="another patch, which changes 'a'"):
        apply(folder, addition("other"))
    with pytest.raises(Conflict, match=r"'a' has changed after it; move that file aside"):
        apply(folder, patch)
    assert contents(folder) == before
    (folder / "a").rename(folder / "aside")
    apply(folder, patch)
    wanted = {"a": NEW["a"], "b": "mine\n" + NEW["a"], "aside": "later"}
    assert contents(folder) == contents(write_files(tmp_path / "x", wanted))


@pytest.mark.parametrize("path", [".git/hooks/x", "../outside/x", "link/x", "bare/hooks/x"])
def test_a_planted_journal_reaches_no_further_than_a_patch(tmp_path, contents, path):
    planted = {".pinfold-apply/journal": json.dumps([[path, "1", None, 0]]), ".pinfold-apply/0.old": "planted"}
    folder = write_files(tmp_path / "w", {**planted, "bare/HEAD": "", "bare/objects/x": "", "bare/refs/x": ""})
    (folder / "link").symlink_to(write_files(tmp_path / "outside", {}))
    before = contents(tmp_path)
    with pytest.raises((Conflict, InternalError), match=r"cut short|midway"):
        apply(folder, addition(path))
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "path",
    [
        *(".git/hooks/x", "sub/.GIT/x", ".git./x", ".git /x", "GIT~1/x", ".g\u200cit/x", ".git::$I/x", "a\\.git\\x"),
        *("new/.git", "../outside/x", "a/../../x", "./x", "a//x", "link/x", "made/x", "bare/hooks/x"),
        *(".pinfold-apply/journal", "sub/.Pinfold-Apply/0"),
    ],
)
def test_paths_that_are_refused(tmp_path, contents, path):
    folder = write_files(tmp_path / "w", {"bare/HEAD": "", "bare/objects/x": "", "bare/refs/x": ""})
    (folder / "link").symlink_to(write_files(tmp_path / "outside", {}))
    before = contents(tmp_path)
    with pytest.raises(PatchConflict) as caught:
        apply(folder, addition("fine") + addition("made", b"../outside", b"120000") + addition(path))
    assert list(caught.value.conflicts) == [path]
    assert contents(tmp_path) == before


def test_nothing_is_read_or_deleted_through_a_link(tmp_path, diff, contents):
    folder = write_files(tmp_path / "w", {})
    (folder / "d").symlink_to(write_files(tmp_path / "outside", {"a": TEXT}))
    (folder / "a").symlink_to(tmp_path / "outside/a")
    before = contents(tmp_path)
    for old, new in (({"d/a": TEXT}, {}), ({"d/a": TEXT}, {"b": TEXT}), ({"a": TEXT}, {"a": NEW["a"]})):
        with pytest.raises(PatchConflict, match="symlink"):
            apply(folder, diff(old, new))
    assert contents(tmp_path) == before


def test_git_has_no_say_and_is_left_alone(tmp_path, diff, contents, trap):
    repo = make_repo(tmp_path / "w", {"sub/a": TEXT})
    trap(repo)
    new = {"a": TEXT + "space \t\r\n\n\n", ".gitattributes": "* filter=x text eol=crlf\n"}
    before = contents(repo / ".git")
    apply(repo / "sub", diff({"a": TEXT}, new))
    assert contents(repo / "sub") == contents(write_files(tmp_path / "x", new))
    assert contents(repo / ".git") == before


def test_a_damaged_patch_changes_nothing(tmp_path, diff, contents):
    folder, patch = write_files(tmp_path / "w", OLD), diff(OLD, NEW)
    before = contents(folder)
    changed = (patch.replace(b"+agent", other) for other in (b"+other", b"+agent\n+more", b" agent"))
    for damaged in (b"text\n", patch[: patch.index(b"+agent")], patch[: patch.index(b"gent")], *changed):
        with pytest.raises((InvalidParams, PatchConflict), match="damaged"):
            apply(folder, damaged)
    assert contents(folder) == before
