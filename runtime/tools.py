"""Tools, and the decorator that makes one from a function."""

import inspect
import re
from collections.abc import Callable, Hashable, Iterable
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from types import MethodType, NoneType, UnionType
from typing import (
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypedDict,
    TypeGuard,
    TypeVar,
    Union,
    Unpack,
    get_args,
    get_origin,
    overload,
)

from pydantic import PydanticUserError

from pinfold.contract.events import ToolKind
from pinfold.contract.model import suggest
from pinfold.runtime.context import RunContext
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.schemas import Parser, json_parser, open_parameters, signature_schema

__all__ = ["Tool", "tool"]

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
S = TypeVar("S")

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what every vendor takes
_READING_KINDS = ("read", "search", "fetch")


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    input_schema: dict[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})
    _: KW_ONLY
    execute: Callable[..., Any] | None = None
    """Gets the arguments as keywords. Async, or blocking and then run on a thread. None: the run's executor has it."""
    kind: ToolKind = "other"
    read_only: bool | None = None
    """It changes nothing, so its calls may overlap. None: true for the kinds `read`, `search` and `fetch`."""
    requires_confirmation: bool = False
    init: Callable[[], Any] | None = None
    """Runs before its first use in a run."""
    dispose: Callable[[], Any] | None = None
    """Runs at the end of a run in which it was used."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise ConfigError(f"a tool's name is 1 to 64 ASCII letters, digits, _ and -, not {self.name!r}")
        if not isinstance(self.description, str):
            raise ConfigError(f"{self.name}'s description must be text; give a function as execute=...")
        if self.kind not in get_args(ToolKind):
            raise ConfigError(f"no tool is of the kind {self.kind!r}; {suggest(str(self.kind), get_args(ToolKind))}")
        if not isinstance(self.read_only, bool | None):
            raise ConfigError(f"{self.name}'s read_only is True or False, not {self.read_only!r}")
        for hook in ("execute", "init", "dispose"):
            if (value := getattr(self, hook)) is not None and not callable(value):
                raise ConfigError(f"{self.name}'s {hook} must be a function, not {type(value).__name__}")
        _ = self._parser  # a bad schema fails here, not in a run

    @property
    def _only_reads(self) -> bool:
        return self.kind in _READING_KINDS if self.read_only is None else self.read_only

    @property
    def _identity(self) -> Hashable:
        """Tools with the same one share their `init` and `dispose`."""
        return id(self)

    def _parse_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The keywords for `execute`, or a ValueError that says what is wrong."""
        # The history keeps the original, so the tool gets a copy of whatever it could change.
        copy = {name: value if isinstance(value, str | int) else deepcopy(value) for name, value in arguments.items()}
        keywords: dict[str, Any] = self._parser(copy)
        return keywords

    @cached_property
    def _parser(self) -> Parser:
        return json_parser(self.input_schema, f"{self.name}'s input_schema")


@dataclass(frozen=True, kw_only=True)
class FunctionTool(Tool, Generic[P, R]):
    """Can still be called as the function that it was made from."""

    execute: Callable[P, R]
    _signature_parser: Parser = field(repr=False, compare=False)
    _context_name: str | None = field(default=None, repr=False)
    """The parameter that takes the `RunContext`."""
    _needs_deps: bool = field(default=False, repr=False)
    _needs_instance: bool = field(default=False, repr=False)
    _is_bound: bool = field(default=False, repr=False)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "FunctionTool[Concatenate[S, Q], R]", instance: S, owner: type | None = None
    ) -> "FunctionTool[Q, R]": ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """A method's tool is bound to its object, as are an `init` and a `dispose` that are methods."""
        if instance is None or not self._needs_instance:
            return self
        hooks = {"execute": self.execute, "init": self.init, "dispose": self.dispose}
        bound: dict[str, Any] = {name: MethodType(hook, instance) for name, hook in hooks.items() if _is_method(hook)}
        return replace(self, _needs_instance=False, _is_bound=True, **bound)

    @property
    def _identity(self) -> Hashable:
        return self.execute if self._is_bound else id(self)  # each look-up binds it anew

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.execute(*args, **kwargs)

    @cached_property
    def _parser(self) -> Parser:
        return self._signature_parser


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    kind: ToolKind
    read_only: bool
    requires_confirmation: bool
    init: Callable[[], Any] | Callable[[Any], Any]
    dispose: Callable[[], Any] | Callable[[Any], Any]


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """The signature gives the schema and the docstring the description. Arguments arrive as their annotated types."""
    for unknown in options.keys() - ToolOptions.__optional_keys__:
        raise ConfigError(f"@tool has no option {unknown!r}; {suggest(unknown, ToolOptions.__optional_keys__)}")
    if function is None:
        return lambda decorated: tool(decorated, **options)
    if not callable(function):
        raise ConfigError(f"@tool goes above a function, not {function!r}; give a name as @tool(name=...)")
    name = options.pop("name", getattr(function, "__name__", ""))
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(f"the tool {name} must return its result, not yield it")
    try:
        parameters = open_parameters(function, is_method=_is_method(function))
        context = next(
            (each for each in parameters if RunContext in (each.annotation, get_origin(each.annotation))), None
        )
        schema, parser = signature_schema([each for each in parameters if each is not context])
    except (PydanticUserError, NameError, TypeError, ValueError) as error:
        raise ConfigError(f"the parameters of the tool {name} have no JSON Schema: {error}") from None
    options.setdefault("description", inspect.getdoc(function) or "")
    fields: dict[str, Any] = {**options, "_signature_parser": parser, "_needs_instance": _is_method(function)}
    if context:
        fields |= {"_context_name": context.name, "_needs_deps": _needs_deps(context.annotation)}
    return FunctionTool(name, input_schema=schema, execute=function, **fields)


def _is_method(function: object) -> TypeGuard[Callable[..., Any]]:
    """Whether it was defined in a class, and still waits for its object."""
    if not inspect.isfunction(function):
        return False
    around = function.__qualname__.rpartition(".")[0]
    first = next(iter(inspect.signature(function).parameters), None)
    return bool(around) and not around.endswith("<locals>") and first in ("self", "cls")


def _needs_deps(annotation: object) -> bool:
    """Whether `RunContext[...]` names a type that None does not meet."""
    return any({Any, object, None, NoneType}.isdisjoint([deps, *_members(deps)]) for deps in get_args(annotation))


def _members(annotation: object) -> tuple[object, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else ()


def by_name(tools: Iterable[Tool], *, owner: str | None = None) -> dict[str, Tool]:
    """Of tools with one name the last counts, unless they are one `owner`'s: then that is a mistake."""
    if not isinstance(tools, Iterable):
        raise ConfigError(f"tools must be a list, not {type(tools).__name__}")
    named = {}
    for each in tools:
        if not isinstance(each, Tool):
            raise ConfigError(f"{each!r} is not a tool; put @tool above a function, and * before a list of tools")
        if isinstance(each, FunctionTool) and each._needs_instance:
            raise ConfigError(f"the tool {each.name} is a method; take it from an object, not from the class")
        if owner and each.name in named:
            raise ConfigError(f"{owner} has two tools named {each.name!r}; rename one")
        named[each.name] = each
    return named
