"""What transforms need from the private side of torch."""

from collections.abc import Callable
from typing import Any

import torch


def has_hooks(step: object) -> bool:
    """Whether calling `step` would also run hooks that the user registered on it."""
    return isinstance(step, torch.nn.Module) and bool(step._forward_hooks or step._forward_pre_hooks)


def call_on_plain_tensors(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a torch function as if no tensor subclass were among its arguments."""
    with torch._C.DisableTorchFunctionSubclass():
        return function(*args, **kwargs)
