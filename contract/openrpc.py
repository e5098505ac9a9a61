"""The method table as an OpenRPC document, which is the answer to `rpc.discover`."""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from typing import Any, get_args

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from pinfold.contract import PROTOCOL, VERSION
from pinfold.contract.errors import CURES, WIRE_ERRORS
from pinfold.contract.events import EVENT_CLASSES, Event, Reason
from pinfold.contract.methods import METHODS, Method
from pinfold.contract.model import Model, Result

_REFERENCE = "#/components/schemas/{model}"


@cache
def document() -> dict[str, Any]:
    """Shared between callers, so do not change it."""
    schemas = _schemas()
    methods = [_describe(method, schemas) for method in METHODS.values()]
    for method in METHODS.values():
        schemas.pop(method.params.__name__, None)  # spelt out in its method
    return {
        "openrpc": "1.3.2",
        "info": {"title": "Pinfold", "version": VERSION, "license": {"name": "Apache-2.0"}, "x-protocol": PROTOCOL},
        "methods": methods,
        "components": {
            "schemas": schemas,
            "errors": {
                error.type: {"code": error.code, "message": error.__doc__ or error.type, "data": {"type": error.type}}
                for error in WIRE_ERRORS
            },
        },
        # OpenRPC has no place for what a server sends unasked.
        "x-events": {event_type: _reference(model) for event_type, model in EVENT_CLASSES.items()},
        "x-reasons": list(get_args(Reason)),
        "x-cures": list(CURES),
    }


def _schemas() -> dict[str, Any]:
    models: list[type[Model]] = [Event, *EVENT_CLASSES.values()]
    models += [model for method in METHODS.values() for model in (method.params, method.result)]
    # Only this mode uses wire names throughout: our models validate by Python's names unless told otherwise.
    _, top = models_json_schema(
        [(model, "serialization") for model in models], ref_template=_REFERENCE, schema_generator=_WireSchema
    )
    schemas: dict[str, Any] = top["$defs"]
    # What the annotations do not show: a mount's short form, and that stored events are passed on unparsed.
    schemas["Mount"]["type"] = ["object", "string"]
    schemas["EventPage"]["properties"]["events"]["items"] = _reference(Event)
    return schemas


def _describe(method: Method[Any, Any], schemas: dict[str, Any]) -> dict[str, Any]:
    params = schemas[method.params.__name__]
    return {
        "name": method.name,
        "summary": method.summary,
        "paramStructure": "by-name",
        "params": sorted(
            (_parameter(name, schema, params.get("required", ())) for name, schema in params["properties"].items()),
            key=lambda parameter: not parameter["required"],  # OpenRPC wants the required ones first
        ),
        "result": {"name": "result", "schema": _reference(method.result)},
        "x-traits": _traits(method),
    }


def _traits(method: Method[Any, Any]) -> list[str]:
    """The traits that a client's author needs to know."""
    traits = {
        "readOnly": method.read_only,
        "repeatable": method.effect in ("read_only", "idempotent"),
        "repeatableWithKey": method.effect == "keyed",
        "onConnection": method.on_connection,
        "largeAnswer": method.large_answer,
        "endsWithCaller": method.ends_with_caller,
    }
    return [name for name, applies in traits.items() if applies]


def _parameter(name: str, schema: dict[str, Any], required: list[str]) -> dict[str, Any]:
    described = {"description": schema["description"]} if "description" in schema else {}
    return {"name": name, **described, "required": name in required, "schema": schema}


def _reference(model: type[Model]) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(model=model.__name__)}


@cache
def _field_docstrings(module: str) -> dict[str, dict[str, str]]:
    """By class and field. pydantic could read them, but only on import, which would slow the start of every command."""
    if not module.startswith(f"{__package__}."):
        return {}
    found: dict[str, dict[str, str]] = {}
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(node, ast.ClassDef):
            for pair in pairwise(node.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        found.setdefault(node.name, {})[name] = inspect.cleandoc(text)
    return found


class _WireSchema(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        # pydantic leaves its own keywords on a bounded number that has a validator.
        described = super().generate_inner(schema)
        for ours, standard in self.ValidationsMapping.numeric.items():
            if ours in described:
                described[standard] = described.pop(ours)
        return described

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        described, owner = super().dataclass_schema(schema), schema["cls"]
        for name, text in _field_docstrings(owner.__module__)[owner.__name__].items():
            described["properties"][name]["description"] = text
            described["properties"][name].pop("default", None)
        return described | {"required": list(described["properties"]), "additionalProperties": True}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        described = super().model_schema(schema)
        model: type[Model] = schema["cls"]
        fields = {field.alias or name: field for name, field in model.model_fields.items()}
        for owner in reversed(model.__mro__):
            for name, text in _field_docstrings(owner.__module__).get(owner.__name__, {}).items():
                described["properties"][model.model_fields[name].alias or name]["description"] = text
        with_default = {name: each for name, each in described["properties"].items() if "default" in each}
        if issubclass(model, Result):
            # The daemon sends every field, so a default tells a reader nothing.
            described["required"] = [name for name, field in fields.items() if field.exclude_if is None]
            for each in with_default.values():
                del each["default"]
        else:
            # Through the model's own serializer, which turns seconds into milliseconds.
            defaults = model.model_construct().model_dump(mode="json", by_alias=True, warnings=False)
            for name, each in with_default.items():
                each["default"] = defaults[name]
        return described
