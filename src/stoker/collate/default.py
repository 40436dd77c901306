"""How samples become a batch when no `collate_fn` is given: by torch's rules, with clearer errors."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from stoker.base.context import current
from stoker.base.dtypes import TORCH_DTYPES
from stoker.base.tree import map_leaves
from stoker.collate.fields import (
    TEXT,
    Path,
    columns,
    field_name,
    is_container,
    items,
    rebuild,
    sample_name,
)
from stoker.compat.torch_data import collate_registered_with_torch

_NUMBERS = (int, float, np.number, np.bool_)
_NOT_NUMBERS = "SUO"  # NumPy's kinds for bytes, text and objects.
_SHAPE, _DTYPE = attrgetter("shape"), attrgetter("dtype")
_SHORT_ROW_BYTES = 1024
#: NumPy stacks so few short rows sooner than torch allocates for them.
_FEW_ROWS = 8
#: Below this many bytes, a batch is copied more cheaply than it is placed.
SMALL_BATCH_BYTES = 64 * 1024
_PLAIN = frozenset([torch.Tensor, int, float, bool, str])


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack each field of the samples along a new first dimension, keeping their nesting."""
    return collate_field(batch, ())


def default_convert(data: Any) -> Any:
    """Turn the NumPy arrays and scalars in one sample into tensors."""
    return data if type(data) in _PLAIN else map_leaves(_convert, data, _parts, rebuild)


def _parts(value: Any) -> dict[Any, Any] | None:
    return items(value) if type(value) not in _PLAIN and is_container(value) else None


