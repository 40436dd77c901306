"""A deferred image: an ordinary `PIL.Image.Image` that lacks the attribute with its pixels.

Whatever touches the pixels finds `RenderOnTouch` on the class instead, which renders them. From then on the
image is like any other. So no call can see a difference, and only the calls worth deferring need a stand-in.
"""

import weakref
from collections.abc import Callable
from typing import Any

from PIL import Image

from stoker.base.context import current, plain_path
from stoker.core.program import MAX_SIDE, Program
from stoker.core.sources import CHANNELS, Pixels, load_once, memory_of, to_pillow
from stoker.deferred.endings import note_ending
from stoker.deferred.pixels import DeferredPixels

#: The attribute in which Pillow keeps an image's pixels, and the one that a deferred image has instead.
MEMORY, _DEFERRED = "_im", "_deferred_pixels"
#: For a mode that the core does not hold: the attribute with a function that gives the same image, loaded.
_POSTPONED = "_postponed_pixels"
_MODES = {channels: mode for mode, channels in CHANNELS.items()}
# On fewer pixels than this, Pillow is done before the core has started.
_WORTH_THE_CORE = 64 * 64


class RenderOnTouch:
    def __get__(self, image: Image.Image | None, _: type | None = None) -> Any:
        if image is None:
            return self
        if (pixels := deferred_pixels(image)) is not None:
            note_ending(pixels, stays_image=True)
        load(image)
        if MEMORY not in vars(image):
            raise AttributeError(MEMORY)
        return vars(image)[MEMORY]


def deferred_pixels(image: Any) -> DeferredPixels | None:
    """None for anything but a deferred image."""
    attributes = getattr(image, "__dict__", ())
    return attributes[_DEFERRED] if _DEFERRED in attributes and MEMORY not in attributes else None  # type: ignore[call-overload]


def postponed(image: Image.Image) -> Callable[[], Image.Image] | None:
    attributes = vars(image)
    return None if MEMORY in attributes else attributes.get(_POSTPONED)


def defer(image: Image.Image, pixels: DeferredPixels) -> Image.Image:
    """Make these the image's pixels, to be rendered by the end of the running task if it lives that long."""
    current.context.deferral.images.append(weakref.ref(image))
    attributes = vars(image)
    attributes[_DEFERRED] = pixels
    del attributes[MEMORY]
    return image


def postpone(image: Image.Image, make: Callable[[], Image.Image]) -> Image.Image:
    """`defer` for a mode that the core does not hold. `make` gives an image with the pixels."""
    current.context.deferral.images.append(weakref.ref(image))
    attributes = vars(image)
    attributes[_POSTPONED] = make
    attributes.pop(MEMORY, None)
    attributes.pop(_DEFERRED, None)
    return image


def load(image: Image.Image) -> None:
    """Turn a deferred image into an ordinary one."""
    if (pixels := deferred_pixels(image)) is not None:
        array = pixels.array()
        with plain_path():
            vars(image).setdefault(MEMORY, to_pillow(array).im)
    elif (make := postponed(image)) is not None:
        with plain_path():
            vars(image).setdefault(MEMORY, make().im)
    vars(image).pop(_DEFERRED, None)
    vars(image).pop(_POSTPONED, None)


def copy_of_info(image: Image.Image) -> dict[Any, Any]:
    copy_info = getattr(image, "_copy_info", image.info.copy)  # Recent versions copy the lists in it too.
    return copy_info()


def new_image(pixels: DeferredPixels, info: dict[Any, Any]) -> Image.Image:
    image = Image.Image()
    height, width, channels = pixels.shape
    image._mode, image._size, image.info = _MODES[channels], (width, height), info
    return defer(image, pixels)


def image_over(array: Pixels, info: dict[Any, Any]) -> Image.Image:
    """A PIL image of HW or HWC pixels, which nobody changes while the task runs."""
    height, width, *channels = array.shape
    if (
        current.context.deferral is None
        or channels not in ([], [1], [3])
        or not is_worth_the_core(width, height)
    ):
        image = to_pillow(array)
        image.info = info
        return image
    array = array if channels else array[..., None]
    return new_image(DeferredPixels(array, array.shape), info)


def is_worth_the_core(width: int, height: int) -> bool:
    return width * height >= _WORTH_THE_CORE and max(width, height) <= MAX_SIDE


def is_plain_image(image: Any) -> bool:
    """Whether this is an RGB or grey image of one of Pillow's own classes, whose loading changes neither."""
    if not (isinstance(image, Image.Image) and type(image).__module__.startswith("PIL.")):
        return False
    return image.mode in CHANNELS and 0 not in image.size


def program_of(image: Image.Image) -> Program:
    """What gives the pixels of an RGB or grey image, as they are now. Render it at once."""
    load_once(image)
    pixels = deferred_pixels(image)
    return Program.of(memory_of(image)) if pixels is None else pixels.program()
