"""Notice, in a few microseconds, that a pipeline or a dataset was changed."""

from types import MappingProxyType
from typing import Any

import numpy as np
import torch

from stoker.compat.definitions import home_of
from stoker.compat.torch_modules import IDLE_ATTRIBUTES, global_hooks

#: A larger array is no setting that a plan builds on, since those have one value for each channel.
_MOST_VALUES = 16


class Snapshot:
    """The attributes of some objects and of their classes, with copies to compare."""

    def __init__(self) -> None:
        self._default_dtype = torch.get_default_dtype()
        self._objects: list[Any] = []
        self._types: list[type] = []
        self._call = torch.nn.Module.__call__
        self._classes: set[type] = {object, torch.nn.Module}
        self._live: list[Any] = []
        self._copies: list[Any] = []
        for hooks in global_hooks():
            self.watch_items(hooks)

    def watch(self, holder: Any) -> None:
        """Notice when one of its attributes is given another value."""
        self._watch_class(holder)
        self.watch_items(vars(holder))

    def watch_items(self, items: Any) -> None:
        """Notice when a list or a dict is edited."""
        self._live.append(items)
        self._copies.append(items.copy())

    def watch_settings(self, step: Any) -> None:
        """Notice any change to its attributes, an edit to a list of means included."""
        self._watch_class(step)
        self._live.append(vars(step))
        # The same object compares at once, and most of a Module's attributes have no bearing on a call.
        self._copies.append({k: v if k in IDLE_ATTRIBUTES else _copy(v) for k, v in vars(step).items()})

    def _watch_class(self, holder: Any) -> None:
        self._objects.append(holder)
        self._types.append(type(holder))
        for cls in set(type(holder).__mro__) - self._classes:
            self._classes.add(cls)
            self.watch_items(vars(cls))

    def is_current(self) -> bool:
        try:
            same = self._copies == self._live or self._follow_stand_ins()
        except (ValueError, RuntimeError):  # A value gave way to an array, and the two do not compare.
            return False
        return (
            same
            and self._types == list(map(type, self._objects))
            and self._call is torch.nn.Module.__call__
            and self._default_dtype is torch.get_default_dtype()
        )

    def _follow_stand_ins(self) -> bool:
        """Whether the only change is that stand-ins for methods have come or gone, as around each task."""
        for place, live in enumerate(self._live):
            if type(live) is MappingProxyType and (now := live.copy()) != self._copies[place]:
                if _plain_methods(now) != _plain_methods(self._copies[place]):
                    return False
                self._copies[place] = now
        return self._copies == self._live


def _plain_methods(names: dict[str, Any]) -> dict[str, Any]:
    methods = {name: one.__func__ if type(one) is staticmethod else one for name, one in names.items()}
    return {name: _plain_method(one) for name, one in methods.items()}


def _plain_method(method: Any) -> Any:
    return getattr(method, "__wrapped__", method) if home_of(method).startswith("stoker.") else method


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
