"""Splitting a stream over its readers."""

import itertools
import multiprocessing
import os
import random
from collections.abc import Callable, Iterable, Iterator, Sequence, Set, ValuesView
from typing import Any, TypeVar

import numpy as np
import torch.utils.data

from stoker.base.context import StreamInfo, current, draw_keys
from stoker.base.digest import is_name
from stoker.base.ranks import rank_and_world_size

T = TypeVar("T")


def get_stream_info() -> StreamInfo:
    """Where the calling stream is being read, under Stoker's loader, torch's, or none."""
    context = current.context
    context.asked_place = True
    if context.stream is not None:
        return context.stream
    worker = torch.utils.data.get_worker_info()
    if worker is None:
        return StreamInfo(*rank_and_world_size(), 0, 1)
    if multiprocessing.get_start_method() != "fork" and {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        # Only a fork inherits the process group. Any worker inherits what torchrun has set.
        return StreamInfo(
            int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), worker.id, worker.num_workers
        )
    return StreamInfo(*rank_and_world_size(), worker.id, worker.num_workers)


def shard(items: Iterable[T], shuffle: bool = False) -> Iterator[T]:
    """Yield the share of `items` that belongs to this worker and rank. Call it in a dataset's `__iter__`.

    Every worker must pass the same items in the same order. With `shuffle`, all workers shuffle them alike,
    by the loader's `seed=` and the epoch. That holds all the items in memory.
    """
    info = get_stream_info()
    if shuffle or isinstance(items, Set | dict | ValuesView):
        items = list(items)
    if info.note_items and info.num_readers > 1:
        if type(items) in (list, tuple, np.ndarray, torch.Tensor):
            info.note_items(items)  # type: ignore[arg-type]
        elif not isinstance(items, range):
            items = _noting_the_first(items, info.note_items)
    if not shuffle:
        # Unlike `islice`, this goes on after `items` has raised.
        is_mine = [reader == info.reader for reader in range(info.num_readers)]
        return itertools.compress(items, itertools.cycle(is_mine))
    assert isinstance(items, list)
    share = _shuffled(items, f"{info.seed or 0}/{info.epoch or 0}")[info.reader :: info.num_readers]
    # Other loaders tell no epoch. There each reader keeps its share, and torch's generator varies the order.
    return iter(share if info.epoch is not None else _shuffled(share, int(draw_keys(1)[0])))


def _noting_the_first(items: Iterable[T], note: Callable[[Sequence[Any]], None]) -> Iterator[T]:
    """Every reader passes the first item. Only a name is compared: a sample may be augmented at random."""
    is_first = True

    def noted(item: T) -> T:
        nonlocal is_first
        if is_first:
            is_first = False
            if is_name(item) or (isinstance(item, tuple) and all(map(is_name, item))):
                note([item])
        return item

    return map(noted, items)


def _shuffled(items: list[T], seed: int | str) -> list[T]:
    draw = random.Random(seed).random  # The one method whose numbers Python promises to keep.
    return sorted(items, key=lambda _: draw())
