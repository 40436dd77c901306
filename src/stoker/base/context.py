"""What the running task lends to the code it calls: memory, randomness and a timer.

`__getitem__` and `collate_fn` take no argument for these, so they travel with the thread. Outside a
loader the defaults apply: torch's allocator, torch's global generator and a timer that nobody reads.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from stoker.base.timer import StageTimer

Allocate = Callable[[Sequence[int], torch.dtype], torch.Tensor]

_KEY_LIMIT = 2**63 - 1


def allocate_plainly(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")


class TaskContext:
    __slots__ = ("allocate", "defer_scaling", "deferral", "fuse", "generator", "indices", "timer")

    def __init__(self, allocate: Allocate = allocate_plainly, fuse: bool = True) -> None:
        #: Makes an uninitialised batch tensor where it is cheapest to hand over.
        self.allocate = allocate
        #: Whether a fused batch may leave its images `Unscaled`, for the device to finish.
        self.defer_scaling = False
        #: The `Deferral` of a task whose images are rendered only when their pixels are needed.
        self.deferral: Any = None
        #: False under `DataLoader(fuse=False)`.
        self.fuse = fuse
        #: Stands in for torch's global generator, which threads cannot share repeatably.
        self.generator: torch.Generator | None = None
        #: The dataset's indices of the samples being collated, so that an error can name them.
        self.indices: Sequence[object] = ()
        self.timer = StageTimer()


class _Current(threading.local):
    def __init__(self) -> None:
        self.context = TaskContext()


current = _Current()


@contextmanager
def plain_path() -> Iterator[None]:
    """Run a block as under `fuse=False`."""
    context = current.context
    before = context.fuse, context.deferral
    context.fuse, context.deferral = False, None
    try:
        yield
    finally:
        context.fuse, context.deferral = before


def draw_keys(count: int) -> npt.NDArray[np.int64]:
    """Draw random keys. One call for `n` keys gives what `n` calls for one key give."""
    generator = current.context.generator
    return torch.randint(_KEY_LIMIT, (count,), generator=generator, device="cpu").numpy()
