"""What `Pad` and `Lists` share: registered types, objects, and the naming of fields."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch

from stoker.collate.default import collate_field
from stoker.collate.fields import Path, columns, field_name, is_container, rebuild, sample_name
from stoker.collate.objects import attributes, with_attributes
from stoker.compat.torch_data import collate_registered_with_torch

#: A key, attribute or position at any depth, or a tuple of them that leads to one field from the top.
Field = str | int | Path
Join = Callable[[list[Any]], Any]
#: Joins the values that the samples have at a path.
JoinField = Callable[[Sequence[Any], Path], Any]
#: Likewise, given the function that joins the fields inside them.
JoinValues = Callable[[Sequence[Any], Path, JoinField], Any]

NUMBERS = (int, float, complex, np.number, np.bool_)


class Collator:
    def __init__(self) -> None:
        self._registered: dict[type, Join] = {}

    def register(self, kind: type, join: Join) -> Self:
        """Have `join(values)` collate each field of this type or a subclass. Returns the collator."""
        if not isinstance(kind, type) or not callable(join):
            raise TypeError(f"register takes a class and a function, but was given {kind!r} and {join!r}.")
        self._registered[kind] = join
        return self

    def _collate(self, batch: Sequence[Any], join_values: JoinValues) -> tuple[Any, list[Path]]:
        """The batch, and the paths of the fields met. `join_values` joins those of no registered type."""
        if len(batch) == 0:
            raise ValueError("There are no samples to collate.")
        paths: list[Path] = []

        def join(values: Sequence[Any], path: Path) -> Any:
            paths.append(path)
            registered = self._join_for(values)
            return registered(list(values)) if registered else join_values(values, path, join)

        return join(batch, ()), paths

    def _join_for(self, values: Sequence[Any]) -> Join | None:
        if self._registered:
            for kind in type(values[0]).__mro__:
                if kind in self._registered and all(isinstance(value, kind) for value in values):
                    return self._registered[kind]
        return None


def is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biufc"
    return isinstance(value, (torch.Tensor, *NUMBERS))


def descend(values: Sequence[Any], path: Path, join: JoinField) -> Any:
    """Join each field of containers or objects. Values that have no fields stay a list."""
    first = values[0]
    if is_container(first):
        return rebuild(first, {key: join(each, (*path, key)) for key, each in columns(values, path).items()})
    if not attributes(first):
        return list(values)
    for place, value in enumerate(values):
        if type(value) is not type(first):
            raise TypeError(
                f"{field_name(path)} is a {type(first).__name__} in {sample_name(0, values)} but a "
                f"{type(value).__name__} in {sample_name(place, values)}. Register a class that both "
                "derive from, with the collator's register()."
            )
    fields = columns([attributes(value) for value in values], path)
    return with_attributes(first, {name: join(each, (*path, name)) for name, each in fields.items()})


def stack_or_descend(values: Sequence[Any], path: Path, join: JoinField) -> Any:
    """As `default_collate`, but it enters objects, and leaves as a list what that would refuse."""
    if any(value is None for value in values):
        return list(values)
    if is_numeric(values[0]) or collate_registered_with_torch(values[0]):
        return collate_field(values, path)
    return descend(values, path, join)


def closest(fields: Iterable[Field], path: Path) -> Field | None:
    """The one of `fields` that names the field at `path`, or else the nearest field around it."""
    fields = set(fields)
    for depth in range(len(path), 0, -1):
        for name in (path[:depth], path[depth - 1]):
            # A bare position means one of the sample itself: every tuple inside has a position 0 too.
            if name in fields and (depth == 1 or not isinstance(name, int)):
                return name
    return None


def check_fields(fields: Iterable[Field], paths: Sequence[Path], owner: str) -> None:
    for field in fields:
        if not any(closest([field], path) is not None for path in paths):
            known = ", ".join(field_name(path) for path in paths[:20] if path) or "no fields"
            raise ValueError(f"{owner} names the field {field!r}, but the samples have {known}.")