def _convert(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    is_numpy = type(value) in (np.ndarray, np.memmap, np.matrix) or isinstance(value, np.generic)
    if is_numpy and value.dtype.kind not in _NOT_NUMBERS:
        return torch.as_tensor(value)
    return value


def collate_field(values: Sequence[Any], path: Path) -> Any:
    first = values[0]
    if registered := collate_registered_with_torch(first):
        return registered(values)
    # The commonest types come first, where the tests further down would take a microsecond each.
    kind = type(first)
    if kind is torch.Tensor:
        return stack_tensors(values, path)
    if kind is tuple:
        return [collate_field(column, (*path, key)) for key, column in columns(values, path).items()]
    if isinstance(first, TEXT):
        return values
    if isinstance(first, np.ndarray):
        return _stack_arrays(values, path)
    if isinstance(first, _NUMBERS):
        return _stack_numbers(values, path)
    if isinstance(first, torch.Tensor):
        return stack_tensors(values, path)
    if is_container(first):
        fields = columns(values, path)
        return rebuild(first, {key: collate_field(column, (*path, key)) for key, column in fields.items()})
    raise _unsupported(values, 0, path)


def stack_tensors(values: Sequence[torch.Tensor], path: Path = ()) -> torch.Tensor:
    first = values[0]
    if first.is_nested or first.layout != torch.strided:
        raise RuntimeError(f"{field_name(path)} is a sparse or nested tensor: stack it in a collate_fn.")
    try:
        if type(first) is torch.Tensor and first.is_cpu and not first.is_quantized:
            size = first.nbytes * len(values)
            if (size < SMALL_BATCH_BYTES or size < current.context.plain_below) and not vars(first):
                return torch.stack(tuple(values))
            dtype = first.dtype
            if all(value.dtype is dtype and not value.requires_grad for value in values):
                return torch.stack(tuple(values), out=_allocate_for(first, len(values)))
        batch = torch.stack(tuple(values))
        return batch.contiguous(memory_format=torch.channels_last) if _stacks_channels_last(first) else batch
    except (RuntimeError, TypeError, AttributeError) as error:
        raise _mismatch(values, path) or error from None


def _stacks_channels_last(sample: torch.Tensor) -> bool:
    # `ToChannelsLast` marks its result. Strides cannot tell: torch stacks any permuted view contiguously.
    return getattr(sample, "stacks_channels_last", False)


def _allocate_for(sample: torch.Tensor, count: int) -> torch.Tensor:
    if _stacks_channels_last(sample):
        channels, *size = sample.shape
        return current.context.allocate((count, *size, channels), sample.dtype).permute(0, 3, 1, 2)
    return current.context.allocate((count, *sample.shape), sample.dtype)


def _mismatch(values: Sequence[Any], path: Path) -> Exception | None:
    for place, value in enumerate(values):
        if not isinstance(value, torch.Tensor):
            return _unsupported(values, place, path)
        if value.shape != values[0].shape:
            return RuntimeError(
                f"{field_name(path)} has shape {list(values[0].shape)} in {sample_name(0, values)} but "
                f"{list(value.shape)} in {sample_name(place, values)}. Give them one size, or use "
                "collate_fn=stoker.collate.Pad() to pad them, or stoker.collate.Lists() to keep them apart."
            )
    return None


def _stack_arrays(values: Sequence[npt.NDArray[Any]], path: Path) -> torch.Tensor:
    first = values[0]
    if first.dtype.kind in _NOT_NUMBERS:
        raise _unsupported(values, 0, path)
    try:
        if _agree(map(_SHAPE, values)) and _agree(map(_DTYPE, values)):
            dtype = TORCH_DTYPES[first.dtype]
            if len(values) <= _FEW_ROWS and first.nbytes <= _SHORT_ROW_BYTES:
                return torch.from_numpy(np.array(values))
            out = current.context.allocate((len(values), *first.shape), dtype)
            _copy_rows(values, out.numpy())
            return out
    except (TypeError, ValueError, KeyError, AttributeError):
        pass  # Mixed dtypes are promoted, and mistakes explained, as for tensors.
    tensors = []
    for place, value in enumerate(values):
        try:
            tensors.append(torch.as_tensor(value))
        except (TypeError, ValueError, RuntimeError) as error:
            raise type(error)(f"{field_name(path)} of {sample_name(place, values)}: {error}") from None
    return stack_tensors(tensors, path)


def _agree(values: Iterable[Any]) -> bool:
    listed = list(values)
    return listed.count(listed[0]) == len(listed)


def _copy_rows(rows: Sequence[Any], out: npt.NDArray[Any]) -> None:
    if rows[0].nbytes <= _SHORT_ROW_BYTES and rows[0].flags.c_contiguous:
        # Joining fetches many rows from memory at once, where NumPy waits for each in turn.
        out.data.cast("B")[:] = b"".join(rows)
    else:
        np.concatenate(rows, out=out.reshape(-1, *out.shape[2:]))


def _stack_numbers(values: Sequence[Any], path: Path) -> torch.Tensor:
    kind = type(values[0])
    try:
        if len(values) == 1 or _agree(map(type, values)):
            return torch.from_numpy(np.fromiter(values, kind, len(values)))
    except (TypeError, ValueError, OverflowError):
        pass  # Such as an enum, or an integer too large: torch's rules and errors apply.
    is_python_float = issubclass(kind, float) and not issubclass(kind, np.number)
    try:
        return torch.tensor(values, dtype=torch.float64 if is_python_float else None)
    except (TypeError, ValueError, RuntimeError) as error:
        odd = next((place for place, value in enumerate(values) if not isinstance(value, _NUMBERS)), None)
        cause = error if odd is None else _unsupported(values, odd, path)
        raise type(error)(f"Cannot collate the numbers in {field_name(path)}: {cause}") from None


def _unsupported(values: Sequence[Any], place: int, path: Path) -> TypeError:
    value = values[place]
    kind = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"
    if type(value).__module__.startswith("PIL."):
        kind, remedy = "a PIL image", "End the transform with ToTensor()"
    elif value is None:
        kind, remedy = "None", "Return a number or a tensor there"
    else:
        remedy = "Return tensors, arrays, numbers or strings, in dicts, lists or tuples"
    return TypeError(
        f"{field_name(path)} is {kind} in {sample_name(place, values)}, which cannot be stacked. "
        f"{remedy}, or keep such values with collate_fn=stoker.collate.Lists() or stoker.collate.Pad()."
    )
