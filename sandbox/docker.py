"""One container a sandbox. The guest talks on the attach stream, which the engine is told not to log."""

import math
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
from anyio.abc import ByteStream, UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from pinfold.contract import layout
from pinfold.contract.errors import SandboxUnavailable, Unsupported
from pinfold.contract.limits import MIB
from pinfold.contract.sessions import Limit
from pinfold.sandbox.backend import Limits, SandboxGone, SandboxSpec, guest_command
from pinfold.sandbox.direct import release
from pinfold.sandbox.guest.frames import TOKEN_VARIABLE
from pinfold.sandbox.image import DEFAULT_IMAGE

if TYPE_CHECKING:
    from docker import APIClient

T = TypeVar("T")

_OWNER_LABEL = "dev.pinfold.owner"
_NAME_LABEL = "dev.pinfold.sandbox"
_DEFAULT_HOST = "unix:///var/run/docker.sock"
_THREADS = 8
_STDOUT = 1
_KILLED = 137
_CPU_PERIOD = 100_000  # microseconds


class Docker:
    name = "docker"
    remote = False

    def __init__(self, owner: str, host: str | None) -> None:
        self._owner = owner  # tells this state folder's containers from all others
        self._host = host or _DEFAULT_HOST
        self._client: APIClient | None = None
        self._engine: dict[str, Any] = {}  # what it says of itself
        self._threads = anyio.CapacityLimiter(_THREADS)
        self._last_words: dict[str, bytearray] = {}

    async def check(self, image: str | None, runtime: str | None) -> str:
        image = image or DEFAULT_IMAGE

        def look(api: "APIClient") -> str:
            from docker.errors import APIError

            try:
                if not re.fullmatch(r"\w[\w.:/@-]*", image) or ".." in image:
                    raise SandboxUnavailable(f"{image!r} is not the name of an image")
                api.inspect_image(image)  # type: ignore[no-untyped-call]
            except APIError:
                raise SandboxUnavailable(
                    f"the Docker engine has no image {image!r}; make one with `pinfold image build`, or pull it"
                ) from None
            if runtime and runtime not in (runtimes := api.info().get("Runtimes", {})):
                raise SandboxUnavailable(f"the Docker engine has no runtime {runtime!r}; it has: {', '.join(runtimes)}")
            return f"the engine at {self._host}, with the image {image}"

        return await self._call(look)

    async def start(self, spec: SandboxSpec) -> dict[str, Limit]:
        name = self._container(spec.name)

        def create_and_start(api: "APIClient") -> dict[str, Limit]:
            from docker.errors import APIError

            self._engine = self._engine or api.info()
            resources, enforced = _resources(spec.limits, self._engine)
            create = partial(api.create_container_from_config, self._describe(spec, resources), name)
            try:
                create()
            except APIError as error:
                if error.status_code != 409:
                    raise
                # The engine went on making it for a daemon that died meanwhile.
                api.remove_container(name, force=True, v=True)
                create()
            try:
                api.start(name)
            except APIError as error:
                if "executable file not found" not in str(error):
                    raise
                raise SandboxUnavailable(lacks(spec.image or DEFAULT_IMAGE, "python3")) from None
            return enforced

        return await self._call(create_and_start)

    async def connect(self, name: str) -> ByteStream:
        container = self._container(name)

        def state(api: "APIClient") -> Any:
            from docker.errors import NotFound

            try:
                return api.inspect_container(container)["State"]
            except NotFound:
                raise SandboxGone("the sandbox's container was removed") from None

        # Attached first: the engine would keep an attach to a stopped container waiting for its next start.
        attachment = await self._attach(container, self._last_words.setdefault(name, bytearray()))
        try:
            found = await self._call(state)
            if not found["Running"]:
                said = self._last_words[name].decode(errors="replace").strip()
                gone = SandboxGone(f"the sandbox's container exited with {found['ExitCode']}" + (said and f": {said}"))
                if found["ExitCode"] == _KILLED and await self._call(lambda api: _ended_by_oom(api, container, found)):
                    gone.oom_kills = math.inf
                raise gone
        except BaseException:
            await anyio.aclose_forcefully(attachment)
            raise
        return attachment

    async def destroy(self, name: str) -> None:
        def remove(api: "APIClient") -> bool:
            from docker.errors import APIError

            try:
                api.remove_container(self._container(name), force=True, v=True)
            except APIError as error:
                if error.status_code not in (404, 409):
                    raise
                return error.status_code == 404  # 409: a removal is under way
            return True

        release(name)
        self._last_words.pop(name, None)
        with anyio.move_on_after(60):
            while not await self._call(remove):
                await anyio.sleep(0.05)

    async def discover(self) -> list[str]:
        owned = {"label": f"{_OWNER_LABEL}={self._owner}"}
        containers = await self._call(lambda api: api.containers(all=True, filters=owned))
        return [container["Labels"][_NAME_LABEL] for container in containers]

    def _container(self, name: str) -> str:
        return f"pinfold-{self._owner}-{name}"

    def _describe(self, spec: SandboxSpec, resources: dict[str, int]) -> Any:
        return {
            "Image": spec.image or DEFAULT_IMAGE,
            "Entrypoint": guest_command(None, spec.name),
            "Cmd": [],
            "Env": [f"{TOKEN_VARIABLE}={spec.token}"],
            "User": f"{spec.uid}:{spec.gid}",
            "WorkingDir": layout.WORKSPACE,
            "Hostname": "sandbox",
            "OpenStdin": True,
            "StdinOnce": False,  # the guest's stdin stays open between daemons
            "StopSignal": "SIGKILL",  # PID 1 ignores TERM, which would hold up the engine's shutdown
            "Healthcheck": {"Test": ["NONE"]},
            "Labels": {_OWNER_LABEL: self._owner, _NAME_LABEL: spec.name},
            "HostConfig": {
                **resources,
                "NetworkMode": "none",
                "CapDrop": ["ALL"],
                "SecurityOpt": ["no-new-privileges"],
                "ReadonlyRootfs": True,
                "IpcMode": "private",
                "Init": False,
                "LogConfig": {"Type": "none"},
                "Runtime": spec.runtime or "",
                "Mounts": [
                    {
                        "Type": "bind",
                        "Source": str(bind.source),
                        "Target": bind.target,
                        "ReadOnly": not bind.writable,
                        "BindOptions": {"NonRecursive": not bind.writable},  # mounts below it would stay writable
                    }
                    for bind in spec.binds
                ],
            },
        }

    def _dial(self) -> socket.socket:
        if not self._host.startswith("unix://"):
            raise Unsupported(f"DOCKER_HOST is {self._host}, but only a local engine on a unix:// socket is supported")
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(5)
            connection.connect(self._host.removeprefix("unix://"))
        except OSError as error:
            connection.close()
            cure = "join the docker group" if isinstance(error, PermissionError) else "start it or set DOCKER_HOST"
            raise SandboxUnavailable(
                f"no Docker engine answers at {self._host} ({error.strerror or error}); "
                f"{cure}, or use the bubblewrap backend"
            ) from None
        return connection

    async def _attach(self, container: str, stderr: bytearray) -> ByteStream:
        # Not through the `docker` package: it loses bytes that come with the headers, and times out a silent stream.
        attachment = Attachment(await UNIXSocketStream.from_socket(self._dial()), stderr)
        try:
            await attachment.open(container)
        except BaseException:
            await anyio.aclose_forcefully(attachment)
            raise
        return attachment

    async def _call(self, work: Callable[["APIClient"], T]) -> T:
        def blocking() -> T:
            if self._client is None:
                self._dial().close()  # with no engine, spare the import
            from docker import APIClient
            from docker.errors import DockerException

            try:
                if self._client is None:
                    self._client = APIClient(self._host, version="auto", max_pool_size=_THREADS)
                    self._client.trust_env = False
                return work(self._client)
            except (DockerException, OSError) as error:
                self._dial().close()
                said = getattr(error, "explanation", None) or error
                raise SandboxUnavailable(f"the Docker engine failed: {said}") from None

        return await anyio.to_thread.run_sync(blocking, limiter=self._threads)


