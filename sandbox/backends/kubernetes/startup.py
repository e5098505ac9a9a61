"""The steps between a pod's creation and its guest's start."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import anyio

from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.backends.base import SandboxSpec
from pinfold.sandbox.backends.kubernetes import status
from pinfold.sandbox.backends.kubernetes.manifests import SETUP, setup_command
from pinfold.sandbox.backends.upload import archive
from pinfold.sandbox.link.channels import Json

if TYPE_CHECKING:
    from pinfold.sandbox.backends.kubernetes.api import Pods

Report = Callable[[str, str], None]

_PULL_SECONDS = 30  # after a failed pull; the kubelet tries again after 10
_QUIET_SECONDS = 10


async def wait_until_running(pods: "Pods", name: str, container: str, report: Report) -> Json:
    began, failing_since = anyio.current_time(), None
    while True:
        pod, now = await pods.find(name), anyio.current_time()
        if gone := status.ending(pod):
            raise gone
        assert pod
        if status.is_running(pod, container) and pod["status"].get("podIP"):
            return pod
        if obstacle := status.obstacle(pod):
            reason, words = obstacle[0], ": ".join(obstacle)
            report("image" if "Image" in reason or reason in status.PULL_FAILED else "queue", words)
            if reason in status.PULL_FAILED:
                failing_since = failing_since or now
            if reason in status.HOPELESS or (failing_since and now > failing_since + _PULL_SECONDS):
                raise SandboxUnavailable(
                    f"the pod cannot start: {words}; check 'image' and 'image_pull_secrets' under [kubernetes]"
                )
        elif now > began + _QUIET_SECONDS and (node := pod["spec"].get("nodeName")):
            report("image", f"waiting for the node {node} to fetch the image and start the pod")
            for warning in (await pods.warnings(name))[-1:]:
                report("image", warning)
        await anyio.sleep(min(0.1 + (now - began) / 20, 2))


async def furnish(pods: "Pods", name: str, spec: SandboxSpec, user: int) -> None:
    """Sends the token and the read-only files. The setup container then ends, and the guest starts."""
    order = await anyio.to_thread.run_sync(_order, spec, user)
    async with await pods.execute(name, SETUP, setup_command("receive")) as receiver:
        with suppress(anyio.BrokenResourceError):  # its answer says why
            await receiver.send(json.dumps(order).encode() + b"\n")
        has = await receiver.answer()
        wanted = [(number, bind) for number, bind in enumerate(spec.binds) if number not in has]
        if any(bind.is_agent for _, bind in wanted):
            spec.report("image", "sending the agent's program, which the image lacks")
        chunks = archive(replace(bind, target=str(number)) for number, bind in wanted)
        with suppress(anyio.BrokenResourceError):
            while (chunk := await anyio.to_thread.run_sync(next, chunks, None)) is not None:
                await receiver.send(chunk)
        await receiver.answer()


def _order(spec: SandboxSpec, user: int) -> Json:
    entries = []
    for bind in spec.binds:
        entry: Json = {"target": bind.target, "writable": bind.writable, "folder": bind.source.is_dir()}
        if bind.target in ("/etc/passwd", "/etc/group"):
            # They name the user that a local sandbox would have.
            ids = re.compile(r"(?<=^agent:x:)[\d:]*\d", re.MULTILINE)
            text = bind.source.read_text(errors="replace")
            entry["text"] = ids.sub(lambda found: re.sub(r"\d+", str(user), found[0]), text)
        elif bind.is_agent:
            files = (os.path.join(folder, name) for folder, _, names in os.walk(bind.source) for name in names)
            entry["unlessImageHas"] = [os.path.relpath(file, bind.source) for file in files]
        entries.append(entry)
    return {"token": spec.token, "binds": entries}
