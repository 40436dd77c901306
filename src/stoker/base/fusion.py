"""Where the engine and the datasets meet: a faster way to the same samples."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

Indices = npt.NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Fusion:
    """How a dataset, as it is set up right now, is read fastest."""

    #: Gives `collate_fn([sample(i) for i in indices])` bit for bit, from the same random keys. It runs
    #: no code of the user's, so when it raises the engine can look for the cause sample by sample.
    batch: Callable[[Indices], Any] | None = None
    #: Stands in for `dataset[index]`. None when that is already the fastest way to one sample.
    sample: Callable[[Any], Any] | None = None
    #: What is fused, a phrase each, for `DataLoader.explain`.
    fused: tuple[str, ...] = ()
    #: Why the rest is not, a sentence each.
    reasons: tuple[str, ...] = ()
    #: The engine runs the user's code of one task, from the first sample to `collate_fn`, inside this.
    scope: Callable[[], AbstractContextManager[Any]] = nullcontext
    #: Makes another such scope, for a thread that loads some of a task's samples.
    make_scope: Callable[[], AbstractContextManager[Any]] = nullcontext
    #: Whether the dataset is still set up as it was. Much cheaper than recognising it again.
    is_current: Callable[[], bool] = lambda: False
    #: False if `batch` never draws random numbers, which spares seeding and saving a generator.
    draws: bool = True
    #: Whether `batch` spends most of its time in Python, so that threads would only take turns.
    holds_gil: bool = False


@dataclass(frozen=True, slots=True)
class Unscaled:
    """NCHW uint8 images whose `ToTensor` and `Normalize` are left to the device that they go to."""

    pixels: torch.Tensor
    mean: tuple[float, ...]
    std: tuple[float, ...]
    dtype: torch.dtype

    def scale(self, pixels: torch.Tensor) -> torch.Tensor:
        """Finish the job on a copy of the pixels, wherever it lies."""
        top, mean, std = _constants(self.mean, self.std, pixels.device)
        return pixels.float().div_(top).sub_(mean).div_(std).to(self.dtype)


@functools.lru_cache(64)
def _constants(mean: tuple[float, ...], std: tuple[float, ...], device: torch.device) -> torch.Tensor:
    """Copied once, and blocking: MPS may read the source of any other copy after it has been freed.

    255 is among them because CUDA divides by a plain number by multiplying, which rounds differently.
    """
    return torch.tensor([(255,) * len(mean), mean, std], dtype=torch.float32, device=device)[..., None, None]
