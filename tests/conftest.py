import gc
import itertools
import shutil

import pytest

pytest.register_assert_rewrite("support")
gc.disable()  # until the tests are collected, which makes many objects and little garbage

from pinfold.testing import ScriptedModel  # noqa: E402
from support.cluster import BACKENDS  # noqa: E402
from support.daemon import Daemon  # noqa: E402

collect_ignore = ["cluster"]  # `make test-cluster` names it


def pytest_itemcollected(item):
    if item.path.parent.name == "cluster":
        item.add_marker("kubernetes")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("long"))


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all the tests, and all that they import
    gc.set_threshold(20_000)
    gc.enable()


@pytest.fixture(scope="session", autouse=True)
def _files_stay_only_after_a_failure(request, tmp_path_factory):
    """Each worker removes its own. pytest would leave nearly a gigabyte for a later run to remove, on one core."""
    yield
    if not request.session.testsfailed:
        shutil.rmtree(tmp_path_factory.getbasetemp(), ignore_errors=True)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """Shared by the tests that need no settings of their own and do not restart it."""
    shared = Daemon(tmp_path_factory.mktemp("daemon")).start()
    yield shared
    shared.close()


@pytest.fixture
def make_daemon(tmp_path):
    """Gives daemons that are not started yet, with the arguments of `Daemon`."""
    made, numbers = [], itertools.count()

    def make(config=None, **settings):
        made.append(Daemon(tmp_path / f"d{next(numbers)}", config, **settings))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture(params=["claude-code", "codex"])
def real_kind(request):
    return request.param


@pytest.fixture
def rpc(daemon):
    """On the shared daemon and bubblewrap, for what does not depend on the backend."""
    client = daemon.rpc()
    yield client
    client.delete_created()


@pytest.fixture
def each_rpc(rpc, backend):
    """The same, once for each backend; in `make test-cluster`, on kubernetes."""
    rpc.backend = backend
    return rpc


@pytest.fixture
def model():
    with ScriptedModel(api_key="sk-made-up-key-0123456789abcdef") as server:
        yield server
