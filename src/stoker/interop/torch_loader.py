"""Reading a loader that another library has built with torch's class."""

from typing import Any

import torch.utils.data

_SAME = (
    "num_workers",
    "collate_fn",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "generator",
    "prefetch_factor",
    "persistent_workers",
    "in_order",
)


def arguments_of(loader: Any) -> dict[str, Any]:
    """What `stoker.DataLoader` needs, besides the dataset, to give the same batches."""
    arguments = {name: getattr(loader, name) for name in _SAME}
    if loader.batch_size is None and loader.batch_sampler is not None:
        return arguments | {"batch_sampler": loader.batch_sampler}
    arguments |= {"batch_size": loader.batch_size, "drop_last": loader.drop_last}
    if isinstance(loader.dataset, torch.utils.data.IterableDataset):
        return arguments
    sampler = loader.sampler
    is_shuffle = type(sampler) is torch.utils.data.RandomSampler and not sampler.replacement
    if is_shuffle and len(sampler) == len(sampler.data_source) == len(loader.dataset):
        return arguments | {"shuffle": True}  # Which lets a dataset bring its own order.
    return arguments | {"sampler": sampler}
