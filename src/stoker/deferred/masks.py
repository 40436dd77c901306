"""Deferred images with a palette. The core crops, flips and resizes their indices as it does grey levels."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from PIL import Image

from stoker.base.context import plain_path
from stoker.core.sources import load_once
from stoker.core.stand_in import Function
from stoker.deferred.images import copy_of_info, deferred_pixels, new_image, postpone, postponed
from stoker.deferred.pixels import DeferredPixels


@dataclass(frozen=True, slots=True)
class Mask:
    indices: DeferredPixels
    #: One pixel, with the palette in effect.
    sample: Image.Image

    @staticmethod
    def of(image: Image.Image, indices: DeferredPixels) -> "Mask":
        """`image` holds the palette, and any one pixel."""
        with plain_path():
            return Mask(indices, image.copy())

    def __call__(self) -> Image.Image:
        height, width, _ = self.indices.shape
        image = self.sample.crop((0, 0, width, height))
        image.frombytes(self.indices.array().tobytes())
        return image

    def colours(self) -> bytes:
        """The red of each index, then the green, then the blue."""
        with plain_path():
            palette = bytes(self.sample.getpalette() or ()).ljust(768, b"\0")
        return palette[0::3] + palette[1::3] + palette[2::3]


def mask_of(image: Any) -> Mask | None:
    """None for anything but a deferred image with a palette, and for one whose palette has been edited."""
    mask = postponed(image)
    return mask if type(mask) is Mask and image.palette is not None and not image.palette.dirty else None


def as_grey(image: Image.Image, mask: Mask) -> Image.Image:
    return new_image(mask.indices, copy_of_info(image))


def also_on_masks(stand_in: Function) -> Function:
    """For an operation that only moves pixels."""
    return on_masks(stand_in)(stand_in)


def on_masks(on_indices: Callable[..., Any]) -> Callable[[Function], Function]:
    """Give a stand-in the function that does its work on a mask, whose indices it gets as a grey image."""

    def decorate(stand_in: Any) -> Any:
        @functools.wraps(stand_in)
        def wrapper(image: Any, *args: Any, **kwargs: Any) -> Any:
            if image.mode != "P":
                return stand_in(image, *args, **kwargs)
            if getattr(image, "tile", None) and image.format == "PNG":  # Loading may defer it.
                load_once(image)
            if (mask := mask_of(image)) is None:
                return NotImplemented
            result = on_indices(as_grey(image, mask), *args, **kwargs)
            if (indices := deferred_pixels(result)) is None:
                return result
            result._mode, result.palette = "P", image.palette.copy()
            return postpone(result, Mask(indices, mask.sample))

        return wrapper

    return decorate