class Attachment(ByteStream):
    """A container's stdin and stdout. The end of its stderr is kept in the given buffer."""

    def __init__(self, connection: ByteStream, stderr: bytearray) -> None:
        self._connection = connection
        self._reader = BufferedByteReceiveStream(connection)
        self._stderr = stderr
        self._stream = self._left = 0  # of the engine's current frame

    async def open(self, container: str) -> None:
        request = (
            f"POST /containers/{container}/attach?stream=1&stdin=1&stdout=1&stderr=1 HTTP/1.1\r\n"
            "Host: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 0\r\n\r\n"
        )
        status = b""
        with suppress(anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError):
            await self._connection.send(request.encode())
            status = (await self._reader.receive_until(b"\r\n\r\n", 65536))[9:12]
        if status == b"404":
            raise SandboxGone("the sandbox's container was removed")
        if status not in (b"101", b"200"):
            raise SandboxUnavailable(f"the Docker engine would not attach to the sandbox (HTTP {status.decode()})")

    async def receive(self, max_bytes: int = 65536) -> bytes:
        while True:
            while not self._left:
                try:
                    header = await self._reader.receive_exactly(8)
                except anyio.IncompleteRead:
                    raise anyio.EndOfStream from None
                self._stream, self._left = header[0], int.from_bytes(header[4:], "big")
            data = await self._reader.receive(min(max_bytes, self._left))
            self._left -= len(data)
            if self._stream == _STDOUT:
                return data
            self._stderr += data
            del self._stderr[:-2000]

    async def send(self, item: bytes) -> None:
        await self._connection.send(item)

    async def send_eof(self) -> None:
        await self._connection.send_eof()

    async def aclose(self) -> None:
        await self._connection.aclose()


