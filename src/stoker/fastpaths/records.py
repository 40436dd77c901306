"""The layout of datasets whose samples are dicts that can be read a column at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from stoker.base.fusion import Fusion, Indices
from stoker.collate.columns import Columns, collate_columns
from stoker.collate.default import default_collate
from stoker.collate.pad import Pad

_FUSED = "one Arrow gather for each column"


class Take(Protocol):
    def __call__(self, indices: Indices, names: Sequence[str] | None) -> Columns:
        """Reads the columns of these names, or all with None."""


@dataclass(slots=True)
class Records:
    take: Take
    #: Stands in for `dataset[index]`, where that is slower.
    sample: Callable[[int], Any] | None = None

    def fusion(self, collate_fn: Any) -> Fusion:
        take = self.take
        if collate_fn is default_collate:
            return Fusion(lambda indices: collate_columns(take(indices, None)), self.sample, (_FUSED,))
        if type(collate_fn) is Pad and collate_fn.takes_columns:
            fused = _FUSED, "padding from Arrow's offsets"
            return Fusion(lambda indices: collate_fn.pad_columns(take(indices, None)), self.sample, fused)
        reason = "collate_fn is given the samples one by one. collate.Pad would take whole columns."
        return Fusion(None, self.sample, ("rows read from Arrow's buffers",), (reason,))
