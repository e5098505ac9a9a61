import pytest

from support.grammar import check_grammar
from support.guests import guest
from support.repos import write_files
from support.rpc import eventually
from support.users import give

SMALL = {"diskMb": 4}
KEPT = {"run": "echo kept > f"}
STEADY_WRITER = "for i in $(seq 400); do head -c 256K /dev/zero > /tmp/$i; sleep 0.01; done; sleep 1000"


def assert_ended_for_disk(session):
    events = session.events()
    check_grammar(events)
    assert events[-1]["reason"] == "disk" and "sandbox.diskMb" in events[-1]["error"]
    assert "+kept\n" in session.call("workspace.diff")["content"]


def test_a_writer_ends_the_session_with_its_patch_kept(every_rpc):
    neighbour = every_rpc.create(sandbox=SMALL)
    session = every_rpc.mock([KEPT, {"run": STEADY_WRITER}], prompt="go", sandbox=SMALL)
    assert_ended_for_disk(session)
    assert neighbour.call("sessions.stats")["diskBytes"] == 0


@pytest.mark.parametrize(
    "command",
    [
        "head -c 5M /dev/zero > big",
        "head -c 2M /dev/zero | tee ~/a /tmp/b > c",
        "mkdir -p /tmp/a/b; head -c 3M /dev/zero > /tmp/a/b/f; chmod 0 /tmp/a/b /tmp/a; head -c 2M /dev/zero > ~/g",
        "cd /tmp; seq 1200 | xargs touch",
        "exec 3> /tmp/f; rm /tmp/f; head -c 5M /dev/zero >&3; sleep 1000 &",
    ],
    ids=["one file", "each folder", "closed folders", "empty files", "deleted but open"],
)
def test_a_turn_that_passes_the_limit_just_before_its_end_does_not_complete(rpc, command):
    session = rpc.mock([KEPT, {"run": command}], prompt="go", sandbox=SMALL)
    assert_ended_for_disk(session)
    assert session.wait_for("turn.completed")["finishReason"] == "disk"


def test_growth_that_free_space_does_not_show_is_found_at_the_turns_end(rpc, daemon, tmp_path):
    session = rpc.mock([KEPT], [{"say": "done"}], sandbox=SMALL)
    session.turn()
    (tmp_path / "big").write_bytes(b"x" * (5 << 20))
    session.call("sessions.stats")
    # As when someone else frees as much as the session writes.
    (tmp_path / "big").rename(daemon.state / "sessions" / session.id / "box/tmp/big")
    assert session.turn()["finishReason"] == "disk"
    assert_ended_for_disk(session)


def test_starting_files_mounts_holes_and_further_links_do_not_count(every_rpc, user_daemon, user_path):
    folder = write_files(user_path / "folder", {"start": "x" * (3 << 20)})
    mounted = write_files(user_path / "mounted", {"small": "x"})
    give(user_path, user_daemon.uid)
    mounts = [{"source": str(mounted), "target": "/tmp/mounted"}]
    session = every_rpc.create(cwd=folder, sandbox={**SMALL, "mounts": mounts})
    session.sh("cd /tmp; head -c 2M /dev/zero > f; ln f g; ln f h; truncate -s 7M sparse; mkdir closed; chmod 0 closed")
    (mounted / "large").write_bytes(b"x" * (5 << 20))
    assert session.call("sessions.stats")["diskBytes"] == pytest.approx(2 << 20, rel=0.05)
    assert session.sh("stat -c %a /tmp/closed") == "0\n"


def test_no_one_file_grows_far_past_the_limit(each_rpc):
    session = each_rpc.create(sandbox=SMALL)
    assert session.run("truncate -s 9M /tmp/f")["exitCode"] != 0
    assert session.run("ulimit -f unlimited")["exitCode"] != 0


def test_a_clients_writes_count(rpc):
    session = rpc.create(sandbox={"diskMb": 1})
    session.call("fs.write", path="f", content="kept\n")
    session.call("fs.write", path="big", content="x" * (3 << 19))
    assert_ended_for_disk(session)


def test_a_setup_that_passes_the_limit_ends_for_disk(rpc):
    assert rpc.create(sandbox={**SMALL, "setup": STEADY_WRITER}).events()[-1]["reason"] == "disk"


@pytest.mark.shared_disk
def test_writers_are_stopped_while_no_daemon_runs(make_daemon, backend):
    daemon = make_daemon().start()
    wait = "until [ -e /tmp/go ]; do sleep 0.01; done"
    session = daemon.rpc(backend).mock([KEPT, {"run": f"touch /tmp/waiting; {wait}; {STEADY_WRITER}"}], sandbox=SMALL)
    session.post()
    tmp = daemon.state / "sessions" / session.id / "box" / "tmp"
    eventually((tmp / "waiting").exists)
    process = guest(session)
    daemon.kill()
    (tmp / "go").touch()
    eventually(lambda: not process.children())
    assert len(list(tmp.iterdir())) < 400
    daemon.start()
    assert_ended_for_disk(session)
