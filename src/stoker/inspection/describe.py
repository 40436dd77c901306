"""The structure, shapes, dtypes and ranges of a batch."""

import html
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.utils.data
from PIL import Image

from stoker.collate.fields import is_container
from stoker.collate.objects import attributes
from stoker.inspection.ranges import Range
from stoker.inspection.text import counted, printable, shortened
from stoker.tv_tensors.kinds import kind_of

#: A list longer than this is described as a whole, not item by item.
_FEW = 4
_MOST_KEYS = 50
_MOST_ROWS = 300
_MOST_LEVELS = 20
_MOST_ITEMS = 10_000


class Row(NamedTuple):
    depth: int
    name: str
    kind: str
    shape: str = ""
    dtype: str = ""
    values: str = ""
    warning: str = ""


@dataclass(frozen=True, repr=False)
class Description:
    """A row for each part of a batch."""

    rows: tuple[Row, ...]

    def __repr__(self) -> str:
        table = [["  " * row.depth + row.name, *row[2:5], "  ".join(row[5:]).strip()] for row in self.rows]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ([cell.ljust(n) for cell, n in zip(cells, widths, strict=True) if n] for cells in table)
        return "\n".join("  ".join(cells).rstrip() for cells in lines)

    def _repr_html_(self) -> str:
        lines = []
        for row in self.rows:
            cells = [html.escape(text) for text in ("    " * row.depth + row.name, *row[2:6])]
            cells.append(f'<b style="color:#d22">{html.escape(row.warning)}</b>' if row.warning else "")
            lines.append("".join(f'<td style="text-align:left;white-space:pre">{c}</td>' for c in cells))
        return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def describe(batch: Any) -> Description:
    """The structure of any batch or sample, with each tensor's shape, dtype and range. Print the result.

    NaN and infinite values are counted. The items of a long list are described together, as `[*]`.
    """
    rows = tuple(itertools.islice(_rows("batch", [batch], 0, frozenset()), _MOST_ROWS + 1))
    if len(rows) > _MOST_ROWS:
        rows = (*rows[:-1], Row(0, "...", "", values=f"only the first {_MOST_ROWS} rows are shown"))
    return Description(rows)


def _rows(name: str, values: list[Any], depth: int, above: frozenset[int]) -> Iterator[Row]:
    """Describe together the values that lie at one place in several samples."""
    groups: dict[tuple[type, Any], list[Any]] = {}
    for value in values:
        dtype = value.dtype if isinstance(value, torch.Tensor | np.ndarray) else None
        groups.setdefault((type(value), dtype), []).append(value)
    for (kind, _), group in groups.items():
        share = f" ({len(group):,} of {len(values):,})" if len(groups) > 1 else ""
        row, first = Row(depth, name + share, shortened(kind.__name__, 30)), group[0]
        if isinstance(first, torch.Tensor | np.ndarray):
            yield _arrays(row, group)
        elif isinstance(first, Image.Image):
            yield _pictures(row, group)
        elif isinstance(first, int | float | complex | np.number | np.bool_):
            yield _numbers(row, group)
        elif any(id(value) in above for value in group):
            yield row._replace(warning="contains itself")
        elif is_container(first) or isinstance(first, Set) or _attributes(first):
            yield from _containers(row, group, above | set(map(id, group)))
        else:
            yield _others(row, group)


def _containers(row: Row, group: list[Any], above: frozenset[int]) -> Iterator[Row]:
    first, depth = group[0], row.depth + 1
    if hasattr(first, "_asdict"):
        group = [value._asdict() for value in group]
    elif not isinstance(first, Mapping | Sequence | Set):
        group = [_attributes(value) for value in group]
    lengths = [len(value) for value in group]
    row = row._replace(shape=f"{_span(lengths)} {'item' if set(lengths) == {1} else 'items'}")
    if depth > _MOST_LEVELS:
        yield row._replace(values="nested too deeply to show")
    elif isinstance(group[0], Mapping):
        keys = dict.fromkeys(key for value in group for key in itertools.islice(value, _MOST_KEYS + 1))
        yield row._replace(values=f"the first {_MOST_KEYS} are shown" if len(keys) > _MOST_KEYS else "")
        for key in itertools.islice(keys, _MOST_KEYS):
            column = [value[key] for value in group if key in value]
            share = f" ({len(column):,} of {len(group):,})" if len(column) < len(group) else ""
            yield from _rows(shortened(str(key), 40) + share, column, depth, above)
    elif len(set(lengths)) == 1 and _has_fields(group[0]):
        yield row
        for place, items in enumerate(zip(*group, strict=True)):
            yield from _rows(f"[{place}]", list(items), depth, above)
    else:
        column = list(itertools.islice(itertools.chain(*group), _MOST_ITEMS))
        yield row._replace(values=f"the first {_MOST_ITEMS:,} are read" if sum(lengths) > _MOST_ITEMS else "")
        yield from _rows("[*]", column, depth, above)


def _has_fields(items: Any) -> bool:
    """Whether each place in a list has a meaning of its own."""
    return len(items) <= _FEW or (len(items) <= 4 * _FEW and len(set(map(_form, items))) > 1)


