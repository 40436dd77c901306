"""Stand-ins for torchvision's MixUp and CutMix, which make two or three copies of a batch for one result.

These write the same numbers straight into the memory in which the loader hands a batch over.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from stoker.base.context import current
from stoker.core.stand_in import noise


def _result_for(images: Any, params: dict[str, Any]) -> torch.Tensor | None:
    is_plain = type(images) is torch.Tensor and images.is_cpu and images.layout is torch.strided
    if not (
        is_plain and images.dtype is torch.float32 and images.is_contiguous() and not images.requires_grad
    ):
        return None
    if images is params["labels"] or images.ndim != 4 or not 1 < len(images) == params["batch_size"]:
        return None
    # With a side of 1, torch may choose other strides.
    return current.context.allocate(images.shape, images.dtype) if min(images.shape) > 1 else None


def mix_up(self: Any, inpt: Any, params: dict[str, Any]) -> Any:
    if (mixed := _result_for(inpt, params)) is None:
        return NotImplemented
    own, part = params["lam"], torch.empty_like(inpt[0])
    for place in range(len(inpt)):  # An image at a time, so that the sum finds its terms in the cache.
        torch.mul(inpt[place - 1], 1.0 - own, out=mixed[place]).add_(torch.mul(inpt[place], own, out=part))
    return mixed


def cut_mix(self: Any, inpt: Any, params: dict[str, Any]) -> Any:
    if (mixed := _result_for(inpt, params)) is None:
        return NotImplemented
    left, top, right, bottom = params["box"]
    patches, holes = inpt[..., top:bottom, left:right], mixed.copy_(inpt)[..., top:bottom, left:right]
    holes[1:], holes[0] = patches[:-1], patches[-1]
    return mixed


def trial(name: str, transform: Callable[..., Any]) -> Iterator[Any]:
    step = getattr(sys.modules["torchvision.transforms.v2"], name)()
    images = torch.from_numpy(noise()).float().div(77).view(5, 3, 15, 67)
    yield transform(step, images, {"labels": None, "batch_size": 5, "lam": 0.3172, "box": (9, 2, 40, 13)})
