"""Where Stoker's transforms end and torchvision's begin."""

import importlib
from types import ModuleType
from typing import Any, NoReturn


def refuse_name(module: str, name: str) -> NoReturn:
    """Raise the AttributeError for a name that one of our modules lacks."""
    theirs = module.replace("stoker", "torchvision", 1)
    raise AttributeError(
        f"module {module!r} has no attribute {name!r}. If {theirs} has it, use torchvision's: "
        "it works alongside Stoker's transforms."
    )


def installed_tv_tensors() -> ModuleType | None:
    try:
        return importlib.import_module("torchvision.tv_tensors")
    except (ImportError, RuntimeError):  # The second: it was built for another version of torch.
        return None


def their_function(name: str) -> Any:
    """A function of torchvision's, for the values that only it can make, such as rotated boxes."""
    return getattr(importlib.import_module("torchvision.transforms.v2.functional"), name)


def apply_their_kernel(name: str, value: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """As under torchvision's transforms, a value for whose type it has no kernel stays as it is."""
    function = their_function(name)
    kernels = importlib.import_module("torchvision.transforms.v2.functional._utils")
    try:
        kernels._get_kernel(function, type(value))
    except TypeError:
        return value
    return function(value, *args, **kwargs)
