"""Reads `pinfold.toml`, and refuses a fault in it with its line. The file may be a stranger's."""

import hashlib
import json
import os
import re
import stat
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from pinfold.cli.inputs.reading import reading, text_of
from pinfold.cli.inputs.values import full_name, own_agents
from pinfold.cli.project.inputs import parse_mount, secret_name, variable_name
from pinfold.cli.project.settings import Settings
from pinfold.common.globs import Globs
from pinfold.common.project_file import PROJECT_FILE
from pinfold.contract.errors import InvalidParams, PinfoldError
from pinfold.contract.jobs import DEFAULT_AGENT
from pinfold.contract.limits import KIB
from pinfold.contract.model import explain, suggest
from pinfold.contract.options import Options
from pinfold.gateway.egress.hosts import AllowList
from pinfold.providers import KINDS

_MAX_BYTES = 64 * KIB
_ONLY_FLAGS = (
    "apply",
    "branch",
    "out",
    "json",
    "detach",
    "ask",
    "prompt",
    "prompt_file",
    "ref",
    "script",
    "user_instructions",
)
_MISPLACED = {
    **{key: f"only the command line can say that; give --{key.replace('_', '-')}" for key in _ONLY_FLAGS},
    "prompt": "only the command line can say that; give it to `pinfold run`",
    "mcp_config": "approval would not cover another file; write each server here, under [mcp_servers.NAME]",
    "sandbox": "this file has no such table; put its keys at the top",
    "budget": "write budget_usd and timeout, at the top",
    "no_cache": "write cache = false",
    "no_host_tools": "write host_tools = false",
}


class ProjectFile:
    """One `pinfold.toml`: its checked settings, its digest, and its text for quoting a key or naming a line."""

    def __init__(self, path: Path, content: bytes) -> None:
        self.path = path
        self.digest = hashlib.sha256(content).hexdigest()
        with reading(str(path)):
            if len(content) > _MAX_BYTES:
                raise ValueError(f"is larger than {_MAX_BYTES} bytes; put long commands in scripts")
            self._text = text_of(content)
        self._written = self._parse()
        self.settings = self._validate()
        self._check_entries()

    @classmethod
    def find(cls, folder: str) -> Self | None:
        """The content is read once, so what is approved is what is used."""
        path = Path(os.path.normpath(os.path.join(folder, PROJECT_FILE)))
        if not os.path.lexists(path):
            return None
        with reading(str(path)):
            if not stat.S_ISREG(path.lstat().st_mode):
                raise ValueError("is a link or not a plain file, so a patch could change it unseen; put the file here")
            with path.open("rb") as file:
                content = file.read(_MAX_BYTES + 1)
        return cls(path, content)

    def quote(self, key: str) -> str:
        """The key's line, and its whole value."""
        return f"line {self.line_of(key)}: {key} = {json.dumps(self._written[key], ensure_ascii=False, default=str)}"

    @contextmanager
    def blaming(self, key: str, entry: str | None = None) -> Iterator[None]:
        try:
            yield
        except PinfoldError as error:
            raise self._fault(f"'{key}': {error}", key, entry=entry) from None

    def _parse(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self._text)
        except tomllib.TOMLDecodeError as error:
            found = re.fullmatch(r"(.*) \(at (?:(line \d+), column \d+|end of document)\)", str(error), re.S)
            cause, line = found.groups() if found else (str(error), None)
            cure = 'write key = "text" or key = ["one", "two"], with each key once'
            raise InvalidParams(f"{self.path}, {line or 'at its end'}: this is not TOML ({cause}); {cure}") from None
        except (RecursionError, ValueError):
            raise InvalidParams(f"{self.path}: a value is too deep or too long to read; take it out") from None

    def _validate(self) -> Settings:
        data = dict(self._written)
        for key in data:
            if cure := _MISPLACED.get(key.replace("-", "_")):
                raise self._fault(f"'{key}' is not a key: {cure}", key)
        model = data.pop("model") if isinstance(data.get("model"), str) else None
        try:
            settings = Settings.model_validate(data)
        except ValidationError as error:
            message = explain(Settings, error, wire=False)
            raise self._fault(message, *error.errors()[0]["loc"]) from None
        settings.agent = list(map(full_name, settings.agent))
        settings.model = {full_name(kind): name for kind, name in settings.model.items()}
        if model is not None:
            if len(agents := set(settings.agent or [DEFAULT_AGENT])) > 1:
                raise self._fault('one model cannot serve several agents; write model = { codex = "MODEL" }', "model")
            settings.model = {agents.pop(): model}
        return settings

    def _check_entries(self) -> None:
        """All that does not depend on this machine or this shell."""
        settings = self.settings
        checks: dict[str, Callable[[str], object]] = {
            **dict.fromkeys(("protect", "may_change"), lambda glob: Globs([glob])),
            "agent": _check_agent,
            "model": _check_agent,
            "allow_hosts": _check_host,
            "setup_allow_hosts": _check_host,
            "env": variable_name,
            "setup_secrets": secret_name,
            "mounts": parse_mount,
            "mcp_servers": lambda name: Options.from_python({"mcp_servers": {name: settings.mcp_servers[name]}}),
        }
        for key, check in checks.items():
            for entry in getattr(settings, key):
                with self.blaming(key, entry):
                    check(entry)
        if settings.attempts and settings.attempts < len(settings.agent):
            raise self._fault(f"'attempts' must be at least {len(settings.agent)}, one for each agent", "attempts")
        if settings.backend:
            from pinfold.daemon.config.settings import check_backend_name

            with self.blaming("backend"):
                check_backend_name(settings.backend)
        if settings.policy:
            from pinfold.daemon.state.policy import check_rules

            with self.blaming("policy"):
                check_rules(settings.policy)

    def _fault(self, message: str, *location: int | str, entry: str | None = None) -> InvalidParams:
        line = self.line_of(*location)
        if entry is not None:  # a list may have a line for each entry
            rest = enumerate(self._text.split("\n")[line - 1 :], line)
            quoted = (f'"{entry}"', f"'{entry}'")
            line = next((number for number, text in rest if any(each in text for each in quoted)), line)
        return InvalidParams(f"{self.path}, line {line}: {message}")

    def line_of(self, *location: int | str) -> int:
        from pinfold.daemon.config.file import line_of  # Only a refusal needs this slow import.

        return line_of(self._text, location) or 1


def _check_agent(kind: str) -> None:
    if kind not in KINDS and kind not in own_agents():
        raise InvalidParams(f"there is no agent {kind!r}; {suggest(kind, KINDS)}")


def _check_host(entry: str) -> None:
    if not entry.startswith("@"):  # Only the daemon knows the named lists of hosts.
        AllowList([entry])
