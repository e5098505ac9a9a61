"""Reads the configuration file."""

import json
import tomllib
from pathlib import Path

from pinfold.contract.errors import InvalidParams
from pinfold.daemon.config import Config


def load_config(path: Path, *, required: bool) -> Config:
    try:
        text = path.read_bytes().decode("utf-8-sig")
        return Config.from_python(json.loads(text) if path.suffix == ".json" else tomllib.loads(text))
    except FileNotFoundError:
        if required:
            raise InvalidParams(f"PINFOLD_CONFIG names {path}, which does not exist") from None
        return Config()
    except (OSError, ValueError, InvalidParams) as error:
        raise InvalidParams(f"{path}: {error}") from None
