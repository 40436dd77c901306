"""Tell the tensor types apart by name, so that torchvision's are known without importing it."""

from typing import Any

import torch

_HOMES = ("stoker.tv_tensors", "torchvision.tv_tensors")


def kind_of_type(cls: type) -> str | None:
    for base in cls.__mro__:
        if base.__module__.startswith(_HOMES):
            return base.__name__
    return None


def kind_of(value: object) -> str | None:
    """Image, Mask, BoundingBoxes, KeyPoints, Video or TVTensor; None for anything else."""
    if type(value) is torch.Tensor or not isinstance(value, torch.Tensor):
        return None
    return kind_of_type(type(value))


def plain(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_subclass(torch.Tensor) if kind_of(tensor) else tensor


def rewrap(tensor: torch.Tensor, like: Any, **changes: Any) -> Any:
    """Give `tensor` the type and the metadata of `like`, if that is one of these types."""
    if kind_of(like) is None:
        return tensor
    wrapped = tensor.as_subclass(type(like))
    vars(wrapped).update(vars(like), **changes)
    return wrapped
