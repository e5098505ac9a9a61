import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from pinfold.contract.errors import WIRE_ERRORS
from pinfold.contract.events import EVENT_CLASSES, ToolEndEvent
from pinfold.contract.methods import METHODS
from pinfold.contract.openrpc import document
from pinfold.contract.sessions import CreateParams

ROOT = Path(__file__).parents[2]


def schemas():
    return document()["components"]["schemas"]


def method(name):
    return next(each for each in document()["methods"] if each["name"] == name)


def accepts(schema, value):
    return Draft7Validator({"allOf": [schema], "components": document()["components"]}).is_valid(value)


def test_it_covers_every_method_event_and_error():
    assert [each["name"] for each in document()["methods"]] == list(METHODS)
    assert list(document()["x-events"]) == list(EVENT_CLASSES)
    codes = {each["data"]["type"]: each["code"] for each in document()["components"]["errors"].values()}
    assert codes == {error.type: error.code for error in WIRE_ERRORS}


@pytest.mark.parametrize(
    ("name", "traits"),
    [
        ("daemon.config", ["readOnly", "repeatable"]),
        ("fs.read", ["readOnly", "repeatable", "largeAnswer", "endsWithCaller"]),
        ("fs.write", []),
        ("sessions.create", ["repeatableWithKey"]),
        ("sessions.stop", ["repeatable"]),
        ("processes.run", ["endsWithCaller"]),
        ("events.unsubscribe", ["onConnection"]),
    ],
)
def test_a_method_shows_its_traits(name, traits):
    assert method(name)["x-traits"] == traits


def test_a_create_is_repeatable_only_with_a_key():
    create = METHODS["sessions.create"]
    assert create.is_repeatable(CreateParams(kind="mock", idempotency_key="k"))
    assert not create.is_repeatable(CreateParams(kind="mock"))


def test_every_schema_is_valid_and_every_reference_resolves():
    for schema in [*schemas().values(), *(p["schema"] for each in document()["methods"] for p in each["params"])]:
        Draft7Validator.check_schema(schema)
    referred = set(re.findall(r'"\$ref": "([^"]*)"', json.dumps(document(), allow_nan=False)))
    assert referred == {f"#/components/schemas/{name}" for name in schemas()}


@pytest.mark.parametrize("name", METHODS)
def test_parameters_go_by_their_wire_names_with_the_required_first(name):
    fields = METHODS[name].params.model_fields.values()
    described = method(name)["params"]
    assert method(name)["paramStructure"] == "by-name"
    assert {p["name"]: p["required"] for p in described} == {field.alias: field.is_required() for field in fields}
    assert described == sorted(described, key=lambda p: not p["required"])


def test_no_python_name_shows():
    assert [name for schema in schemas().values() for name in schema["properties"] if "_" in name] == []
    assert {"timeoutMs", "stallMs"} <= set(schemas()["Budget"]["properties"])


def test_a_default_duration_is_in_milliseconds():
    assert schemas()["Policy"]["properties"]["approvalTimeoutMs"]["default"] == 600_000


def test_the_schemas_accept_a_request_that_the_daemon_accepts():
    request = {
        "kind": "mock",
        "labels": {"team": None},
        "sandbox": {"memoryMb": 512, "mounts": ["/a:/b", {"source": "/c"}]},
        "budget": {"stallMs": 1500},
        "options": {"script": [[{"chunks": 3, "perSecond": 10}]]},
    }
    CreateParams.from_wire(request)
    described = {p["name"]: p["schema"] for p in method("sessions.create")["params"]}
    assert [name for name, value in request.items() if not accepts(described[name], value)] == []
    for wrong in ({"memory_mb": 512}, {"memoryMb": 1}, {"mounts": [7]}):
        assert not accepts(described["sandbox"], wrong)


def test_an_event_meets_its_own_schema_alone():
    event = ToolEndEvent(tool_call_id="1", tool_name="shell", tool_kind="execute", arguments={}, duration=0.5).to_wire()
    assert [name for name, schema in document()["x-events"].items() if accepts(schema, event)] == ["agent.tool.end"]


def test_the_reference_page_is_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/protocol_page.py", tmp_path / "page"], check=True)
    assert (ROOT / "docs/protocol.md").read_text("utf-8") == (tmp_path / "page").read_text("utf-8"), "run: make docs"
