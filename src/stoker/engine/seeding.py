"""Seeds, and the generators that they go into."""

import base64
import ctypes
import hashlib
import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from stoker.base.generators import get_state, set_state

_LOW_WORD = 0xFFFFFFFF
_MT19937_BYTES = 625 * 4  # The words, and the position among them.


def derive_seed(*parts: int | str) -> int:
    """A 63-bit seed that is a function of the parts alone. Checkpoints rely on it never changing."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def seed_globals(seed: int) -> None:
    torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would reseed the GPUs too.
    random.seed(seed)
    # The same words would give NumPy the very numbers that `random` gives.
    np.random.seed([seed >> 32, seed & _LOW_WORD, 1])


def seed_as_torch_worker(base_seed: int, worker: int) -> None:
    torch.default_generator.manual_seed(base_seed + worker)
    random.seed(base_seed + worker)
    np.random.seed(np.random.SeedSequence([worker, base_seed & _LOW_WORD, base_seed >> 32]).generate_state(4))


class GlobalStates:
    """The states of the three global generators at one moment."""

    #: NumPy takes 70 microseconds to give and take its state, so that is kept for as long as its bytes stay.
    _numpy_known: tuple[bytes | None, Any] = (None, None)

    def __init__(self) -> None:
        self._torch, self._random = torch.default_generator.get_state(), random.getstate()
        bits, now = np.random.get_bit_generator(), None  # type: ignore[attr-defined]
        if type(bits) is np.random.MT19937:
            now = ctypes.string_at(bits.ctypes.state_address, _MT19937_BYTES)
        known, self._numpy = GlobalStates._numpy_known
        if now is None or now != known:
            self._numpy = plain(np.random.get_state(legacy=False))
            # A normal number that NumPy has in reserve lies outside those bytes.
            GlobalStates._numpy_known = (None if self._numpy["has_gauss"] else now, self._numpy)

    def restore(self) -> None:
        torch.default_generator.set_state(self._torch)
        random.setstate(self._random)
        np.random.set_state(self._numpy)


@contextmanager
def borrowed_globals() -> Iterator[None]:
    """Leave the trainer's generators as they were, whatever the block does to them."""
    saved = GlobalStates()
    try:
        yield
    finally:
        saved.restore()


def generator_state(generator: Any) -> Any:
    """The state of a generator of any kind, as plain data."""
    state = get_state(generator)
    if isinstance(generator, torch.Generator):
        return base64.b85encode(zlib.compress(state.numpy().tobytes())).decode()
    return plain(state)


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        state = torch.frombuffer(bytearray(zlib.decompress(base64.b85decode(state))), dtype=torch.uint8)
    elif isinstance(generator, random.Random):
        state = (state[0], tuple(state[1]), state[2])
    set_state(generator, state)


def plain(value: Any) -> Any:
    """Turn NumPy's and torch's numbers into Python's, which a checkpoint can hold."""
    if type(value) is int:
        return value
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | range):
        return [item if type(item) is int else plain(item) for item in value]
    return tuple(map(plain, value)) if isinstance(value, tuple) else value
