"""Labels as words."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stoker.inspection.ranges import Array

_MOST_LABELS = 20
_LEAST_SHARE = 0.05


def name_of(label: Any, classes: Mapping[Any, Any]) -> str:
    name = classes.get(label, label)
    name = str(name[0] if isinstance(name, tuple) and name else name)  # ImageNet lists synonyms.
    # Pillow's own font has few letters beyond ASCII, so such a name keeps its number.
    return name if name.isascii() or isinstance(label, str) else f"{label}: {name}"


def caption_of(values: Array, classes: Mapping[Any, Any]) -> str:
    if _are_shares(values, classes):
        ranked = sorted(enumerate(values.tolist()), key=lambda pair: -pair[1])
        words = [
            name_of(label, classes) + ("" if share == 1 else f" ({share:.0%})")
            for label, share in ranked[:_MOST_LABELS]
            if share >= _LEAST_SHARE
        ]
    else:
        items = values.flat[:_MOST_LABELS].tolist()
        words = [f"{item:.4g}" if isinstance(item, float) else name_of(item, classes) for item in items]
    return ", ".join(words)


def _are_shares(values: Array, classes: Mapping[Any, Any]) -> bool:
    """Whether there is a value for each class, as with several labels at once or after MixUp."""
    if values.ndim != 1 or len(values) < 2 or values.dtype.kind not in "biuf":
        return False
    is_likely = len(values) == len(classes) or np.isin(values, (0, 1)).all() or abs(values.sum() - 1) < 0.01
    return bool(is_likely and values.min() >= 0 and values.max() <= 1)
