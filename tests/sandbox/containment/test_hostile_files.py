"""Nothing that an agent leaves makes the host read, write, run or hang."""

import shlex
import subprocess

from support.repos import fingerprint, make_repo, write_files
from support.rpc import RpcError, of_type, refused
from support.users import give

LITTER = r"""
import os, socket, sys
decoy = sys.argv[1]
for top in ("/workspace", os.environ["HOME"], "/tmp"):
    os.chdir(top)
    os.symlink(decoy, "to-folder")
    os.symlink(decoy + "/secret", "to-file")
    os.mkfifo("pipe")
    socket.socket(socket.AF_UNIX).bind("socket")
    for name in (b"\xff\xfe", b"new\nline", b"--output=x", b"\x1b[2J", b"n" * 255):
        open(name, "w").write("odd\n")
    open("sparse", "w").truncate(2**30)
    os.makedirs("closed/inner")
    os.chmod("closed", 0)
    for _ in range(1100):  # past PATH_MAX, and Python's recursion limit
        os.mkdir("deep")
        os.chdir("deep")
"""
SWAPPER = """
import ctypes, os
os.makedirs("/tmp/outside"); os.mkdir("here"); os.symlink("/tmp/outside", "other")
open("/tmp/outside/f", "w").write("outside"); open("here/f", "w").write("inside")
if os.fork() == 0:
    os.closerange(0, 3)
    while True:
        ctypes.CDLL(None).renameat2(-100, b"here", -100, b"other", 2)
"""


def test_litter_reaches_nothing_of_the_host_and_is_removed(every_rpc, user_daemon, user_path):
    decoy = give(write_files(user_path / "decoy", {"secret": "the host's own"}), user_daemon.uid)
    before = fingerprint(decoy)
    session = every_rpc.mock([{"run": "echo edit > plain"}, {"run": shlex.join(["python3", "-c", LITTER, str(decoy)])}])
    assert "not permitted" in session.run("mknod device c 1 3")["stderr"]
    turn = session.turn()
    assert turn["finishReason"] == "completed" and {"plain", "to-file", "new\nline"} <= set(turn["filesChanged"])
    assert [call["error"] for call in of_type(session.stored(), "tool.end")] == [None, None]
    assert "sparse" in str(of_type(session.stored(), "error"))
    with refused("outside_workspace"):
        session.call("fs.write", path="to-file", content="x")
    session.call("sessions.stop")

    diff = session.call("workspace.diff")["content"]
    assert "+edit" in diff and f"+{decoy}/secret" in diff and "the host's own" not in diff
    for path in ("to-file", "to-folder/secret"):
        with refused("outside_workspace"):
            session.read(path)
    if every_rpc.backend == "kubernetes":  # only what a snapshot holds outlives a pod
        for path in ("pipe", "sparse"):
            with refused("not_found"):
                session.read(path)
    else:
        with refused("conflict"):
            session.read("pipe")
        assert session.call("fs.read", path="sparse", offset=2**30 - 1)["content"] == "\0"
    session.call("sessions.delete")
    assert fingerprint(decoy) == before and not (user_daemon.state / "sessions" / session.id).exists()


def test_a_folder_that_is_swapped_for_a_link_during_calls_leads_nowhere(rpc):
    session = rpc.create()
    session.sh(["python3", "-c", SWAPPER])
    seen = set()
    with rpc.connect() as wire:
        for _ in range(400):
            try:
                wire.call("fs.write", sessionId=session.id, path="here/new", content="x")
                seen.add(wire.call("fs.read", sessionId=session.id, path="here/f")["content"])
            except RpcError as error:
                seen.add(error.type)
    assert {"inside", "outside_workspace"} <= seen and "outside" not in seen
    assert session.sh("ls /tmp/outside") == "f\n"


def test_git_on_the_host_runs_nothing_from_either_repository(every_rpc, user_daemon, user_path):
    marker, repo = (
        user_path / "marker",
        make_repo(user_path / "repo", {"a": "1\n", ".gitattributes": "* filter=x diff=x"}),
    )
    keys = ("core.fsmonitor", "filter.x.clean", "filter.x.smudge", "diff.x.textconv", "diff.external", "core.pager")
    plant = "".join(f"git config {key} 'touch {marker}; cat'; " for key in keys) + "mkdir -p .git/hooks; "
    for hook in ("post-index-change", "reference-transaction", "post-checkout"):
        plant += f"printf '#!/bin/sh\\ntouch {marker}\\n' > .git/hooks/{hook}; chmod +x .git/hooks/{hook}; "
    subprocess.run(["sh", "-ec", plant], cwd=repo, check=True)
    give(repo, user_daemon.uid)

    session = every_rpc.mock([{"run": plant + "echo 2 >> a; cat .git/config"}], cwd=repo, prompt="go")
    assert session.events()[-1]["reason"] == "completed"
    assert "+2" in session.call("workspace.diff")["content"] and "fsmonitor" in session.wait_for("tool.end")["result"]
    assert "fsmonitor" in session.read(".git/config")
    assert every_rpc.create(fromSessionId=session.id).read("a") == "1\n2\n"
    assert not marker.exists()


def test_under_umask_077_the_agent_can_work_and_leaves_nothing_of_roots(make_daemon, user):
    daemon = make_daemon(user=user, wrapper=("sh", "-c", 'umask 077; exec "$@"', "-")).start()
    repo = give(make_repo(daemon.folder / "repo", {"sub/a": "1\n"}), daemon.uid)
    subprocess.run(["chmod", "-R", "go=", repo], check=True)
    before = fingerprint(repo)
    for backend in ("bubblewrap", "docker"):
        session = daemon.rpc(backend).create(cwd=repo)
        session.sh("git config --global user.name a && git config --global user.email a@b && echo 2 >> sub/a")
        session.sh("git commit -qam Two && touch /tmp/t setuid && chmod 6755 setuid && chmod 500 sub")
        kept = daemon.state / "sessions" / session.id
        [made] = kept.rglob("setuid")
        assert made.stat().st_uid != 0 and made.stat().st_gid != 0
        assert kept.stat().st_mode & 0o077 == 0  # so no other user can run it
        session.call("sessions.delete")
        assert not kept.exists()
    assert fingerprint(repo) == before
