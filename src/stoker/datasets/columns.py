"""The lists, arrays and .npy files that users give as one field of every sample."""

import mmap
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch


def as_column(values: Any, name: str, *, mapped: bool = True) -> Any:
    """Something to index by position: an array where the values allow one, else a tensor or a list."""
    if isinstance(values, str | os.PathLike):
        values = _load(os.path.expanduser(values), mapped)
    if isinstance(values, Mapping | set) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        raise TypeError(
            f"{name} must hold one row for each sample, in order, but is a {type(values).__name__}."
        )
    if hasattr(values, "iloc"):  # pandas would index by its labels.
        values = values.to_numpy()
    if isinstance(values, list | tuple | range):
        return _from_list(values)
    return values


def _load(path: str, mapped: bool) -> npt.NDArray[Any]:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(
            f"Cannot read {path} as an .npy file of numbers or text ({error}). Write it with numpy.save, "
            "from an array whose dtype is not object."
        ) from None
    return array if mapped else np.array(array)


def _from_list(rows: Any) -> Any:
    if not rows or not _starts_with_a_number(rows[0]):
        return rows
    try:
        array = np.asarray(rows)
    except ValueError:  # Rows of different lengths.
        arrays = [_from_list(row) if isinstance(row, list | tuple) else row for row in rows]
        dtype = next((row.dtype for row in arrays if isinstance(row, np.ndarray)), None)
        return [np.empty(0, dtype) if isinstance(row, list | tuple) and not row else row for row in arrays]
    return array if array.dtype.kind in "biufc" else rows


def _starts_with_a_number(row: Any) -> bool:
    while isinstance(row, list | tuple) and row:
        row = row[0]
    return isinstance(row, int | float | list | np.number | np.bool_)


def row_of(column: Any, index: Any) -> Any:
    """A row that the caller may change without changing the column."""
    row = column[index]
    if isinstance(row, np.ndarray):
        return np.array(row, dtype=row.dtype.newbyteorder("="))
    return row.clone() if isinstance(row, torch.Tensor) else row


@dataclass(frozen=True)
class FileView:
    """Where in a file a memory-mapped array lies. It is pickled in place of the array's content."""

    path: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    def open(self) -> npt.NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, np.memmap(self.path, mode="r"), self.offset, self.strides)


def file_view(column: Any) -> FileView | None:
    """None unless a file holds just what the column does."""
    whole = column
    while isinstance(whole, np.ndarray) and not isinstance(whole.base, mmap.mmap):
        whole = whole.base
    # Mode "c" keeps changes in memory alone.
    if not isinstance(whole, np.memmap) or whole.mode == "c" or not os.path.isfile(whole.filename or ""):
        return None
    offset = whole.offset + column.ctypes.data - whole.ctypes.data
    return FileView(str(whole.filename), offset, column.shape, column.strides, column.dtype)
