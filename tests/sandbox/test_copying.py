"""`fs.upload`, `download`, `stat`, `mkdir` and `move`."""

import io
import os
import random
import stat

import pytest

from pinfold.contract.limits import MAX_COPY_DEPTH, MIB
from pinfold.sandbox.guest.errors import Refusal
from pinfold.sandbox.guest.files.copying import END_OF_FOLDER, FILE, FOLDER, HEADER, LINK, SKIPPED, Receiver
from support.rpc import eventually, refused
from support.users import USERS

RULES = {"bytes": 10 * MIB, "entries": 50, "depth": 10, "withGit": False}


def picture(top):
    found = {}
    for path in top.rglob("*"):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
        found[path.relative_to(top)] = (status.st_mode, content, None if path.is_symlink() else status.st_mtime_ns)
    return found


@pytest.fixture
def tree(tmp_path):
    (top := tmp_path / "tree").mkdir()
    (top / "closed/empty").mkdir(parents=True)
    (top / "closed/large").write_bytes(random.Random(0).randbytes(3 * MIB + 1))
    for name, mode in {"tool": 0o755, "secret": 0o600, "shared": 0o666, os.fsdecode(b"caf\xe9\n"): 0o444}.items():
        (top / name).write_text(str(mode))
        (top / name).chmod(mode)
    for name, target in {"near": "closed/large", "far": "/etc/passwd", "dangling": "../gone"}.items():
        (top / name).symlink_to(target)
    (top / "closed").chmod(0o555)
    return top


def test_a_folder_goes_in_and_comes_out_as_it_was_also_after_the_end(each_rpc, tree, tmp_path):
    session, before = each_rpc.create(), picture(tree)
    copied = session.call("fs.upload", source=str(tree), path="deep/in")
    assert copied == {"files": 8, "size": 3 * MIB + 13, "skipped": [], "skippedCount": 0}
    assert session.sh("cd deep/in; stat -c %a tool closed; readlink far") == "755\n555\n/etc/passwd\n"
    assert session.call("fs.download", path="deep/in", target=str(tmp_path / "new/out")) == copied
    assert picture(tmp_path / "new/out") == before
    session.call("sessions.stop")
    session.call("fs.download", path="deep/in/near", target=str(tmp_path / "one"))
    assert (tmp_path / "one").read_bytes() == (tree / "closed/large").read_bytes()


def test_a_download_merges_and_writes_through_no_link_and_into_no_repository(rpc, tmp_path):
    session = rpc.create()
    session.sh("mkdir -p d/.git d/sub; cd d; echo new | tee a b c sub/x .git/config; mkfifo pipe; chmod 6755 a")
    (out := tmp_path / "out").mkdir(0o710)
    (outside := tmp_path / "outside").write_text("mine")
    (out / "a").symlink_to(outside)
    (out / "b").hardlink_to(outside)
    (out / "kept").write_text("mine")
    copied = session.call("fs.download", path="d", target=str(out))
    assert sorted(copied["skipped"]) == [".git", "pipe"]
    assert sorted(os.listdir(out)) == ["a", "b", "c", "kept", "sub"]
    assert (outside.read_text(), (out / "a").read_text(), (out / "b").read_text()) == ("mine", "new\n", "new\n")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (out, out / "a")] == [0o710, 0o755]

    (out / "sub").rename(tmp_path / "elsewhere")
    (out / "sub").symlink_to(tmp_path)
    with refused("conflict", "sub", "cannot replace"):
        session.call("fs.download", path="d", target=str(out))
    with refused("conflict", "cannot replace the folder"):
        session.call("fs.download", path="d/a", target=str(tmp_path / "elsewhere"))
    assert sorted(os.listdir(tmp_path)) == ["elsewhere", "out", "outside"]


def test_a_copy_that_cannot_be_made_says_why_and_leaves_nothing(rpc, tmp_path):
    session = rpc.create(sandbox={"diskMb": 64})
    session.sh(f"ln -s /tmp out; echo old >file; mkdir -p {'d/' * (MAX_COPY_DEPTH + 1)}")
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(65 * MIB)
    with refused("too_large", "huge"):
        session.call("fs.upload", source=str(tmp_path / "huge"), path="file")
    with refused("not_found", "missing"):
        session.call("fs.upload", source=str(tmp_path / "missing"), path="a/b")
    with refused("outside_workspace"):
        session.call("fs.upload", source=__file__, path="out/x")
    with refused("conflict", "not a folder"):
        session.call("fs.upload", source=__file__, path="file/x")
    with refused("invalid_params", "absolute"):
        session.call("fs.download", path="file", target="relative")
    with refused("not_found", "'missing'"):
        session.call("fs.download", path="missing", target=str(tmp_path / "a/b"))
    with refused("outside_workspace"):
        session.call("fs.download", path="out", target=str(tmp_path / "a/b"))
    assert (session.sh("ls -A; cat file"), os.listdir(tmp_path)) == ("d\nfile\nout\nold\n", ["huge"])
    with refused("too_large", "levels deep"):
        session.call("fs.download", path="d", target=str(tmp_path / "deep"))


