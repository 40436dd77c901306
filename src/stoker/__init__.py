"""The data pipeline for PyTorch. Import from here what you took from `torch.utils.data` and torchvision."""

import importlib
from typing import TYPE_CHECKING, Any

from torch.utils.data import Dataset, IterableDataset, Sampler

from stoker import aliases  # noqa: F401 - for pickles of earlier releases
from stoker.base.streams import shard
from stoker.collate.default import default_collate, default_convert
from stoker.containers import ChainDataset, ConcatDataset, StackDataset, Subset, TensorDataset, random_split
from stoker.engine.worker_info import get_worker_info
from stoker.loader import DataLoader
from stoker.samplers.distributed import DistributedSampler
from stoker.samplers.standard import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

if TYPE_CHECKING:
    from stoker import collate, datasets, interop, io, samplers, transforms, tv_tensors
    from stoker.inspection.describe import describe
    from stoker.inspection.show import show

__version__ = "0.1.0"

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

# Loaded on first use, so that `import stoker` adds little to `import torch`.
_SUBMODULES = {"datasets", "io", "transforms", "tv_tensors"}
_FUNCTIONS = {"describe": "stoker.inspection.describe", "show": "stoker.inspection.show"}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"stoker.{name}")
    if name in _FUNCTIONS:
        return getattr(importlib.import_module(_FUNCTIONS[name]), name)
    raise AttributeError(f"module 'stoker' has no attribute {name!r}")
