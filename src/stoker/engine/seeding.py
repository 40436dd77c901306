"""The seeds of epochs, workers and tasks."""

import hashlib
import random

import numpy as np
import torch

from stoker.compat.generator_memory import seed_python_and_numpy

_LOW_WORD = 0xFFFFFFFF


def derive_seed(*parts: int | str) -> int:
    """A 63-bit seed that is a function of the parts alone. Checkpoints rely on it never changing."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def seed_globals(seed: int) -> None:
    torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would reseed the GPUs too.
    seed_python_and_numpy(seed)


def seed_as_torch_worker(base_seed: int, worker: int) -> None:
    torch.default_generator.manual_seed(base_seed + worker)
    random.seed(base_seed + worker)
    np.random.seed(np.random.SeedSequence([worker, base_seed & _LOW_WORD, base_seed >> 32]).generate_state(4))
