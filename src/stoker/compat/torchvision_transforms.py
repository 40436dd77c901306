"""Recognising torchvision's transforms, and reading their settings back."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from stoker.compat.torch_modules import is_altered, is_foreign

_CLASSIC = ("torchvision.transforms.transforms", "torchvision.transforms.autoaugment")
_PRESETS = "torchvision.transforms._presets"


def is_untouched(step: Any) -> bool:
    """Whether this is one of torchvision's transforms, with no subclass, hook or patch."""
    if not (_is_v2(step) or type(step).__module__ in (*_CLASSIC, _PRESETS)):
        return False
    functions = sys.modules["torchvision.transforms" + ".v2" * _is_v2(step) + ".functional"]
    return not is_altered(step) and not any(map(is_foreign, vars(functions).values()))


def steps_of_preset(step: Any) -> Any:
    """What a classifier's `weights.transforms()` does to a PIL image, as a Compose. Otherwise None."""
    if type(step).__name__ != "ImageClassification" or not is_untouched(step):
        return None
    T = sys.modules["torchvision.transforms"]
    resize = T.Resize(step.resize_size, step.interpolation, antialias=step.antialias)
    scale = [T.PILToTensor(), T.ConvertImageDtype(torch.float), T.Normalize(step.mean, step.std)]
    return T.Compose([resize, T.CenterCrop(step.crop_size), *scale])


def arguments_of(step: Any, names: Iterable[str]) -> dict[str, Any]:
    """What its constructor would have to be given to make `step` as it is now."""
    arguments, kind = {name: getattr(step, name) for name in names}, type(step).__name__
    if not _is_v2(step):
        return arguments
    # v2 works from its own forms of these arguments, and ignores later changes to `fill` and `ratio`.
    if "fill" in arguments:
        arguments["fill"] = step._fill["others"] if list(step._fill) == ["others"] else step._fill
    if "ratio" in arguments and not np.allclose(ratio := step._log_ratio.exp().tolist(), step.ratio):
        arguments["ratio"] = ratio
    if kind == "RandomCrop" and arguments["padding"]:
        left, right, top, bottom = arguments["padding"]
        arguments["padding"] = left, top, right, bottom
    if kind == "RandomErasing" and arguments["value"] is None:
        arguments["value"] = "random"
    return arguments


def differs_on_tensors(step: Any) -> bool:
    """Whether the step is, or holds, a classic transform that does not treat tensors as v2 does."""
    if type(step).__module__ in _CLASSIC:
        match type(step).__name__:
            case "Resize" | "RandomResizedCrop":  # It does not clip between its two passes.
                return getattr(step.interpolation, "value", None) == "bicubic"
            case "Grayscale":  # It leaves one channel as one.
                return bool(step.num_output_channels == 3)
    return any(map(differs_on_tensors, getattr(step, "transforms", ())))


def policies_of(auto_augment: Any) -> Any:
    return auto_augment._policies if _is_v2(auto_augment) else auto_augment.policies


def _is_v2(step: Any) -> bool:
    return type(step).__module__.startswith("torchvision.transforms.v2.")
