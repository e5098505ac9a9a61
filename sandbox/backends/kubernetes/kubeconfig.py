"""Reads a kubeconfig, for the client library and for the files of secrets that it names."""

import base64
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from pinfold.sandbox.link.channels import Json

_SECRET_FILES = ("tokenFile", "client-key")
_TLS_FILES = ("certificate-authority", "client-certificate", "client-key")  # each may be given as NAME-data instead


def secret_files(path: str) -> tuple[Path, ...]:
    """Of all its users, and not only the one in use. Empty if it cannot be read; its use reports that."""
    with suppress(OSError, ValueError):
        return _secret_files(path, Path(path).read_bytes())
    return ()


@contextmanager
def opened(path: str) -> Iterator[Json]:
    """With each path absolute, and each inline key or certificate in a file that has no name and ends with the block.

    The library would keep those in /tmp, where a mount could show them, and would fail for good once they were swept.
    """
    config = _parse(Path(path).read_bytes())
    with ExitStack() as files:
        for part in _parts(config):
            for name in {*_SECRET_FILES, *_TLS_FILES}:
                if name in _TLS_FILES and (data := part.pop(f"{name}-data", None)):
                    file = files.enter_context(tempfile.TemporaryFile(buffering=0))
                    file.write(base64.b64decode(data))
                    part[name] = f"/proc/self/fd/{file.fileno()}"
                elif part.get(name):
                    part[name] = _beside(path, part[name])
        yield config


@lru_cache(maxsize=2)  # every new session asks, and YAML is slow
def _secret_files(path: str, content: bytes) -> tuple[Path, ...]:
    named = (part.get(name) for part in _parts(_parse(content)) for name in _SECRET_FILES)
    return tuple(Path(_beside(path, file)) for file in named if file and isinstance(file, str) and "\0" not in file)


def _parse(content: bytes) -> Json:
    import yaml  # few daemons need it

    try:
        config = yaml.safe_load(content)
    except yaml.YAMLError:
        raise ValueError("it is not YAML") from None  # its own words quote the line, which may hold a token
    if not isinstance(config, dict):
        raise ValueError("it has no clusters, users or contexts")
    return config


def _parts(config: Json) -> Iterator[dict[str, Any]]:
    for kind in ("cluster", "user"):
        entries = config.get(f"{kind}s")
        for entry in entries if isinstance(entries, list) else ():
            if isinstance(entry, dict) and isinstance(entry.get(kind), dict):
                yield entry[kind]


def _beside(path: str, file: str) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(path), file))
