"""Steps that work on a whole batch, after it is collated."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from stoker.collate.collator import Field
from stoker.collate.default import default_collate
from stoker.collate.fields import Path, field_name
from stoker.collate.objects import fields_of, with_fields
from stoker.collate.pad import Padded

Step = Callable[[Any], Any]


class Compose:
    """A `collate_fn` of several steps. The first makes the batch, and the others change it in turn."""

    def __init__(self, *steps: Step) -> None:
        if len(steps) == 1 and isinstance(steps[0], list | tuple):  # As transforms.Compose is called.
            steps = tuple(steps[0])
        if not steps or not all(map(callable, steps)):
            raise TypeError(f"Compose takes a collator and then functions of a batch, but was given {steps}.")
        if _takes_a_batch(steps[0]):
            steps = (default_collate, *steps)
        self.steps = list(steps)

    def __call__(self, batch: Any) -> Any:
        for step in self.steps:
            batch = step(batch)
            if batch is None:
                raise TypeError(f"The step {step!r} of collate.Compose returned None. Return the batch.")
        return batch


def _takes_a_batch(step: Any) -> bool:
    """By name, as MixUp, CutMix and the RandomChoice between them may be torchvision's."""
    name = type(step).__name__
    if name in ("RandomChoice", "RandomApply"):
        return any(map(_takes_a_batch, step.transforms))
    return name in ("Standardize", "DropOutliers", "MixUp", "CutMix")


@dataclass(frozen=True)
class Standardize:
    """Gives one field zero mean and unit variance, by the statistics of the batch.

    Args:
        field: A key, attribute or position, or a tuple of them. By default the batch's first field.
        dims: The dimensions to average over. By default all but the features: the channels of NCHW images,
            or else the last dimension.
        eps: Added to the variance, so that a constant feature becomes zero.

    A `Padded` field needs its mask: the padding is left out of the statistics, and stays as it is.
    """

    field: Field | None = None
    dims: int | tuple[int, ...] | None = None
    eps: float = 1e-8

    def __call__(self, batch: Any) -> Any:
        path, found = _find(batch, self.field)
        data, mask = _data_and_mask(found, path)
        values = data.to(torch.promote_types(data.dtype, torch.float32))
        dims = self.dims
        if dims is None:
            has_features = data.ndim > 1 and not (isinstance(found, Padded) and data.ndim == 2)
            features = (1 if data.ndim >= 4 else data.ndim - 1) if has_features else None
            dims = tuple(dim for dim in range(data.ndim) if dim != features)
        if mask is None:
            variance, mean = torch.var_mean(values, dims, correction=0, keepdim=True)
            result = (values - mean) / (variance + self.eps).sqrt()
        else:
            count = mask.sum(dims, keepdim=True).clamp(min=1)
            centred = (values - values.where(mask, 0).sum(dims, keepdim=True) / count).where(mask, 0)
            variance = centred.square().sum(dims, keepdim=True) / count
            result = (centred / (variance + self.eps).sqrt()).where(mask, values)
        result = result.to(data.dtype) if data.is_floating_point() else result
        return _replace(batch, path, found._replace(data=result) if isinstance(found, Padded) else result)


