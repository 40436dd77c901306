"""The streams of Hugging Face `datasets`, which split over workers by themselves but not over ranks."""

import sys
from typing import Any


def for_one_pass(dataset: Any, rank: int, world_size: int, resuming: bool) -> Any:
    """What a worker reads in place of such a stream. Any other dataset is returned as it is."""
    library = sys.modules.get("datasets.iterable_dataset")
    if library is None or not isinstance(dataset, library.IterableDataset):
        return dataset
    if world_size > 1 and dataset._distributed is None:
        share = library._split_by_node_iterable_dataset(dataset, rank, world_size)
        share.set_epoch(dataset.epoch)
        return share
    if not resuming:
        return dataset
    # A stream keeps a loaded state, and would start from it again in every later epoch.
    clone = object.__new__(type(dataset))
    vars(clone).update(vars(dataset))  # `copy.copy` would give both the very same `__dict__`.
    return clone
