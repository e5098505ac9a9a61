import pytest

from support.cluster import Cluster


@pytest.fixture(scope="session")
def cluster():
    return Cluster()
