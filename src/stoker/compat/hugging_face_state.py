"""Which streams of Hugging Face `datasets` have a `state_dict` that loses samples."""

import sys
from typing import Any


def has_shuffle_buffer(dataset: Any) -> bool:
    """The state leaves that buffer out. Such a stream repeats exactly, so it is resumed by replay."""
    library = sys.modules.get("datasets.iterable_dataset")
    if library is None or not isinstance(dataset, library.IterableDataset):
        return False
    steps = [dataset._ex_iterable]
    for step in steps:
        if isinstance(step, library.BufferShuffledExamplesIterable):
            return True
        steps += getattr(step, "ex_iterables", None) or filter(None, [getattr(step, "ex_iterable", None)])
    return False
