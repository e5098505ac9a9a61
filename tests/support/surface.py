"""All that is public, beside the snapshots in tests/surface of what is promised. `make surface` runs this."""

import importlib
import inspect
import json
import os
import re
import sys
from pathlib import Path
from typing import get_args
from unittest.mock import patch

import yaml

from pinfold.cli import exits
from pinfold.cli.inputs import values
from pinfold.cli.main import build_parser
from pinfold.contract import locations
from pinfold.contract.errors import WIRE_ERRORS, DaemonUnavailable
from pinfold.contract.events import EVENT_CLASSES, Reason
from pinfold.contract.job_results import JobResult
from pinfold.contract.openrpc import _WireSchema, document
from pinfold.contract.sessions import CreateParams
from pinfold.contract.settings import MODEL_API_VARIABLES
from pinfold.daemon.config.settings import Config
from pinfold.patterns.definitions import pattern_json_schema
from pinfold.patterns.outcome import Failure
from pinfold.providers.registry import PROVIDERS
from pinfold.runtime import AnthropicLLM, GeminiLLM, OpenAILLM
from pinfold.sandbox.backends.registry import AUTOMATIC, BACKENDS
from support.surface_defaults import of_fallbacks
from support.surface_formats import of_openrpc, of_parser, of_schema
from support.surface_promise import shown, unexplained, words_of_the_manual
from support.surface_python import of_modules
from support.surface_rules import breaks

SNAPSHOTS = Path(__file__).parents[1] / "surface"


def protocol():
    """Kinds and backends are any string to the schema."""
    names = [*(f"kind {kind}" for kind in PROVIDERS), *(f"backend {backend}" for backend in BACKENDS)]
    return of_openrpc(document()) | {name: {} for name in names}


def command_line():
    codes = {name.lower(): code for name, code in vars(exits).items() if name.isupper() and isinstance(code, int)}
    codes |= {f"reason={reason}": exits.of_reason(reason) for reason in get_args(Reason)}
    codes |= {f"pattern={reason}": exits.of_pattern(reason) for reason in ("stop", "fallback", *get_args(Failure))}
    for error in (*WIRE_ERRORS, DaemonUnavailable):
        codes[f"error={error.type}"] = exits.of_error(error.type)
        codes[f"with-a-session={error.type}"] = exits.of_late_error(error.type, has_patch=False)
        codes[f"with-a-patch={error.type}"] = exits.of_late_error(error.type, has_patch=True)
    printed = JobResult.model_json_schema(mode="serialization", schema_generator=_WireSchema)
    return {
        **of_parser(build_parser()[0], "pinfold"),
        **{f"exit {name}": {"code": code} for name, code in codes.items()},
        **{f"alias {alias}": {"is": values.full_name(alias)} for alias in ["claude"]},
        **of_schema("result.json", printed, is_result=True),
    }


def configuration():
    surface = of_schema("config", Config.model_json_schema(by_alias=False))
    for table in ("sandbox", "budget"):  # their defaults lie under the file's values, not in its model
        for key, value in Config().shown()[table].items():
            surface[f"config {table} {key}"]["default"] = value
    return surface


def environment():
    """What each variable sets, and where things are when none does."""
    surface = {}
    for name in ("HOME", *re.findall(r'"((?:PINFOLD|XDG)_\w+)"', inspect.getsource(locations))):
        with patch.dict(os.environ, {"HOME": "/home", name: f"/{name}"}, clear=True):
            places = locations.socket_path, locations.state_dir, locations.config_path
            surface[name] = {place.__name__: str(place()) for place in places}
    for vendor, fields in MODEL_API_VARIABLES.items():
        for field, names in fields.items():
            surface |= {name: {"sets": f"{vendor} {field}", "rank": rank} for rank, name in enumerate(names)}
    for model in (AnthropicLLM, OpenAILLM, GeminiLLM):
        for rank, name in enumerate(model._key_variables):
            surface.setdefault(name, {})[f"rank for {model.__name__}"] = rank
    return surface


def action():
    described = yaml.safe_load((SNAPSHOTS.parents[1] / "action.yml").read_text("utf-8"))
    surface = {f"output {name}": {} for name in described["outputs"]}
    for name, each in described["inputs"].items():
        surface[f"input {name}"] = {"required": True} if each.get("required") else {"default": each.get("default")}
    return surface


def python():
    names = ("pinfold", "pinfold.runtime", "pinfold.patterns", "pinfold.testing")
    exports = of_modules([importlib.import_module(name) for name in names], results=EVENT_CLASSES.values())
    return exports | of_schema("groups", CreateParams.model_json_schema(by_alias=False))  # users write them as dicts


def defaults():
    snapshots = (python(), command_line())
    settings = {subject.split()[-1].strip("-").replace("-", "_") for snapshot in snapshots for subject in snapshot}
    settings.add("base")  # as `image build` calls its --from
    surface = {f"auto tries {', '.join(AUTOMATIC)}": {}}
    for name in ("cli", "client", "daemon", "patterns", "runtime", "sandbox"):
        surface |= of_fallbacks(f"pinfold.{name}", SNAPSHOTS.parents[1] / name, settings)
    return surface


SURFACES = {
    "protocol": protocol,
    "command-line": command_line,
    "configuration": configuration,
    "environment": environment,
    "action": action,
    "pattern-file": lambda: of_schema("pattern", pattern_json_schema()),
    "python": python,
    "defaults": defaults,
}


def promised(name, surface, recorded):
    """The other surfaces are in the manual whole. A name stays promised when the manual stops showing it."""
    if name != "python":
        return surface
    return shown(surface, words_of_the_manual()) | {each: surface[each] for each in surface.keys() & recorded.keys()}


def record(surfaces, folder, changelog=""):
    """Writes every snapshot; or none, and returns the breaks that the changelog has no upgrade step for."""
    paths = {name: folder / f"{name}.json" for name in surfaces}
    recorded = {name: json.loads(path.read_text()) if path.exists() else {} for name, path in paths.items()}
    surfaces = {name: promised(name, surface, recorded[name]) for name, surface in surfaces.items()}
    found = [
        f"{name}: {each}"
        for name in surfaces
        if paths[name].exists()
        for each in unexplained(breaks(recorded[name], surfaces[name]), changelog)
    ]
    if not found:
        for name, surface in surfaces.items():
            lines = (f"{json.dumps(subject)}: {json.dumps(aspects)}" for subject, aspects in sorted(surface.items()))
            paths[name].write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return found


if __name__ == "__main__":
    described = {name: describe() for name, describe in SURFACES.items()}
    if broken := record(described, SNAPSHOTS, (SNAPSHOTS.parents[1] / "CHANGELOG.md").read_text("utf-8")):
        sys.exit("\n  ".join(["Nothing was recorded. CHANGELOG.md has no upgrade step for these breaks:", *broken]))
