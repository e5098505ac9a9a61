"""Reads the configuration file, and the key files that it names."""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pinfold.common.text import decode
from pinfold.contract.errors import InvalidParams
from pinfold.contract.limits import KIB
from pinfold.contract.model import explain, suggest
from pinfold.contract.settings import MODEL_API_VARIABLES, VENDOR_OF_PROTOCOL, ModelApi, vendor_named
from pinfold.daemon.config.credentials import credentials
from pinfold.daemon.config.settings import Config, ModelApiConfig, check_backend_name
from pinfold.daemon.state.policy import check_rules
from pinfold.gateway.egress.hosts import AllowList
from pinfold.providers.registry import PROVIDERS

Location = tuple[int | str, ...]

_MAX_KEY_FILE_BYTES = 64 * KIB
_MAX_LINES_SEARCHED = 1000
_UNQUOTED = re.compile("Invalid value|Expected newline")
_ASSIGNED_OR_QUOTED = re.compile(r"[A-Z_]+=[^=]|[\"'{]")


class _BadSetting(Exception):
    def __init__(self, location: Location, message: str) -> None:
        super().__init__(message)
        self.location = location


def load_config(path: Path, *, required: bool) -> Config:
    try:
        text = decode(path.read_bytes()) if required or path.exists() else ""
        config = _validate(json.loads(text) if path.suffix == ".json" else tomllib.loads(text))
        for name in dict.fromkeys((*MODEL_API_VARIABLES, *config.model_apis)):
            api = config.model_apis.get(name, ModelApiConfig())
            if (vendor := vendor_named(name)) and not (api.secret or api.key_files()):
                api = api.model_copy(update=credentials(vendor, api.base_url))
            _read_key_files(api, name, path.absolute().parent)
            config.model_apis[name] = api
        return config
    except FileNotFoundError:
        raise InvalidParams(f"PINFOLD_CONFIG names {path}, which does not exist") from None
    except _BadSetting as error:
        line = line_of(text, error.location)
        raise InvalidParams(f"{path}{f', line {line}' if line else ''}: {error}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidParams(f"{path}, line {line}: this is not UTF-8; save the file as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        cure = '; text goes in quotes, sizes and durations too: "512m", "10m"' if _UNQUOTED.match(str(error)) else ""
        raise InvalidParams(f"{path}: {error}{cure}") from None
    except (OSError, ValueError) as error:
        raise InvalidParams(f"{path}: {error}") from None


def _validate(data: object) -> Config:
    """Also what would otherwise show only when a session is refused."""
    try:
        config = Config.model_validate(data, strict=False)
    except ValidationError as error:
        raise _BadSetting(error.errors()[0]["loc"], explain(Config, error, wire=False)) from None
    _check_model_apis(config)
    _check_agents(config)
    with _blaming("sandbox", "backend"):
        check_backend_name(config.sandbox.backend)
    for name, hosts in config.host_lists.items():
        with _blaming("host_lists", name):
            AllowList(hosts)
    with _blaming("policy", "rules"):
        check_rules(config.policy)
    with _blaming("ceilings", "allow_hosts"):
        config.expand_hosts(config.ceilings.allow_hosts or [])
    with _blaming("sandbox", "allow_hosts"):
        config.expand_hosts(config.sandbox.allow_hosts or [])
    return config


def _check_model_apis(config: Config) -> None:
    for name, api in config.model_apis.items():
        vendor, place = vendor_named(name), ("model_apis", name)
        with _blaming(*place):
            ModelApi.from_python({"name": name})
        if api.name:
            raise _BadSetting((*place, "name"), f"[model_apis.{name}] has its name already; leave out 'name'")
        if not (vendor or api.base_url):
            cure = f"give it a 'base_url', or for a vendor's own API: {suggest(name, MODEL_API_VARIABLES)}"
            raise _BadSetting(place, f"'model_apis.{name}' has no address; {cure}")
        if vendor and api.protocol and VENDOR_OF_PROTOCOL[api.protocol] != vendor:
            raise _BadSetting((*place, "protocol"), f"[model_apis.{name}] cannot speak {api.protocol}; rename it")


def _check_agents(config: Config) -> None:
    if taken := config.agents.keys() & {*PROVIDERS, "claude", "none", "helpers"}:
        raise _BadSetting(("agents", min(taken)), f"the name 'agents.{min(taken)}' is taken; choose another")
    providers = config.all_providers()
    programs = [kind for kind, provider in providers.items() if provider.binary]
    for kind, settings in config.providers.items():
        if kind not in programs:
            raise _BadSetting(("providers", kind), f"unknown name 'providers.{kind[:100]}': {suggest(kind, programs)}")
        if settings.model_api:
            with _blaming("providers", kind, "model_api"):
                config.shared_protocols(kind, settings.model_api)


@contextmanager
def _blaming(*location: str) -> Iterator[None]:
    try:
        yield
    except InvalidParams as error:
        raise _BadSetting(location, str(error)) from None


def line_of(text: str, location: Location) -> int | None:
    """Where the statement begins that sets the most of that location. tomllib keeps no positions."""
    lines = text.split("\n")[:_MAX_LINES_SEARCHED]
    found, deepest, start = None, 0, 1
    for end in range(1, len(lines) + 1):
        try:
            node: Any = tomllib.loads("\n".join(lines[:end]) + "\n")
        except tomllib.TOMLDecodeError:
            continue  # inside a value of several lines
        with suppress(LookupError, TypeError):
            for depth, step in enumerate(location, 1):
                node = node[step]
                if depth > deepest:
                    found, deepest = start, depth
        start = end + 1
    return found


def _read_key_files(api: ModelApiConfig, api_name: str, folder: Path) -> None:
    for field, name in api.key_files().items():
        file = folder / os.path.expanduser(name)
        try:
            if getattr(api, field):
                raise ValueError(f"cannot go with '{field}'; give one of the two")
            setattr(api, field, _read_key(file))
        except ValueError as error:
            location = ("model_apis", api_name, f"{field}_file")
            raise _BadSetting(location, f"'{'.'.join(location)}' {error}") from None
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
        if not (key := decode(data).strip()):
            fault = "is empty"
        elif not fault and not _ASSIGNED_OR_QUOTED.match(key):
            return ModelApi.from_python({"api_key": key}).api_key
    fault = fault or "is not one word of printable ASCII, with no name or quotes"
    raise ValueError(f"names {file}, which {fault}; put the key in it, and nothing else")
