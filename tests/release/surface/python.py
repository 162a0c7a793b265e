"""The public names of the Python modules, with their members and signatures."""

import ast
import dataclasses
import importlib
import inspect
import textwrap
import types
import typing

MODULES = ("odsbus", "odsbus.testing", "odsbus.derive", "odsbus.link", "odsbus.relay")
# With events and errors, these are the classes that a program may construct.
_CONSTRUCTED = ("IdlValue", "Rules", "Relay")
_PROTOCOLS = (
    *("__enter__", "__exit__", "__iter__", "__next__"),
    *("__aenter__", "__aexit__", "__aiter__", "__anext__", "__await__"),
)


def describe(site):
    entries = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            entries |= describe_value(f"{module.__name__}.{name}", getattr(module, name))
    # On the class it is a property. Only a connected bus shows its signature.
    bus = site.daemon("python", discovery_s=0).start().connect()
    return entries | {"odsbus.Bus.publish": _function(bus.publish)}


def describe_value(name, value):
    if isinstance(value, type):
        members = {f"{name}.{member}": entry for member, entry in _members(value).items()}
        return {name: _class(value), **members}
    if typing.get_origin(value) in (types.UnionType, typing.Union):
        return {name: {"members": sorted(one.__name__ for one in typing.get_args(value))}}
    return {name: _function(value) if callable(value) else {}}


def _class(cls):
    entry = {}
    if is_error := issubclass(cls, Exception):
        entry["bases"] = [base.__name__ for base in cls.__mro__[1:-2]]
    if fields := getattr(cls, "__match_args__", None):
        entry["fields"] = list(fields)
    if is_event := isinstance(getattr(cls, "kind", None), str):
        entry["kind"] = cls.kind
    if is_event or cls.__name__ in _CONSTRUCTED or (is_error and inspect.isfunction(cls.__init__)):
        entry["parameters"] = _parameters(cls)
    return entry


def _members(cls):
    """An attribute has no facts, so it may become a property."""
    own = [base for base in cls.__mro__ if base.__module__ not in ("builtins", "typing")]
    names = {name for base in own for name in (*vars(base), *_assigned(base))}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    members = {name: {} for name in names if name in _PROTOCOLS or not name.startswith("_")}
    for name in members.keys() - _PROTOCOLS:
        if callable(method := getattr(cls, name, None)) and inspect.isroutine(method):
            members[name] = _function(method)
    return members


def _assigned(cls):
    """The attributes that its methods set on `self`."""
    for method in map(inspect.unwrap, filter(inspect.isfunction, vars(cls).values())):
        if method.__code__.co_filename.endswith(".py"):  # A dataclass's methods have no source.
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method)))):
                match node:
                    case ast.Attribute(ast.Name("self"), name, ast.Store()):
                        yield name


def _function(function):
    return {"async": inspect.iscoroutinefunction(function), "parameters": _parameters(function)}


def _parameters(function):
    parameters = []
    for one in inspect.signature(function).parameters.values():
        kind = one.kind.name.lower()
        name = {"var_positional": "*", "var_keyword": "**"}.get(kind, one.name)
        if name != "self":
            parameters.append([name, kind, *_default(one)])
    return parameters


def _default(parameter):
    if parameter.default is parameter.empty:
        return []
    text = repr(parameter.default)
    return ["..." if text.startswith("<") else text]  # A marker, which no caller can name.