@dataclass(frozen=True)
class DropOutliers:
    """Drops, from every field, the samples whose `field` lies far from the batch's median or is not finite.

    A row of a table is judged by its most extreme column, and an image or a sequence by its mean. The spread
    is the median absolute deviation, which the outliers cannot inflate. One sample always stays.

    Args:
        field: A key, attribute or position, or a tuple of them. By default the batch's first field.
        threshold: How far is too far, in what would be standard deviations for normal data.
    """

    field: Field | None = None
    threshold: float = 3.5

    def __post_init__(self) -> None:
        if not self.threshold > 0:
            raise ValueError(f"threshold must be above zero, but is {self.threshold!r}.")

    def __call__(self, batch: Any) -> Any:
        path, found = _find(batch, self.field)
        data, mask = _data_and_mask(found, path)
        table = data.reshape(len(data), -1)
        if mask is not None:
            mask = mask.reshape(table.shape)
            table = table.where(mask, 0).sum(1, keepdim=True, dtype=torch.float64)
            table = table / mask.sum(1, keepdim=True).clamp(min=1)
        elif data.ndim > 2:
            table = table.mean(1, keepdim=True, dtype=torch.float64)
        table = table.double().where(table.isfinite(), torch.nan)
        distance = (table - table.nanquantile(0.5, dim=0)).abs()
        spread = 1.4826 * distance.nanquantile(0.5, dim=0)
        # Where most values are the same that is zero, and the mean deviation stands in.
        spread = spread.where(spread > 0, 1.2533 * distance.nanmean(0))
        scores = (distance / spread).where(distance != 0, 0).nan_to_num(torch.inf).amax(1)
        keep = scores <= self.threshold
        keep[scores.argmin()] = True
        if keep.all():
            return batch
        try:
            return _select(batch, keep, top=True)
        except _Ambiguous:
            return batch


class _Ambiguous(Exception):
    """A list of N values of length N in a batch of N: it may hold samples or fields."""


def _select(value: Any, keep: torch.Tensor, top: bool = False) -> Any:
    def is_batch(item: Any) -> bool:
        if isinstance(item, torch.Tensor):
            return item.shape[:1] == keep.shape
        if isinstance(item, Padded) or (type(item) in (list, tuple) and len(item) == len(keep)):
            return True
        fields = fields_of(item)
        return bool(fields) and all(map(is_batch, fields.values()))

    if isinstance(value, torch.Tensor):
        return value[keep] if is_batch(value) else value
    if type(value) in (list, tuple) and len(value) == len(keep) and not top:
        if all(map(is_batch, value)):
            raise _Ambiguous
        return type(value)(item for item, kept in zip(value, keep.tolist(), strict=True) if kept)
    fields = fields_of(value)
    return with_fields(value, {key: _select(item, keep) for key, item in fields.items()}) if fields else value


def _find(batch: Any, field: Field | None) -> tuple[Path, Any]:
    path: Path = () if field is None else field if isinstance(field, tuple) else (field,)
    value = batch
    for depth, key in enumerate(path):
        fields = fields_of(value)
        if isinstance(value, tuple) and key in getattr(value, "_fields", ()):
            key = value._fields.index(key)  # type: ignore[attr-defined]
            path = (*path[:depth], key, *path[depth + 1 :])
        if key not in fields:
            raise KeyError(f"The batch has no {field_name(path[: depth + 1])}, only {list(fields)[:20]}.")
        value = fields[key]
    if field is None and not isinstance(batch, torch.Tensor | Padded):
        for key, value in fields_of(batch).items():
            if isinstance(value, torch.Tensor | Padded) or not isinstance(batch, Mapping):
                return (key,), value
    return path, value


def _replace(value: Any, path: Sequence[Any], new: Any) -> Any:
    if not path:
        return new
    fields = fields_of(value)
    return with_fields(value, fields | {path[0]: _replace(fields[path[0]], path[1:], new)})


def _data_and_mask(value: Any, path: Path) -> tuple[torch.Tensor, torch.Tensor | None]:
    """A field's tensor, and for a padded one a mask of the same shape."""
    if isinstance(value, torch.Tensor) and value.ndim:
        return value, None
    if not isinstance(value, Padded):
        raise TypeError(f"{field_name(path)} is a {type(value).__name__}, not a batch tensor. Give field=.")
    data, _, mask = value
    if mask is None:
        raise ValueError(f"Statistics of {field_name(path)} would count its padding: use Pad(masks=True).")
    spare = (1,) * (data.ndim - mask.ndim)
    leading, trailing = (*mask.shape, *spare), (len(mask), *spare, *mask.shape[1:])
    for shape in (trailing, leading) if mask.ndim > 2 else (leading, trailing):
        if all(size in (1, full) for size, full in zip(shape, data.shape, strict=True)):
            return data, mask.reshape(shape).expand_as(data)
    raise ValueError(f"{field_name(path)} must be padded in its first or its last dimensions.")
