"""For an engine that cannot use our files: a copy of a sandbox's binds, in one anonymous volume on the engine's disk.

The engine unpacks nothing into a read-only mount, so the volume is filled through a carrier: a container that never
starts. The sandbox then takes the volume over, and binds its parts just as a local one binds our files.
"""

import os
import secrets
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio.from_thread

from pinfold.sandbox.backends.base import Bind, SandboxSpec
from pinfold.sandbox.backends.upload import archive

if TYPE_CHECKING:
    from docker import APIClient

_BOX = "/opt/pinfold/box"


def sees(api: "APIClient", folder: Path, image: str) -> bool:
    """Asks for a container that cannot be made. The engine names the first source that it misses."""
    from docker.errors import APIError

    with tempfile.NamedTemporaryFile(dir=folder, prefix="probe-") as marker:
        sources = (marker.name, f"/{secrets.token_hex(16)}")
        mounts = [{"Type": "bind", "Source": source, "Target": f"/{n}"} for n, source in enumerate(sources)]
        description = {"Image": image, "Cmd": ["true"], "HostConfig": {"Mounts": mounts}}
        try:
            made = api.create_container_from_config(description)  # type: ignore[no-untyped-call]
        except APIError as error:
            return Path(marker.name).name not in str(error.explanation)
        api.remove_container(made["Id"], v=True)  # this engine does not look so early
        return True


def describe_carrier(image: str, labels: dict[str, str]) -> Any:
    return {
        "Image": image,
        "Entrypoint": ["true"],
        "Labels": labels,
        "Volumes": {_BOX: {}},  # one under `Mounts` would be removed with the carrier, though the sandbox has it
        "HostConfig": {"NetworkMode": "none"},
    }


def lacking(api: "APIClient", carrier: str, binds: list[Bind]) -> list[Bind]:
    """All but an agent whose every program is in the image."""

    def has(path: str) -> bool:
        url = f"{api.base_url}/v{api.api_version}/containers/{carrier}/archive"
        return api.head(url, params={"path": path}, timeout=api.timeout).ok

    return [bind for bind in binds if not (bind.is_agent and all(map(has, _programs(bind))))]


def fill(api: "APIClient", carrier: str, spec: SandboxSpec) -> list[Bind]:
    """Returns the binds with their sources on the engine's side. Call it in a worker thread."""

    def chunks() -> Iterator[bytes]:
        numbered = (replace(bind, target=str(number)) for number, bind in enumerate(spec.binds))
        for chunk in archive(numbered, (spec.uid, spec.gid)):
            anyio.from_thread.check_cancelled()
            yield chunk

    api.put_archive(carrier, _BOX, chunks())
    (volume,) = (mount for mount in api.inspect_container(carrier)["Mounts"] if mount["Destination"] == _BOX)
    return [replace(bind, source=Path(volume["Source"], str(number))) for number, bind in enumerate(spec.binds)]


def _programs(bind: Bind) -> Iterator[str]:
    if not bind.source.is_dir():
        yield bind.target
    for path in bind.source.rglob("*"):
        if path.is_file() and os.access(path, os.X_OK):
            yield f"{bind.target}/{path.relative_to(bind.source)}"
