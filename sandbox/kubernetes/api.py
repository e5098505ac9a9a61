"""The pods of one namespace, as plain JSON. The client library supplies the credentials and the connections."""

import json
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import aiohttp
import anyio
from anyio.abc import ByteStream
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject
from kubernetes_asyncio.config import load_incluster_config, load_kube_config

from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.handle import Unreachable
from pinfold.sandbox.kubernetes.settings import KubernetesSettings
from pinfold.sandbox.link import Json

Query = Sequence[tuple[str, str]]

_REQUEST_SECONDS = 20
_PING_SECONDS = 20
_CREDENTIAL_SECONDS = 60  # tokens are rotated, in a file or by a plugin
_STDOUT, _STDERR, _STATUS = 1, 2, 3
_PORT_DATA, _PORT_ERROR = 0, 1


class Refused(SandboxUnavailable):
    """The API server has said no."""

    reason = ""  # its own word, such as `Forbidden`


class Pods:
    def __init__(self, settings: KubernetesSettings, configuration: Configuration) -> None:
        self.settings = settings
        self.server = str(configuration.host).rstrip("/")
        self._configuration = configuration
        self._loaded_at = anyio.current_time()
        self._loading = anyio.Lock(fast_acquire=True)
        self._client = RESTClientObject(configuration, maxsize=0)  # each sandbox keeps a connection
        self._url = f"{self.server}/api/v1/namespaces/{settings.namespace}"
        self._calls = 0

    @classmethod
    async def open(cls, settings: KubernetesSettings) -> "Pods":
        configuration = await _load(settings)
        try:
            return cls(settings, configuration)
        except OSError as error:
            raise SandboxUnavailable(f"the cluster's certificates cannot be used: {error}") from None

    async def aclose(self) -> None:
        with anyio.move_on_after(2):
            await anyio.sleep(0.01)  # tasks that were cancelled along with us may have a pod to delete
            while self._calls:
                await anyio.sleep(0.01)
        await self._client.close()

    async def create(self, pod: Json) -> None:
        await self.request("POST", "/pods", body=pod)

    async def find(self, name: str) -> Json | None:
        with _unless_absent():
            return await self.request("GET", f"/pods/{name}")
        return None

    async def labelled(self, selector: str) -> list[Json]:
        return list((await self.request("GET", "/pods", [("labelSelector", selector)]))["items"])

    async def warnings(self, name: str) -> list[str]:
        """The cluster's events about that pod, if we may read them."""
        with suppress(Refused):
            found = await self.request(
                "GET", "/events", [("fieldSelector", f"involvedObject.name={name},type=Warning")]
            )
            return [f"{each.get('reason')}: {each.get('message')}" for each in found["items"]]
        return []

    async def delete(self, name: str, grace_seconds: int) -> None:
        with _unless_absent():
            await self.request("DELETE", f"/pods/{name}", [("gracePeriodSeconds", str(grace_seconds))])

    async def try_permissions(self, absent: str) -> None:
        """On a pod that does not exist, so that a refusal comes early and in the cluster's own words."""
        await self.request("GET", "/pods", [("fieldSelector", f"metadata.name={absent}")])
        await self.find(absent)
        await self.delete(absent, 1)
        for stream in ("exec", "portforward"):
            with _unless_absent():
                await self.request("GET", f"/pods/{absent}/{stream}")

    async def execute(self, name: str, container: str, argv: list[str]) -> "Execution":
        streams = [(stream, "true") for stream in ("stdin", "stdout", "stderr")]
        query = [("container", container), *streams, *(("command", word) for word in argv)]
        # No pings: one would wait behind an upload, and cut it on a slow line.
        return Execution(await self._open_socket(f"/pods/{name}/exec", query, None), self.settings.abandon_after)

    async def forward(self, name: str, port: int) -> ByteStream:
        return ForwardedPort(
            await self._open_socket(f"/pods/{name}/portforward", [("ports", str(port))], _PING_SECONDS)
        )

    async def request(self, method: str, path: str, query: Query = (), body: Json | None = None) -> Json:
        options = await self._options()
        with self._reaching():
            async with self._client.pool_manager.request(
                method, self._url + path, params=query, json=body, allow_redirects=False, **options
            ) as response:
                status, text = response.status, await response.text(errors="replace")
        answer: Any = None
        with suppress(ValueError):
            answer = json.loads(text)
        if status < 300 and isinstance(answer, dict):
            return answer
        if not isinstance(answer, dict) or "message" not in answer:  # from something in front of the API server
            raise self._unreachable(f"HTTP {status} {text[:200].strip()}")
        if status >= 500 or status == 429 or answer.get("reason") == "Conflict":
            raise self._unreachable(answer["message"])
        if status == 401:
            self._loaded_at = -math.inf
        refusal = Refused(f"the cluster refused: {answer['message']}{_cure(status, answer['message'])}")
        refusal.reason = answer.get("reason", "")
        raise refusal

    async def _open_socket(self, path: str, query: Query, ping: float | None) -> aiohttp.ClientWebSocketResponse:
        options = await self._options()
        with self._reaching():
            try:
                session: aiohttp.ClientSession = self._client.pool_manager
                socket: aiohttp.ClientWebSocketResponse = await session.ws_connect(
                    self._url + path, params=query, protocols=["v4.channel.k8s.io"], heartbeat=ping, **options
                )
                return socket
            except aiohttp.WSServerHandshakeError as error:
                status = error.status
        if status in (401, 403, 404):
            await self.request("GET", path, query)  # the handshake's error has dropped the cluster's words
        raise self._unreachable(f"it did not open a stream to the pod (HTTP {status})")

    async def _options(self) -> dict[str, Any]:
        async with self._loading:
            if anyio.current_time() > self._loaded_at + _CREDENTIAL_SECONDS:
                with suppress(SandboxUnavailable):  # the old ones may still do
                    fresh = await _load(self.settings)
                    if fresh.host == self._configuration.host:  # another server's token must not go to this one
                        self._configuration = fresh
                self._loaded_at = anyio.current_time()
        token = await self._configuration.get_api_key_with_prefix("BearerToken")
        return {
            "headers": {"Authorization": token.strip()} if token else {},
            "proxy": self._client.proxy,
            "server_hostname": self._client.server_hostname,
        }

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        if self._client.pool_manager.closed:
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


