"""Some rows of a list, an array or a tensor, collated without an object for each row."""

from operator import itemgetter
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from stoker.base.context import current
from stoker.base.dtypes import TORCH_DTYPES
from stoker.base.fusion import Indices
from stoker.collate.default import SMALL_BATCH_BYTES, default_collate

_PLAIN_ARRAYS = (np.ndarray, np.memmap)


def gather(column: Any, indices: Indices) -> Any:
    """What `default_collate` makes of `column[i]` for each index."""
    if type(column) is torch.Tensor and column.layout is torch.strided and not column.requires_grad:
        return _gather_tensor(column, indices)
    if type(column) in _PLAIN_ARRAYS and column.dtype in TORCH_DTYPES:
        return _gather_array(column, indices)
    return default_collate(_items(column, indices))


def is_column(value: Any) -> bool:
    """Whether it is a bare tensor or array of numbers, as a dataset may be."""
    return type(value) is torch.Tensor or (type(value) in _PLAIN_ARRAYS and value.dtype in TORCH_DTYPES)


def gather_ints(column: Any, indices: Indices) -> Any:
    """What `default_collate` makes of `int(column[i])` for each index."""
    if type(column) is torch.Tensor and column.is_cpu and column.dtype is torch.int64:
        column = column.numpy()
    return torch.from_numpy(take_ints(column, indices))


def take_ints(column: Any, indices: Indices) -> Indices:
    if type(column) in _PLAIN_ARRAYS and column.ndim == 1 and column.dtype.kind in "iu":
        return np.asarray(column[indices], dtype=np.int64)
    return np.fromiter(_items(column, indices), np.int64, len(indices))


def from_start(indices: Indices, size: int) -> Indices:
    """Check indices, and count the negative ones from the start."""
    # For a batch's few indices, `min` and `max` take several times as long.
    lowest, highest = indices.item(indices.argmin()), indices.item(indices.argmax())
    if lowest < -size or highest >= size:
        raise IndexError(f"Index {highest if highest >= size else lowest} is outside the {size} samples.")
    return indices % size if lowest < 0 else indices


def _items(column: Any, indices: Indices) -> tuple[Any, ...]:
    items = itemgetter(*indices.tolist())(column)
    return items if len(indices) > 1 else (items,)


def _gather_tensor(column: torch.Tensor, indices: Indices) -> torch.Tensor:
    try:
        array = column.numpy()
    except (TypeError, RuntimeError):  # A device or a dtype that NumPy lacks.
        rows = torch.tensor(from_start(indices, len(column)), device=column.device)
        return column.index_select(0, rows)
    return _gather_array(array, indices)


def _gather_array(array: npt.NDArray[Any], indices: Indices) -> torch.Tensor:
    flags = array.flags
    packed = flags.c_contiguous and flags.aligned  # `take` would first copy all of any other array.
    if packed and array.strides[0] * len(indices) < SMALL_BATCH_BYTES:
        return torch.from_numpy(array.take(indices, 0))
    batch = current.context.allocate((len(indices), *array.shape[1:]), TORCH_DTYPES[array.dtype])
    if packed:  # In its checking mode, `take` writes through a buffer of its own.
        array.take(from_start(indices, len(array)), 0, out=batch.numpy(), mode="clip")
    else:
        batch.numpy()[...] = array[indices]
    return batch
