"""Reads the configuration file, and the key files that it names."""

import json
import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path

from pinfold.contract.errors import InvalidParams
from pinfold.contract.limits import KIB
from pinfold.contract.settings import ModelApi
from pinfold.daemon.config import Config, ModelApiConfig

_MAX_KEY_FILE_BYTES = 64 * KIB
_ASSIGNED_OR_QUOTED = re.compile(r"[A-Z_]+=[^=]|[\"'{]")


def load_config(path: Path, *, required: bool) -> Config:
    try:
        text = _decode(path.read_bytes())
        config = Config.from_python(json.loads(text) if path.suffix == ".json" else tomllib.loads(text))
        for vendor, api in config.model_apis.items():
            _read_key_files(api, f"model_apis.{vendor}", path.absolute().parent)
        return config
    except FileNotFoundError:
        if required:
            raise InvalidParams(f"PINFOLD_CONFIG names {path}, which does not exist") from None
        return Config()
    except (OSError, ValueError, InvalidParams) as error:
        raise InvalidParams(f"{path}: {error}") from None


def _read_key_files(api: ModelApiConfig, table: str, folder: Path) -> None:
    for field in ("api_key", "oauth_token"):
        if (name := getattr(api, f"{field}_file")) is None:
            continue
        file = folder / os.path.expanduser(name)
        try:
            if getattr(api, field):
                raise ValueError(f"cannot go with '{field}'; give one of the two")
            setattr(api, field, _read_key(file))
        except ValueError as error:
            raise InvalidParams(f"'{table}.{field}_file' {error}") from None
        setattr(api, f"{field}_file", str(file))


def _read_key(file: Path) -> str | None:
    """No message quotes the content, nor the name of a file that is not there: that may be the key, misplaced."""
    try:
        with file.open("rb") as stream:
            data = stream.read(_MAX_KEY_FILE_BYTES + 1)
    except OSError as error:
        cure = "give the path of a file that holds the key, absolute or relative to this file's folder"
        raise ValueError(f"cannot be read ({error.strerror}); {cure}") from None
    fault = "is too large" if len(data) > _MAX_KEY_FILE_BYTES else None
    with suppress(UnicodeDecodeError, InvalidParams):
        if not (key := _decode(data).strip()):
            fault = "is empty"
        elif not fault and not _ASSIGNED_OR_QUOTED.match(key):
            return ModelApi.from_python({"api_key": key}).api_key
    fault = fault or "is not one word of printable ASCII, with no name or quotes"
    raise ValueError(f"names {file}, which {fault}; put the key in it, and nothing else")


def _decode(data: bytes) -> str:
    # JSON's rule suits any text that begins with a BOM or in ASCII.
    return data.decode(json.detect_encoding(data))
