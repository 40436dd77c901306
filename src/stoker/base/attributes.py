"""Looking inside the user's objects, without running any of their code."""

import contextlib
import functools
import itertools
import site
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

#: An object, and the expression that reaches it.
Part = tuple[str, Any]

# A list of samples may hold millions and is alike throughout. In one of transforms or datasets, each counts.
_MOST_SAMPLES = 32
_MOST_STEPS = 1000
_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    str(Path(__file__).parents[1]),
    "<frozen",
)


def attributes_of(value: Any) -> dict[str, Any]:
    """The object's own `__dict__`, or an empty one."""
    kind = type(value)
    return vars(value) if kind.__dictoffset__ and not issubclass(kind, type | types.ModuleType) else {}


def parts(name: str, value: Any) -> Iterator[Part]:
    """What an object stores: its first items, its attributes and its slots."""
    yield from _items(name, value)
    yield from ((f"{name}.{key}", item) for key, item in list(attributes_of(value).items()))
    for key, slot in _slots(type(value)):
        with contextlib.suppress(AttributeError):  # The slot is empty.
            yield f"{name}.{key}", slot.__get__(value)


def references(name: str, value: Any) -> Iterator[Part]:
    """The parts of an object, and what else its code can reach when it runs."""
    yield from parts(name, value)
    kind = type(value)
    if issubclass(kind, functools.partial):
        yield from ((f"{name}.{key}", getattr(value, key)) for key in ("func", "args", "keywords"))
    elif kind in (types.MethodType, types.BuiltinMethodType):
        yield f"{name}.__self__", value.__self__
    elif kind is types.FunctionType:
        yield from _variables(name, value)
    else:
        yield from ((f"{name}.{key}", item) for key, item in _class_attributes(kind))


def _items(name: str, value: Any) -> Iterator[Part]:
    # By the built-in types' own methods: a dataset may be a list whose `__getitem__` loads a sample.
    builtin: Any = next((base for base in (list, tuple, dict) if issubclass(type(value), base)), None)
    if builtin is None:
        return
    items = iter(builtin.items(value)) if builtin is dict else enumerate(builtin.__iter__(value))
    first = list(itertools.islice(items, _MOST_SAMPLES))
    if any(callable(item) or issubclass(type(item), Dataset) for _, item in first):
        first += itertools.islice(items, _MOST_STEPS)
    for place, (key, item) in enumerate(first):
        # The text of another kind of key may hold an address, which differs from run to run.
        yield (f"{name}[{key!r}]" if type(key) in (str, int) else f"[*{name}.values()][{place}]"), item


def _slots(kind: type) -> list[Part]:
    members = (item for base in kind.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
    return [(key, member) for key, member in members if type(member) is types.MemberDescriptorType]


def _is_users(function: Any) -> bool:
    return type(function) is types.FunctionType and not function.__code__.co_filename.startswith(_LIBRARIES)


def _class_attributes(kind: type) -> list[Part]:
    """What the user's own classes define, methods included."""
    own = (base for base in kind.__mro__ if any(map(_is_users, vars(base).values())))
    return [item for base in own for item in vars(base).items() if item[0] != "__init__"]


def _variables(name: str, function: types.FunctionType) -> Iterator[Part]:
    """A function's defaults and closure and, unless it is a library's, the globals that it names."""
    yield f"{name}.__defaults__", function.__defaults__
    yield f"{name}.__kwdefaults__", function.__kwdefaults__
    for key, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            yield f"{name}.<{key}>", cell.cell_contents
    if _is_users(function):
        known = function.__globals__
        yield from ((f"{name}.<{key}>", known[key]) for key in _names(function.__code__) if key in known)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):  # A comprehension or an inner function.
            yield from _names(constant)
