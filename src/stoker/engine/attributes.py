"""Finding things inside the user's objects, to name them in a message."""

import itertools
import random
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

from stoker.engine.seeding import GENERATOR_TYPES

# Datasets hold lists of millions. What we look for is configuration, which is near the top.
_MOST_ITEMS = 32
_MOST_OBJECTS = 1000


def parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The attributes or first items of an object, each with the expression that reaches it."""
    # By the built-in types' own methods: a dataset may be a list whose `__getitem__` loads a sample.
    kind = type(value)
    if issubclass(kind, list | tuple | dict):
        builtin: Any = next(base for base in (list, tuple, dict) if issubclass(kind, base))
        items = builtin.items(value) if builtin is dict else enumerate(builtin.__iter__(value))
        yield from ((f"{name}[{key!r}]", item) for key, item in itertools.islice(items, _MOST_ITEMS))
    if kind.__dictoffset__ and not issubclass(kind, type | types.ModuleType):
        yield from ((f"{name}.{key}", item) for key, item in list(vars(value).items()))


def owned_generators(name: str, owner: Any) -> dict[str, Any]:
    """The random generators that an object holds, which no seeding of the global ones reaches."""
    found, seen, queue = {}, {id(owner)}, deque([(name, owner)])
    while queue and len(seen) < _MOST_OBJECTS:
        for path, value in parts(*queue.popleft()):
            if id(value) in seen or issubclass(type(value), str | int | float | random.SystemRandom):
                continue
            seen.add(id(value))
            if issubclass(type(value), GENERATOR_TYPES):
                found[path] = value
            else:
                queue.append((path, value))
    return found
