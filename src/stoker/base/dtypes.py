"""The dtypes that NumPy and torch have in common."""

from typing import Any

import numpy as np
import torch

_NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"

TORCH_DTYPES: dict[np.dtype[Any], torch.dtype] = {
    np.dtype(name): getattr(torch, name) for name in _NAMES.split()
}
NUMPY_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}
