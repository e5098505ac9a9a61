"""What Python modules export, as a surface. See surface_rules.py.

It reads the live objects, which alone show lazy exports, wrapped methods, generated constructors and what an alias
stands for. It writes each type itself, since `repr` differs between Python's versions.
"""

import ast
import dataclasses
import enum
import functools
import inspect
import sys
import textwrap
import types
import typing
from collections.abc import Callable

from pydantic import BaseModel

from pinfold.contract.events import Event, SessionEvent
from pinfold.runtime import AgentEvent

_SPECIAL_METHODS = {
    f"__{name}__"
    for name in "enter exit aenter aexit iter next aiter anext await call len getitem contains add or bool".split()  # noqa: SIM905
}
_WRAPPERS = (typing.Annotated, typing.ClassVar, typing.Final, typing.Required, typing.NotRequired)
_Parameter = inspect.Parameter


def of_modules(modules, results=()):
    """`results` are classes that users are handed although no annotation says so."""
    reader = _Reader(modules, results)
    while True:  # a class may turn out to be a result only after it was described
        known = len(reader.classes), len(reader.results)
        surface = reader.read()
        if known == (len(reader.classes), len(reader.results)):
            return surface


class _Reader:
    def __init__(self, modules, results):
        self._package = modules[0].__name__.partition(".")[0]
        self._exports = {f"{each.__name__} {name}": getattr(each, name) for each in modules for name in each.__all__}
        self._exported = {value for value in self._exports.values() if isinstance(value, type)}
        self.results = set(results)
        self.classes = self._exported | self.results

    def read(self):
        self._surface = {}
        for subject, value in sorted(self._exports.items()):
            if isinstance(value, type):
                self._surface[subject] = {"is": self._name(value)}
            elif inspect.isfunction(value):
                self._function(subject, value, "function")
            elif typing.get_origin(value):
                self._surface[subject] = {"accepts": self._union(value, {}, is_given=False)}
            else:
                self._surface[subject] = {"gives": [self._name(type(value))]}
        for cls in sorted(self.classes, key=self._name):
            assert self._name(cls) not in self._surface, f"two public classes are named {self._name(cls)}"
            self._class(self._name(cls), cls)
        return self._surface

    def _class(self, subject, cls):
        public = [base for base in cls.__mro__[1:] if base in self._exported or not self._is_ours(base)]
        bases = sorted({self._name(base) for base in public} - {"object", "Generic", "Protocol", "ABC"})
        self._surface[subject] = {"bases": bases} if bases else {}
        generics = (base for owner in cls.__mro__ for base in vars(owner).get("__orig_bases__", ()))
        arguments = (typing.get_origin(each) or each for base in generics for each in typing.get_args(base))
        arguments = (each for each in arguments if isinstance(each, type))
        if over := [name for each in arguments for name in self._union(each, {}, is_given=True)]:
            self._surface[subject]["over"] = over  # what the type variables of its inherited members stand for
        if typing.is_typeddict(cls):
            self._keys(subject, cls)
            return
        is_protocol = typing.Protocol in cls.__bases__
        if issubclass(cls, enum.Enum):
            self._surface |= {f"{subject} {member.name}": {"value": _shown(member.value)} for member in cls}
            return
        if cls in self._exported and not is_protocol:
            self._constructor(f"{subject} __init__", cls)
        # A field of a record that users only hand in may come to take more; its constructor has its type.
        is_read = not _fields(cls) or not self.results.isdisjoint(cls.__mro__)
        for name, (value, hint, scope) in sorted(self._members(cls).items()):
            is_abstract = cls in self._exported and name in getattr(cls, "__abstractmethods__", ())
            self._member(f"{subject} {name}", value, hint if is_read else None, scope, is_protocol or is_abstract)

    def _members(self, cls):
        """Each one's value on the class, its annotation, and the names that this may use."""
        found = {}
        for owner in filter(self._is_ours, reversed(cls.__mro__)):
            hints, values = _assigned(owner) | inspect.get_annotations(owner), vars(owner)
            for name in {*hints, *values}:
                earlier = found.get(name, (None, None, None))
                hint = (hints[name], _scope(owner.__module__)) if hints.get(name) else earlier[1:]
                found[name] = (None if name in _fields(cls) else values.get(name, earlier[0]), *hint)
        machinery = {*dir(BaseModel)} - {*_fields(cls)} if issubclass(cls, BaseModel) else set()
        return {
            name: member
            for name, member in found.items()
            if (name in _SPECIAL_METHODS or not name.startswith("_")) and name not in machinery
        }

    def _member(self, subject, value, hint, scope, is_implemented):
        if isinstance(value, staticmethod | classmethod):
            bound = isinstance(value, classmethod)
            self._function(subject, value.__func__, "class method", bound=bound, is_implemented=is_implemented)
        elif inspect.isfunction(value):
            self._function(subject, value, "method", bound=True, is_implemented=is_implemented)
        else:
            if isinstance(value, property | functools.cached_property):
                getter = inspect.unwrap(value.fget if isinstance(value, property) else value.func)
                hint, scope = inspect.get_annotations(getter).get("return"), _scope(getter.__module__)
            aspects = self._surface[subject] = {"kind": "attribute"}
            if hint:
                aspects |= self._typed("gives", hint, scope, is_implemented)
            if isinstance(value, str | int):
                aspects["value"] = _shown(value)
        if is_implemented:
            self._surface[subject]["implemented"] = True

    def _constructor(self, subject, cls):
        self._surface[subject] = {}
        if issubclass(cls, BaseModel):
            parameters = [
                _Parameter(name, _Parameter.KEYWORD_ONLY, default=_default(field), annotation=field.annotation)
                for name, field in cls.model_fields.items()
            ]
            self._parameters(subject, parameters, _scope(cls.__module__))
        elif not inspect.isfunction(cls.__init__) or not self._is_ours(cls.__init__):
            self._surface |= {f"{subject} *": {}} if issubclass(cls, BaseException) else {}
        elif cls.__init__.__code__.co_filename == "<string>":  # made by `dataclass`
            members, parameters = self._members(cls), []
            for each in list(inspect.signature(cls.__init__).parameters.values())[1:]:
                if each.name in members:
                    hint, default = _resolved(*members[each.name][1:]), _default(cls.__dataclass_fields__[each.name])
                    parameters.append(each.replace(annotation=hint, default=default))
            self._parameters(subject, parameters, _scope(cls.__module__))
        else:
            parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
            self._parameters(subject, parameters, _scope(cls.__init__.__module__))

    def _function(self, subject, function, kind, *, bound=False, is_implemented=False):
        signature, scope = inspect.signature(function), _scope(inspect.unwrap(function).__module__)
        self._surface[subject] = {
            "kind": f"async {kind}" if inspect.iscoroutinefunction(function) else kind,
            **self._typed("gives", signature.return_annotation, scope, is_implemented),
        }
        self._parameters(subject, list(signature.parameters.values())[bound:], scope, is_implemented)

    def _parameters(self, subject, parameters, scope, is_implemented=False):
        for position, each in enumerate(parameters):
            hint = _resolved(each.annotation, scope)
            if each.kind is _Parameter.VAR_KEYWORD and typing.get_origin(hint) is typing.Unpack:
                (keys,) = typing.get_args(hint)
                self._keys(subject, typing.get_origin(keys) or keys, is_implemented)
                continue
            unnamed = {_Parameter.VAR_POSITIONAL: "*", _Parameter.VAR_KEYWORD: "**"}
            name = f"#{position}" if each.kind is _Parameter.POSITIONAL_ONLY else unnamed.get(each.kind, each.name)
            if name.startswith("_"):
                continue
            aspects = self._surface[f"{subject} {name}"] = self._typed("accepts", hint, scope, is_implemented)
            if each.kind <= _Parameter.VAR_POSITIONAL:
                aspects["position"] = position
            if each.default is not _Parameter.empty:
                aspects["default"] = _shown(each.default)
            elif each.kind not in unnamed:
                aspects["required"] = True
            if is_implemented:  # we may pass even an optional one
                aspects["implemented"] = True

    def _keys(self, subject, typed_dict, is_implemented=False):
        for name, hint in sorted(inspect.get_annotations(typed_dict).items()):
            if not name.startswith("_"):
                scope = _scope(getattr(hint, "__forward_module__", None) or typed_dict.__module__)
                aspects = self._surface[f"{subject} {name}"] = self._typed("accepts", hint, scope, is_implemented)
                aspects |= {"required": True} if name in typed_dict.__required_keys__ else {}

    def _typed(self, aspect, hint, scope, is_implemented):
        """Users both call and write what they implement, so its types may neither widen nor narrow."""
        union = self._union(hint, scope, is_given=aspect == "gives" or is_implemented)
        return {"type" if is_implemented else aspect: union}

    def _union(self, hint, scope, *, is_given, within=()):
        """Its alternatives, as text. `is_given` means that users get such a value from us."""

        def text(inner, is_given=is_given):
            return " | ".join(self._union(inner, scope, is_given=is_given, within=within))

        if (quoted := getattr(hint, "__forward_arg__", hint)) in within:  # an alias that holds itself
            return [quoted]
        if isinstance(quoted, str):
            return self._union(_resolved(quoted, scope), scope, is_given=is_given, within=(*within, quoted))
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if hint in (SessionEvent, AgentEvent):
            arguments = (Event,)  # there may come to be more kinds
        if origin in (typing.Union, types.UnionType, *_WRAPPERS):
            members = arguments[:1] if origin in _WRAPPERS else arguments
            return sorted(
                {one for each in members for one in self._union(each, scope, is_given=is_given, within=within)}
            )
        if origin is typing.Literal:
            return sorted(map(repr, arguments))
        if origin is Callable and arguments and isinstance(arguments[0], list):
            taken = ", ".join(text(each, not is_given) for each in arguments[0])
            return [f"Callable[[{taken}], {text(arguments[1])}]"]
        if origin not in (None, type) and arguments and all(map(_is_any_by_default, arguments)):
            return self._union(origin, scope, is_given=is_given, within=within)  # it means what the bare class did
        if origin and arguments:
            return [f"{text(origin)}[{', '.join(map(text, arguments))}]"]
        if hint in (typing.Any, object, _Parameter.empty) or _is_any_by_default(hint):
            return ["any"]
        if hint in (None, types.NoneType, ...):
            return ["..." if hint is ... else "None"]
        if isinstance(hint, type) and self._is_ours(hint):
            self._meet(hint, is_given)
        return [self._name(origin or hint)]

    def _meet(self, cls, is_given):
        """Users cannot make an instance of a class that is not exported, unless its shape is all that counts."""
        if is_given:
            self.results.add(cls)
        if is_given or typing.Protocol in cls.__bases__ or typing.is_typeddict(cls):
            self.classes.add(cls)

    def _name(self, named):
        """Ours have their folder before them, so that a class may move between its files, or be exported later."""
        if isinstance(named, type) and self._is_ours(named):
            return ".".join([*named.__module__.split(".")[1:2], named.__qualname__])
        return getattr(named, "__name__", None) or repr(named)

    def _is_ours(self, named):
        return named.__module__.partition(".")[0] == self._package


