"""What the samplers that torch lacks have in common."""

from numbers import Integral

import numpy as np
import torch


def positive(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a positive integer, but is {value!r}.")
    return int(value)


def epoch_rng(generator: torch.Generator | None) -> np.random.Generator:
    """Spend one draw of a torch generator on a NumPy one, which shuffles arrays in place."""
    return np.random.default_rng(int(torch.randint(2**63 - 1, (), generator=generator, device="cpu")))
