"""Keeping the states of random generators: for a moment, or as plain data in a checkpoint."""

import base64
import random
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from stoker.base.generators import get_state, set_state
from stoker.compat.generator_memory import (
    numpy_memory,
    numpy_words,
    python_state,
    set_numpy_state,
    set_python_state,
)


class _NumpyState:
    """Asking NumPy for its state takes 35 microseconds. Comparing its memory takes one."""

    def __init__(self) -> None:
        self._latest: tuple[tuple[Any, Any], ...] = ()

    def __call__(self) -> Any:
        now = numpy_memory()
        for memory, state in self._latest:
            if memory == now:
                return state
        state = plain(np.random.get_state(legacy=False))  # NumPy takes a list back far sooner than an array.
        self._latest = ((now, state), *self._latest[:2])
        return state


_numpy_state = _NumpyState()


class GlobalStates:
    """The states of the three global generators at one moment."""

    def __init__(self) -> None:
        self._torch = torch.default_generator.get_state()
        self._python, self._numpy = python_state(), numpy_words() or _numpy_state()

    def restore(self) -> None:
        torch.default_generator.set_state(self._torch)
        set_python_state(self._python)
        set_numpy_state(self._numpy)


_borrowings = 0
# Weak, since Ctrl-C may keep one from reaching its end.
_under_way: "weakref.WeakSet[Borrowing]" = weakref.WeakSet()


class Borrowing:
    """Stoker's own use of the global generators, which `end` leaves as they were."""

    def __init__(self) -> None:
        global _borrowings
        self._before = GlobalStates()
        _under_way.add(self)
        _borrowings += 1

    def end(self) -> None:
        self._before.restore()
        _under_way.discard(self)


def borrowings() -> int | None:
    """How many there have been, or None during one. By this, a thread tells our seeding from the user's."""
    count = _borrowings
    return None if _under_way else count


@contextmanager
def borrowed_globals() -> Iterator[None]:
    """Leave the trainer's generators as they were, whatever the block does to them."""
    borrowing = Borrowing()
    try:
        yield
    finally:
        borrowing.end()


def generator_state(generator: Any) -> Any:
    """The state of a generator of any kind, as plain data."""
    state = get_state(generator)
    if isinstance(generator, torch.Generator):
        return base64.b85encode(zlib.compress(state.numpy().tobytes())).decode()
    return plain(state)


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        state = torch.frombuffer(bytearray(zlib.decompress(base64.b85decode(state))), dtype=torch.uint8)
    elif isinstance(generator, random.Random):
        state = (state[0], tuple(state[1]), state[2])
    set_state(generator, state)


def plain(value: Any) -> Any:
    """Turn NumPy's and torch's numbers into Python's, which a checkpoint can hold."""
    if type(value) is int:
        return value
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | range):
        return [item if type(item) is int else plain(item) for item in value]
    return tuple(map(plain, value)) if isinstance(value, tuple) else value
