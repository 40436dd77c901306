"""Seeds, and the generators that they go into."""

import base64
import hashlib
import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

GENERATOR_TYPES = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)

_LOW_WORD = 0xFFFFFFFF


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


def save_globals() -> tuple[Any, ...]:
    return torch.get_rng_state(), random.getstate(), np.random.get_state(legacy=False)


def restore_globals(saved: tuple[Any, ...]) -> None:
    torch.set_rng_state(saved[0])
    random.setstate(saved[1])
    np.random.set_state(saved[2])


@contextmanager
def borrowed_globals() -> Iterator[None]:
    """Leave the trainer's generators as they were, whatever the block does to them."""
    saved = save_globals()
    try:
        yield
    finally:
        restore_globals(saved)


def generator_state(generator: Any) -> Any:
    """The state of any of `GENERATOR_TYPES`, as plain data."""
    if isinstance(generator, torch.Generator):
        return base64.b85encode(zlib.compress(generator.get_state().numpy().tobytes())).decode()
    if isinstance(generator, random.Random):
        return plain(generator.getstate())
    if isinstance(generator, np.random.RandomState):
        return plain(generator.get_state(legacy=False))
    return plain(generator.bit_generator.state)


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        raw = bytearray(zlib.decompress(base64.b85decode(state)))
        generator.set_state(torch.frombuffer(raw, dtype=torch.uint8))
    elif isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def plain(value: Any) -> Any:
    """Turn NumPy's and torch's numbers into Python's, which a checkpoint can hold."""
    if type(value) is int:
        return value
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | range):
        return [plain(item) for item in value]
    return tuple(map(plain, value)) if isinstance(value, tuple) else value
