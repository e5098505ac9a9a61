"""The workspace at its host path, on shared layers or as a copy, must act like any folder."""

import os
import random
import shutil
import subprocess

import pytest

from pinfold.daemon.ops.disk_use import measure_folder
from pinfold.sandbox.guest.snapshots.manifest import seconds_to_settle
from support.guests import guest
from support.repos import fingerprint, make_repo, patched_copy, write_files
from support.rpc import eventually, refused
from support.users import give

LISTING = "find . -name .git -prune -o -type f -print | LC_ALL=C sort | xargs -d '\\n' grep -H '' /dev/null || true"
RENAME = "python3 -c 'import os, sys; os.rename(*sys.argv[1:])'"
FILES = {f"{top}/{sub}/{name}": f"{top}{sub}{name}\n" for top in "abc" for sub in "xy" for name in ("f", "g")}


def on_host(folder, command):
    return subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True).stdout


def random_command(rng):
    def path(depth):
        return "/".join(rng.choice(names) for names in ("abcd", "xyz", "fgh")[:depth])

    one, other, depth = path(3), path(3), rng.randint(1, 3)
    return rng.choice(
        [
            f"mkdir -p {os.path.dirname(one)}; echo {rng.random()} >{one}",
            f"echo more >>{one}",
            f"rm -rf {path(depth)}",
            f"rm -rf {(gone := path(depth))}; mkdir -p {gone}",
            f"rm -rf {(gone := path(depth))}; echo file >{gone}",
            f"{RENAME} {path(depth)} {path(depth)}",
            f"{RENAME} {path(2)} {path(1)}",
            f"mv -T {(first := path(1))} t && mv -T {(second := path(1))} {first}; mv -T t {second} || rm -rf t",
            f"cp {one} {other}",
        ]
    )


def test_the_copy_stands_at_its_host_path_and_at_workspace(place):
    source = place.project({"a": "1\n"})
    write_files(source, {"run": f"#!/bin/sh\ncat '{source}/a'\n"})
    before = fingerprint(source)
    session = place.rpc.create(cwd=source)
    assert session.sh("pwd; echo 2 >/workspace/a; sh run") == f"{source}\n2\n"
    assert session.read(f"{source}/a") == session.read("/workspace/a") == "2\n"
    assert ("overlay" in session.sh("stat -f -c %T .")) == place.has_overlays
    session.call("sessions.stop")
    assert session.read(f"{source}/a") == "2\n"
    assert fingerprint(source) == before


def test_folders_can_be_renamed(place):
    session = place.rpc.create(cwd=place.project(FILES))
    session.sh(f"chmod 555 a/y && git mv a moved && cd b && {RENAME} x ../lifted && cd .. && mv c/x/f c/y/h")
    assert (
        session.sh("cat moved/y/g lifted/f; stat -c %a moved/y; ls -A") == "ayg\nbxf\n555\n.git\nb\nc\nlifted\nmoved\n"
    )
    assert sorted(place.changed(session)) == [
        "c/y/h",
        "lifted/f",
        "lifted/g",
        *(f"moved/{a}/{b}" for a in "xy" for b in "fg"),
    ]
    assert "No such file" in session.run(f"{RENAME} absent other")["stderr"]
    assert "not empty" in session.run(f"{RENAME} b c")["stderr"]


@pytest.mark.parametrize("seed", range(2))
def test_random_commands_give_the_files_and_the_patch_that_a_plain_folder_gives(place, tmp_path, seed):
    rng, source = random.Random(seed), place.project(FILES)
    plain, session = shutil.copytree(source, tmp_path / "plain"), place.rpc.create(cwd=source)
    for step in range(8):
        commands = "\n".join(f"({random_command(rng)})" for _ in range(3))
        on_host(plain, commands)
        assert session.run(f"{commands}\n{LISTING}")["stdout"] == on_host(plain, LISTING), commands
        if (diff := session.call("workspace.diff"))["files"]:
            assert on_host(patched_copy(source, diff, tmp_path / str(step)), LISTING) == on_host(plain, LISTING), (
                commands
            )
    fork = place.rpc.create(fromSessionId=session.id)
    assert fork.sh(LISTING) == on_host(plain, LISTING)
    assert place.changed(fork) == place.changed(session)
    session.call("sessions.stop")
    eventually(lambda: (place.daemon.state / f"sessions/{session.id}/box/thinned").exists())
    entries = session.call("fs.list", recursive=True)["entries"]
    files = [
        entry["path"] for entry in entries if entry["entryType"] == "file" and not entry["path"].startswith(".git/")
    ]
    assert "".join(
        f"./{path}:{line}\n" for path in sorted(files) for line in session.read(path).splitlines()
    ) == on_host(plain, LISTING)


@pytest.mark.parametrize("kind", ["ordinary-bubblewrap", "copies-bubblewrap"])
def test_each_session_starts_from_the_folder_as_it_is_then(place_of, kind):
    place, rng = place_of(kind), random.Random(0)
    source = place.project(FILES)
    first, at_first = place.rpc.create(cwd=source), on_host(source, LISTING)
    first.sh("true")
    for _ in range(8):
        on_host(source, "\n".join(f"({random_command(rng)})" for _ in range(3)))
        session = place.rpc.create(cwd=give(source, place.daemon.uid))
        everything = "find . -name .git -prune -o -print | LC_ALL=C sort"
        assert session.sh(f"{LISTING}; {everything}") == on_host(source, f"{LISTING}; {everything}")
        assert place.changed(session) == {}
    assert first.sh(LISTING) == at_first


