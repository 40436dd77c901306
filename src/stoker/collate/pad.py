"""Batches of sequences and images of different sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
import torch

from stoker.base.context import current
from stoker.collate import ragged
from stoker.collate.collator import (
    NUMBERS,
    Collator,
    Field,
    JoinField,
    JoinValues,
    check_fields,
    closest,
    stack_or_descend,
)
from stoker.collate.columns import Columns, Ragged, values_of
from stoker.collate.fields import Path, field_name
from stoker.collate.objects import fields_of

T = TypeVar("T")
PerField: TypeAlias = T | Mapping[Field, T]
Side = Literal["right", "left"]


class Padded(NamedTuple):
    """What `Pad` makes of a field if you ask for `lengths` or `masks`. The other of the two is None."""

    data: torch.Tensor
    #: Each sample's size after truncation: (N,) for sequences, (N, 2) for images.
    lengths: torch.Tensor | None
    #: True where there is data: (N, length) for sequences, (N, height, width) for images.
    mask: torch.Tensor | None


@dataclass(frozen=True, slots=True)
class _Rule:
    """The options of `Pad` for one field."""

    value: float = 0
    side: Side = "right"
    multiple_of: int = 1
    max_length: int | None = None
    truncate: Side = "right"
    lengths: bool = False
    masks: bool = False
    dims: int | Sequence[int] | None = None

    def __post_init__(self) -> None:
        dims = self.dims if isinstance(self.dims, tuple | list) else [self.dims or 0]
        for name, valid, expected in (
            ("value", isinstance(self.value, Real), "a number"),
            ("side", self.side in ("right", "left"), '"right" or "left"'),
            ("truncate", self.truncate in ("right", "left"), '"right" or "left"'),
            ("multiple_of", _is_positive(self.multiple_of), "a positive integer"),
            ("max_length", self.max_length is None or _is_positive(self.max_length), "a positive integer"),
            ("lengths", isinstance(self.lengths, bool), "True or False"),
            ("masks", isinstance(self.masks, bool), "True or False"),
            ("dims", dims and all(isinstance(dim, Integral) for dim in dims), "one or more integers"),
        ):
            if not valid:
                raise ValueError(
                    f"Pad's {name} must be {expected}, or a dict of those by field, "
                    f"but is {getattr(self, name)!r}."
                )


def _is_positive(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) > 0


class Pad(Collator):
    """Pads tensors, arrays and lists of numbers, at any nesting, to the largest in the batch.

    Numbers are stacked. Strings, None, PIL images and lists of other things stay a list with an item for each
    sample. Every option is one setting for all fields or a dict by field, as in `value={"labels": -100}`.

    Args:
        value: What to pad with.
        side: Where the padding goes. For images, "right" is right and below.
        multiple_of: Round the padded length up to a multiple of this.
        max_length: Truncate what is longer.
        truncate: The end that truncation cuts off.
        lengths: Give the field as a `Padded`, with the samples' lengths.
        masks: Give the field as a `Padded`, with a mask that is true where there is data.
        dims: The dimensions of a sample that count as its length. By default, height and width of an image
            or its mask, and the first dimension of anything else.
    """

    def __init__(
        self,
        value: PerField[float] = 0,
        *,
        side: PerField[Side] = "right",
        multiple_of: PerField[int] = 1,
        max_length: PerField[int | None] = None,
        truncate: PerField[Side] = "right",
        lengths: PerField[bool] = False,
        masks: PerField[bool] = False,
        dims: PerField[int | Sequence[int] | None] = None,
    ) -> None:
        super().__init__()
        options: dict[str, Any] = {
            "value": value,
            "side": side,
            "multiple_of": multiple_of,
            "max_length": max_length,
            "truncate": truncate,
            "lengths": lengths,
            "masks": masks,
            "dims": dims,
        }
        self._by_field = {name: dict(each) for name, each in options.items() if isinstance(each, Mapping)}
        self._common = _Rule(**{name: each for name, each in options.items() if name not in self._by_field})
        for name, settings in self._by_field.items():
            for setting in settings.values():
                _Rule(**{name: setting})

    def __call__(self, batch: Sequence[Any]) -> Any:
        return self._join_all(batch, lambda values, path, join: self._join(values, path, join, batch[0]))

    @property
    def takes_columns(self) -> bool:
        """Whether `pad_columns` may stand in for a call. A registered function needs the samples' values."""
        return not self._registered

    def pad_columns(self, columns: Columns) -> Any:
        """What a call makes of the samples that these are the columns of."""

        def join_values(values: Any, path: Path, join: JoinField) -> Any:
            if not path:
                return {name: join(cast(Any, column), (name,)) for name, column in columns.items()}
            if isinstance(values, Ragged):
                return _pad_ragged(values, path, self._rule_for(path))
            if isinstance(values, torch.Tensor):
                return values
            return self._join(values, path, join, first)

        # Only a tensor or an array can be the image that makes another field a mask.
        first = {name: column[0] for name, column in columns.items() if isinstance(column, list)}
        return self._join_all([columns], join_values)

    def _join(self, values: Sequence[Any], path: Path, join: JoinField, sample: Any) -> Any:
        if _are_sequences(values, path):
            return _pad(values, path, self._rule_for(path), sample)
        if path and isinstance(values[0], list):
            return list(values)
        if len({len(value) for value in values if type(value) is tuple}) > 1:
            raise RuntimeError(
                f"{field_name(path)} is a tuple whose length differs between samples, but Pad takes a "
                "tuple for a fixed set of fields. Give a list."
            )
        return stack_or_descend(values, path, join)

    def _join_all(self, batch: Sequence[Any], join_values: JoinValues) -> Any:
        joined, paths = self._collate(batch, join_values)
        for name, settings in self._by_field.items():
            check_fields(settings, paths, f"Pad's {name}")
        return joined

    def _rule_for(self, path: Path) -> _Rule:
        named = {name: closest(settings, path) for name, settings in self._by_field.items()}
        own = {name: self._by_field[name][field] for name, field in named.items() if field is not None}
        return replace(self._common, **own) if own else self._common


