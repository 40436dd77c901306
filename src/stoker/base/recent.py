"""The newest few results of a costly function, for objects that threads share and that are pickled."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """Drops the oldest result beyond `capacity`. A copy starts empty."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._results: OrderedDict[K, V] = OrderedDict()

    def get(self, key: K, make: Callable[[K], V]) -> V:
        result = self._results.get(key)
        if result is None:
            result = self._results[key] = make(key)
            if len(self._results) > self._capacity:
                self._results.popitem(last=False)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, (self._capacity,)
