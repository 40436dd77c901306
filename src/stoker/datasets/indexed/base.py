"""What the indexed datasets share."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch.utils.data import Dataset

from stoker.base.context import current
from stoker.containers import ConcatDataset
from stoker.datasets.indexed.identity import Identity
from stoker.fastpaths.layouts import Layout
from stoker.fastpaths.recognise import Kind, register
from stoker.samplers.computed import ComputedSampler
from stoker.samplers.orders import Blocks, Order, order_for


class Turn(NamedTuple):
    """Which epoch of which run is being read. A mixture holds other samples in each."""

    epoch: int
    seed: int


_turn: ContextVar[Turn | None] = ContextVar("turn", default=None)


@contextmanager
def reading(turn: Turn) -> Iterator[None]:
    """For a dataset that goes through the ones inside it at a pace of its own."""
    token = _turn.set(turn)
    try:
        yield
    finally:
        _turn.reset(token)


class IndexedDataset(Dataset[Any], ABC):
    """A dataset that brings its own shuffled order."""

    _size: int
    _epoch = 0
    #: Whether an index stands for another sample in each epoch.
    _varies = False

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: Any) -> Any:
        number = operator.index(index)
        if not -self._size <= number < self._size:
            raise IndexError(f"Index {number} is outside the {self._size} samples.")
        return self._sample(number % self._size)

    def __add__(self, other: Dataset[Any]) -> ConcatDataset[Any]:
        return ConcatDataset([self, other])

    def sampler(self, generator: torch.Generator | None = None) -> ComputedSampler:
        """The order of `shuffle=True`, for torch's loader or for a wrapper of your own."""
        return ComputedSampler(self, self._order(), generator)

    def set_epoch(self, epoch: int) -> None:
        """Choose a mixture's epoch outside Stoker's loader, which passes on its own."""
        if operator.index(epoch) < 0:
            raise ValueError(f"epoch cannot be negative, as {epoch} is.")
        self._epoch = int(epoch)

    def _turn(self) -> Turn:
        context = current.context
        return _turn.get() or Turn(self._epoch if context.epoch is None else context.epoch, context.seed or 0)

    def _order(self) -> Order:
        return order_for(self._size, self._blocks())

    def _blocks(self) -> Blocks | None:
        """None if one order of reading costs as much as another."""
        return None

    def _identity(self) -> Identity | None:
        """None if nothing tells whether a later run has the same samples."""
        return None

    @abstractmethod
    def _sample(self, index: int) -> Any: ...

    @abstractmethod
    def _layout(self) -> Layout: ...

    @abstractmethod
    def _path(self, index: int) -> str | None:
        """Where a sample comes from, for messages."""


def _path(dataset: IndexedDataset, index: int) -> str | None:
    if dataset._varies and _turn.get() is None and current.context.epoch is None:
        return None  # The trainer asks, of a slow sample or a dead worker's, and does not say the epoch.
    return dataset._path(index % dataset._size)


register(f"{__name__}.IndexedDataset", Kind(lambda dataset: dataset._layout(), _path))
