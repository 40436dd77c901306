"""Recognising torchvision's transforms, and reading their settings back."""

from collections.abc import Iterable
from typing import Any

from stoker.interop.torch_modules import has_hooks

_CLASSIC = ("torchvision.transforms.transforms", "torchvision.transforms.autoaugment")
_METHODS = ("__call__", "forward", "transform", "make_params", "get_params")


def is_untouched(step: Any) -> bool:
    """Whether this is one of torchvision's transforms, with no subclass, hook or patched method."""
    if not (_is_v2(step) or type(step).__module__ in _CLASSIC):
        return False
    return not has_hooks(step) and not any(_is_patched(step, method) for method in _METHODS)


def arguments_of(step: Any, names: Iterable[str]) -> dict[str, Any]:
    """What its constructor would have to be given to make `step` as it is now."""
    arguments, kind = {name: getattr(step, name) for name in names}, type(step).__name__
    # Two classes of v2 store an argument in another form than they take it in.
    if _is_v2(step) and kind == "RandomCrop" and arguments["padding"]:
        left, right, top, bottom = arguments["padding"]
        arguments["padding"] = left, top, right, bottom
    if _is_v2(step) and kind == "RandomErasing" and arguments["value"] is None:
        arguments["value"] = "random"
    return arguments


def policies_of(auto_augment: Any) -> Any:
    return auto_augment._policies if _is_v2(auto_augment) else auto_augment.policies


def _is_v2(step: Any) -> bool:
    return type(step).__module__.startswith("torchvision.transforms.v2.")


def _is_patched(step: Any, method: str) -> bool:
    home = getattr(getattr(type(step), method, None), "__module__", "torch")
    return method in vars(step) or not home.startswith("torch")
