"""Samples that are rows of lists or arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from stoker.base.fusion import Indices
from stoker.collate.default import default_collate
from stoker.datasets.base import TransformingDataset
from stoker.datasets.columns import FileView, as_column, file_view, row_of
from stoker.fastpaths.gather import gather
from stoker.fastpaths.layouts import Columns, Layout, Step, as_pixels, unfused
from stoker.fastpaths.recognise import Kind, register


class ArrayDataset(TransformingDataset):
    """Sample `i` is the tuple of row `i` of each list, array, tensor or .npy file (which is memory-mapped).

    `dtypes` has a dtype or None for each array. Rows are converted as they are read: to tensors by a torch
    dtype, to arrays by a NumPy one. `transform` acts on the first field, `target_transform` on the second.
    """

    def __init__(
        self,
        *arrays: Any,
        dtypes: Any = None,
        transform: Step | None = None,
        target_transform: Step | None = None,
        transforms: Step | None = None,
    ) -> None:
        super().__init__(transform, target_transform, transforms=transforms)
        if not arrays:
            raise ValueError("ArrayDataset needs at least one array.")
        self.arrays = tuple(as_column(array, f"Array {place}") for place, array in enumerate(arrays))
        rows = [len(array) for array in self.arrays]
        if len(set(rows)) > 1:
            raise ValueError(f"The arrays need one row for each sample, but they have {rows} rows.")
        self.dtypes = _one_for_each(dtypes, len(arrays))

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, index: Any) -> Any:
        fields = zip(self.arrays, self.dtypes, strict=True)
        return self._steps().run_on(tuple([_convert(row_of(array, index), dtype) for array, dtype in fields]))

    def _layout(self) -> Layout:
        fields = list(zip(self.arrays, self.dtypes, strict=True))
        if not all(isinstance(array, np.ndarray | torch.Tensor | list | tuple) for array in self.arrays):
            return unfused("Only lists, NumPy arrays and tensors are read in whole batches.")
        columns = Columns(
            lambda indices: [_take(array, indices, dtype) for array, dtype in fields],
            starts_with_image=self.dtypes[0] is None and as_pixels(self.arrays[0]) is self.arrays[0],
        )
        steps = self._steps()
        return columns.transformed(steps) if steps.any() else columns

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "arrays": tuple(file_view(array) or array for array in self.arrays)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.arrays = tuple(array.open() if isinstance(array, FileView) else array for array in self.arrays)


def _one_for_each(dtypes: Any, count: int) -> tuple[Any, ...]:
    if isinstance(dtypes, str) or not isinstance(dtypes, Sequence):
        dtypes = [dtypes] * count
    if len(dtypes) != count:
        raise ValueError(f"There are {count} arrays but {len(dtypes)} dtypes: give a dtype or None for each.")
    return tuple(d if d is None or isinstance(d, torch.dtype) else np.dtype(d) for d in dtypes)


def _convert(values: Any, dtype: Any) -> Any:
    if dtype is None:
        return values
    if not isinstance(dtype, torch.dtype):
        return np.asarray(values).astype(dtype, copy=False)[()]
    if not isinstance(values, torch.Tensor):
        values = np.asarray(values)
        values = torch.from_numpy(values.astype(np.float64) if values.dtype == object else values)
    return values.to(dtype)


def _take(array: Any, indices: Indices, dtype: Any) -> Any:
    numbers = isinstance(array, torch.Tensor) or (
        isinstance(array, np.ndarray) and array.dtype.kind in "biufc" and array.dtype.isnative
    )
    if not numbers:
        return default_collate(tuple([_convert(row_of(array, index), dtype) for index in indices.tolist()]))
    return torch.as_tensor(_convert(gather(array, indices), dtype))


register(f"{__name__}.ArrayDataset", Kind(ArrayDataset._layout))
