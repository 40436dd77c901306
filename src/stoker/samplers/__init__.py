"""The order in which samples are read."""

from stoker.samplers.balanced import ClassBalancedSampler
from stoker.samplers.blocks import BlockShuffleSampler
from stoker.samplers.buckets import BucketBatchSampler
from stoker.samplers.distributed import DistributedSampler
from stoker.samplers.standard import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

__all__ = [
    "BatchSampler",
    "BlockShuffleSampler",
    "BucketBatchSampler",
    "ClassBalancedSampler",
    "DistributedSampler",
    "RandomSampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]