def test_a_hang_up_ends_an_upload_and_the_old_file_stays(rpc, tmp_path):
    session = rpc.create()
    session.sh("echo old >file")
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(8192 * MIB)
    with rpc.connect() as wire:
        wire.send("fs.upload", sessionId=session.id, source=str(tmp_path / "huge"), path="file")
        eventually(lambda: len(session.call("fs.list")["entries"]) == 2, pause=0)
    eventually(lambda: session.sh("ls -A") == "file\n")
    assert session.read("file") == "old\n"


def record(kind, name=b"", data=b"", size=None):
    return HEADER.pack(kind, 0o7777, len(name), len(data) if size is None else size, -1) + name + data


@pytest.mark.parametrize(
    "records",
    [
        *([record(FILE, name, b"x")] for name in (b"../x", b"..", b".", b"", b"/tmp/x", b"a\0", b".git", b".GIT")),
        [record(FOLDER, b".."), record(FILE, b"x", b"x")],
        [record(LINK, b"up", b".."), record(FOLDER, b"up"), record(FILE, b"x", b"x")],
        [record(LINK, b"up", b".."), record(FILE, b"up/x", b"x")],
        [record(LINK, b"x", size=1 << 40)],
        [record(FILE, b"x", size=1 << 60)],
        [record(FILE, b"x", bytes(2 * MIB), size=3 * MIB)],
        [record(b"?", b"x")],
        [record(SKIPPED, b"x")] * 50,
        [record(FOLDER, b"d")] * 10 + [record(END_OF_FOLDER)] * 10,
    ],
)
def test_whatever_a_guest_sends_stays_inside_the_target(tmp_path, records):
    stream = b"".join([record(FOLDER, b"../top"), *records, record(END_OF_FOLDER), record(END_OF_FOLDER)])
    folder = os.open(tmp_path, os.O_PATH)
    with pytest.raises(Refusal):
        Receiver(io.BytesIO(stream), RULES).receive(folder, b"target", b"target")
    os.close(folder)
    assert os.listdir(tmp_path) == ["target"]
    assert not any(files for _, _, files in os.walk(tmp_path))


@pytest.mark.parametrize("user", USERS)
def test_stat_mkdir_and_move(make_daemon, user):
    daemon = make_daemon(user=user).start()
    (project := daemon.folder / "project").joinpath("src/inner").mkdir(parents=True)
    (project / "src/inner/a").write_text("abc")
    session = daemon.rpc().create(cwd=project)
    for _ in range(2):
        session.call("fs.mkdir", path="x/y", mode=0o700)
    session.call("fs.move", path="src", to="new/lib")
    session.sh("ln -s new/lib/inner/a link; ln -s /tmp out; echo b >b")

    def described(path, **params):
        found = session.call("fs.stat", path=path, **params)
        return found["path"], found["entryType"], found["mode"], found["linkTarget"]

    assert described("/workspace/x/y") == ("x/y", "directory", 0o700, None)
    assert described("link") == ("link", "symlink", 0o777, "new/lib/inner/a")
    assert described("link", follow=True) == ("new/lib/inner/a", "file", 0o644, None)
    for error_type, method, params in [
        ("not_found", "fs.stat", {"path": "src"}),
        ("outside_workspace", "fs.stat", {"path": "out", "follow": True}),
        ("conflict", "fs.mkdir", {"path": "b"}),
        ("outside_workspace", "fs.mkdir", {"path": "out/x"}),
        ("not_found", "fs.move", {"path": "src", "to": "p/q"}),
        ("conflict", "fs.move", {"path": "b", "to": "link"}),
        ("conflict", "fs.move", {"path": "b", "to": "x", "overwrite": True}),
        ("invalid_params", "fs.move", {"path": "x", "to": "x/y/z"}),
        ("outside_workspace", "fs.move", {"path": "b", "to": "out/b"}),
    ]:
        with refused(error_type):
            session.call(method, **params)
    session.call("fs.move", path="b", to="link", overwrite=True)
    assert session.sh("ls; cat link new/lib/inner/a") == "link\nnew\nout\nx\nb\nabc"
