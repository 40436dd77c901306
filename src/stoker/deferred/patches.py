"""Replacing other libraries' functions for as long as some task needs that, and no longer."""

import functools
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from stoker import system
from stoker.base.context import current
from stoker.compat.definitions import home_of
from stoker.core.stand_in import StandIn, Trial

#: Takes the positional and the named arguments of a call.
Call = Callable[[tuple[Any, ...], dict[str, Any]], Any]

_ABSENT = object()
_LIBRARIES = ("PIL.", "torchvision.", "transformers.")


class Patch(NamedTuple):
    #: A class, a module or a dict.
    owner: Any
    key: Any
    replacement: Any


class Patches:
    """Applied while anyone holds them. Threads share them, so each replacement checks whom it runs for."""

    def __init__(self, find: Callable[[], Iterable[Patch]]) -> None:
        self._find = find
        #: Each patch with its owner's namespace, and with what it replaces there.
        self._found: list[tuple[Patch, Mapping[Any, Any], Any]] = []
        self._modules = 0
        self._holders: set[object] = set()
        self._renew_lock()
        system.at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()

    def hold(self, holder: object) -> None:
        """Holding twice is holding once, and so with releasing, since Ctrl-C may cut either short."""
        with self._lock:
            if not self._holders:
                if not self._is_current():
                    self._restore()  # A `mock.patch` that began during a task has put a replacement back.
                    self._found = [(one, _names_of(one.owner), look_up(*one[:2])) for one in self._find()]
                    self._modules = len(sys.modules)
                for patch, _, _ in self._found:
                    _put(*patch)
            self._holders.add(holder)

    def _is_current(self) -> bool:
        """Finding the patches takes longer than a small task. Only an import or a patch changes them."""
        return self._modules == len(sys.modules) and all(
            names.get(patch.key, _ABSENT) is original for patch, names, original in self._found
        )

    def release(self, holder: object) -> None:
        with self._lock:
            self._holders.discard(holder)
            if not self._holders:
                self._restore()

    def release_all(self) -> None:
        with self._lock:
            self._holders.clear()
            self._restore()

    def _restore(self) -> None:
        for (owner, key, replacement), names, original in self._found:
            if names.get(key) is replacement:  # Or someone has patched it since, which stays.
                _put(owner, key, original)


def _names_of(owner: Any) -> Mapping[Any, Any]:
    return owner if type(owner) is dict else vars(owner)


def look_up(owner: Any, key: Any) -> Any:
    return _names_of(owner).get(key, _ABSENT)


def _put(owner: Any, key: Any, value: Any) -> None:
    if type(owner) is dict:
        owner[key] = value
    elif value is _ABSENT:
        delattr(owner, key)
    else:
        setattr(owner, key, value)


class Wrapping:
    """Diverts calls of a library's function, but only within a task that defers images."""

    def __init__(self, divert: Callable[[Any], Call]) -> None:
        self._divert = divert
        self._wrappers: dict[Any, Any] = {}

    def wrapper(self, function: Any) -> Any:
        """What takes the place of `function`. A function that the user has put there stays."""
        if isinstance(function, staticmethod):
            wrapper = self.wrapper(function.__func__)
            return function if wrapper is function.__func__ else staticmethod(wrapper)
        if not home_of(function).startswith(_LIBRARIES):
            return function
        if function not in self._wrappers:
            self._wrappers[function] = self._wrap(function)
        return self._wrappers[function]

    def patch(self, owner: Any, key: Any) -> Patch:
        return Patch(owner, key, self.wrapper(look_up(owner, key)))

    def _wrap(self, plain: Any) -> Any:
        call = self._divert(plain)

        @functools.wraps(plain)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return plain(*args, **kwargs) if current.context.deferral is None else call(args, kwargs)

        # TorchScript, in another thread, must read the library's own source.
        vars(wrapper)["__prepare_scriptable__"] = lambda: plain
        return wrapper


class Hook(Wrapping):
    """Diverts them to a `StandIn`."""

    def __init__(self, fast: Callable[..., Any], trial: Trial) -> None:
        super().__init__(
            lambda plain: StandIn(f"{plain.__module__}.{plain.__qualname__}", plain, fast, trial).call
        )
