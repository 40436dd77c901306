"""Tensors that say what they hold, so that one transform can move an image and its targets together.

Where torchvision is installed these names are its own classes, which is the only way for its transforms
to know them. It is imported when one of the names is first used, not before.
"""

from typing import TYPE_CHECKING, Any

from stoker.compat.torchvision_names import hand_on, installed_tv_tensors
from stoker.tv_tensors import standalone

__all__ = ["BoundingBoxFormat", "BoundingBoxes", "Image", "KeyPoints", "Mask", "TVTensor", "wrap"]

if TYPE_CHECKING:
    from stoker.tv_tensors.standalone import (
        BoundingBoxes,
        BoundingBoxFormat,
        Image,
        KeyPoints,
        Mask,
        TVTensor,
        wrap,
    )
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            return hand_on(__name__, name)
        # Old versions of torchvision lack KeyPoints.
        globals()[name] = found = getattr(installed_tv_tensors(), name, getattr(standalone, name))
        return found

    def __dir__() -> list[str]:
        return __all__
