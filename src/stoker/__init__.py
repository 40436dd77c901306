"""The data pipeline for PyTorch. Import from here what you took from `torch.utils.data` and torchvision."""

import importlib
import importlib.util
from typing import TYPE_CHECKING

from stoker import aliases  # noqa: F401 - for pickles of earlier releases
from stoker._version import __version__ as __version__

if TYPE_CHECKING:
    from torch.utils.data import Dataset, IterableDataset, Sampler

    from stoker import collate, datasets, interop, io, samplers, transforms, tv_tensors
    from stoker.base.context import get_worker_info
    from stoker.base.shard import shard
    from stoker.collate.default import default_collate, default_convert
    from stoker.containers import (
        ChainDataset,
        ConcatDataset,
        StackDataset,
        Subset,
        TensorDataset,
        random_split,
    )
    from stoker.inspection.describe import describe
    from stoker.inspection.show import show
    from stoker.loader import DataLoader
    from stoker.samplers import (
        BatchSampler,
        DistributedSampler,
        RandomSampler,
        SequentialSampler,
        SubsetRandomSampler,
        WeightedRandomSampler,
    )

__all__ = [
    "BatchSampler",
    "ChainDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "StackDataset",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "collate",
    "datasets",
    "default_collate",
    "default_convert",
    "describe",
    "get_worker_info",
    "interop",
    "io",
    "random_split",
    "samplers",
    "shard",
    "show",
    "transforms",
    "tv_tensors",
]

# Each name is imported on first use, so that `stoker --help` need not wait for torch.
_NAMES = {
    "torch.utils.data": "Dataset IterableDataset Sampler",
    "stoker.base.shard": "shard",
    "stoker.collate.default": "default_collate default_convert",
    "stoker.containers": "ChainDataset ConcatDataset StackDataset Subset TensorDataset random_split",
    "stoker.base.context": "get_worker_info",
    "stoker.inspection.describe": "describe",
    "stoker.inspection.show": "show",
    "stoker.loader": "DataLoader",
    "stoker.samplers": "BatchSampler DistributedSampler RandomSampler SequentialSampler SubsetRandomSampler "
    "WeightedRandomSampler",
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:  # A type checker would take every misspelt name to exist.

    def __getattr__(name):
        if name in _MODULE_OF:
            globals()[name] = getattr(importlib.import_module(_MODULE_OF[name]), name)
            return globals()[name]
        if name.isidentifier() and importlib.util.find_spec(f"stoker.{name}"):
            return importlib.import_module(f"stoker.{name}")
        raise AttributeError(f"module 'stoker' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
