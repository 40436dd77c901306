"""What transforms need from the private side of torch."""

from collections.abc import Callable
from typing import Any

import torch

from stoker.compat.definitions import home_of

#: What every Module holds that calling a transform never looks into.
IDLE_ATTRIBUTES = frozenset(vars(torch.nn.Module())) - {"_forward_hooks", "_forward_pre_hooks", "_modules"}


def global_hooks() -> list[dict[int, Any]]:
    """The hooks that torch runs for every module."""
    return [torch.nn.modules.module._global_forward_hooks, torch.nn.modules.module._global_forward_pre_hooks]


def is_altered(step: object) -> bool:
    """Whether calling one of Stoker's or torchvision's transforms would run a hook or a patched method."""
    cls = type(step)
    if any(callable(getattr(cls, name, None)) for name in vars(step)):
        return True
    methods = [
        getattr(value, "__func__", value)
        for base in cls.__mro__
        if base not in (torch.nn.Module, object)  # Other libraries add methods of their own to Module.
        for value in vars(base).values()
    ]
    if isinstance(step, torch.nn.Module):
        if step._forward_hooks or step._forward_pre_hooks or any(global_hooks()):
            return True
        methods += [type(step).__call__, type(step)._call_impl]
    return any(map(is_foreign, methods))


def is_foreign(value: Any) -> bool:
    """Whether this is a function from elsewhere than torch, torchvision and Stoker."""
    is_function = callable(value) and not isinstance(value, type) and type(value).__module__ != "typing"
    return is_function and not home_of(value).startswith(("torch.", "torchvision.", "stoker."))


def call_on_plain_tensors(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a torch function as if no tensor subclass were among its arguments."""
    with torch._C.DisableTorchFunctionSubclass():
        return function(*args, **kwargs)
