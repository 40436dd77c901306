"""Tensors of different shapes, laid into one."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from stoker.base.context import current
from stoker.base.dtypes import TORCH_DTYPES
from stoker.collate.collator import NUMBERS, is_numeric
from stoker.collate.columns import Ragged
from stoker.collate.fields import Path, field_name, sample_name

Sizes = npt.NDArray[np.int64]

_MAX_DIMS = 16
_NO_SCATTER = (torch.uint16, torch.uint32, torch.uint64)


def holds_numbers(value: Any, depth: int = 0) -> bool:
    """Whether `value` is numeric, or lists in lists of numeric values."""
    if type(value) not in (list, tuple):
        return is_numeric(value)
    if all(issubclass(kind, NUMBERS) for kind in set(map(type, value))):
        return True
    return depth < _MAX_DIMS and all(holds_numbers(item, depth + 1) for item in value)


def as_tensors(values: Sequence[Any], path: Path, fill: float, left: bool) -> list[torch.Tensor]:
    """Make tensors with one number of dimensions. Ragged lists inside a value are padded on the way."""
    tensors = []
    for place, value in enumerate(values):
        try:
            tensors.append(_as_tensor(value, fill, left))
        except (TypeError, ValueError, RuntimeError, OverflowError) as error:
            raise ValueError(
                f"Cannot pad {field_name(path)} of {sample_name(place, values)}: {error}"
            ) from None
    ranks = [tensor.ndim for tensor in tensors]
    if len(set(ranks)) == 1:
        return tensors
    tensors = _level(tensors)
    for place, tensor in enumerate(tensors):
        if tensor.ndim != max(ranks):
            most = ranks.index(max(ranks))
            raise RuntimeError(
                f"{field_name(path)} has shape {list(tensors[most].shape)} in {sample_name(most, values)} "
                f"but {list(tensor.shape)} in {sample_name(place, values)}. Padding adds no dimensions: give "
                "them the same number, or keep them apart with stoker.collate.Lists()."
            )
    return tensors


def _as_tensor(value: Any, fill: float, left: bool) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        if value.is_nested or value.layout != torch.strided:
            raise TypeError("it is a sparse or nested tensor")
        return value if type(value) is torch.Tensor else value.as_subclass(torch.Tensor)
    if isinstance(value, np.ndarray):
        # torch takes no reversed, read-only or big-endian array.
        return torch.from_numpy(np.require(value, value.dtype.newbyteorder("="), ["C", "W"]))
    if isinstance(value, NUMBERS):
        return torch.tensor(value)
    kinds = set(map(type, value))
    if kinds <= {int}:
        return torch.from_numpy(np.fromiter(value, np.int64, len(value)))
    if all(issubclass(kind, NUMBERS) for kind in kinds):
        return torch.tensor(value)
    rows = _level([_as_tensor(item, fill, left) for item in value])
    if len({row.ndim for row in rows}) > 1:
        raise ValueError("its items have different numbers of dimensions. Put them in a tuple or a dict.")
    sizes = sizes_of(rows)
    out = torch.empty((len(rows), *sizes.max(axis=0)), dtype=common_dtype(rows), device=rows[0].device)
    return lay_into(out, rows, sizes, fill, left)


def _level(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """An empty list says nothing of its items' shape, so it takes its neighbours' dimensions."""
    ndim = max(tensor.ndim for tensor in tensors)
    return [
        tensor.reshape((0,) * ndim) if tensor.ndim < ndim and not tensor.numel() else tensor
        for tensor in tensors
    ]


def sizes_of(tensors: Sequence[torch.Tensor]) -> Sizes:
    sizes = np.fromiter(itertools.chain.from_iterable(tensor.shape for tensor in tensors), np.int64)
    return sizes.reshape(len(tensors), tensors[0].ndim)


def common_dtype(tensors: Sequence[torch.Tensor]) -> torch.dtype:
    """Empty tensors have no say: `torch.tensor([])` is float32, whatever it was meant to hold."""
    dtypes = {tensor.dtype for tensor in tensors if tensor.numel()} or {tensors[0].dtype}
    return functools.reduce(torch.promote_types, dtypes)


def lay_into(
    out: torch.Tensor, tensors: Sequence[torch.Tensor], sizes: Sizes, fill: float, left: bool
) -> torch.Tensor:
    shape = out.shape[1:]
    if (sizes != shape).any():
        _check_fits(fill, out.dtype)
        out.fill_(fill)
    if out.ndim == 2 and out.is_cpu and out.numel() and out.dtype not in _NO_SCATTER:
        # Rows of tokens are many and short: one scatter costs less than a copy for each.
        filled = [tensor for tensor in tensors if tensor.numel()]
        where = torch.from_numpy(_covered(sizes[:, 0], shape[0], left))
        return out.masked_scatter_(where, torch.cat(filled))
    for row, tensor in enumerate(tensors):
        spans = [
            slice(full - size, full) if left else slice(size)
            for size, full in zip(tensor.shape, shape, strict=True)
        ]
        out[(row, *spans)] = tensor
    return out


def _dtype_of(column: Ragged) -> torch.dtype:
    """That of the tensors that `as_tensors` would make of the samples."""
    if column.tensors:
        return TORCH_DTYPES[column.values.dtype]
    return (
        torch.get_default_dtype() if column.values.dtype.kind == "f" and column.values.size else torch.int64
    )


def fits_numpy(column: Ragged) -> bool:
    return _dtype_of(column) in (torch.int64, torch.float32, torch.float64)


def truncated(column: Ragged, most: int, left: bool) -> Ragged:
    rows = [row[-most:] if left else row[:most] for row in column.rows()]
    return Ragged(np.concatenate(rows), np.minimum(column.lengths, most), column.tensors)


def lay_out(column: Ragged, length: int, fill: float, left: bool) -> torch.Tensor:
    """Pad each sample's numbers to `length`, in one scatter."""
    out = current.context.allocate((len(column), length), _dtype_of(column))
    array = out.numpy()
    if len(column.values) == array.size:
        array[...] = column.values.reshape(array.shape)
    else:
        _check_fits(fill, out.dtype)
        array.fill(fill)
        array[_covered(column.lengths, length, left)] = column.values
    return out


def _check_fits(fill: float, dtype: torch.dtype) -> None:
    if dtype.is_floating_point or dtype.is_complex:
        fits = abs(fill) <= torch.finfo(dtype).max or not np.isfinite(fill)
    else:
        low, high = (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        fits = low <= fill <= high and fill == int(fill)
    if not fits:
        raise OverflowError(f"the value {fill} does not fit {dtype}. Change the value or the field's type.")


def mask_of(sizes: Sizes, shape: Sequence[int], left: bool) -> torch.Tensor:
    """True where samples of these sizes have data in a batch of this shape."""
    mask = current.context.allocate((len(sizes), *shape), torch.bool)
    array = mask.numpy()
    array.fill(True)
    for dim, full in enumerate(shape):
        others = tuple(1 + other for other in range(len(shape)) if other != dim)
        array &= np.expand_dims(_covered(sizes[:, dim], full, left), others)
    return mask


def _covered(lengths: Sizes, full: int, left: bool) -> npt.NDArray[np.bool_]:
    return np.arange(full)[:: -1 if left else 1] < lengths[:, None]