def test_what_the_user_has_since_deleted_is_out_of_sight(place):
    source = place.project({"a": "1\n"}, {"draft/notes": "decoy\n", "settings": "decoy\n"})
    assert place.rpc.create(cwd=source).sh("cat draft/notes") == "decoy\n"
    shutil.rmtree(source / "draft")
    (source / "settings").write_text("clean\n")
    session = place.rpc.create(cwd=source)
    assert session.run("grep -rse decoy . /opt/pinfold/layers /tmp ~ -l")["stdout"].split("\n")[:-1] == []


def test_a_later_session_stores_only_what_has_changed(one_place):
    place = one_place
    source = place.project({"small": "1\n", **{f"big/{n}": os.urandom(100_000) for n in range(40)}})

    def stored_after_a_session():
        # A file written in the clock's current tick could change unseen, so the next session must store it again.
        newest = max(path.stat().st_ctime_ns for path in source.rglob("*"))
        eventually(lambda: not seconds_to_settle(newest))
        session = place.rpc.create(cwd=source)
        session.sh("echo edit >>small")
        assert "+edit" in session.call("workspace.diff")["content"]
        return measure_folder(place.daemon.state)[0] - measure_folder(place.daemon.state / "kits")[0]

    first = stored_after_a_session()
    (source / "small").write_text("2\n")
    assert stored_after_a_session() - first < 1_000_000
    for n in range(40):
        (source / f"big/{n}").write_bytes(os.urandom(100_000))
    renewed = stored_after_a_session()
    assert stored_after_a_session() - renewed < 1_000_000


def test_an_ended_session_keeps_its_changes_and_no_copy(place):
    source = place.project({"big": os.urandom(2_000_000), "gone": "", ".gitignore": "*.log\n"})
    session = place.rpc.create(cwd=source)
    session.sh("rm gone; echo new >new; echo built >build.log")
    session.call("sessions.stop")
    box = place.daemon.state / "sessions" / session.id / "box"
    eventually(lambda: measure_folder(box)[0] < 500_000)
    assert {entry["name"] for entry in session.call("fs.list")["entries"]} == {
        ".git",
        ".gitignore",
        "big",
        "build.log",
        "new",
    }
    assert session.read("build.log") == "built\n"
    session.call("sessions.delete")
    assert not box.parent.exists()


def test_the_files_of_a_lost_sandbox_are_read_as_it_left_them(place, tmp_path):
    source = place.project(FILES)
    session = place.rpc.create(cwd=source)
    expected = session.sh(f"git mv a moved; rm -r b; mkdir b; echo new >b/new; {LISTING}")
    guest(session).kill()
    assert session.wait_for("session.ended")["reason"] == "sandbox_lost"
    assert on_host(patched_copy(source, session.call("workspace.diff"), tmp_path / "copy"), LISTING) == expected


def test_the_disk_limit_counts_what_is_written_to_the_workspace_once(place):
    session = place.rpc.create(cwd=place.project({"big": os.urandom(3_000_000)}), sandbox={"diskMb": 10})
    session.sh("mkdir closed; head -c 6M /dev/zero >closed/file; chmod 0 closed")
    assert 6 << 20 <= session.call("sessions.stats")["diskBytes"] < 7 << 20
    with refused("session_ended"):
        session.run("head -c 6M /dev/zero >more; sleep 60")
        eventually(lambda: session.call("sessions.stats") and False)
    assert session.wait_for("session.ended")["reason"] == "disk"


def test_a_mount_in_the_folder_is_shown_there_and_is_no_change(place):
    source = place.project({"a": "1\n", ".gitignore": "data\n"}, {"data/set": "rows\n", "loose": "text\n"})
    mounts = [str(source / name) for name in ("a", "data", "loose")]
    session = place.rpc.create(cwd=source, workspace={"ref": "HEAD"}, sandbox={"mounts": mounts})
    assert session.sh("echo 2 >a; cat a data/set loose") == "2\nrows\ntext\n"
    assert place.changed(session) == {"a": "modified"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount the state folder's overlay")
def test_where_no_overlay_can_be_mounted_the_files_are_copied(make_daemon, tmp_path):
    """As in a container, whose own file system is an overlay and so can be no upper layer."""
    mount = f"cd {tmp_path}; mkdir l u w m; mount -t overlay -o lowerdir=l,upperdir=u,workdir=w overlay m"
    wrapper = ["unshare", "--mount", "sh", "-ec", f'{mount}; exec "$@"', "sh"]
    places = {"PINFOLD_STATE_DIR": f"{tmp_path}/m/state", "PINFOLD_SOCKET": f"{tmp_path}/socket"}
    daemon = make_daemon(env=places, wrapper=wrapper)
    daemon.socket = tmp_path / "socket"
    session = daemon.start().rpc().create(cwd=make_repo(tmp_path / "project", FILES))
    session.sh("rm -r b; mkdir b; git mv c/x/f moved")
    assert len(session.call("workspace.diff")["files"]) == 5
    assert "bubblewrap copies files, as overlays do not work here" in daemon.log


def test_git_knows_the_files_of_a_fresh_sandbox_without_reading_them(place):
    source = place.project(FILES)
    git = f"git -c safe.directory='{source}'"
    for edit in ("true", f"echo more >>a/x/f; {git} add -u", "echo more >>b/x/f"):
        on_host(source, f"{edit}; {git} status")
        give(source / ".git", place.daemon.uid)
        expected = "b/x/f\n" if edit.endswith("b/x/f") else ""
        assert place.rpc.create(cwd=source).sh("git diff-files --name-only") == expected
