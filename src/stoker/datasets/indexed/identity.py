"""What tells, in a later run, whether a stored index still describes its data."""

import functools
import hashlib
import inspect
import types
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

_PLAIN = (bool, int, float, str)


class Identity(NamedTuple):
    #: Tells the data from any other.
    name: str
    #: Tells it from what it was before it changed. An index of an earlier stamp is replaced.
    stamp: str


def digest(*parts: Any) -> str:
    """A short text that stands for arrays, and for values whose `repr` says all about them."""
    total = hashlib.blake2b(digest_size=16)
    for part in parts:
        total.update(
            np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else ascii(part).encode()
        )
    return total.hexdigest()


def code_of(transform: Any) -> Any:
    """What stays the same from run to run until a transform is edited, or given another number or text.

    It misses the functions that the transform calls, and the objects that it uses.
    """
    if isinstance(transform, functools.partial):
        given = [*enumerate(transform.args), *transform.keywords.items()]
        return code_of(transform.func), _plain(given)
    function = transform if inspect.isroutine(transform) else type(transform).__call__
    if not hasattr(function, "__code__"):
        return type(transform).__qualname__
    codes = [function.__code__]
    for code in codes:  # Lambdas and comprehensions have code of their own.
        codes += [value for value in code.co_consts if isinstance(value, types.CodeType)]
    used: list[tuple[Any, Any]] = [
        (name, function.__globals__.get(name)) for code in codes for name in code.co_names
    ]
    for number, cell in enumerate(function.__closure__ or ()):
        with suppress(ValueError):  # The variable has not been assigned.
            used.append((number, cell.cell_contents))
    return (
        [(code.co_qualname, code.co_code, code.co_names, _constants(code)) for code in codes],
        _plain(used),
        _plain([*enumerate(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items()]),
        _plain(getattr(getattr(transform, "__self__", transform), "__dict__", {}).items()),
    )


def _constants(code: types.CodeType) -> list[Any]:
    """A set is left out, since its order differs from run to run."""
    return [value for value in code.co_consts if not isinstance(value, types.CodeType | frozenset)]


def _plain(named: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    return [(name, value) for name, value in named if type(value) in _PLAIN]
