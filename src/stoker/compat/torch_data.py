"""The private names of `torch.utils.data` that other libraries and users have come to rely on."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data._utils import collate, worker

_registry = collate.default_collate_fn_map
_STOCK_SIZE = 7


def collate_registered_with_torch(value: Any) -> Callable[[Sequence[Any]], Any] | None:
    """The function that a user has put in torch's `default_collate_fn_map` for this value, if any."""
    function = _registry.get(type(value))
    if function is None and len(_registry) != _STOCK_SIZE:
        function = next((found for kind, found in _registry.items() if isinstance(value, kind)), None)
    if function is None or getattr(function, "__module__", None) in (collate.__name__, __name__):
        return None
    return functools.partial(function, collate_fn_map=_registry)


def become_worker(info: Any, stack: Callable[[Sequence[torch.Tensor]], torch.Tensor]) -> None:
    """Make this process a worker in the eyes of code that was written for torch's loader."""

    def stack_tensors(batch: Sequence[torch.Tensor], *, collate_fn_map: Any = None) -> torch.Tensor:
        return stack(batch)

    worker._worker_info = info
    # In a worker, torch's own would stack into /dev/shm and narrow mixed dtypes.
    if _registry.get(torch.Tensor) is collate.collate_tensor_fn:
        _registry[torch.Tensor] = stack_tensors
