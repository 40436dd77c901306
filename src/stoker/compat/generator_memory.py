"""The bytes of Python's and NumPy's global generators. They are only ever read, to see if they changed."""

import _random
import ctypes
import functools
import random
from typing import Any

import numpy as np

_MT19937_BYTES = 625 * 4  # The words, and the position among them.


def _fields_of(value: Any, kind: type) -> Any:
    return (ctypes.c_char * (kind.__basicsize__ - object.__basicsize__)).from_address(
        id(value) + object.__basicsize__
    )


_python: Any = random.seed.__self__  # type: ignore[attr-defined]
_python_fields = _fields_of(_python, _random.Random)
# These hold the normal number that NumPy keeps in reserve.
_numpy_fields = _fields_of(np.random.get_state.__self__, np.random.RandomState)  # type: ignore[attr-defined]


def python_memory() -> object:
    return _python_fields.raw, _python.gauss_next


def numpy_memory() -> object:
    """Equal to nothing if the user has given `numpy.random` another algorithm."""
    words = _words_of(np.random.get_bit_generator())  # type: ignore[attr-defined]
    return object() if words is None else (words.raw, _numpy_fields.raw)


@functools.lru_cache(1)
def _words_of(bits: Any) -> Any:
    if type(bits) is not np.random.MT19937:
        return None
    return (ctypes.c_char * _MT19937_BYTES).from_address(bits.ctypes.state_address)
