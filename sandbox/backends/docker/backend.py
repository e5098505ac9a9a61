"""One container a sandbox. The guest talks on the attach stream, which the engine is told not to log."""

import math
import os
import re
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
from anyio.abc import ByteStream

from pinfold.contract import layout
from pinfold.contract.errors import SandboxUnavailable
from pinfold.contract.sessions import Limit
from pinfold.sandbox.backends.base import Backend, Bind, Marks, Owner, SandboxGone, SandboxSpec, guest_command
from pinfold.sandbox.backends.docker import endings, overlays, remote_files
from pinfold.sandbox.backends.docker.abilities import Abilities
from pinfold.sandbox.backends.docker.attach import Attachment
from pinfold.sandbox.backends.docker.engine import DEFAULT_SOCKET, Engine
from pinfold.sandbox.backends.docker.image import DEFAULT_IMAGE, lacks
from pinfold.sandbox.guest.link.frames import TOKEN_VARIABLE
from pinfold.sandbox.guest_bundle import RESOLVER_FILE

if TYPE_CHECKING:
    from docker import APIClient

T = TypeVar("T")

_OWNER_LABEL = "dev.pinfold.owner"
_NAME_LABEL = "dev.pinfold.sandbox"
_THREADS = 8
_REMOVAL_SECONDS = 60
_RETRY_SECONDS = 0.05
_WRONG_VERSION = re.compile(r"client version \S+ is too (old|new)")
_BROKEN = (anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError, anyio.EndOfStream, OSError)