def _is_any_by_default(hint):
    return getattr(hint, "__default__", None) is typing.Any


def _fields(cls):
    if issubclass(cls, BaseModel):
        return cls.model_fields.keys()
    return {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else ()


def _default(field):
    """Of a dataclass's field or a model's."""
    if callable(factory := field.default_factory):
        return factory() if factory in (list, dict, set, tuple) else factory
    is_required = field.default is dataclasses.MISSING if isinstance(field, dataclasses.Field) else field.is_required()
    return _Parameter.empty if is_required else field.default


def _shown(value):
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, list | tuple | set | frozenset):
        return f"[{', '.join(map(_shown, value if isinstance(value, list | tuple) else sorted(value)))}]"
    if isinstance(value, dict | types.MappingProxyType):
        return "{" + ", ".join(f"{key!r}: {_shown(each)}" for key, each in value.items()) + "}"
    if value is None or isinstance(value, str | bytes | int | float):
        return repr(value)
    if isinstance(value, type):
        return value.__name__
    if fields := _fields(type(value)):
        return (
            f"{type(value).__name__}({', '.join(f'{name}={_shown(getattr(value, name))}' for name in sorted(fields))})"
        )
    return "<function>" if callable(value) else f"<{type(value).__name__}>"


def _resolved(hint, scope):
    if not isinstance(hint, str):
        return hint
    try:
        return eval(hint, scope)
    except NameError:  # no sooner, since what a module imports for type checkers alone may be a slow SDK
        scope = dict(scope)
        for node in ast.parse(inspect.getsource(sys.modules[scope["__name__"]])).body:
            if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
                exec(compile(ast.Module(node.body, []), scope["__name__"], "exec"), scope)
        return eval(hint, scope)


def _scope(module_name):
    return vars(sys.modules[module_name])


@functools.cache
def _assigned(cls):
    """The attributes that its constructor sets, each with its annotation, or that of the parameter that it is given."""
    found = {}
    for function in (vars(cls).get(name) for name in ("__init__", "__post_init__")):
        if inspect.isfunction(function) and inspect.getsourcefile(function) == inspect.getsourcefile(cls):
            hints = inspect.get_annotations(function)
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
                match node:
                    case ast.AnnAssign(target=ast.Attribute(value=ast.Name(id="self"), attr=name)):
                        found[name] = ast.unparse(node.annotation)
                    case ast.Assign(targets=[ast.Attribute(value=ast.Name(id="self"), attr=name)], value=ast.Name()):
                        found.setdefault(name, hints.get(node.value.id))
                    case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                        found.setdefault(name, None)
    return found
