"""The `docker` package's client, on connections that we dial. Slow to import."""

from typing import Any

from docker import APIClient
from docker.utils import version_lt
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from pinfold.sandbox.backends.docker.engine import Engine

_IDLE_CONNECTIONS = 8
_NEWEST_TESTED_API = "1.51"


class Client(APIClient):
    """The `docker` package's client, on connections that we dial."""

    _version: str

    def __init__(self, engine: Engine) -> None:
        self._dialling = _Adapter(engine)
        super().__init__("unix:///unused", version=_NEWEST_TESTED_API)
        self.trust_env = False
        # The package's own `auto` takes the engine's newest, in which fields that we read may be gone.
        offered = self.version(api_version=False)
        if version_lt(newest := offered.get("ApiVersion", self._version), self._version):
            self._version = newest
        elif version_lt(self._version, oldest := offered.get("MinAPIVersion", self._version)):
            self._version = oldest

    def get_adapter(self, url: str) -> HTTPAdapter:
        return self._dialling

    def close(self) -> None:
        self._dialling.pool.close()
        super().close()


class _Adapter(HTTPAdapter):
    def __init__(self, engine: Engine) -> None:
        super().__init__()

        class Connection(HTTPConnection):
            def connect(self) -> None:
                self.sock = engine.dial()
                self.sock.settimeout(self.timeout if isinstance(self.timeout, int | float) else None)

        self.pool = HTTPConnectionPool("docker", maxsize=_IDLE_CONNECTIONS)
        self.pool.ConnectionCls = Connection

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> HTTPConnectionPool:
        return self.pool

    def request_url(self, request: Any, proxies: Any) -> str:
        return str(request.path_url)
