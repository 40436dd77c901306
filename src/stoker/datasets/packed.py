"""Long lists of paths in a few large objects.

Reading a Python object writes its reference count, so a forked worker ends up with its own copy of every
string and tuple that it reads. These sequences make each item when it is asked for.
"""

import itertools
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, MutableSequence, Sequence
from typing import Any

import numpy as np

_CHUNK = 4096


class _ListLike(Sequence[Any]):
    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | _ListLike):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __add__(self, other: Iterable[Any]) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: Iterable[Any]) -> list[Any]:
        return [*other, *self]

    def __mul__(self, times: int) -> list[Any]:
        return list(self) * times

    __rmul__ = __mul__

    def copy(self) -> list[Any]:
        return list(self)

    def __repr__(self) -> str:
        return repr(list(self))


class Paths(_ListLike):
    """A sequence of paths that cannot be changed."""

    def __init__(self, paths: Iterable[str], prefix: str = "") -> None:
        """`prefix` goes before each of `paths`."""
        self._prefix = prefix
        self._text = bytearray()
        self._starts = array("q", [0])
        paths = iter(paths)
        while chunk := list(itertools.islice(paths, _CHUNK)):
            text = os.fsencode("\0".join(chunk) + "\0")
            ends = np.flatnonzero(np.frombuffer(text, np.uint8) == 0) + (len(self._text) + 1)
            if len(ends) != len(chunk):
                culprit = next(path for path in chunk if "\0" in path)
                raise ValueError(f"{culprit!r} is no path: it holds a null character.")
            self._starts.frombytes(ends.astype(np.int64).tobytes())
            self._text += text

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: Any) -> Any:
        try:
            place = range(len(self))[index]
        except IndexError:
            raise IndexError(f"Index {index} is outside the {len(self)} samples.") from None
        if isinstance(place, range):
            return [self[inner] for inner in place]
        text = self._text[self._starts[place] : self._starts[place + 1] - 1]
        return self._prefix + os.fsdecode(bytes(text))

    def __iter__(self) -> Iterator[str]:
        for first in range(0, len(self), _CHUNK):
            text = self._text[self._starts[first] : self._starts[min(first + _CHUNK, len(self))] - 1]
            yield from [self._prefix + path for path in os.fsdecode(bytes(text)).split("\0")]


class Samples(_ListLike, MutableSequence[Any]):
    """(path, label) pairs that behave as a list. The first change unpacks them into one."""

    def __init__(self, paths: Paths, labels: list[Any]) -> None:
        self._paths = paths
        self._labels = labels  # A few objects, each listed many times.
        self._list: list[Any] | None = None

    def labels(self) -> list[Any]:
        return self._labels.copy() if self._list is None else [sample[1] for sample in self._list]

    def __len__(self) -> int:
        return len(self._labels if self._list is None else self._list)

    def __getitem__(self, index: Any) -> Any:
        if self._list is not None:
            return self._list[index]
        if isinstance(index, slice):
            return list(zip(self._paths[index], self._labels[index], strict=True))
        return self._paths[index], self._labels[index]

    def __iter__(self) -> Iterator[Any]:
        return zip(self._paths, self._labels, strict=True) if self._list is None else iter(self._list)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._unpacked()[index] = value

    def __delitem__(self, index: Any) -> None:
        del self._unpacked()[index]

    def insert(self, index: int, value: Any) -> None:
        self._unpacked().insert(index, value)

    def sort(self, *, key: Callable[[Any], Any] | None = None, reverse: bool = False) -> None:
        self._unpacked().sort(key=key, reverse=reverse)

    def __copy__(self) -> list[Any]:
        return self.copy()

    def _unpacked(self) -> list[Any]:
        if self._list is None:
            self._list = list(self)
        return self._list