class _Channels(ByteStream):
    """A WebSocket whose messages each begin with the number of a channel. We write to channel 0."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self._unread = b""

    @abstractmethod
    def _take(self, channel: int, data: bytes) -> bytes:
        """What of it is for the reader."""

    async def receive(self, max_bytes: int = 65536) -> bytes:
        while not self._unread:
            message = await self._socket.receive()
            if message.type != aiohttp.WSMsgType.BINARY:
                raise anyio.EndOfStream
            self._unread = message.data and self._take(message.data[0], message.data[1:])
        data, self._unread = self._unread[:max_bytes], self._unread[max_bytes:]
        return data

    async def send(self, item: bytes) -> None:
        try:
            await self._socket.send_bytes(b"\0" + item)
        except (aiohttp.ClientError, OSError):
            raise anyio.BrokenResourceError from None

    async def send_eof(self) -> None:
        await self.aclose()  # the protocol has no half close

    async def aclose(self) -> None:
        with anyio.move_on_after(1, shield=True):
            await self._socket.close()


class ForwardedPort(_Channels):
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        super().__init__(socket)
        self._unopened = {_PORT_DATA, _PORT_ERROR}

    def _take(self, channel: int, data: bytes) -> bytes:
        if channel in self._unopened:  # each begins with the port's number
            self._unopened.remove(channel)
            data = data[2:]
        if channel == _PORT_ERROR and data:
            raise anyio.EndOfStream
        return data


class Execution(_Channels):
    """A command's stdin and stdout."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse, patience: float) -> None:
        super().__init__(socket)
        self._patience = patience
        self._stderr = self._status = b""

    def _take(self, channel: int, data: bytes) -> bytes:
        if channel == _STDERR:
            self._stderr = (self._stderr + data)[-1000:]
        elif channel == _STATUS and data:
            self._status = data
        return data if channel == _STDOUT else b""

    async def answer(self) -> Any:
        """Its next line, as JSON."""
        line = b""
        with suppress(anyio.EndOfStream, ValueError):
            while not line.endswith(b"\n") and len(line) < 4096:
                line += await self.receive()
            return json.loads(line)
        if not (self._status or self._stderr or line):
            raise Unreachable("the stream to the pod was cut", self._patience)
        said = (self._stderr or self._status or line).decode(errors="replace").strip()
        raise SandboxUnavailable(f"the pod could not be prepared: {said}")


@contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except Refused as error:
        if error.reason != "NotFound":
            raise


async def _load(settings: KubernetesSettings) -> Configuration:
    configuration = Configuration()
    try:
        with anyio.fail_after(_REQUEST_SECONDS):
            if settings.kubeconfig:
                open(settings.kubeconfig).close()  # the library would take a missing file for an empty one
                await load_kube_config(settings.kubeconfig, settings.context, configuration, persist_config=False)
            else:
                load_incluster_config(configuration)
    except Exception as error:  # a malformed file raises all kinds
        if not settings.kubeconfig:
            raise SandboxUnavailable(
                f"the daemon does not run in a cluster ({error}); set 'kubeconfig' under [kubernetes]"
            ) from None
        # YAML's errors quote the line, which may hold a token.
        said = "it is not YAML" if type(error).__module__.startswith("yaml") else error
        raise SandboxUnavailable(
            f"the kubeconfig {settings.kubeconfig} cannot be used ({said}); correct it under [kubernetes]"
        ) from None
    return configuration


def _cure(status: int, message: str) -> str:
    if status == 401:
        return "; renew the daemon's credentials"
    if " cannot " in message and " resource " in message:
        return "; give the daemon's account the role in deploy/kubernetes"
    if "exceeded quota" in message:
        return "; raise the quota, or lower 'max_sessions' or the sandbox's limits"
    return ""
