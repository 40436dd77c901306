"""Notice, in a microsecond or two, that a pipeline was changed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from stoker.transforms.containers import Container
from stoker.transforms.plan.steps import known

#: A larger array is no setting that a plan builds on, since those have one value for each channel.
_MOST_VALUES = 16


class Snapshot:
    """The attributes of every step and its class, with copies to compare. It keeps no pipeline alive."""

    def __init__(self, transform: Any) -> None:
        self._default_dtype = torch.get_default_dtype()
        self._live: list[Mapping[str, Any]] = []
        self._classes: set[type] = set()
        self._watch(transform)
        self._copies = _copy(self._live)
        for cls in self._classes:
            self._live.append(vars(cls))
            self._copies.append(dict(vars(cls)))

    def _watch(self, step: Any) -> None:
        if (twin := known(step)) is None:
            return
        self._live.append(vars(step))
        self._classes.add(type(step))
        if isinstance(twin, Container):
            if isinstance(twin.transforms, torch.nn.Module):
                self._live.append(vars(twin.transforms))
            for child in twin.transforms:
                self._watch(child)

    def is_current(self) -> bool:
        try:
            return bool(self._copies == self._live) and self._default_dtype is torch.get_default_dtype()
        except (ValueError, RuntimeError):  # A number gave way to an array, and the two do not compare.
            return False


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_copy, value))
    if isinstance(value, np.ndarray | torch.Tensor):
        return _Same(value, value.tolist() if np.prod(value.shape) <= _MOST_VALUES else None)
    # Two of the user's steps may be equal and still not be one.
    equals: Any = type(value).__eq__
    return _Same(value, None) if callable(value) and equals is not object.__eq__ else value


class _Same:
    def __init__(self, value: Any, content: Any) -> None:
        self._value, self._content = value, content

    def __eq__(self, other: Any) -> bool:
        return other is self._value and (self._content is None or other.tolist() == self._content)
