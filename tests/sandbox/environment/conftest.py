import tempfile
from pathlib import Path

import pytest

from support.daemon import Daemon
from support.repos import make_repo, write_files
from support.users import USERS, give

KINDS = [f"{user}-{backend}" for backend in ("bubblewrap", "docker") for user in USERS] + ["copies-bubblewrap"]


class Place:
    """A daemon of one user's, a backend, and projects that this user owns."""

    def __init__(self, daemon, kind):
        self.daemon = daemon
        self.has_overlays = not kind.startswith("copies")
        self.rpc = daemon.rpc(kind.partition("-")[2])

    def folder(self, files=None):
        return give(write_files(Path(tempfile.mkdtemp(dir=self.daemon.folder)), files or {}), self.daemon.uid)

    def project(self, files, ignored=None):
        folder = make_repo(self.folder() / "my project", files)
        folder.parent.chmod(0o755)
        return give(write_files(folder, ignored or {}), self.daemon.uid)

    def changed(self, session):
        return {file["path"]: file["status"] for file in session.call("workspace.diff")["files"]}


@pytest.fixture(scope="session")
def daemons(tmp_path_factory):
    started = {}

    def get(who):
        if who not in started:
            settings = {"config": {"overlays": False}} if who == "copies" else {"user": who}
            started[who] = Daemon(tmp_path_factory.mktemp(who), **settings).start()
        return started[who]

    yield get
    for daemon in started.values():
        daemon.close()


@pytest.fixture
def place_of(daemons):
    made = []

    def make(kind):
        made.append(Place(daemons(kind.partition("-")[0]), kind))
        return made[-1]

    yield make
    for each in made:
        each.rpc.delete_created()


@pytest.fixture(params=KINDS)
def place(request, place_of):
    return place_of(request.param)


@pytest.fixture
def one_place(place_of):
    """For what is the same everywhere."""
    return place_of(KINDS[0])
