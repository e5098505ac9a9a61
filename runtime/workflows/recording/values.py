"""A step's value as JSON, and back with its types.

This is not pickle, because a store may lie in a folder that agents write to: reading a record imports nothing, and
builds only data classes that the program has already defined. A class is named by its module, so moving one of ours
changes the stored format.
"""

import base64
import dataclasses
import hashlib
import json
import sys
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import reduce
from pathlib import Path
from typing import Any, get_origin
from uuid import UUID

from pydantic import BaseModel

from pinfold.runtime.run import ToolCallRecord, result_text

Fallback = Callable[[Any], Any]

UNRECORDED = {"recorded": False}
"""The metadata of a dataclass's field that is left out, and comes back as its default."""

_COLLECTIONS: dict[str, type] = {each.__name__: each for each in (list, tuple, set, frozenset)}
_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "bytes": (bytes, lambda value: base64.b64encode(value).decode(), base64.b64decode),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (timedelta, timedelta.total_seconds, lambda seconds: timedelta(seconds=seconds)),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "path": (Path, str, Path),
}


def dump(value: Any) -> str:
    """Raises ValueError for a value that `load` could not give back."""
    try:
        return json.dumps(_encode(value, _refuse))
    except RecursionError:
        raise ValueError("it holds itself, or nests too deeply") from None


def load(text: str) -> Any:
    """Raises ValueError if the text is damaged, or names a class that the program lacks."""
    try:
        return _decode(json.loads(text))
    except (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"it is damaged: {error!r}") from None


def digest(value: Any) -> str:
    """The same in every process. A function, a class or an object that is not data counts by its name alone."""
    try:
        plain = _encode(value, _name)
    except RecursionError:
        plain = _name(value)
    return hashlib.sha256(json.dumps(plain).encode()).hexdigest()[:32]


def _refuse(value: Any) -> Any:
    raise ValueError(f"it holds a {type(value).__name__}")


def _name(value: Any) -> str:
    if get_origin(value) is not None:  # such as list[int]
        return repr(value)
    return str(getattr(value, "__qualname__", type(value).__qualname__))


def _encode(value: Any, fallback: Fallback) -> Any:
    """A JSON scalar as it is, and anything else as a list that starts with its kind."""
    cls = type(value)
    if value is None or cls in (str, int, float, bool):
        return value
    if cls in _COLLECTIONS.values():
        items = [_encode(each, fallback) for each in value]
        return [cls.__name__, sorted(items, key=json.dumps) if cls in (set, frozenset) else items]
    if isinstance(value, dict):
        return ["dict", [[_encode(key, fallback), _encode(each, fallback)] for key, each in value.items()]]
    for kind, (scalar, write, _) in _SCALARS.items():
        if isinstance(value, scalar):
            return [kind, write(value)]
    if (state := _state_of(value)) is None:
        return fallback(value)
    if isinstance(value, Exception):  # a vendor's error holds its whole HTTP response
        fallback = str if fallback is _refuse else fallback
    return ["object", cls.__module__, cls.__qualname__, _encode(state, fallback)]


def _state_of(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Exception):
        args = (value.errno, value.strerror) if isinstance(value, OSError) and value.errno else value.args
        return {"text": str(value), "args": args, "attributes": vars(value), "cause": value.__cause__}
    if isinstance(value, Enum):
        return {"value": value.value}
    if isinstance(value, BaseModel):
        return {"fields": dict(value), "given": value.model_fields_set, "private": value.__pydantic_private__}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, ToolCallRecord):
        try:
            dump(value.result)
        except ValueError:  # a tool may return anything; the record keeps what the model was told
            value = dataclasses.replace(value, result=result_text(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {
            each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.metadata != UNRECORDED
        }
    return None


def _decode(plain: Any) -> Any:
    match plain:
        case ["dict", pairs]:
            return {_decode(key): _decode(each) for key, each in pairs}
        case ["object", module, name, state]:
            return _build(_class_named(module, name), _decode(state), f"{module}.{name}")
        case [kind, items] if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](map(_decode, items))
        case [kind, text]:
            return _SCALARS[kind][2](text)
    return plain


def _build(cls: Any, state: dict[str, Any], name: str) -> Any:
    if cls is None and state.keys() == {"text", "args", "attributes", "cause"}:  # a vendor's SDK is imported late
        return Exception(state["text"])
    if cls is None:
        raise ValueError(f"it holds a {name}, which this program has not defined or imported")
    if issubclass(cls, Exception):
        return _build_error(cls, state)
    if issubclass(cls, Enum):
        return cls(state["value"])
    if issubclass(cls, BaseModel):
        _require_fields(name, state["fields"], [key for key, each in cls.model_fields.items() if each.is_required()])
        model = cls.model_construct(_fields_set=state["given"], **state["fields"])
        object.__setattr__(model, "__pydantic_private__", state["private"])
        return model
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return tuple.__new__(cls, [state[each] for each in cls._fields])
    if not dataclasses.is_dataclass(cls):
        raise ValueError(f"it holds a {name}, which is not data")
    return _build_dataclass(cls, state, name)


def _build_dataclass(cls: Any, state: dict[str, Any], name: str) -> Any:
    fields, missing = dataclasses.fields(cls), dataclasses.MISSING
    values = {each.name: each.default for each in fields if each.default is not missing}
    values |= {each.name: each.default_factory() for each in fields if each.default_factory is not missing}
    values |= state
    _require_fields(name, values, [each.name for each in fields])
    built = object.__new__(cls)
    for each in fields:
        object.__setattr__(built, each.name, values[each.name])
    return built


def _build_error(cls: type[Exception], state: dict[str, Any]) -> Exception:
    try:
        error = cls.__new__(cls, *state["args"])
    except TypeError:  # some errors that extensions define can be made only by their own code
        return Exception(state["text"])
    vars(error).update(state["attributes"])
    error.args, error.__cause__ = state["args"], state["cause"]
    return error


def _require_fields(name: str, values: dict[str, Any], needed: list[str]) -> None:
    if lacking := [each for each in needed if each not in values]:
        raise ValueError(f"{name} has gained the field {lacking[0]!r}")


def _class_named(module: str, name: str) -> type | None:
    found = reduce(
        lambda owner, part: getattr(owner, "__dict__", {}).get(part), name.split("."), sys.modules.get(module)
    )
    if isinstance(found, type):
        return found
    # A class that a function defined has no name to reach it by. The latest definition is the one in use.
    same = [each for each in _subclasses(object) if each.__qualname__ == name and each.__module__ == module]
    return same[-1] if same else None


def _subclasses(cls: type) -> Iterator[type]:
    direct: list[type] = type.__subclasses__(cls)
    for each in direct:
        yield each
        yield from _subclasses(each)
