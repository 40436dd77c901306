"""One rank's share of a dataset, as torch's sampler of the same name picks it."""

from collections.abc import Iterator, Sized
from typing import cast

import numpy as np
import torch
import torch.utils.data

from stoker.base.fusion import Indices
from stoker.samplers.base import DrawnSampler
from stoker.samplers.standard import permutation


class DistributedSampler(DrawnSampler, torch.utils.data.DistributedSampler[int]):
    """Gives each rank its share of the indices, like torch's class and with its arguments.

    Call `set_epoch` before each epoch. With `DataLoader(distributed=True)` you need no such sampler.
    """

    def draw(self, generator: torch.Generator | None) -> Iterator[Indices]:
        size = len(cast(Sized, self.dataset))
        # All ranks must shuffle alike, so the order comes from `seed` and from no generator.
        shared = torch.Generator().manual_seed(self.seed + self.epoch)
        order = permutation(size, shared) if self.shuffle else np.arange(size)
        yield order.take(np.arange(self.rank, self.total_size, self.num_replicas), mode="wrap")
