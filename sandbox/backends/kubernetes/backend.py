"""The backend itself. It touches no cluster until it is configured or asked for."""

import importlib
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import ByteStream

from pinfold.contract.errors import SandboxUnavailable
from pinfold.contract.sessions import Limit
from pinfold.sandbox.backends.base import Backend, Owner, SandboxGone, SandboxSpec
from pinfold.sandbox.backends.docker.image import DEFAULT_IMAGE
from pinfold.sandbox.backends.kubernetes import kubeconfig, manifests, status
from pinfold.sandbox.backends.kubernetes.isolation import Witnesses
from pinfold.sandbox.backends.kubernetes.settings import KubernetesSettings
from pinfold.sandbox.backends.kubernetes.startup import furnish, wait_until_running
from pinfold.sandbox.guest.pod_setup import GUEST_PORT
from pinfold.sandbox.link.channels import Json
from pinfold.sandbox.link.connection import Unreachable

if TYPE_CHECKING:
    from pinfold.sandbox.backends.kubernetes.api import Pods

_DESTROY_SECONDS = 30
_RETRY_SECONDS = 2
_LOOK_SECONDS = 4  # well within an evicted pod's grace


class Kubernetes(Backend):
    """One namespace of a cluster, in which each sandbox is a pod."""

    name = "kubernetes"
    remote = True

    def __init__(self, owner: Owner) -> None:
        super().__init__(owner)
        self._pods: Pods | None = None
        self._opening = anyio.Lock(fast_acquire=True)
        self._witnesses = Witnesses(owner.mark)
        self._live: dict[str, SandboxGone | None] = {}  # by name, with its ending once we have seen one

    @property
    def _settings(self) -> KubernetesSettings:
        return self._owner.table(self.name) or KubernetesSettings.model_construct()

    def default_image(self, configured: str | None) -> str:
        return self._settings.image or configured or DEFAULT_IMAGE

    def private_paths(self) -> dict[Path, str]:
        paths = [Path("/var/run/secrets/kubernetes.io")]
        # After an edit of the configuration, the old file serves the pods that are still there.
        in_use = self._pods.settings.kubeconfig if self._pods and self._live else None
        for file in filter(None, {self._settings.kubeconfig, in_use}):
            paths += [Path(file), *kubeconfig.secret_files(file)]
        return dict.fromkeys(paths, "the cluster's credentials")

    async def version(self) -> str | None:
        return await (await self._cluster()).version()

    async def check(self, image: str | None, runtime: str | None) -> str:
        settings, pods = self._settings, await self._cluster()
        if runtime and settings.runtime_class not in (None, runtime):
            raise SandboxUnavailable(f"pods here have the runtime class {settings.runtime_class!r}, not {runtime!r}")
        await pods.try_permissions(self._pod("none"))
        network = "is NOT verified" if settings.accept_unenforced_network_policy else "is verified for each pod"
        return (
            f"the namespace {pods.settings.namespace} at {pods.server}, with the image {image or DEFAULT_IMAGE}; "
            f"network isolation {network}"
        )

    async def start(self, spec: SandboxSpec) -> dict[str, Limit]:
        settings, pods = self._settings, await self._cluster()
        self._live[spec.name] = None
        reported: list[str] = []

        def report(stage: str, message: str) -> None:
            if message not in reported:
                reported.append(message)
                spec.report(stage, message)

        with anyio.move_on_after(settings.start_timeout):
            while True:
                try:
                    await self._start_afresh(pods, settings, replace(spec, report=report))
                    return spec.limits.enforced_by("cgroup", "cgroup", "none" if settings.run_as_user else "rlimit")
                except Unreachable as error:
                    report("queue", str(error))
                    await anyio.sleep(_RETRY_SECONDS)
        raise SandboxUnavailable(
            f"the pod did not start within {settings.start_timeout:g} s ('start_timeout' under [kubernetes])"
            + "".join(f": {words}" for words in reported[-1:])
        )

    async def connect(self, name: str) -> ByteStream:
        pods = await self._cluster()
        self._live.setdefault(name, None)
        pod = await pods.find(self._pod(name))
        if gone := (pod is None and self._live.get(name)) or status.ending(pod):
            self._live.pop(name, None)  # it may have been destroyed already
            raise gone
        return await pods.forward(self._pod(name), GUEST_PORT)

    async def destroy(self, name: str) -> None:
        pods = await self._cluster()
        self._live.pop(name, None)
        await self._remove(pods, self._pod(name), until_gone=False)

    async def discover(self) -> list[str]:
        if self._pods is None and self._owner.table(self.name) is None:
            return []
        found = [name async for name, _ in self._own_pods(await self._cluster())]
        return [name for name in found if name not in self._witnesses.in_use]

    async def _own_pods(self, pods: "Pods") -> AsyncIterator[tuple[str, Json]]:
        async for pod in pods.labelled(f"{manifests.OWNER_LABEL}={self._owner.mark},{manifests.NAME_LABEL}"):
            yield pod["metadata"]["labels"][manifests.NAME_LABEL], pod

    async def _note_endings(self) -> None:
        """A stream drops only when its pod is killed, and the pod's record, which says why, goes a moment later."""
        while True:
            await anyio.sleep(_LOOK_SECONDS)
            if self._live and self._pods:
                with suppress(SandboxUnavailable), anyio.move_on_after(_DESTROY_SECONDS):
                    async for name, pod in self._own_pods(self._pods):
                        if name in self._live:
                            self._live[name] = status.ending(pod)

    async def _start_afresh(self, pods: "Pods", settings: KubernetesSettings, spec: SandboxSpec) -> None:
        pod, image = self._pod(spec.name), spec.image or DEFAULT_IMAGE
        await self._remove(pods, pod, until_gone=True)
        async with AsyncExitStack() as stack:
            witness = None
            if not settings.accept_unenforced_network_policy:
                # First, or sandboxes that wait for it could take the last room.
                witness = await stack.enter_async_context(self._witnesses.borrow(pods, settings, image))
            await pods.create(manifests.sandbox_pod(settings, self._owner.mark, spec, image))
            await wait_until_running(pods, pod, manifests.SETUP, spec.report)
            if witness:
                await witness.prove_isolation(pod, spec.report)
        await furnish(pods, pod, spec, manifests.user_of(settings, pod))
        await wait_until_running(pods, pod, manifests.SANDBOX, spec.report)

    async def _remove(self, pods: "Pods", pod: str, until_gone: bool) -> None:
        await pods.delete(pod, 1)  # with no grace, it would be forgotten while it still ran
        with anyio.move_on_after(_DESTROY_SECONDS):
            while (found := await pods.find(pod)) and (until_gone or not status.is_finished(found)):
                await anyio.sleep(0.2)
            return
        raise SandboxUnavailable(f"the node has not confirmed the end of the pod {pod} within {_DESTROY_SECONDS} s")

    def _pod(self, name: str) -> str:
        return manifests.pod_name(self._owner.mark, name)

    async def _cluster(self) -> "Pods":
        """A new address in the configuration waits until no sandbox is at the old one."""
        async with self._opening:
            settings = self._settings
            if self._pods is None or (not self._live and _address(self._pods.settings) != _address(settings)):
                try:
                    # It takes a second or more.
                    api = await anyio.to_thread.run_sync(
                        importlib.import_module, "pinfold.sandbox.backends.kubernetes.api"
                    )
                except ImportError:
                    raise SandboxUnavailable(
                        "this backend needs the extra 'kubernetes': install Pinfold again with it, "
                        "as in pip install '.[kubernetes]' in its checkout"
                    ) from None
                opened: Pods = await api.Pods.open(settings)
                self._owner.tasks.start_soon(_close_at_exit, opened)
                if self._pods is None:
                    self._owner.tasks.start_soon(self._note_endings)
                self._pods = opened
            if _address(self._pods.settings) == _address(settings):
                self._pods.settings = settings
            return self._pods


def _address(settings: KubernetesSettings) -> tuple[str | None, ...]:
    return settings.kubeconfig, settings.context, settings.namespace


async def _close_at_exit(pods: "Pods") -> None:
    try:
        await anyio.sleep_forever()
    finally:
        with anyio.move_on_after(5, shield=True):
            await pods.aclose()
