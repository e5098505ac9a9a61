import os

import pytest


@pytest.fixture(autouse=True)
def no_host_network_settings(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.endswith(("_CA_BUNDLE", "_CA_CERTS", "SSL_CERT_FILE")):
            monkeypatch.delenv(name)