def _resources(limits: Limits, engine: dict[str, Any]) -> tuple[dict[str, int], dict[str, Limit]]:
    """Asks only for what the engine says that it can enforce: it would drop the rest with a mere warning."""
    limits = replace(limits, cpus=min(limits.cpus, engine.get("NCPU") or limits.cpus))
    by_ability = {
        "MemoryLimit": {"Memory": limits.memory_mb * MIB},
        "SwapLimit": {"MemorySwap": limits.memory_mb * MIB} if engine.get("MemoryLimit") else {},
        "CpuCfsQuota": {"CpuPeriod": _CPU_PERIOD, "CpuQuota": round(limits.cpus * _CPU_PERIOD)},
        "PidsLimit": {"PidsLimit": limits.pids},
    }
    resources = {name: value for able, part in by_ability.items() if engine.get(able) for name, value in part.items()}
    return resources, limits.enforced_by(
        memory="cgroup" if "Memory" in resources else "none",
        cpus="cgroup" if "CpuQuota" in resources else "affinity",
        pids="cgroup" if "PidsLimit" in resources else "none",  # containers share their user's RLIMIT_NPROC
    )


def _ended_by_oom(api: "APIClient", container: str, state: dict[str, Any]) -> bool:
    """The engine's `OOMKilled` is also true if only some earlier command was."""
    end = datetime.fromisoformat(state["FinishedAt"]).timestamp()
    wanted = {"container": container, "event": "oom"}
    return any(api.events(f"{end - 1:.9f}", f"{end + 0.2:.9f}", wanted))  # type: ignore[call-overload]


def lacks(image: str, program: str) -> str:
    return f"the image {image} has no {program}; `pinfold image build --from {image}` makes one that has"
