"""Batches whose fields stay lists."""

from collections.abc import Sequence
from typing import Any

from stoker.collate.collator import (
    Collator,
    Field,
    JoinField,
    check_fields,
    closest,
    descend,
    stack_or_descend,
)
from stoker.collate.fields import Path


class Lists(Collator):
    """Turns `(image, target)` samples into `[images, targets]`, two lists, as detection models take them.

    Dicts, dataclasses and plain objects likewise get a list for each field. Given `fields`, only those stay
    lists, and the rest are stacked.
    """

    def __init__(self, *fields: Field) -> None:
        super().__init__()
        self.fields = fields

    def __call__(self, batch: Sequence[Any]) -> Any:
        joined, paths = self._collate(batch, self._join_values)
        check_fields(self.fields, paths, "Lists")
        return joined

    def _join_values(self, values: Sequence[Any], path: Path, join: JoinField) -> Any:
        if self.fields and closest(self.fields, path) is None:
            return stack_or_descend(values, path, join)
        if path or any(value is None for value in values):
            return list(values)
        return descend(values, path, join)
