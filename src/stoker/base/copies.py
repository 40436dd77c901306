"""A copy of how a dataset is set up, which later changes to the original do not reach."""

import functools
from typing import Any

from torch.utils.data import Dataset


def copy_setup(dataset: Any) -> Any:
    """Copy datasets, transforms and their lists and dicts. Arrays, caches and files stay shared."""
    copies: dict[int, Any] = {}
    is_setup: Any = functools.cache(_is_setup)
    unfilled: list[tuple[Any, Any]] = []  # No recursion: `+` nests datasets one level each time.

    def copied(value: Any) -> Any:
        kind = type(value)
        if kind is tuple and value and is_setup(type(value[0])):
            return tuple(map(copied, value))
        if id(value) not in copies:
            if kind in (list, dict):
                twin = copies[id(value)] = value.copy()
                # A list of samples may hold millions, and is alike throughout.
                if kind is dict or (value and (callable(value[0]) or is_setup(type(value[0])))):
                    unfilled.append((twin, value))
            elif is_setup(kind):
                twin = copies[id(value)] = object.__new__(kind)
                unfilled.append((vars(twin), vars(value)))
        return copies.get(id(value), value)

    result = copied(dataset)
    while unfilled:
        twin, original = unfilled.pop()
        for key, item in list(original.items() if type(original) is dict else enumerate(original)):
            twin[key] = item if isinstance(item, str | int | float) else copied(item)
    return result


def _is_setup(kind: Any) -> bool:
    """Whether it is a dataset or a transform that is no more than its `__dict__`."""
    bases = [vars(base) for base in kind.__mro__[:-1]]
    is_plain = kind.__dictoffset__ and kind.__new__ is object.__new__
    if not is_plain or any("__del__" in base or base.get("__slots__") for base in bases):
        return False
    return issubclass(kind, Dataset) or any("__call__" in base for base in bases)
