"""Random numbers as a function of one key (splitmix64), for one sample or for a batch at once."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from stoker.base.context import draw_keys

_MASK = 2**64 - 1


class Rng:
    """The numbers that one key stands for."""

    __slots__ = ("_state",)

    def __init__(self, key: int) -> None:
        self._state: Any = int(key)

    def bits(self) -> Any:
        """The next 64 bits."""
        self._state = z = (self._state + 0x9E3779B97F4A7C15) & _MASK
        z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
        z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & _MASK
        return z ^ (z >> 31)

    def random(self) -> Any:
        """A float in [0, 1)."""
        return (self.bits() >> 11) * 2.0**-53

    def uniform(self, low: float, high: float) -> Any:
        return low + (high - low) * self.random()

    def below(self, limit: int) -> Any:
        """An integer in [0, limit)."""
        return int(self.random() * limit)

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def permutation(self, count: int) -> list[int]:
        return sorted(range(count), key=lambda _: self.bits())


class BatchRng(Rng):
    """An `Rng` for each key: `bits`, `random`, `uniform` and `below` give arrays of the same numbers."""

    __slots__ = ()

    def __init__(self, keys: npt.NDArray[np.int64]) -> None:
        self._state = keys.astype(np.uint64)

    def below(self, limit: Any) -> Any:
        return (self.random() * limit).astype(np.int64)


def fresh_rng() -> Rng:
    """Take the one key that a call of a random transform is due."""
    return Rng(draw_keys(1).item())