def _form(value: Any) -> tuple[Any, ...]:
    is_array = isinstance(value, torch.Tensor | np.ndarray)
    return (type(value), value.dtype, value.ndim) if is_array else (type(value),)


def _attributes(value: Any) -> dict[str, Any]:
    if value is None or isinstance(value, torch.utils.data.DataLoader | torch.utils.data.Dataset):
        return {}
    try:
        return attributes(value)
    except TypeError:  # A built-in type whose state is hidden.
        return {}


def _arrays(row: Row, arrays: list[Any]) -> Row:
    first, notes = arrays[0], []
    row = row._replace(dtype=shortened(str(first.dtype).removeprefix("torch."), 30))
    if isinstance(first, torch.Tensor):
        notes = _tensor_notes(first)
        if any(tensor.is_nested for tensor in arrays):
            arrays = [
                part for tensor in arrays for part in (tensor.unbind() if tensor.is_nested else [tensor])
            ]
    row = row._replace(shape=_shape([array.shape for array in arrays]))
    if isinstance(first, np.ndarray) and first.dtype.kind not in "biufc":
        return row._replace(values=shortened(repr(first.flat[:3].tolist()), 60))
    found = Range()
    for array in arrays:
        if isinstance(array, np.ndarray):
            found.include(array.compressed() if isinstance(array, np.ma.MaskedArray) else array)
        elif not array.is_meta:
            found.include(
                array if array.layout == torch.strided else array.detach().to_sparse().coalesce().values()
            )
    if all(0 in array.shape for array in arrays):
        notes.insert(0, "empty")
    return _with_range(row, found, notes)


def _tensor_notes(tensor: Any) -> list[str]:
    dense = tensor.layout == torch.strided and not tensor.is_nested
    channels_last = (
        dense and not tensor.is_contiguous() and tensor.is_contiguous(memory_format=torch.channels_last)
    )
    notes = {
        "of magnitudes": tensor.is_complex(),
        f"on {tensor.device}": tensor.device.type != "cpu",
        "nested": tensor.is_nested,
        "sparse, of the stored values": not dense and not tensor.is_nested,
        "channels last": channels_last,
        "requires grad": tensor.requires_grad,
    }
    if kind_of(tensor) == "BoundingBoxes":
        notes[tensor.format.name] = True
    return [note for note, holds in notes.items() if holds]


def _pictures(row: Row, images: list[Image.Image]) -> Row:
    found = Range()
    for image in images:
        found.include(np.asarray(image))
    size = f"{_span([image.width for image in images])} x {_span([image.height for image in images])}"
    modes = ", ".join(sorted({image.mode for image in images}))
    return _with_range(row._replace(kind="PIL image", shape=size, dtype=modes), found, [])


def _numbers(row: Row, numbers: list[Any]) -> Row:
    array, found = np.array(numbers), Range()
    if array.dtype == object:  # Integers of more than 64 bits.
        return row._replace(values=f"of up to {max(number.bit_length() for number in numbers)} bits")
    found.include(array)
    return _with_range(row, found, [])


def _others(row: Row, values: list[Any]) -> Row:
    """Only text is quoted: the `repr` of an unknown object may be slow, huge or broken."""
    first = values[0]
    if isinstance(first, str | bytes | os.PathLike):
        texts = [os.fspath(value) for value in values]
        quoted = [printable(repr(text[:40])) + "..." * (len(text) > 40) for text in texts[:2]]
        length = f"length {_span([len(text) for text in texts])}"
        return row._replace(shape=length, values=", ".join(quoted + ["..."] * (len(texts) > 2)))
    if hasattr(first, "__array__") and isinstance(getattr(first, "shape", None), tuple):
        # A table, or another library's array. Its values may lie on a disk or be yet to compute.
        dtype = shortened(str(getattr(first, "dtype", "")), 30)
        return row._replace(shape=_shape([value.shape for value in values]), dtype=dtype)
    return row


def _with_range(row: Row, found: Range, notes: list[str]) -> Row:
    if found.finite and found.low == found.high:
        notes = [("all " if found.finite > 1 else "") + _number(found.low), *notes]
    elif found.finite and isinstance(found.low, bool):
        notes = [f"{found.total:,.0f} of {found.finite:,} true", *notes]
    elif found.finite:
        notes = [f"{_number(found.low)} to {_number(found.high)}", f"mean {found.mean:.4g}", *notes]
    faults = [(found.nans, "NaN"), (found.infinities, "inf")]
    warning = ", ".join(counted(count, fault, fault) for count, fault in faults if count)
    return row._replace(values=", ".join(notes), warning=warning and f"! {warning}")


def _number(value: Any) -> str:
    return str(value) if isinstance(value, int) else f"{value:.4g}"


def _span(sizes: Sequence[int]) -> str:
    return str(min(sizes)) if min(sizes) == max(sizes) else f"{min(sizes)}..{max(sizes)}"


def _shape(shapes: list[Sequence[int]]) -> str:
    ranks = [len(shape) for shape in shapes]
    if len(set(ranks)) != 1:
        return f"{_span(ranks)} axes" if ranks else ""
    return f"({', '.join(_span(sizes) for sizes in zip(*shapes, strict=True))}{',' * (ranks[0] == 1)})"
