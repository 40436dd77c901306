"""What tells, in a later run, whether a stored index still describes its data."""

import hashlib
import types
from typing import Any, NamedTuple

import numpy as np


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
    """What stays the same from run to run until a transform is edited. It misses the values it is given."""
    code = getattr(transform, "__code__", None) or getattr(type(transform).__call__, "__code__", None)
    if code is None:
        return type(transform).__qualname__
    constants = [value for value in code.co_consts if not isinstance(value, types.CodeType | frozenset)]
    return code.co_qualname, code.co_code, code.co_names, constants
