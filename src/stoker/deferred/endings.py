"""Naming the call that asked for a deferred image's pixels."""

import os
import sys
from types import FrameType

from stoker.base.context import current
from stoker.base.usage import DeferralEnd
from stoker.deferred.pixels import DeferredPixels

_TRANSFORMS = ("torchvision.transforms", "stoker.transforms")
_LIBRARIES = ("PIL.", "torch.", "torchvision.", "transformers.", "timm.", "numpy", "stoker.", "contextlib")
_ENTRIES = (".forward", ".transform", ".__call__", "._operate")
_CONTAINERS = ("Compose", "Container", "Lambda", "RandomApply", "RandomChoice", "RandomOrder")
#: These ask for a tensor, but give an image back.
_BY_WAY_OF_TENSORS = ("GaussianBlur", "ElasticTransform")
_PLAIN_NAMES = {"Image.__array_interface__": "numpy.array"}


def note_ending(pixels: DeferredPixels, stays_image: bool, call: str | None = None) -> None:
    """Count the running call, under the name of its transform or else of the outermost function of Pillow."""
    if current.context.deferral is None:
        return
    frame: FrameType | None = sys._getframe(1)
    outermost = transform = None
    resizes = False
    while frame and (module := frame.f_globals.get("__name__") or "").startswith(_LIBRARIES):
        if module.startswith("PIL."):
            outermost = frame.f_code.co_qualname
            resizes |= outermost == "Image.resize"
        elif module.startswith("stoker.engine"):
            frame = None
            break
        elif not transform and module.startswith(_TRANSFORMS) and frame.f_code.co_qualname.endswith(_ENTRIES):
            transform = frame.f_code.co_qualname.partition(".")[0]
        frame = frame.f_back
    place = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""
    if transform in _CONTAINERS:
        transform = None
    name = transform or call or _PLAIN_NAMES.get(outermost or "", outermost) or "a call"
    end = DeferralEnd(name, place, stays_image or name in _BY_WAY_OF_TENSORS, pixels.covers_file(), resizes)
    current.context.timer.used().deferral_ends[end] += 1
