"""Stand Stoker's transforms in for torchvision's, so that pipelines written with those can be fused."""

import functools
import inspect
from typing import Any

from stoker.interop.torch_modules import has_hooks

_CLASSIC = ("torchvision.transforms.transforms", "torchvision.transforms.autoaugment")
_V2 = "torchvision.transforms.v2."
_METHODS = ("__call__", "forward", "transform", "make_params", "get_params")


def adopt(step: Any) -> Any:
    """Stoker's equivalent of one of torchvision's transforms, as it is now; None for anything else.

    A subclass, and an object with hooks or patched methods, is something else. A container's equivalent
    shares its list of steps.
    """
    cls = type(step)
    is_v2 = cls.__module__.startswith(_V2)
    if not (is_v2 or cls.__module__ in _CLASSIC) or (ours := _counterpart(cls.__name__)) is None:
        return None
    if has_hooks(step) or any(_is_patched(step, method) for method in _METHODS):
        return None
    try:
        arguments = {name: getattr(step, name) for name in _parameters(ours)}
        twin = ours(**(_from_v2(cls.__name__, arguments) if is_v2 else arguments))
    except (AttributeError, TypeError, ValueError):  # The original will do what it does with such settings.
        return None
    if cls.__name__ == "AutoAugment":
        twin.policies = step._policies if is_v2 else step.policies
    return twin


def _is_patched(step: Any, method: str) -> bool:
    home = getattr(getattr(type(step), method, None), "__module__", "torch")
    return method in vars(step) or not home.startswith("torch")


def _from_v2(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Two classes of v2 store an argument in another form than they take it in."""
    if name == "RandomCrop" and arguments["padding"]:
        left, right, top, bottom = arguments["padding"]
        arguments["padding"] = left, top, right, bottom
    if name == "RandomErasing" and arguments["value"] is None:
        arguments["value"] = "random"
    return arguments


@functools.cache
def _counterpart(name: str) -> Any:
    # Imported late: the package imports the planner, which imports this module.
    from stoker.transforms import augment, color, containers, conversion, geometry, noise, warps

    classes = {
        name: value
        for module in (augment, color, containers, conversion, geometry, noise, warps)
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__
    }
    # A Lambda is the user's code whoever wraps it.
    return (classes | {"Compose": containers.Chain, "Lambda": None}).get(name)


@functools.cache
def _parameters(cls: type) -> list[str]:
    parameters = inspect.signature(cls).parameters.values()
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
