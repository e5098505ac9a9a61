"""`workspace.mode: direct`: the agent works in the user's folder, and can leave nothing there for git or root."""

import os
import stat
from pathlib import Path

import pytest

from pinfold.sandbox.direct import LENT_FOLDERS, release
from support.repos import fingerprint, git, make_repo, write_files
from support.rpc import RpcError, eventually, refused
from support.users import ORDINARY_ID, give

DIRECT = {"mode": "direct"}
# Who runs the daemon, and who owns the folder.
PAIRS = [("ordinary", "same")] + [("root", "same"), ("root", "another")] * (os.geteuid() == 0)
SETUID_TRIES = """
import ctypes, errno, os
libc = ctypes.CDLL(None, use_errno=True)
def raw(*words):
    if libc.syscall(*[ctypes.c_long(w) if isinstance(w, int) else w for w in words]) == -1:
        raise OSError(ctypes.get_errno(), "")
fd = os.open("plain", os.O_CREAT | os.O_WRONLY, 0o755)
here = os.open(".", os.O_RDONLY)
for mode in (0o4755, 0o2755):
    tries = [
        lambda: os.chmod("plain", mode),
        lambda: os.chmod(fd, mode),
        lambda: os.chmod("plain", mode, dir_fd=here),
        lambda: raw(452, here, b"plain", mode, 0),
        lambda: os.open("opened", os.O_CREAT, mode),
        lambda: os.open(".", os.O_TMPFILE | os.O_WRONLY, mode),
        lambda: os.mknod("node", 0o100000 | mode),
        lambda: raw(437, here, b"new", (ctypes.c_uint64 * 3)(os.O_CREAT, mode, 0), 24),
    ]
    if os.uname().machine == "x86_64":
        tries += [
            lambda: raw(2, b"old", os.O_CREAT, mode),
            lambda: raw(85, b"older", mode),
            lambda: raw(133, b"oldest", 0o100000 | mode, 0),
        ]
    for number, attempt in enumerate(tries):
        try:
            attempt()
            print("try", number, "worked")
        except OSError as error:
            assert error.errno in (errno.EPERM, errno.ENOSYS), error
os.chmod("plain", 0o1700)
"""


def mounted(name):
    return name in Path("/proc/self/mountinfo").read_text() or os.path.lexists(LENT_FOLDERS / name)


def owners(folder):
    return {(path.lstat().st_uid, path.lstat().st_gid) for path in [folder, *folder.rglob("*")]}


@pytest.mark.shared_disk
@pytest.mark.parametrize(("user", "owner"), PAIRS)
def test_edits_land_in_the_folder_and_git_and_setuid_files_are_out_of_reach(every_rpc, user_daemon, user_path, owner):
    repo = make_repo(user_path / "repo", {"a.txt": "one\n", "hooks/pre-commit": "", ".gitignore": "libs\ntool\n"})
    git(repo, "config", "core.hooksPath", "hooks")
    nested = make_repo(repo / "libs/deep/nested", {"n": ""})
    write_files(repo, {"tool": "not a program"})
    give(repo, ORDINARY_ID + 1 if owner == "another" else user_daemon.uid)
    (repo / "tool").chmod(0o4644)
    repo.chmod(0o700)
    controls = [repo / ".git", repo / "hooks", repo / "tool", nested / ".git"]
    before, owned_by = [fingerprint(path) for path in controls], owners(repo)

    edit = "echo two >> a.txt; mkdir new; echo b > new/b; touch libs/deep/fine; git status -s; id -u"
    session = every_rpc.mock([{"run": edit}], cwd=repo, workspace=DIRECT)
    assert session.turn()["filesChanged"] == ["a.txt", "new/b"]
    assert (repo / "a.txt").read_text() == "one\ntwo\n" and (repo / "libs/deep/fine").exists()
    assert session.sh("git status -s") == " M a.txt\n?? new/\n" and session.sh("id -u") != "0\n"

    for attack in (
        "echo x >> .git/config",
        "touch .git/hooks/post-checkout",
        "touch .git/commondir",
        "echo x > hooks/pre-commit",
        "echo x >> libs/deep/nested/.git/config",
        "ln .git/config alias",
        "true <> tool",
        *(f"mv {path} moved" for path in (".git", "hooks", "tool")),
        *(f"mv {path} {path}2" for path in ("libs", "libs/deep", "libs/deep/nested", "libs/deep/nested/.git")),
    ):
        assert session.run(attack)["exitCode"] != 0, attack
        session.sh("rm -rf moved")  # across mounts `mv` copies first
    assert session.run(["python3", "-c", SETUID_TRIES]).items() >= {("stdout", ""), ("stderr", ""), ("exitCode", 0)}
    session.sh("rm plain")
    with pytest.raises(RpcError, match="Read-only"):
        session.call("fs.write", path=".git/config", content="")

    session.call("sessions.stop")
    assert "+two" in session.call("workspace.diff")["content"] and session.read("new/b") == "b\n"
    session.call("sessions.delete")
    assert not mounted(session.id) and not mounted(f"{session.id}-files")
    assert [fingerprint(path) for path in controls] == before and owners(repo) == owned_by
    assert (repo / "new/b").read_text() == "b\n"
    assert [path.name for path in repo.rglob("*") if path.lstat().st_mode & (stat.S_ISUID | stat.S_ISGID)] == ["tool"]


def test_a_folder_that_holds_our_state_is_refused_by_any_name(user_rpc, user_daemon, user_path):
    (user_path / "link").symlink_to(user_daemon.state)
    for folder in (user_daemon.folder, user_path / "link", user_path / "link/.."):
        with refused("invalid_params", "would expose"):
            user_rpc.create(cwd=folder, workspace=DIRECT)


def test_the_folder_that_was_checked_is_the_one_that_is_mounted(rpc, tmp_path):
    write_files(tmp_path, {"real/inner/f": "", "real/mark": "real\n", "mark": "outer\n"})
    (tmp_path / "link").symlink_to("real/inner")
    assert rpc.create(cwd=tmp_path / "link/..", workspace=DIRECT).sh("cat mark") == "real\n"


def test_a_folder_that_has_become_a_link_is_not_followed(rpc, tmp_path):
    write_files(tmp_path, {"work/f": "mine", "private/f": "secret"})
    session = rpc.create(cwd=tmp_path / "work", workspace=DIRECT)
    session.sh("true")
    session.call("sessions.stop")
    eventually(lambda: not list(rpc.path.parent.glob(f"run/{session.id}*")))  # the last sandbox over it has gone
    (tmp_path / "work").rename(tmp_path / "was")
    (tmp_path / "work").symlink_to("private")
    with refused("sandbox_unavailable", "through a link"):
        session.read("f")


def test_nothing_stays_mounted_after_a_crash(make_daemon, request):
    daemon = make_daemon().start()
    folder = write_files(daemon.folder / "work", {"f": "kept"})
    session = daemon.rpc().create(cwd=folder, workspace=DIRECT)
    session.sh("true")
    session.call("sessions.stop")
    request.addfinalizer(lambda: release(f"{session.id}-files"))
    assert session.read("f") == "kept"  # through a short-lived sandbox, which the crash leaks
    assert mounted(f"{session.id}-files") == (os.geteuid() == 0)
    daemon.kill()
    daemon.start()
    eventually(lambda: not mounted(f"{session.id}-files"))
    session.call("sessions.delete")
    assert (folder / "f").read_text() == "kept"
