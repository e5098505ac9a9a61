import tempfile
from pathlib import Path

import pytest

from support import cluster
from support.daemon import Daemon
from support.users import USERS, give


@pytest.fixture(params=["ordinary"] if cluster.FOLDER else USERS)  # a pod is the same whoever asks for it
def user(request):
    """Who runs the daemon. For one of your own: `make_daemon(user=user)`."""
    return request.param


@pytest.fixture(scope="session")
def _daemons():
    started = {}
    yield started
    for daemon in started.values():
        daemon.close()


@pytest.fixture
def user_daemon(user, _daemons, tmp_path_factory):
    """Shared, one for each user."""
    if user not in _daemons:
        _daemons[user] = Daemon(tmp_path_factory.mktemp(user), user=user).start()
    return _daemons[user]


@pytest.fixture
def user_rpc(user_daemon):
    """For each user, on bubblewrap."""
    client = user_daemon.rpc()
    yield client
    client.delete_created()


@pytest.fixture
def every_rpc(user_rpc, backend):
    """For each user on each backend."""
    user_rpc.backend = backend
    return user_rpc


@pytest.fixture
def user_path(user_daemon):
    """In place of `tmp_path`, which `user_daemon` may not see. Hand it what you put there: `give(path, daemon.uid)`."""
    return give(Path(tempfile.mkdtemp(dir=user_daemon.folder)), user_daemon.uid)
