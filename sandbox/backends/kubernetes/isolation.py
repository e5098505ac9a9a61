"""Shows that a pod has no network: a cluster may accept a NetworkPolicy and not enforce it.

The pod must fail to reach a witness, a second pod of ours, which is seen to listen both before and after.
"""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

import anyio

from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.backends.kubernetes.manifests import SETUP, WITNESS, pod_name, setup_command, witness_pod
from pinfold.sandbox.backends.kubernetes.settings import KubernetesSettings
from pinfold.sandbox.backends.kubernetes.startup import Report, wait_until_running
from pinfold.sandbox.link.connection import Unreachable

if TYPE_CHECKING:
    from pinfold.sandbox.backends.kubernetes.api import Pods

_CONTROLS_AT_ONCE = 4  # each is a Python within the witness's memory


class Witness:
    """A pod that a sandbox must fail to reach before it counts as isolated."""

    def __init__(self, pods: "Pods", owner: str) -> None:
        self.name = f"witness-{secrets.token_hex(4)}"
        self.pod = pod_name(owner, self.name)
        self.users = 0
        self.created = self.spoilt = False
        self.lock = anyio.Lock(fast_acquire=True)
        self._pods = pods
        self._seen_listening = False
        self._controls = anyio.Semaphore(_CONTROLS_AT_ONCE)

    async def prove_isolation(self, pod: str, report: Report) -> None:
        """For a pod whose setup container runs."""
        try:
            address = (await wait_until_running(self._pods, self.pod, WITNESS, report))["status"]["podIP"]
            async with self.lock:
                if not self._seen_listening:
                    await self._require_listening(address)
        except SandboxUnavailable:
            self.spoilt = True
            raise
        if await self._ask(pod, SETUP, "probe", address) is not False:
            raise SandboxUnavailable(
                f"the sandbox is not cut off from the network: its pod reached another of ours, at {address}. "
                f"Apply the NetworkPolicy in deploy/kubernetes to the namespace {self._pods.settings.namespace}, "
                "with a network plugin that enforces it. To let agents use the cluster's network, "
                "set 'accept_unenforced_network_policy' under [kubernetes]"
            )
        await self._require_listening(address)

    async def _require_listening(self, address: str) -> None:
        listens = False
        try:
            async with self._controls:
                listens = await self._ask(self.pod, WITNESS, "control", address) is True
        except Unreachable:
            raise
        except SandboxUnavailable as error:
            raise SandboxUnavailable(f"the sandbox's isolation could not be shown: {error}") from None
        finally:
            self._seen_listening = listens
            self.spoilt = self.spoilt or not listens
        if not listens:
            raise SandboxUnavailable(f"the sandbox's isolation could not be shown: nothing listens at {address}")

    async def _ask(self, pod: str, container: str, question: str, address: str) -> object:
        async with await self._pods.execute(pod, container, setup_command(question, address)) as execution:
            return await execution.answer()


class Witnesses:
    """Starts that overlap share one, and the last of them deletes it."""

    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._by_image: dict[str, Witness] = {}
        self.in_use: set[str] = set()

    @asynccontextmanager
    async def borrow(self, pods: "Pods", settings: KubernetesSettings, image: str) -> AsyncIterator[Witness]:
        witness = self._by_image.get(image)
        if witness is None or witness.spoilt:
            witness = self._by_image[image] = Witness(pods, self._owner)
            self.in_use.add(witness.name)
        witness.users += 1
        try:
            async with witness.lock:
                if not witness.created:
                    await pods.ensure(witness_pod(settings, self._owner, witness.name, image))
                    witness.created = True
            yield witness
        finally:
            witness.users -= 1
            if not witness.users:
                if self._by_image.get(image) is witness:
                    del self._by_image[image]
                self.in_use.discard(witness.name)
                with anyio.move_on_after(5, shield=True), suppress(SandboxUnavailable):  # else it is reaped
                    await pods.delete(witness.pod, 0)
