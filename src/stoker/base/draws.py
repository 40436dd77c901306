"""Noticing that the user's code draws random numbers, which a cache would freeze."""

import random
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

import torch

from stoker.base.context import current
from stoker.base.generators import GLOBAL_GENERATORS, Search, fingerprint

T = TypeVar("T")

# Following a call slows it, so this is about a millisecond's worth.
_MOST_EVENTS = 5000
# NumPy seeds its generators through `getrandbits`.
_SYSTEM_DRAWS = (random.SystemRandom.getrandbits.__code__, random.SystemRandom.random.__code__)


def watch_draws(read: Callable[[], T], dataset: Any = None) -> tuple[T, list[str]]:
    """What `read()` returns, and the names of the generators that were drawn from meanwhile.

    These are the global ones, which other threads may also draw from, the task's, any that `read` makes
    without a seed, and those that `dataset` owns, which take milliseconds to find.
    """
    search = Search({"dataset": dataset})
    generators = GLOBAL_GENERATORS | search.generators
    if current.context.generator is not None:
        generators["the worker's generator"] = current.context.generator
    before = {name: fingerprint(generator) for name, generator in generators.items()}
    with _Unseeded() as unseeded:
        result = read()
    drawn = [name for name, generator in generators.items() if fingerprint(generator) != before[name]]
    if search.is_outdated():
        drawn += [name for name in Search({"dataset": dataset}).generators if name not in generators]
    if unseeded.found:
        drawn.append("a generator without a seed")
    return result, drawn


class _Unseeded:
    """Notices `default_rng()` and its like. Nothing holds such a generator, so only its making shows."""

    def __enter__(self) -> "_Unseeded":
        self.found, self._events, self._modules = False, 0, len(sys.modules)
        self._is_following = sys.getprofile() is None
        if self._is_following:
            sys.setprofile(self._follow)
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_following:
            sys.setprofile(None)
        if len(sys.modules) != self._modules:  # Many libraries make a generator when they are imported.
            self.found = False

    def _follow(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            self.found = function.__name__ == "seed" and type(function.__self__) is torch.Generator
        elif event == "call":
            is_seeding = frame.f_code is random.Random.seed.__code__ and frame.f_locals["a"] is None
            self.found = is_seeding or any(frame.f_code is code for code in _SYSTEM_DRAWS)
        self._events += 1
        if self.found or self._events == _MOST_EVENTS:
            sys.setprofile(None)
