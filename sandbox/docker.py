"""One container a sandbox. The guest talks on the attach stream, which the engine is told not to log."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from pinfold.contract import layout
from pinfold.contract.errors import SandboxUnavailable
from pinfold.contract.limits import MIB
from pinfold.contract.sessions import Limit
from pinfold.sandbox import docker_box
from pinfold.sandbox.backend import Limits, SandboxGone, SandboxSpec, guest_command
from pinfold.sandbox.direct import release
from pinfold.sandbox.docker_engine import Engine
from pinfold.sandbox.guest.frames import TOKEN_VARIABLE
from pinfold.sandbox.image import DEFAULT_IMAGE

if TYPE_CHECKING:
    from docker import APIClient

T = TypeVar("T")

_OWNER_LABEL = "dev.pinfold.owner"
_NAME_LABEL = "dev.pinfold.sandbox"
_THREADS = 8
_STDOUT = 1
_KILLED = 137
_CPU_PERIOD = 100_000  # microseconds
_BROKEN = (anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError, anyio.EndOfStream, OSError)


class Docker:
    name = "docker"

    def __init__(self, owner: str, engine: Engine, state_dir: Path) -> None:
        self.remote = not engine.on_unix_socket
        self._is_located = self.remote  # a Unix socket may lead to another machine too
        self._owner = owner  # tells this state folder's containers from all others
        self._engine = engine
        self._state_dir = state_dir
        self._client: APIClient | None = None
        self._abilities: dict[str, Any] = {}
        # Long uploads must hold up no reconnect, and sshd refuses more than 10 logins at a time.
        self._threads = anyio.CapacityLimiter(_THREADS // 2 if self.remote else _THREADS)
        self._starting = anyio.CapacityLimiter(self._threads.total_tokens)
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
            self._locate(api, image)
            kind = "remote engine" if self.remote else "engine"
            return f"the {kind} at {self._engine.shown}, with the image {image}"

        return await self._call(look)

    async def start(self, spec: SandboxSpec) -> dict[str, Limit]:
        name, image = self._container(spec.name), spec.image or DEFAULT_IMAGE

        def create_and_start(api: "APIClient") -> dict[str, Limit]:
            from docker.errors import APIError

            self._locate(api, image)
            self._abilities = self._abilities or api.info()
            resources, enforced = _resources(spec.limits, self._abilities)
            if self.remote:
                self._create_with_copies(api, spec, resources)
            else:
                _create(api, name, self._describe(spec, resources))
            try:
                api.start(name)
            except APIError as error:
                if "executable file not found" not in str(error):
                    raise
                raise SandboxUnavailable(lacks(image, "python3")) from None
            return enforced

        return await self._call(create_and_start, self._starting)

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

            for container in (self._carrier(name), self._container(name)):
                try:
                    api.remove_container(container, force=True, v=True)
                except APIError as error:
                    if error.status_code == 409:  # a removal is under way
                        return False
                    if error.status_code != 404:
                        raise
            return True

        release(name)
        self._last_words.pop(name, None)
        with anyio.move_on_after(60):
            while not await self._call(remove):
                await anyio.sleep(0.05)

    async def discover(self) -> list[str]:
        owned = {"label": f"{_OWNER_LABEL}={self._owner}"}
        containers = await self._call(lambda api: api.containers(all=True, filters=owned))
        return list({container["Labels"][_NAME_LABEL] for container in containers})

    def _container(self, name: str) -> str:
        return f"pinfold-{self._owner}-{name}"

    def _carrier(self, name: str) -> str:
        return f"{self._container(name)}-carrier"

    def _labels(self, name: str) -> dict[str, str]:
        return {_OWNER_LABEL: self._owner, _NAME_LABEL: name}

    def _locate(self, api: "APIClient", image: str) -> None:
        if not self._is_located:
            self.remote = not docker_box.sees(api, self._state_dir, image)
            self._is_located = True

    def _create_with_copies(self, api: "APIClient", spec: SandboxSpec, resources: dict[str, int]) -> None:
        carrier = self._carrier(spec.name)
        _create(api, carrier, docker_box.describe_carrier(spec.image or DEFAULT_IMAGE, self._labels(spec.name)))
        spec = replace(spec, binds=docker_box.lacking(api, carrier, spec.binds))
        if any(map(docker_box.is_agent, spec.binds)):
            anyio.from_thread.run_sync(spec.report, "image", "sending the agent's program, which the image lacks")
        description = self._describe(replace(spec, binds=docker_box.fill(api, carrier, spec)), resources)
        description["HostConfig"]["VolumesFrom"] = [f"{carrier}:ro"]  # so the volume lasts as long as the sandbox
        _create(api, self._container(spec.name), description)
        api.remove_container(carrier, v=True)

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
            "Labels": self._labels(spec.name),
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

    async def _attach(self, container: str, stderr: bytearray) -> ByteStream:
        # Not through the `docker` package: it loses bytes that come with the headers, and times out a silent stream.
        attachment = Attachment(await self._engine.open_stream(self._threads), stderr)
        try:
            await attachment.open(container)
        except BaseException as error:
            await anyio.aclose_forcefully(attachment)
            if isinstance(error, _BROKEN):
                raise self._engine.failure("the connection to the Docker engine broke") from None
            raise
        return attachment

    async def _call(self, work: Callable[["APIClient"], T], threads: anyio.CapacityLimiter | None = None) -> T:
        def blocking() -> T:
            if self._client is None:
                self._engine.dial().close()  # with no engine, spare the import
            from docker.errors import APIError, DockerException

            from pinfold.sandbox.docker_client import Client

            try:
                self._client = self._client or Client(self._engine)
                return work(self._client)
            except APIError as error:
                raise SandboxUnavailable(f"the Docker engine failed: {error.explanation or error}") from None
            except (DockerException, OSError) as error:
                self._engine.dial().close()
                raise self._engine.failure(f"the Docker engine failed: {error}") from None

        return await anyio.to_thread.run_sync(blocking, limiter=threads or self._threads)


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


def _create(api: "APIClient", name: str, description: Any) -> None:
    from docker.errors import APIError

    try:
        api.create_container_from_config(description, name)  # type: ignore[no-untyped-call]
    except APIError as error:
        if error.status_code != 409:
            raise
        # The engine went on making it for a daemon that died meanwhile.
        api.remove_container(name, force=True, v=True)
        api.create_container_from_config(description, name)  # type: ignore[no-untyped-call]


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
