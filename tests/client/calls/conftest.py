import pytest

import pinfold


@pytest.fixture(autouse=True)
def no_docker_engine(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine.sock")


@pytest.fixture(scope="package")
def shared_socket():
    """One private daemon for the tests that do not restart it."""
    with pinfold.embedded(config={"sandbox": {"backend": "bubblewrap"}}) as client:
        yield client._inner._socket
