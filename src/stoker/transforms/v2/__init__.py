"""The same transforms, under the name of torchvision's second API. Only `Lambda` means something else."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from stoker import transforms
from stoker.compat.torchvision_names import hand_on
from stoker.transforms import *  # noqa: F403
from stoker.transforms import containers
from stoker.transforms.v2 import functional as functional

__all__ = transforms.__all__


class Lambda(containers.Lambda):  # type: ignore[no-redef]
    """Call `lambd` on each leaf of the sample, or on each that has one of `types`."""

    def __init__(self, lambd: Callable[..., Any], *types: type) -> None:
        super().__init__(lambd, *(types or [object]))


if not TYPE_CHECKING:

    def __getattr__(name):
        return hand_on(__name__, name)
