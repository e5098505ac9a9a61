"""Overlays under Docker: volumes of the engine's `local` driver, which mounts them as root. Calls block."""

import hashlib
import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.backends.base import Bind

if TYPE_CHECKING:
    from docker import APIClient


def describe_mount(bind: Bind, container: str, labels: dict[str, str]) -> Any:
    overlay = bind.overlay
    assert overlay
    if any(re.search(r"[,:\\]", str(path)) for path in (bind.source, *overlay.lower)):
        raise SandboxUnavailable("a mount's options cannot hold the state folder's path")
    # `volatile` spares the wait for the disk at the end, but leaves files that only root can remove.
    options = overlay.options(bind.source, "trusted") + (",volatile" if os.geteuid() == 0 else "")
    driver = {"Name": "local", "Options": {"type": "overlay", "device": "overlay", "o": options}}
    return {
        "Type": "volume",
        # The engine reuses a volume by its name alone, and an interrupted start may have left one over other layers.
        "Source": f"{container}-{hashlib.sha256(os.fsencode(options)).hexdigest()[:16]}",
        "Target": bind.target,
        "VolumeOptions": {"NoCopy": True, "Labels": labels, "DriverConfig": driver},
    }


def volumes_with(api: "APIClient", labels: dict[str, str]) -> list[Any]:
    return api.volumes({"label": [f"{name}={value}" for name, value in labels.items()]})["Volumes"] or []


def empty_work_folders(api: "APIClient", container: str) -> None:
    """After a deletion, an overlay keeps a file in a folder that only root can enter, until it is mounted again.

    The engine mounts the volumes of a stopped container to look at one of its paths.
    """
    from docker.errors import APIError

    with suppress(APIError):  # it has ended already
        api.kill(container)
    with suppress(APIError):
        api.wait(container)
        api.head(
            f"{api.base_url}/v{api.api_version}/containers/{container}/archive",
            params={"path": "/"},
            timeout=api.timeout,
        )
