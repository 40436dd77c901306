"""The range of the numbers in a tensor or an array."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from stoker.tv_tensors.kinds import plain

Array = npt.NDArray[Any]

# Converted a piece at a time, so that a batch which fills the memory can still be looked at.
_PIECE = 2**20


@dataclass
class Range:
    """`low`, `high` and `mean` are those of the finite values."""

    low: Any = math.inf
    high: Any = -math.inf
    total: float = 0.0
    finite: int = 0
    nans: int = 0
    infinities: int = 0

    @property
    def mean(self) -> float:
        return self.total / self.finite

    def include(self, values: Any) -> None:
        for piece in _pieces(values):
            if piece.dtype.kind == "c":
                piece = np.abs(piece)
            if piece.dtype.kind == "f" and not (finite := np.isfinite(piece)).all():
                nans = int(np.isnan(piece).sum())
                self.nans += nans
                self.infinities += piece.size - int(finite.sum()) - nans
                piece = piece[finite]
            if piece.size:
                self.low, self.high = min(self.low, piece.min().item()), max(self.high, piece.max().item())
                with np.errstate(over="ignore", invalid="ignore"):
                    self.total += float(piece.sum(dtype=np.float64))
                self.finite += piece.size


def to_numpy(values: Any) -> Array:
    """Tensors may be on any device, and of a dtype that NumPy lacks."""
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    tensor = plain(values.detach()).cpu()
    if tensor.is_quantized or (tensor.is_floating_point() and tensor.element_size() < 4):
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.float()
    elif tensor.dtype == torch.complex32:
        tensor = tensor.to(torch.complex64)
    return tensor.numpy(force=True)


def _pieces(values: Any) -> Iterator[Any]:
    size = math.prod(values.shape)
    if size <= _PIECE:
        yield to_numpy(values)
        return
    rows = _PIECE * len(values) // size
    for start in range(0, len(values), rows or 1):
        yield from _pieces(values[start : start + rows] if rows else values[start])
