"""Random generators of every kind: finding those that the user's objects own, and setting their state."""

import logging
import random
import types
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Sampler

from stoker.base.attributes import attributes_of, references

GENERATOR_TYPES = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)

#: The objects behind the functions of `torch`, `random` and `numpy.random`, by those names.
GLOBAL_GENERATORS: dict[str, Any] = {
    "torch": torch.default_generator,
    "random": random.seed.__self__,  # type: ignore[attr-defined]
    "numpy.random": np.random.get_state.__self__,  # type: ignore[attr-defined]
}

_MOST_OBJECTS = 5000
_LOW_WORD = 0xFFFFFFFF
# Plain data, what has no state to set, and what leads away from the samples into the whole program.
_NOT_SEARCHED = (
    *(str, bytes, int, float, type(None), np.generic, np.ndarray, torch.Tensor),
    random.SystemRandom,
    *(type, types.ModuleType, logging.Logger, DataLoader, Sampler),
)


def get_state(generator: Any) -> Any:
    """A generator's state, in its own library's form."""
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.bit_generator.state


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator | np.random.RandomState):
        generator.set_state(state)
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.bit_generator.state = state


def fingerprint(generator: Any) -> Any:
    """A hashable value that changes with each draw, and is equal for generators that will draw alike."""
    return _frozen(get_state(generator))


def _frozen(state: Any) -> Any:
    if isinstance(state, dict):
        return tuple(map(_frozen, state.values()))
    return np.asarray(state).tobytes() if isinstance(state, np.ndarray | torch.Tensor) else state


def seed_generator(generator: Any, seed: int) -> None:
    """Seed in place, since other objects may hold the same generator. Checkpoints rely on the draws."""
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, random.Random):
        generator.seed(seed)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif (algorithm := get_state(generator)["bit_generator"]) == "MT19937":
        generator.seed([seed >> 32, seed & _LOW_WORD])
    else:
        generator.set_state(getattr(np.random, algorithm)(seed).state)


class Search:
    """The generators that some objects own, which no seeding of the global ones reaches.

    `enter(path, value)` is asked about each object on the way, and may keep the search out of it.
    """

    def __init__(self, owners: Mapping[str, Any], enter: Callable[[str, Any], bool] | None = None) -> None:
        #: Each generator, by the shortest expression that reaches it.
        self.generators: dict[str, Any] = {}
        self._namespaces: list[dict[str, Any]] = []
        seen = {id(generator): generator for generator in GLOBAL_GENERATORS.values()}
        queue = deque(owners.items())
        while queue and len(seen) < _MOST_OBJECTS:
            path, value = queue.popleft()
            if id(value) in seen or issubclass(type(value), _NOT_SEARCHED):
                continue
            if enter is not None and not enter(path, value):
                continue
            seen[id(value)] = value
            if issubclass(type(value), GENERATOR_TYPES):
                self.generators[path] = value
                continue
            queue.extend(references(path, value))
            if attributes := attributes_of(value):
                self._namespaces.append(attributes)
        self._size = sum(map(len, self._namespaces))
        spaces = self._namespaces
        self._unset = [(space, key) for space in spaces for key in list(space) if space.get(key) is None]

    def is_outdated(self) -> bool:
        """Whether an attribute has been added or given a value since, as a lazily made generator would be.

        This takes microseconds, where searching again may take milliseconds.
        """
        for namespace, key in self._unset:
            if namespace.get(key) is not None:
                return True
        return sum(map(len, self._namespaces)) != self._size
