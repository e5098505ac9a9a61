import inspect
from contextlib import ExitStack

import pytest

from hosts import sites
from hosts.machine import PATIENCE, Machine
from support import rpc


def pytest_collection_modifyitems(items):
    """Leaving ends the logins of all others, so it goes last."""
    items.sort(key=lambda item: item.path.name == "test_leaving.py")


@pytest.fixture(scope="session", autouse=True)
def patience():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rpc, "PATIENCE", PATIENCE)
        yield


@pytest.fixture(scope="session")
def machine():
    booting = Machine()
    yield booting
    booting.close()


@pytest.fixture(scope="session")
def root(machine):
    return machine.log_in("root")


@pytest.fixture(scope="session")
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def made_sites():
    return {}


@pytest.fixture
def site_of(request, made_sites):
    """Sets a site up once, for all the tests that name it. It does not try again after a failure, which takes long."""

    def site_of(name):
        if name not in made_sites:
            made_sites[name] = None
            make = getattr(sites, name)
            made_sites[name] = make(*map(request.getfixturevalue, inspect.signature(make).parameters))
        assert made_sites[name], f"{name} could not be set up for an earlier test"
        return made_sites[name]

    return site_of


@pytest.fixture
def site(request, site_of):
    return site_of(request.param)
