"""Dataclasses and plain objects as containers of fields."""

import copy
import dataclasses
from types import SimpleNamespace
from typing import Any, TypeVar

from stoker.collate.fields import is_container, items, rebuild

T = TypeVar("T")

_HOOKS = ("__new__", "__reduce__", "__reduce_ex__", "__getstate__")


def fields_of(value: Any) -> dict[Any, Any]:
    """The items of a container or the attributes of an object. Empty for a leaf."""
    return items(value) if is_container(value) else attributes(value)


def with_fields(like: Any, fields: dict[Any, Any]) -> Any:
    return rebuild(like, fields) if is_container(like) else with_attributes(like, fields)


def attributes(value: Any) -> dict[str, Any]:
    """The fields of an object that is no more than its attributes. Empty for anything else."""
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if hasattr(value, field.name)]
        return {name: getattr(value, name) for name in names} | getattr(value, "__dict__", {})
    if isinstance(value, SimpleNamespace):
        return dict(vars(value))
    # A class that copies itself in a way of its own (an image, a path, an enum) has more to it.
    if callable(value) or any(getattr(kind, hook) is not getattr(object, hook) for hook in _HOOKS):
        return {}
    state: Any = value.__getstate__()
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    return {**(in_dict or {}), **(in_slots or {})}


def with_attributes(like: T, values: dict[str, Any]) -> T:
    """A copy with other values. No `__init__` runs: it may check that it is given one sample."""
    rebuilt = copy.copy(like)
    for name, value in values.items():
        object.__setattr__(rebuilt, name, value)
    return rebuilt