class Docker(Backend):
    """One engine: the client for it, what it can enforce, and whether it sees our files."""

    name = "docker"

    def __init__(self, owner: Owner) -> None:
        super().__init__(owner)
        self._engine = Engine(os.environ)
        self.remote = self._engine.socket_path is None
        self._is_located = self.remote  # a Unix socket may lead to another machine too
        self._client: APIClient | None = None
        self._abilities: Abilities | None = None
        self._keeps_user = False  # a rootless Podman of our own user runs containers as that user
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
            except APIError as error:
                if error.status_code != 404 and "reference" not in str(error.explanation):
                    raise
                build = "pinfold image build" + ("" if image == DEFAULT_IMAGE else f" --tag {image}")
                raise SandboxUnavailable(
                    f"the Docker engine has no image {image!r}; make it with `{build}`, or pull it"
                ) from None
            if runtime and runtime not in (runtimes := api.info().get("Runtimes", {})):
                raise SandboxUnavailable(f"the Docker engine has no runtime {runtime!r}; it has: {', '.join(runtimes)}")
            self._locate(api, image)
            kind = "remote engine" if self.remote else "engine"
            if (abilities := self._ask_abilities(api)).shifts_users:
                kind = "rootless or remapped engine"
            if abilities.podman:
                kind = "rootless Podman" if abilities.is_rootless_podman else f"Podman {kind}"
            return f"the {kind} at {self._engine.shown}, with the image {image}"

        return await self._call(look)

    def overlay_marks(self, runtime: str | None) -> Marks | None:
        # Podman makes a plain volume of such a mount, and gVisor would hide its marks from the guest.
        engine = self._abilities
        return None if self.remote or (engine and (engine.podman or engine.is_gvisor(runtime))) else "trusted"

    async def stamp_of_tools(self, image: str | None) -> str:
        return str(await self._call(lambda api: api.inspect_image(image or DEFAULT_IMAGE)["Id"]))  # type: ignore[no-untyped-call]

    def default_image(self, configured: str | None) -> str:
        return configured or DEFAULT_IMAGE

    def private_paths(self) -> dict[Path, str]:
        sockets = dict.fromkeys(filter(None, (DEFAULT_SOCKET, self._engine.socket_path)), "the Docker socket")
        return {self._engine.certificates / "key.pem": "the Docker engine's key", **sockets}

    async def version(self) -> str | None:
        abilities = await self._call(self._ask_abilities)
        version = abilities.info.get("ServerVersion")
        return f"podman {version}" if abilities.podman else version

    async def start(self, spec: SandboxSpec) -> dict[str, Limit]:
        name, image, spec = self._container(spec.name), spec.image or DEFAULT_IMAGE, _with_resolver(spec)

        def create_and_start(api: "APIClient") -> dict[str, Limit]:
            from docker.errors import APIError

            self._locate(api, image)
            resources, enforced = self._ask_abilities(api).resources(spec.limits, spec.runtime)
            # The engine would make an image's volumes writable, and outside of what the disk limit counts.
            if self.remote or _image_settings(api, image).get("Volumes"):
                self._create_by_carrier(api, spec, resources)
            else:
                _create(api, name, self._describe(api, spec, resources))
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

        last_words = self._last_words.setdefault(name, bytearray())
        try:
            async with AsyncExitStack() as on_failure:
                # Attached first: the engine would keep an attach to a stopped container waiting for its next start.
                attachment = await self._attach(container, last_words)
                on_failure.push_async_callback(anyio.aclose_forcefully, attachment)
                if not (found := await self._call(state))["Running"]:
                    raise await self._ending(container, found, last_words.decode(errors="replace").strip())
                on_failure.pop_all()
        except SandboxGone:
            self._last_words.pop(name, None)  # it may have been destroyed already
            raise
        return attachment

    async def destroy(self, name: str) -> None:
        def remove(api: "APIClient") -> bool:
            volumes = [] if self.remote else overlays.volumes_with(api, self._labels(name))
            if volumes and os.geteuid() != 0:
                overlays.empty_work_folders(api, self._container(name))
            containers = (self._carrier(name), self._container(name))
            removals = [partial(api.remove_container, container, force=True, v=True) for container in containers]
            removals += [partial(api.remove_volume, volume["Name"]) for volume in volumes]
            return all(map(_remove, removals))

        self._last_words.pop(name, None)
        with anyio.move_on_after(_REMOVAL_SECONDS):
            while not await self._call(remove):
                await anyio.sleep(_RETRY_SECONDS)
            return
        raise SandboxUnavailable(f"the Docker engine did not remove the container within {_REMOVAL_SECONDS} s")

    async def discover(self) -> list[str]:
        owned = {"label": f"{_OWNER_LABEL}={self._owner.mark}"}
        containers = await self._call(lambda api: api.containers(all=True, filters=owned))
        volumes = await self._call(lambda api: overlays.volumes_with(api, {_OWNER_LABEL: self._owner.mark}))
        return list({each["Labels"][_NAME_LABEL] for each in (*containers, *volumes)})

    async def _ending(self, container: str, state: dict[str, Any], said: str) -> SandboxGone:
        def look(api: "APIClient") -> tuple[int, bool]:
            how = endings.under_podman if self._ask_abilities(api).podman else endings.under_docker
            return how(api, container, state)

        code, is_oom = await self._call(look)
        gone = SandboxGone(f"the sandbox's container exited with {code}" + (said and f": {said}"))
        gone.oom_kills = math.inf if is_oom else 0
        return gone

    def _container(self, name: str) -> str:
        return f"pinfold-{self._owner.mark}-{name}"

    def _carrier(self, name: str) -> str:
        return f"{self._container(name)}-carrier"

    def _labels(self, name: str) -> dict[str, str]:
        return {_OWNER_LABEL: self._owner.mark, _NAME_LABEL: name}

    def _ask_abilities(self, api: "APIClient") -> Abilities:
        abilities = self._abilities = self._abilities or Abilities.ask(api)
        return abilities

    def _locate(self, api: "APIClient", image: str) -> None:
        if not self._is_located:
            abilities = self._ask_abilities(api)
            is_own = abilities.rootless_user == os.geteuid()
            is_shifted = abilities.shifts_users and not is_own
            self.remote = is_shifted or not remote_files.sees(api, self._owner.state_dir, image)
            self._keeps_user = is_own and not self.remote
            self._is_located = True

    def _create_by_carrier(self, api: "APIClient", spec: SandboxSpec, resources: dict[str, int]) -> None:
        """Only volumes that are taken over from another container can be read-only."""
        carrier = self._carrier(spec.name)
        _create(api, carrier, remote_files.describe_carrier(spec.image or DEFAULT_IMAGE, self._labels(spec.name)))
        if self.remote:
            spec = replace(spec, binds=remote_files.lacking(api, carrier, spec.binds))
            if any(bind.is_agent for bind in spec.binds):
                anyio.from_thread.run_sync(spec.report, "image", "sending the agent's program, which the image lacks")
            spec = replace(spec, binds=remote_files.fill(api, carrier, spec))
        description = self._describe(api, spec, resources)
        description["HostConfig"]["VolumesFrom"] = [f"{carrier}:ro"]  # so they last as long as the sandbox
        _create(api, self._container(spec.name), description)
        api.remove_container(carrier, v=True)

    def _describe(self, api: "APIClient", spec: SandboxSpec, resources: dict[str, int]) -> Any:
        abilities = self._ask_abilities(api)
        # gVisor lets a user open the descriptors of its PID 1, so there the stream to the daemon must be root's.
        starts_as_root = abilities.is_gvisor(spec.runtime)
        owner = "U" if abilities.podman else f"uid={spec.uid},gid={spec.gid}"  # of a tmpfs, as each engine spells it
        image = spec.image or DEFAULT_IMAGE
        # Podman sets a timer going even for the health check `NONE`.
        needs_no_check = abilities.podman and not _image_settings(api, image).get("Healthcheck")
        return {
            "Image": image,
            "Entrypoint": guest_command(None, spec.name, (spec.uid, spec.gid) if starts_as_root else None),
            "Cmd": [],
            "Env": [f"{TOKEN_VARIABLE}={spec.token}"],
            "User": "0:0" if starts_as_root else f"{spec.uid}:{spec.gid}",
            "WorkingDir": layout.WORKSPACE,
            "Hostname": "sandbox",
            "OpenStdin": True,
            "StdinOnce": False,  # the guest's stdin stays open between daemons
            "Tty": abilities.podman is not None,  # which Podman grants only to a terminal
            "StopSignal": "SIGKILL",  # PID 1 ignores TERM, which would hold up the engine's shutdown
            "Healthcheck": None if needs_no_check else {"Test": ["NONE"]},
            "Labels": self._labels(spec.name),
            "NetworkDisabled": not abilities.needs_network_driver(spec.runtime),
            "HostConfig": {
                **resources,
                "NetworkMode": "none",
                "UsernsMode": "keep-id" if self._keeps_user else "",
                "CapDrop": ["ALL"],
                "CapAdd": ["SETUID", "SETGID"] if starts_as_root else [],
                "SecurityOpt": ["no-new-privileges"],
                "ReadonlyRootfs": True,
                "IpcMode": "private",
                "Tmpfs": {
                    path: f"size={megabytes}m,{owner},exec"
                    for path, megabytes in {"/run": 16, "/var/tmp": 256}.items()
                    if all(bind.target != path for bind in spec.binds)
                },
                "Init": False,
                "LogConfig": {"Type": "none"},
                "Runtime": spec.runtime or "",
                "Mounts": [
                    overlays.describe_mount(bind, self._container(spec.name), self._labels(spec.name))
                    if bind.overlay
                    else {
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
        client, abilities = self._client, self._abilities
        if client is None or abilities is None:
            client, abilities = await self._call(lambda api: (api, self._ask_abilities(api)))
        stream = await self._engine.open_stream(self._threads)
        attachment = Attachment(stream, stderr, has_terminal=abilities.podman is not None)
        try:
            await attachment.open(container, client.api_version)
        except BaseException as error:
            await anyio.aclose_forcefully(attachment)
            if isinstance(error, SandboxUnavailable) and not isinstance(error, SandboxGone):
                self._forget_engine()
            if isinstance(error, _BROKEN):
                raise self._engine.failure("the connection to the Docker engine broke") from None
            raise
        return attachment

    async def _call(self, work: Callable[["APIClient"], T], threads: anyio.CapacityLimiter | None = None) -> T:
        def blocking() -> T:
            if self._client is None:
                self._engine.dial().close()  # with no engine, spare the import
            from docker.errors import APIError, DockerException

            from pinfold.sandbox.backends.docker.client import Client

            def attempt() -> T:
                client = self._client = self._client or Client(self._engine)
                return work(client)

            try:
                try:
                    return attempt()
                except APIError as error:
                    if not _WRONG_VERSION.search(str(error.explanation)):
                        raise
                    self._forget_engine()
                    return attempt()
            except APIError as error:
                raise SandboxUnavailable(f"the Docker engine failed: {error.explanation or error}") from None
            except (DockerException, OSError) as error:
                self._engine.dial().close()
                raise self._engine.failure(f"the Docker engine failed: {error}") from None

        return await anyio.to_thread.run_sync(blocking, limiter=threads or self._threads)

    def _forget_engine(self) -> None:
        """It may have been replaced by another version, which refuses the API that we had agreed on."""
        self._client, self._abilities = None, None


def _create(api: "APIClient", name: str, description: Any) -> None:
    """Takes the name from a container that the engine went on making for a daemon that died meanwhile."""
    from docker.errors import APIError

    deadline = time.monotonic() + _REMOVAL_SECONDS
    while True:
        try:
            api.create_container_from_config(description, name)  # type: ignore[no-untyped-call]
            return
        except APIError as error:
            # Podman 4 and 5 give a taken name the status 500, so the words decide.
            if "is already in use" not in str(error.explanation) or time.monotonic() > deadline:
                raise
        # Until that container is made, its name is taken and yet there is nothing to remove.
        _remove(partial(api.remove_container, name, force=True, v=True))
        time.sleep(_RETRY_SECONDS)


def _remove(removal: Callable[[], object]) -> bool:
    """False if the engine is busy with it, as when another removal is under way."""
    from docker.errors import APIError

    try:
        removal()
    except APIError as error:
        if error.status_code not in (404, 409):
            raise
        return bool(error.status_code == 404)
    return True


def _image_settings(api: "APIClient", image: str) -> dict[str, Any]:
    return api.inspect_image(image).get("Config") or {}  # type: ignore[no-untyped-call]


def _with_resolver(spec: SandboxSpec) -> SandboxSpec:
    """The engine would show the host's name servers and search domains, or an empty file."""
    sources, target = {bind.target: bind.source for bind in spec.binds}, f"/etc/{RESOLVER_FILE}"
    if target in sources:
        return spec
    return replace(spec, binds=[*spec.binds, Bind(sources[layout.GUEST_BUNDLE] / RESOLVER_FILE, target)])
