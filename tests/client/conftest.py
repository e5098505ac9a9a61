import pytest

import pinfold


@pytest.fixture(scope="package")
def shared_socket():
    """One private daemon for the tests that do not restart it."""
    with pinfold.embedded(config={"sandbox": {"backend": "bubblewrap"}}) as client:
        yield client._inner._socket
