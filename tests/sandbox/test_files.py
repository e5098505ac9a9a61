import base64

import pytest

from support.cluster import BACKENDS
from support.repos import content_of
from support.rpc import refused


@pytest.fixture(scope="module", params=BACKENDS)
def shared(request, daemon):
    rpc = daemon.rpc(request.param)
    yield rpc.create()
    rpc.delete_created()


@pytest.fixture
def session(shared):
    shared.sh("chmod -R u+rwX .; find . -mindepth 1 -delete")
    return shared


def b64(data):
    return base64.b64encode(data).decode()


@pytest.mark.parametrize("data", [b"", b"\xef\xbb\xbfa\r\nb\0", "é\u2028".encode(), bytes(range(256)) * 5000], ids=len)
def test_bytes_come_back_as_stored(session, data):
    assert session.call("fs.write", path="a/b/c", content=b64(data), encoding="base64") == {"bytesWritten": len(data)}
    chunk = session.call("fs.read", path="/workspace/a/b/c")
    assert (content_of(chunk), chunk["size"], chunk["eof"]) == (data, len(data), True)
    assert chunk["encoding"] == ("base64" if len(data) > 100 else "utf8")


def test_ranges_are_bytes_and_each_chunk_has_its_own_encoding(session):
    session.call("fs.write", path="f", content="aéz")

    def read(**params):
        return tuple(session.call("fs.read", path="f", **params).values())

    assert read(length=2) == (b64(b"a\xc3"), "base64", 4, False)
    assert read(offset=1) == ("éz", "utf8", 4, True)
    assert read(offset=9) == ("", "utf8", 4, True)
    assert read(encoding="base64")[0] == b64("aéz".encode())


def test_a_write_replaces_in_one_step_and_keeps_the_mode(session):
    session.call("fs.write", path="tool", content="old", mode=0o750)
    session.sh("ln tool held; ln -s tool link")
    session.call("fs.write", path="link", content="new")
    session.call("fs.write", path="tool", content="er", append=True)
    assert session.sh("cat tool held; stat -c ' %a' tool; ls -A") == "newerold 750\nheld\nlink\ntool\n"


def test_lists_are_sorted_and_paged(session):
    session.sh("mkdir -p a/b; touch a/b/c a.txt a0; echo 123 > z; ln -s / link; mkfifo pipe")
    entries = session.call("fs.list", recursive=True)["entries"]
    assert [(entry["path"], entry["entryType"]) for entry in entries] == [
        ("a", "directory"),
        ("a.txt", "file"),
        ("a/b", "directory"),
        ("a/b/c", "file"),
        ("a0", "file"),
        ("link", "symlink"),
        ("pipe", "other"),
        ("z", "file"),
    ]
    assert (entries[3]["name"], entries[-1]["size"]) == ("c", 4)
    paged, cursor = [], None
    for _ in entries:
        page = session.call("fs.list", recursive=True, limit=1, cursor=cursor)
        paged, cursor = paged + page["entries"], page["nextCursor"]
    assert (paged, cursor) == (entries, None)
    assert [entry["path"] for entry in session.call("fs.list", path="/workspace/a/")["entries"]] == ["a/b"]


def test_a_name_that_is_not_utf8(session):
    session.call("fs.write", pathBase64=b64(b"caf\xe9"), content="x")
    [entry] = session.call("fs.list")["entries"]
    assert (entry["path"], entry["pathBase64"]) == ("caf\ufffd", b64(b"caf\xe9"))
    assert session.call("fs.read", pathBase64=entry["pathBase64"])["content"] == "x"
    session.call("fs.delete", pathBase64=entry["pathBase64"])
    assert session.call("fs.list")["entries"] == []


def test_deleting(session):
    session.sh(
        "mkdir -p full/locked/in empty kept; touch kept/f; ln -s ../kept full/link; ln -s /usr out; chmod 0 full/l*d"
    )
    with refused("conflict", "recursive"):
        session.call("fs.delete", path="full")
    with refused("not_found"):
        session.call("fs.delete", path="missing")
    for root in (".", "/workspace", "kept/.."):
        with refused("invalid_params"):
            session.call("fs.delete", path=root, recursive=True)
    session.call("fs.delete", path="full", recursive=True)
    session.call("fs.delete", path="empty")
    session.call("fs.delete", path="out", recursive=True)
    assert session.sh("find . | sort") == ".\n./kept\n./kept/f\n"


def test_no_path_leaves_the_workspace(session):
    session.sh("echo secret > /tmp/f; ln -s /tmp out; ln -s ../tmp up; ln -s /workspace/out twice")
    for path in (
        "../tmp/f",
        "/tmp/f",
        "/workspace/../tmp/f",
        "/workspace2/f",
        "out/f",
        "up/f",
        "twice/f",
        "no/../../f",
    ):
        for method, params in (("read", {}), ("write", {"content": "x"}), ("list", {}), ("delete", {})):
            with refused("outside_workspace", path):
                session.call(f"fs.{method}", path=path, **params)
    assert session.sh("cat /tmp/f; ls") == "secret\nout\ntwice\nup\n"


def test_links_that_stay_inside_are_followed(session):
    session.sh("mkdir -p a/b; echo in > f; ln -s ../../f a/b/up; ln -s /workspace/a/b abs")
    assert session.read("abs/up") == session.read("a/../f") == "in\n"


def test_what_is_no_file_is_refused_and_hangs_nothing(session):
    session.sh("mkfifo pipe; mkdir folder; ln -s loop loop; touch file")
    for path in ("pipe", "folder", "loop"):
        with refused("conflict", path):
            session.call("fs.read", path=path)
        with refused("conflict", path):
            session.call("fs.write", path=path, content="x", append=True)
    with refused("not_found"):
        session.call("fs.read", path="file/below")
    with refused("invalid_params", "base64"):
        session.call("fs.write", path="f", content="%%", encoding="base64")


@pytest.mark.shared_disk
def test_files_can_be_read_after_the_end_ignored_ones_too(each_rpc):
    session = each_rpc.mock([{"run": "echo out > .gitignore; echo built > out"}], prompt="go")
    session.events()
    assert session.read("out") == "built\n"
    assert [entry["name"] for entry in session.call("fs.list")["entries"]] == [".gitignore", "out"]
    with refused("session_ended"):
        session.call("fs.write", path="late", content="")
