"""The pods of one namespace, as plain JSON."""

import json
import math
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import aiohttp
import anyio
from anyio.abc import ByteStream

from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.backends.kubernetes.credentials import Credentials, load_credentials
from pinfold.sandbox.backends.kubernetes.settings import KubernetesSettings
from pinfold.sandbox.backends.kubernetes.streams import PROTOCOL, Execution, ForwardedPort
from pinfold.sandbox.link.channels import Json
from pinfold.sandbox.link.connection import Unreachable

Query = Sequence[tuple[str, str]]

_REQUEST_SECONDS = 20
_PING_SECONDS = 20
_CREDENTIAL_SECONDS = 60  # tokens and certificates are rotated, in a file or by a plugin
_PAGE = 100  # pods, of some 15 KB each


class Refused(SandboxUnavailable):
    """The API server has said no."""

    reason = ""  # its own word, such as `Forbidden`


class Pods:
    """The API server's calls on the pods of one namespace."""

    def __init__(self, settings: KubernetesSettings, credentials: Credentials) -> None:
        self.settings = settings
        self.server = credentials.server
        self._credentials = credentials
        self._loaded_at = anyio.current_time()
        self._loading = anyio.Lock(fast_acquire=True)
        # No limit, since each sandbox keeps a connection. Like kubectl, it heeds HTTPS_PROXY and NO_PROXY.
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), trust_env=True)
        self._url = f"{self.server}/api/v1/namespaces/{settings.namespace}"
        self._calls = 0

    @classmethod
    async def open(cls, settings: KubernetesSettings) -> "Pods":
        return cls(settings, await load_credentials(settings))

    async def aclose(self) -> None:
        with anyio.move_on_after(2):
            await anyio.sleep(0.01)  # tasks that were cancelled along with us may have a pod to delete
            while self._calls:
                await anyio.sleep(0.01)
        await self._http.close()

    async def version(self) -> str | None:
        with suppress(Refused):
            return str((await self._request("GET", f"{self.server}/version"))["gitVersion"]).removeprefix("v")
        return None

    async def create(self, pod: Json) -> None:
        await self._request("POST", f"{self._url}/pods", body=pod)

    async def ensure(self, pod: Json) -> None:
        """An earlier `create` that was cut or cancelled may have made it."""
        with _ignoring("AlreadyExists"):
            await self.create(pod)

    async def find(self, name: str) -> Json | None:
        with _ignoring("NotFound"):
            return await self._request("GET", f"{self._url}/pods/{name}")
        return None

    async def labelled(self, selector: str) -> AsyncIterator[Json]:
        query, rest = [("labelSelector", selector), ("limit", str(_PAGE))], None
        while rest != "":
            page = await self._request("GET", f"{self._url}/pods", [*query, ("continue", rest)] if rest else query)
            rest = page["metadata"].get("continue", "")  # even an empty page may have more after it
            for pod in page["items"]:
                yield pod

    async def warnings(self, name: str) -> list[str]:
        """The cluster's events about that pod, if we may read them."""
        with suppress(Refused):
            found = await self._request(
                "GET", f"{self._url}/events", [("fieldSelector", f"involvedObject.name={name},type=Warning")]
            )
            return [f"{each.get('reason')}: {each.get('message')}" for each in found["items"]]
        return []

    async def delete(self, name: str, grace_seconds: int) -> None:
        with _ignoring("NotFound"):
            await self._request("DELETE", f"{self._url}/pods/{name}", [("gracePeriodSeconds", str(grace_seconds))])

    async def try_permissions(self, absent: str) -> None:
        """On a pod that does not exist, so that a refusal comes early and in the cluster's own words."""
        await self._request("GET", f"{self._url}/pods", [("fieldSelector", f"metadata.name={absent}")])
        await self.find(absent)
        await self.delete(absent, 1)
        for stream in ("exec", "portforward"):
            with _ignoring("NotFound"):
                await self._request("GET", f"{self._url}/pods/{absent}/{stream}")

    async def execute(self, name: str, container: str, argv: list[str]) -> "Execution":
        streams = [(stream, "true") for stream in ("stdin", "stdout", "stderr")]
        query = [("container", container), *streams, *(("command", word) for word in argv)]
        # No pings: one would wait behind an upload, and cut it on a slow line.
        return Execution(await self._open_socket(f"/pods/{name}/exec", query, None), self.settings.abandon_after)

    async def forward(self, name: str, port: int) -> ByteStream:
        return ForwardedPort(
            await self._open_socket(f"/pods/{name}/portforward", [("ports", str(port))], _PING_SECONDS)
        )

    async def _request(self, method: str, url: str, query: Query = (), body: Json | None = None) -> Json:
        status, text = await self._exchange(method, url, query, body)
        if status == 401:  # ours may have been rotated within the last minute
            self._loaded_at = -math.inf
            status, text = await self._exchange(method, url, query, body)
        answer: Any = None
        with suppress(ValueError):
            answer = json.loads(text)
        if status < 300 and isinstance(answer, dict):
            return answer
        if not isinstance(answer, dict) or "message" not in answer:  # from something in front of the API server
            raise self._unreachable(f"HTTP {status} {text[:200].strip()}")
        if status >= 500 or status == 429 or answer.get("reason") == "Conflict":
            raise self._unreachable(answer["message"])
        refusal = Refused(f"the cluster refused: {answer['message']}{_cure(status, answer['message'])}")
        refusal.reason = answer.get("reason", "")
        raise refusal

    async def _exchange(self, method: str, url: str, query: Query, body: Json | None) -> tuple[int, str]:
        """A busy server turns a request away untouched, and says when to come back."""
        give_up_at = anyio.current_time() + _REQUEST_SECONDS
        while True:
            options = await self._options()
            with self._reaching():
                async with self._http.request(
                    method, url, params=query, json=body, allow_redirects=False, **options
                ) as response:
                    text = await response.text(errors="replace")
            asked = response.headers.get("Retry-After", "")
            pause = max(float(asked), 0.1) if asked.isdecimal() else 1
            if response.status != 429 or anyio.current_time() + pause > give_up_at:
                return response.status, text
            await anyio.sleep(pause)

    async def _open_socket(self, path: str, query: Query, ping: float | None) -> aiohttp.ClientWebSocketResponse:
        url, options = self._url + path, await self._options()
        with self._reaching():
            try:
                socket: aiohttp.ClientWebSocketResponse = await self._http.ws_connect(
                    url, params=query, protocols=[PROTOCOL], heartbeat=ping, **options
                )
                return socket
            except aiohttp.WSServerHandshakeError as error:
                status = error.status
        if status in (401, 403, 404):
            try:
                await self._request("GET", url, query)  # the handshake's error has dropped the cluster's words
            except Refused as error:
                if error.reason != "BadRequest":  # which it is, once renewed credentials have let it through
                    raise
        raise self._unreachable(f"it did not open a stream to the pod (HTTP {status})")

    async def _options(self) -> dict[str, Any]:
        async with self._loading:
            if anyio.current_time() > self._loaded_at + _CREDENTIAL_SECONDS:
                with suppress(SandboxUnavailable):  # the old ones may still do
                    fresh = await load_credentials(self.settings)
                    if fresh.server == self.server:  # another server's token must not go to this one
                        self._credentials = fresh
                self._loaded_at = anyio.current_time()
        return self._credentials.options

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        if self._http.closed:
            raise self._unreachable("the daemon is exiting")
        self._calls += 1
        try:
            with anyio.fail_after(_REQUEST_SECONDS):
                yield
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable(str(error) or f"no answer within {_REQUEST_SECONDS} s") from None
        finally:
            self._calls -= 1

    def _unreachable(self, why: str) -> Unreachable:
        return Unreachable(f"the cluster at {self.server} is not answering: {why}", self.settings.abandon_after)


@contextmanager
def _ignoring(reason: str) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        if error.reason != reason:
            raise


def _cure(status: int, message: str) -> str:
    if status == 401:
        return "; renew the daemon's credentials"
    if " cannot " in message and " resource " in message:
        return "; give the daemon's account the role in deploy/kubernetes"
    if "exceeded quota" in message:
        return "; raise the quota, or lower 'max_sessions' or the sandbox's limits"
    return ""