def _are_sequences(values: Sequence[Any], path: Path) -> bool:
    """Whether these are padded as a whole, rather than being scalars or records of fields."""
    first = values[0]
    if isinstance(first, torch.Tensor | np.ndarray):
        return any(getattr(value, "ndim", 0) for value in values) and all(map(ragged.holds_numbers, values))
    if type(first) is list and path:
        return all(map(ragged.holds_numbers, values))
    # A sample that is itself a list, and any tuple, is a record unless it holds only numbers.
    if type(first) is list or (type(first) is tuple and path):
        return all(
            type(value) in (list, tuple) and all(isinstance(item, NUMBERS) for item in value)
            for value in values
        )
    return False


def _pad(values: Sequence[Any], path: Path, rule: _Rule, sample: Any) -> torch.Tensor | Padded:
    left = rule.side == "left"
    tensors = ragged.as_tensors(values, path, rule.value, left)
    sizes = ragged.sizes_of(tensors)
    dims = _length_dims(values[0], sizes, path, rule, sample)
    if rule.max_length is not None and sizes[:, dims].max() > rule.max_length:
        kept = slice(rule.max_length) if rule.truncate == "right" else slice(-rule.max_length, None)
        spans = tuple(kept if dim in dims else slice(None) for dim in range(sizes.shape[1]))
        tensors = [tensor[spans] for tensor in tensors]
        sizes = ragged.sizes_of(tensors)
    shape = sizes.max(axis=0)
    shape[dims] += -shape[dims] % rule.multiple_of

    full, dtype = (len(tensors), *shape.tolist()), ragged.common_dtype(tensors)
    if tensors[0].is_cpu and not any(tensor.requires_grad for tensor in tensors):
        out = current.context.allocate(full, dtype)
    else:
        out = tensors[0].new_empty(full, dtype=dtype)
    try:
        ragged.lay_into(out, tensors, sizes, rule.value, left)
    except OverflowError as error:
        raise ValueError(f"Cannot pad {field_name(path)}: {error}") from None
    return _with_extras(out, sizes[:, dims], shape[dims].tolist(), rule)


def _pad_ragged(column: Ragged, path: Path, rule: _Rule) -> torch.Tensor | Padded:
    if rule.dims is not None or not ragged.fits_numpy(column):
        return _pad(values_of(column), path, rule, None)
    if rule.max_length is not None and column.lengths.max() > rule.max_length:
        column = ragged.truncated(column, rule.max_length, rule.truncate == "left")
    longest = int(column.lengths.max())
    longest += -longest % rule.multiple_of
    try:
        out = ragged.lay_out(column, longest, rule.value, rule.side == "left")
    except OverflowError as error:
        raise ValueError(f"Cannot pad {field_name(path)}: {error}") from None
    return _with_extras(out, column.lengths[:, None], [longest], rule)


def _with_extras(
    data: torch.Tensor, sizes: ragged.Sizes, shape: list[int], rule: _Rule
) -> torch.Tensor | Padded:
    if not (rule.lengths or rule.masks):
        return data
    return Padded(
        data,
        torch.from_numpy(sizes.copy()).squeeze(1) if rule.lengths else None,
        ragged.mask_of(sizes, shape, rule.side == "left") if rule.masks else None,
    )


def _length_dims(first: Any, sizes: ragged.Sizes, path: Path, rule: _Rule, sample: Any) -> list[int]:
    """These follow from the kind of field, not from what is ragged now, so that all batches look alike."""
    ndim = sizes.shape[1]
    if rule.dims is not None:
        given = list(rule.dims) if isinstance(rule.dims, Sequence) else [rule.dims]
        if not all(-ndim <= dim < ndim for dim in given):
            raise ValueError(f"Pad was given dims={rule.dims}, but {field_name(path)} has {ndim} dimensions.")
        return sorted({dim % ndim for dim in given})
    if not (rule.lengths or rule.masks or rule.max_length or rule.multiple_of > 1):
        return [0]
    dims = _image_dims(first) or ([0, 1] if ndim == 2 and _has_image(sample, tuple(sizes[0])) else [0])
    filled = sizes[sizes.all(axis=1)]
    others = [dim for dim in range(ndim) if dim not in dims and len(set(filled[:, dim])) > 1]
    if others and (ndim < 3 or rule.lengths or rule.masks or rule.max_length):
        example = {path if len(path) > 1 else path[0]: others} if path else others
        raise ValueError(
            f"{field_name(path)} differs between samples in dimension {others[0]}, but Pad takes {dims} for "
            f"its length. Say which dimensions count, as in Pad(dims={example})."
        )
    return dims


def _image_dims(value: Any) -> list[int]:
    """Height and width: tensors are CHW, and NumPy images HWC."""
    if isinstance(value, np.ndarray) and value.ndim == 3 and value.shape[2] <= 4:
        return [0, 1]
    if isinstance(value, torch.Tensor | np.ndarray) and value.ndim >= 3:
        return [value.ndim - 2, value.ndim - 1]
    return []


def _has_image(value: Any, size: tuple[int, ...], depth: int = 0) -> bool:
    """Whether a sample holds an image of this size, which makes a matrix of that size its mask."""
    if dims := _image_dims(value):
        return tuple(value.shape[dim] for dim in dims) == size
    if depth == 4 or (depth and isinstance(value, list)):
        return False
    return any(_has_image(field, size, depth + 1) for field in fields_of(value).values())
