"""Stand-ins for Pillow's operations. Each adds an instruction, or leaves the call to Pillow."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from stoker.core import program as op
from stoker.core.lost_values import warn_of_clipping
from stoker.core.program import Instruction
from stoker.core.render import render_pixels
from stoker.core.sources import CHANNELS, load_once
from stoker.core.stand_in import Function, Trial, noise
from stoker.core.tensors import is_number
from stoker.deferred import opening
from stoker.deferred.endings import note_ending
from stoker.deferred.images import (
    copy_of_info,
    deferred_pixels,
    image_over,
    is_plain_image,
    is_worth_the_core,
    load,
    new_image,
    program_of,
)
from stoker.deferred.masks import also_on_masks, as_grey, mask_of, on_masks
from stoker.deferred.patches import Hook, Patch
from stoker.deferred.pixels import ByPillow, DeferredPixels

_FILTERS = {
    Image.Resampling.NEAREST: op.NEAREST,
    Image.Resampling.BILINEAR: op.BILINEAR,
    Image.Resampling.BICUBIC: op.BICUBIC,
}
#: Whether to flip across and down, and whether to swap rows and columns before that.
_TURNS = {
    Image.Transpose.FLIP_LEFT_RIGHT: (1, 0, False),
    Image.Transpose.FLIP_TOP_BOTTOM: (0, 1, False),
    Image.Transpose.ROTATE_180: (1, 1, False),
    Image.Transpose.TRANSPOSE: (0, 0, True),
    Image.Transpose.ROTATE_270: (1, 0, True),
    Image.Transpose.ROTATE_90: (0, 1, True),
    Image.Transpose.TRANSVERSE: (1, 1, True),
}
_ENHANCERS: dict[int, Any] = {
    op.BRIGHTNESS: ImageEnhance.Brightness,
    op.CONTRAST: ImageEnhance.Contrast,
    op.SATURATION: ImageEnhance.Color,
    op.SHARPNESS: ImageEnhance.Sharpness,
}
# Pillow cuts an image into patches faster than the core can be started for each.
_MOST_SMALL_CROPS = 4

_HOOKS: list[tuple[Any, str, Hook]] = []


def patches() -> list[Patch]:
    return [*opening.patches(), *(hook.patch(owner, name) for owner, name, hook in _HOOKS)]


def _stands_in(owner: Any, name: str, trial: Trial) -> Callable[[Function], Function]:
    def register(fast: Function) -> Function:
        _HOOKS.append((owner, name, Hook(fast, trial)))
        return fast

    return register


def on_images(*arguments: tuple[Any, ...], channels: tuple[int, ...] = (3, 1)) -> Trial:
    """A trial with each of these further arguments, on a colour image and a grey one."""
    return lambda function: (
        function(image_over(noise(count), {"dpi": (72, 72)}), *rest)
        for rest in arguments
        for count in channels
    )


def pixels_of(image: Any) -> DeferredPixels | None:
    """The pixels of an image that is deferred, or that loading makes so."""
    if opening.is_untouched(image) and image.mode in CHANNELS:
        load_once(image)
    return deferred_pixels(image)


def derive(
    image: Any,
    instruction: Instruction,
    by_pillow: ByPillow,
    *,
    size: tuple[int, int] | None = None,
    channels: int | None = None,
    info: dict[Any, Any] | None = None,
    costly: bool = False,
) -> Any:
    """The image after one more instruction. A `costly` one is worth the core on loaded images too."""
    pixels = pixels_of(image)
    if pixels is None and not (costly and is_plain_image(image) and is_worth_the_core(*image.size)):
        return NotImplemented
    width, height = size or image.size
    shape = height, width, channels or CHANNELS[image.mode]
    if pixels is not None:
        pixels = pixels.then(instruction, shape, by_pillow)
    else:
        # Loaded pixels may be edited at any time, so this step cannot wait. The next ones can.
        program = program_of(image)
        program.instructions.append(instruction)
        program.height, program.width, program.channels = shape
        pixels = DeferredPixels(render_pixels(program), shape)
    return new_image(pixels, copy_of_info(image) if info is None else info)


def _as_size(size: Any) -> tuple[int, int] | None:
    """A width and height that the core takes."""
    if not (isinstance(size, tuple | list) and len(size) == 2):
        return None
    fits = all(isinstance(side, int | np.integer) and 0 < side <= op.MAX_SIDE for side in size)
    return (int(size[0]), int(size[1])) if fits else None


def _as_colour(colour: Any, image: Image.Image) -> tuple[int, ...] | None:
    if colour is None or (type(colour) is int and colour == 0):
        return 0, 0, 0
    levels = (colour,) if image.mode == "L" and type(colour) is int else colour
    if type(levels) is not tuple or len(levels) != CHANNELS.get(image.mode):
        return None
    return (levels * 3)[:3] if all(type(level) is int and 0 <= level <= 255 for level in levels) else None


@_stands_in(Image.Image, "copy", on_images(()))
@also_on_masks
def _copy(self: Image.Image) -> Any:
    pixels = pixels_of(self)
    return NotImplemented if pixels is None else new_image(pixels, copy_of_info(self))


@_stands_in(Image.Image, "convert", on_images(("RGB",), ("L",)))
def _convert(self: Image.Image, mode: Any = None, *rest: Any, **options: Any) -> Any:
    warn_of_clipping(self, mode)
    if rest or options or mode not in ("RGB", "L") or "transparency" in self.info:
        return NotImplemented
    if mode == self.mode:
        return _copy(self)
    if self.mode == "P":
        return _in_colour(self, mode)
    if self.mode not in CHANNELS:
        return opening.without_alpha(self, mode)
    return derive(self, (op.GREY, CHANNELS[mode]), lambda image: image.convert(mode), channels=CHANNELS[mode])


def _in_colour(image: Image.Image, mode: str) -> Any:
    if opening.is_untouched(image):
        load_once(image)
    if (mask := mask_of(image)) is None:
        return NotImplemented
    colours, tripled = mask.colours(), _convert(as_grey(image, mask), "RGB")
    return _convert(derive(tripled, (op.LOOK_UP, colours), lambda image: image.point(list(colours))), mode)


@_stands_in(Image.Image, "crop", on_images(((3, 4, 40, 30),), ((-5.5, 20.4, 90, 70.5),)))
@also_on_masks
def _crop(self: Image.Image, box: Any = None) -> Any:
    if box is None:
        return _copy(self)
    if not (isinstance(box, tuple | list) and len(box) == 4):
        return NotImplemented
    if not all(
        isinstance(edge, int | float | np.integer | np.floating) and abs(float(edge)) <= op.MAX_SIDE
        for edge in box
    ):
        return NotImplemented
    left, top, right, bottom = [round(float(edge)) for edge in box]
    edges = left, top, right, bottom
    size = _as_size((right - left, bottom - top))
    if size is None or size[0] * size[1] > (Image.MAX_IMAGE_PIXELS or np.inf):
        return NotImplemented
    if not is_worth_the_core(*size) and (pixels := deferred_pixels(self)) is not None:
        pixels.small_crops += 1
        if pixels.small_crops > _MOST_SMALL_CROPS:
            load(self)
    return derive(self, (op.WINDOW, top, left, size[1], size[0]), lambda image: image.crop(edges), size=size)


@_stands_in(ImageOps, "expand", on_images((3,), ((1, 2, 3, 4), 0)))
def _expand(image: Image.Image, border: Any = 0, fill: Any = 0) -> Any:
    sides = border * (4 // len(border)) if type(border) is tuple and border else (border,) * 4
    colour = _as_colour(fill, image)
    if "transparency" in image.info:
        return NotImplemented
    if colour is None or len(sides) != 4 or not all(type(side) is int and side >= 0 for side in sides):
        return NotImplemented
    left, top, right, bottom = sides
    if (size := _as_size((left + image.width + right, top + image.height + bottom))) is None:
        return NotImplemented
    instruction = (op.WINDOW, -top, -left, size[1], size[0], op.BORDERS["constant"], *colour)
    return derive(image, instruction, lambda image: ImageOps.expand(image, border, fill), size=size, info={})


def _resize_indices(grey: Image.Image, size: Any, resample: Any = None, *rest: Any, **options: Any) -> Any:
    """Pillow never blends indices, whatever the filter."""
    if resample is not None and resample not in _FILTERS:
        return NotImplemented
    return _resize(grey, size, Image.Resampling.NEAREST, *rest, **options)


@_stands_in(
    Image.Image,
    "resize",
    on_images(*[(size, filter) for size in ((31, 90), (70, 20)) for filter in _FILTERS]),
)
@on_masks(_resize_indices)
def _resize(
    self: Image.Image, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None
) -> Any:
    filter = op.BICUBIC if resample is None else _FILTERS.get(resample)
    if (size := _as_size(size)) is None or filter is None or box is not None or reducing_gap is not None:
        return NotImplemented
    if size == self.size:
        return _copy(self)
    if self.height > 100 * self.width:  # Some versions resize so tall an image in another order.
        return NotImplemented
    instruction = (op.RESIZE, size[1], size[0], filter, op.pillows_style())
    costly = filter != op.NEAREST
    return derive(self, instruction, lambda image: image.resize(size, resample), size=size, costly=costly)


@_stands_in(Image.Image, "transpose", on_images(*[(method,) for method in _TURNS]))
@also_on_masks
def _transpose(self: Image.Image, method: Any) -> Any:
    if not isinstance(method, int) or method not in _TURNS or pixels_of(self) is None:
        return NotImplemented
    across, down, swaps = _TURNS[Image.Transpose(method)]
    if swaps:
        swap = Image.Transpose.TRANSPOSE
        self = derive(self, (op.TRANSPOSE,), lambda image: image.transpose(swap), size=self.size[::-1])
    flip = next((flip for flip, turn in _TURNS.items() if turn == (across, down, False)), None)
    return (
        self if flip is None else derive(self, (op.FLIP, across, down), lambda image: image.transpose(flip))
    )


@_stands_in(
    Image.Image,
    "transform",
    on_images(
        *[((60, 70), Image.Transform.AFFINE, (0.9, 0.3, -4, -0.2, 1.1, 6.5), filter) for filter in _FILTERS]
    ),
)
def _transform(
    self: Image.Image,
    size: Any,
    method: Any,
    data: Any = None,
    resample: Any = 0,
    fill: Any = 1,
    fillcolor: Any = None,
) -> Any:
    size, filter, colour = _as_size(size), _FILTERS.get(resample), _as_colour(fillcolor, self)
    if (
        not isinstance(method, int)
        or method != Image.Transform.AFFINE
        or size is None
        or filter is None
        or colour is None
    ):
        return NotImplemented
    if not (isinstance(data, tuple | list) and len(data) == 6 and all(is_number(n, -1e6, 1e6) for n in data)):
        return NotImplemented
    matrix, info = tuple(data), copy_of_info(self)  # As it is before loading, which may add to it.
    return derive(
        self,
        (op.WARP, *matrix, filter, *colour, size[1], size[0]),
        lambda image: image.transform(size, Image.Transform.AFFINE, matrix, resample, fill, fillcolor),
        size=size,
        info=info,
        costly=filter != op.NEAREST,
    )


@_stands_in(Image.Image, "point", on_images((lambda level: level * 7 % 256,)))
def _point(self: Image.Image, lut: Any, mode: Any = None) -> Any:
    if mode is not None or isinstance(lut, Image.ImagePointHandler) or pixels_of(self) is None:
        return NotImplemented
    channels = CHANNELS[self.mode]
    if callable(lut):
        return self.point([lut(level) for level in range(256)] * channels)
    if not (isinstance(lut, tuple | list) and len(lut) == 256 * channels):
        return NotImplemented
    try:
        table = bytes(lut)
    except (TypeError, ValueError):  # Fractions, or levels out of range.
        table = bytes([min(max(round(level), 0), 255) for level in lut])
    return derive(self, (op.LOOK_UP, table * (3 // channels)), lambda image: image.point(list(table)))


@_stands_in(Image.Image, "filter", on_images(*[(ImageFilter.GaussianBlur(r),) for r in (0.7, 1.9, (5, 0))]))
def _filter(self: Image.Image, filter: Any) -> Any:
    if type(filter) is not ImageFilter.GaussianBlur:
        return NotImplemented
    radii = filter.radius if type(filter.radius) is tuple else (filter.radius,) * 2
    if len(radii) != 2 or not all(is_number(radius, 0, op.MAX_BLUR_RADIUS) for radius in radii):
        return NotImplemented
    return derive(self, (op.BLUR, *radii), lambda image: image.filter(type(filter)(radii)), costly=True)


@_stands_in(ImageOps, "autocontrast", on_images(()))
def _autocontrast(image: Image.Image, *rest: Any, **options: Any) -> Any:
    return NotImplemented if rest or options else derive(image, (op.AUTOCONTRAST,), ImageOps.autocontrast)


@_stands_in(ImageOps, "equalize", on_images(()))
def _equalize(image: Image.Image, mask: Any = None) -> Any:
    return NotImplemented if mask is not None else derive(image, (op.EQUALIZE,), ImageOps.equalize)


@_stands_in(Image.Image, "tobytes", on_images(()))
@also_on_masks
def _tobytes(self: Image.Image, *rest: Any, **options: Any) -> Any:
    """NumPy's way to the pixels, and so `pil_to_tensor`'s."""
    if rest or options or (pixels := pixels_of(self)) is None:
        return NotImplemented
    note_ending(pixels, stays_image=False)
    return pixels.array().tobytes()


def _enhanced(image: Image.Image, operation: int, factor: float, info: dict[Any, Any]) -> Any:
    enhancer = _ENHANCERS[operation]
    return derive(image, (operation, factor), lambda image: enhancer(image).enhance(factor), info=info)


def _prepare(operation: int, enhancer: Any, image: Image.Image) -> Any:
    """An enhancer blends the image with a "degenerate" one, which is what a factor of 0 gives."""
    if "transparency" in image.info or (operation, image.mode) == (op.SATURATION, "L"):
        return NotImplemented
    # Brightness alone leaves a file unread until it is applied.
    if (deferred_pixels(image) if operation == op.BRIGHTNESS else pixels_of(image)) is None:
        return NotImplemented
    enhancer.image = image
    if operation == op.SATURATION:
        enhancer.intermediate_mode = "L"
    info = copy_of_info(image) if operation in (op.SATURATION, op.SHARPNESS) else {}
    enhancer.degenerate = _enhanced(image, operation, 0, info)
    return None


def _enhancer_trial(kind: Any, initialise: Callable[..., Any]) -> Iterator[Any]:
    initialise(enhancer := object.__new__(kind), image_over(noise(), {"dpi": (72, 72)}))
    yield from (list(vars(enhancer)), enhancer.enhance(0.3), enhancer.enhance(1.7), enhancer.degenerate)


for _operation, _kind in _ENHANCERS.items():
    _stands_in(_kind, "__init__", functools.partial(_enhancer_trial, _kind))(
        functools.partial(_prepare, _operation)
    )


@_stands_in(Image, "blend", lambda blend: ())  # The enhancers' trials compare it.
def _blend(im1: Image.Image, im2: Image.Image, alpha: Any) -> Any:
    base, pixels = deferred_pixels(im1), deferred_pixels(im2)
    if base is None or pixels is None or base.parent is not pixels or not is_number(alpha, 0, op.MAX_FACTOR):
        return NotImplemented
    if base.instruction[0] not in _ENHANCERS or base.instruction[1] != 0:
        return NotImplemented
    return _enhanced(im2, base.instruction[0], alpha, copy_of_info(im1))
