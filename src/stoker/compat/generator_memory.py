"""Python's and NumPy's global generators, by their memory: their own methods take longer than a small batch.

Both are MT19937, seeded alike. Where the memory is not laid out as expected, their own methods are used.
"""

import _random
import ctypes
import functools
import random
import struct
from typing import Any

import numpy as np

_WORDS = struct.Struct("624I")
_POSITION = struct.Struct("i")
_AFTER_SEEDING = _POSITION.pack(624)


def _fields_of(value: Any, kind: type) -> Any:
    return (ctypes.c_char * (kind.__basicsize__ - object.__basicsize__)).from_address(
        id(value) + object.__basicsize__
    )


_python: Any = random.seed.__self__  # type: ignore[attr-defined]
_python_fields = _fields_of(_python, _random.Random)
# These hold the normal number that NumPy keeps in reserve. They are only ever read.
_numpy_fields = _fields_of(np.random.get_state.__self__, np.random.RandomState)  # type: ignore[attr-defined]
_without_reserve = b""
_scratch = _random.Random(0)
_scratch_fields = _fields_of(_scratch, _random.Random)


def _is_plain_state() -> bool:
    """Whether Python's generator holds its position, its words and nothing else."""
    *words, position = _scratch.getstate()
    expected, fields = _POSITION.pack(position) + _WORDS.pack(*words), _scratch_fields.raw
    return bool(fields.startswith(expected)) and len(fields) - len(expected) < ctypes.sizeof(ctypes.c_void_p)


_IS_PLAIN = _is_plain_state()


def python_state() -> Any:
    return (_python_fields.raw, _python.gauss_next) if _IS_PLAIN else random.getstate()


def set_python_state(state: Any) -> None:
    if _IS_PLAIN:
        _python_fields.raw, _python.gauss_next = state
    else:
        random.setstate(state)


def numpy_memory() -> object:
    """Equal to nothing if the user has given `numpy.random` another algorithm."""
    state = _state_of(np.random.get_bit_generator())  # type: ignore[attr-defined]
    return object() if state is None else (state.raw, _numpy_fields.raw)


def numpy_words() -> bytes | None:
    """NumPy's whole state, if it is known to hold no normal number in reserve."""
    is_plain = _IS_PLAIN and _numpy_fields.raw == _without_reserve
    state = _state_of(np.random.get_bit_generator()) if is_plain else None  # type: ignore[attr-defined]
    return None if state is None else state.raw


def set_numpy_state(state: Any) -> None:
    """Takes what `numpy_words` or `np.random.get_state` gave."""
    bits = np.random.get_bit_generator()  # type: ignore[attr-defined]
    if type(state) is not bytes:
        np.random.set_state(state)
    elif _numpy_fields.raw == _without_reserve and (memory := _state_of(bits)) is not None:
        with bits.lock:
            memory.raw = state
    else:
        words: Any = ("MT19937", _WORDS.unpack_from(state), *_POSITION.unpack_from(state, _WORDS.size))
        np.random.set_state(words)


def seed_python_and_numpy(seed: int) -> None:
    """As `random.seed(seed)` and `np.random.seed([high word, low word, 1])`.

    The same words would give NumPy the very numbers that `random` gives.
    """
    global _without_reserve
    high, low, bits = seed >> 32, seed & 0xFFFFFFFF, np.random.get_bit_generator()  # type: ignore[attr-defined]
    if _IS_PLAIN and _numpy_fields.raw == _without_reserve and (state := _state_of(bits)) is not None:
        with bits.lock:
            _scratch.seed(1 << 64 | low << 32 | high)
            state.raw = _scratch_fields.raw[_POSITION.size : _POSITION.size + _WORDS.size] + _AFTER_SEEDING
    else:
        np.random.seed([high, low, 1])
        _without_reserve = _numpy_fields.raw
    random.seed(seed)


@functools.lru_cache(1)
def _state_of(bits: Any) -> Any:
    """The words and then the position, at the address that NumPy publishes."""
    if type(bits) is not np.random.MT19937:
        return None
    return (ctypes.c_char * (_WORDS.size + _POSITION.size)).from_address(bits.ctypes.state_address)
