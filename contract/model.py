"""Base classes of all messages. The wire has camelCase names and milliseconds; Python has snake_case and seconds."""

import difflib
import math
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    SerializationInfo,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from pinfold.contract.errors import InvalidParams
from pinfold.contract.units import MAX_SECONDS, parse_duration, parse_megabytes

_WIRE = "wire"


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        validate_by_alias=False,
        hide_input_in_errors=True,  # the input may hold a key
        allow_inf_nan=False,
        defer_build=True,
    )

    @classmethod
    def from_wire(cls, data: object) -> Self:
        return cls.model_validate(data, by_alias=True, by_name=False, context=_WIRE)

    def to_wire(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


class Result(Model):
    """Keeps unknown fields: the daemon may be newer than its client."""

    model_config = ConfigDict(extra="allow")


class Params(Model):
    """Refuses unknown fields: a mistyped limit must not pass silently."""

    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _take_null_as_left_out(cls, data: object, info: ValidationInfo) -> object:
        """Many languages write null for an optional field that is not set."""
        if info.context != _WIRE or not isinstance(data, dict) or None not in data.values():
            return data
        fields = cls.model_fields.values()
        defaulted = {field.alias for field in fields if not field.is_required() and field.default is not None}
        return {name: value for name, value in data.items() if value is not None or name not in defaulted}

    @classmethod
    def from_wire(cls, data: object) -> Self:
        try:
            return super().from_wire(data)
        except ValidationError as error:
            raise InvalidParams(explain(cls, error, wire=True)) from None

    @classmethod
    def from_python(cls, data: object) -> Self:
        try:
            return cls.model_validate(data, strict=False)
        except ValidationError as error:
            raise InvalidParams(explain(cls, error, wire=False)) from None

    def to_wire(self) -> dict[str, Any]:
        # Only what the caller set, so that an older daemon is not sent parameters that it lacks.
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


def explain(model: type[BaseModel], error: ValidationError, *, wire: bool) -> str:
    return "; ".join(_explain_one(model, problem, wire) for problem in error.errors()[:5])


def suggest(name: str, valid: Iterable[str]) -> str:
    """The cure for an unknown name: the nearest valid one, or else all of them."""
    names = sorted(valid)
    if nearest := difflib.get_close_matches(name[:100], names, n=1, cutoff=0.5):
        return f"did you mean '{nearest[0]}'?"
    return f"valid ones are: {', '.join(names)}" if names else "none is expected"


def _explain_one(model: type[BaseModel], problem: ErrorDetails, wire: bool) -> str:
    location = problem["loc"]
    path = ".".join(str(part)[:100] for part in location)
    if problem["type"] == "extra_forbidden":
        return f"unknown name '{path}': {suggest(str(location[-1]), _names_at(model, location[:-1], wire))}"
    if problem["type"] == "missing":
        return f"'{path}' is required"
    is_blank = isinstance(problem["input"], str) and not problem["input"].strip()
    if is_blank and problem["type"] in ("too_short", "string_too_short", "string_pattern_mismatch"):
        return f"'{path}' is empty; give it a value"
    message = re.sub(r"^Value error, | or instance of \w+$", "", problem["msg"])
    return f"'{path}': {message}" if path else message


def _names_at(model: type[BaseModel], location: tuple[int | str, ...], wire: bool) -> Iterable[str]:
    def fields(of: type[BaseModel]) -> dict[str, Any]:
        return {(wire and field.alias) or name: field.annotation for name, field in of.model_fields.items()}

    for part in location:
        model = next(_models_in(fields(model).get(str(part))), model)
    return fields(model)


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _read_seconds(value: object, info: ValidationInfo) -> object:
    if info.context == _WIRE:
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise ValueError("must be a number of milliseconds")
        return min(max(value, -1), 10**15) / 1000  # clamped, as a huge integer overflows a float
    return parse_duration(value) if isinstance(value, str) else value


def _write_seconds(value: float, info: SerializationInfo) -> Any:
    return math.ceil(round(value * 1000, 3)) if info.by_alias else value


def _check_time_limit(seconds: float) -> float:
    if not 0 < seconds <= MAX_SECONDS:
        raise ValueError("must be more than zero and at most a year")
    return seconds


def _read_megabytes(value: object, info: ValidationInfo) -> object:
    return parse_megabytes(value) if isinstance(value, str) and info.context != _WIRE else value


def _refuse_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    return text


Seconds = Annotated[
    float, BeforeValidator(_read_seconds), PlainSerializer(_write_seconds), WithJsonSchema({"type": "number"})
]
TimeLimit = Annotated[Seconds, AfterValidator(_check_time_limit)]
Megabytes = Annotated[int, BeforeValidator(_read_megabytes)]
OsText = Annotated[str, AfterValidator(_refuse_nul)]  # bound for a path, an argument or the environment
