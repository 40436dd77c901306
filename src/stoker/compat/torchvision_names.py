"""Where Stoker's names end and torchvision's begin."""

import importlib
import importlib.util
import sys
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

_MIRRORED = ("stoker.transforms.", "stoker.datasets.", "stoker.io.", "stoker.tv_tensors.")
# Stoker has one set of transforms for torchvision's two.
_SECOND_HOMES = {
    "stoker.transforms": "torchvision.transforms.v2",
    "stoker.transforms.functional": "torchvision.transforms.v2.functional",
}


def hand_on(module: str, name: str) -> Any:
    """For `__getattr__` of one of our modules: its submodule of that name, or else torchvision's object."""
    missing = f"module {module!r} has no attribute {name!r}"
    if name.startswith("__"):  # Tools probe every module for these.
        raise AttributeError(missing)
    if PathFinder.find_spec(name, vars(sys.modules[module]).get("__path__", [])):
        return importlib.import_module(f"{module}.{name}")
    for home in filter(None, (_their_name(module), _SECOND_HOMES.get(module))):
        try:
            theirs = importlib.import_module(home)
        except (ImportError, RuntimeError) as error:
            raise AttributeError(_needs_torchvision(f"{module}.{name}", error)) from error
        if hasattr(theirs, name):
            return getattr(theirs, name)
    raise AttributeError(f"{missing}, and nor has {_their_name(module)!r}")


def their_module(module: str) -> str | None:
    """The name of torchvision's module that stands in for one that Stoker lacks, if there is one."""
    if not module.startswith(_MIRRORED):
        return None
    try:
        return _their_name(module) if importlib.util.find_spec(_their_name(module)) else None
    except (ImportError, RuntimeError) as error:
        if installed_tv_tensors():  # torchvision is there, but has no such package either.
            return None
        # `from ... import` ends here too, and has dropped the message of `hand_on`.
        raise ModuleNotFoundError(_needs_torchvision(module, error), name="torchvision") from error


def _their_name(module: str) -> str:
    return module.replace("stoker", "torchvision", 1)


def _needs_torchvision(name: str, error: Exception) -> str:
    return (
        f"Stoker has no {name} of its own. It hands on torchvision's, but cannot import torchvision "
        f"({error}). Check the spelling, or install torchvision."
    )


def is_their_dataset(cls: type) -> bool:
    return any(base.__module__ == "torchvision.datasets.vision" for base in cls.__mro__)


def wrap_their_dataset(dataset: Any, target_keys: Any) -> Any:
    return importlib.import_module("torchvision.datasets").wrap_dataset_for_transforms_v2(
        dataset, target_keys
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
