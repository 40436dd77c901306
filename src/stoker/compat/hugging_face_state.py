"""Which streams of Hugging Face `datasets` have a `state_dict` that loses samples."""

import sys
from typing import Any


def is_hugging_face_stream(dataset: Any) -> bool:
    library = sys.modules.get("datasets.iterable_dataset")
    return library is not None and isinstance(dataset, library.IterableDataset)


def has_shuffle_buffer(dataset: Any) -> bool:
    """The state leaves that buffer out. Such a stream repeats exactly, so it is resumed by replay."""
    if not is_hugging_face_stream(dataset):
        return False
    library, steps = sys.modules["datasets.iterable_dataset"], [dataset._ex_iterable]
    for step in steps:
        if isinstance(step, library.BufferShuffledExamplesIterable):
            return True
        steps += getattr(step, "ex_iterables", None) or filter(None, [getattr(step, "ex_iterable", None)])
    return False
