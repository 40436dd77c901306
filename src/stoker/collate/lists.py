"""Batches whose fields stay lists."""

from collections.abc import Sequence
from typing import Any

from stoker.collate.collator import (
    Collator,
    Field,
    check_fields,
    check_not_empty,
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
        check_not_empty(batch)
        paths: list[Path] = []

        def join(values: Sequence[Any], path: Path) -> Any:
            paths.append(path)
            if registered := self._join_for(values):
                return registered(list(values))
            if self.fields and closest(self.fields, path) is None:
                return stack_or_descend(values, path, join)
            if path or any(value is None for value in values):
                return list(values)
            return descend(values, path, join)

        joined = join(batch, ())
        check_fields(self.fields, paths, "Lists")
        return joined
