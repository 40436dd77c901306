"""Following the calls of a sampler's or a stream's own `set_epoch`.

Setting the same epoch again changes nothing that could be seen from outside, so the method is wrapped, once
for each class. The wrapper calls it unchanged, and then tells the listeners of that one object.
"""

import contextlib
import functools
import operator
import sys
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

_listeners: "weakref.WeakSet[EpochListener]" = weakref.WeakSet()
#: The objects whose epoch a loader was the last to set, by their id.
_told: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


class EpochListener:
    """Calls `hear` whenever the user sets the epoch of the first of `targets`, and tells it to them all."""

    def __init__(self, targets: list[Any], hear: Callable[[int], None]) -> None:
        self.targets, self._hear = targets, weakref.WeakMethod(hear)
        target: Any = targets[0] if targets else None
        self.target = target
        self.epoch = self._shown_epoch()
        method = getattr(type(target), "set_epoch", None)
        if type(method) is FunctionType and not hasattr(method, "tells_listeners"):
            type(target).set_epoch = _wrapped(method)
        _listeners.add(self)

    def _shown_epoch(self) -> int | None:
        epoch = getattr(self.target, "epoch", None)
        return epoch if isinstance(epoch, int) else None

    @property
    def was_set_by_user(self) -> bool:
        return bool(self.epoch) and id(self.target) not in _told

    def tell(self, epoch: int) -> None:
        for target in self.targets:
            tell_epoch(target, epoch)
            with contextlib.suppress(TypeError):  # It has slots.
                _told[id(target)] = target
            for listener in _listeners_of(target):
                listener.epoch = listener._shown_epoch()

    def poll(self) -> None:
        """Notice an assignment to the target's `epoch`."""
        if (epoch := self._shown_epoch()) is not None and epoch != self.epoch:
            self.heard(epoch)

    def heard(self, epoch: int) -> None:
        self.epoch = self._shown_epoch()
        if hear := self._hear():
            hear(epoch)


def tell_epoch(target: Any, epoch: int) -> None:
    """Call `set_epoch` so that no listener takes it for the user's call."""
    target.set_epoch(epoch)


def _listeners_of(target: Any) -> list[EpochListener]:
    return [listener for listener in list(_listeners) if listener.target is target]


def _wrapped(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def set_epoch(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = method(self, *arguments, **keywords)
        caller = sys._getframe(1)
        # Neither a loader's own call counts, nor that of a sampler which moves itself on.
        if caller.f_code is not tell_epoch.__code__ and caller.f_locals.get("self") is not self:
            _told.pop(id(self), None)
            epoch: Any = next(iter([*arguments, *keywords.values()]), None)
            for listener in _listeners_of(self) if hasattr(epoch, "__index__") else ():
                listener.heard(operator.index(epoch))
        return result

    set_epoch.tells_listeners = True  # type: ignore[attr-defined]
    return set_epoch
