"""The same functions, under the name of torchvision's second API."""

from typing import TYPE_CHECKING

from stoker.compat.torchvision_names import hand_on
from stoker.transforms import functional
from stoker.transforms.functional import *  # noqa: F403

__all__ = functional.__all__

if not TYPE_CHECKING:

    def __getattr__(name):
        return hand_on(__name__, name)
