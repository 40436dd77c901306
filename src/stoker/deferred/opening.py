"""Loading a JPEG, PNG or WebP file without decoding it."""

import functools
import io
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from stoker.base.context import current, plain_path
from stoker.core.libraries import DECODERS
from stoker.core.program import MAX_SIDE
from stoker.core.sources import CHANNELS, Request, load_once, open_files, to_pillow
from stoker.core.stand_in import StandIn, noise
from stoker.deferred.access import LazyAccess
from stoker.deferred.images import copy_of_info, defer, deferred_pixels, load, new_image, postpone
from stoker.deferred.masks import Mask, mask_of
from stoker.deferred.patches import Hook, Patch
from stoker.deferred.pixels import DeferredPixels

_Jpeg, _Png, _Webp = JpegImagePlugin.JpegImageFile, PngImagePlugin.PngImageFile, WebPImagePlugin.WebPImageFile
#: Where Pillow notes which frame of a WebP file it has decoded.
_WEBP_FRAME = "_WebPImageFile__loaded"
#: Called in place of `Image.open`, which users' tests often mock.
_KINDS: dict[str, Any] = {"JPEG": _Jpeg, "PNG": _Png, "WebP": _Webp}


def load_image(image: Image.Image) -> Any:
    if image.palette is not None and image.palette.dirty:  # Pillow's `load` puts a new palette into effect.
        load(image)
    return NotImplemented if deferred_pixels(image) is None and mask_of(image) is None else LazyAccess(image)


def load_file(image: ImageFile.ImageFile) -> Any:
    """Read the file, and leave the image as Pillow's `load` does. A file on which that may raise is its."""
    if not (image.tile or is_untouched(image)):
        return load_image(image)
    pixels = _read(image, None) if is_untouched(image) and image.mode in (*CHANNELS, "P") else None
    if pixels is None:
        if image.tile:  # Pillow's `load` of a WebP file comes here again, with a tile.
            _count_as_pillows(image)
        return NotImplemented
    _finish_loading(image)
    return LazyAccess(postpone(image, Mask.of(image, pixels)) if image.mode == "P" else defer(image, pixels))


def is_untouched(image: Any) -> bool:
    """Whether this is a still image of the three formats that is not loaded, and whose tile is as opened."""
    kind = type(image)
    if kind not in (_Jpeg, _Png, _Webp) or max(image.size) > MAX_SIDE:
        return False
    if not isinstance(getattr(image, "fp", None), io.IOBase):  # A copied or unpickled image has none.
        return False
    if kind is _Webp:
        return vars(image).get(_WEBP_FRAME) == -1 and not image.is_animated and not image.tile
    if len(image.tile) != 1 or image.tile[0][1] != (0, 0, *image.size):
        return False
    if kind is _Png:
        return image.tile[0][3] in (image.mode, *(f"{image.mode};{bits}" for bits in (1, 2, 4)))
    return bool(image.tile[0] == ("jpeg", (0, 0, *image.size), 0, (image.mode, "")))


def _count_as_pillows(image: Image.Image) -> None:
    current.context.timer.used().pillow_images[image.format or type(image).__name__] += 1


def _content_of(image: Any) -> bytes:
    started = perf_counter()
    image.fp.seek(0)
    content: bytes = image.fp.read()
    current.context.timer.add("read", perf_counter() - started)
    return content


def _read(image: Any, mode: str | None, content: bytes | None = None) -> DeferredPixels | None:
    """The file's pixels, converted to `mode` if one is given."""
    draft = None
    if image.decoderconfig not in ((), (1, 0)):
        if image.decoderconfig[1:] != (0,) or min(image.size) < 3:
            return None
        draft = image.width - 1, image.height - 1  # `draft` has rounded the size up.
    deferral = current.context.deferral
    deferral.make_room(3 * image.width * image.height)
    content = content or _content_of(image)
    by_pillow = functools.partial(_by_pillow, type(image), content, mode, draft)
    (file,) = open_files([Request(content, CHANNELS[mode] if mode else 0, False, by_pillow, draft)])
    if file is None or file.shape != (image.height, image.width, CHANNELS.get(mode or image.mode, 1)):
        return None
    is_mask = image.mode == "P"  # How often a mask is rendered says nothing of the photos around it.
    pixels = DeferredPixels(file, file.shape, None if is_mask else deferral.reuse)
    if not file.native.is_sound:
        try:
            pixels.array()  # Only decoding tells, the first time that a PNG or WebP file is seen.
        except OSError:
            return None  # Pillow's own `load` words the error.
    return pixels


def _by_pillow(
    kind: type[ImageFile.ImageFile],
    content: bytes,
    mode: str | None = None,
    draft: tuple[int, int] | None = None,
) -> Image.Image:
    image = kind(io.BytesIO(content))
    if draft:
        image.draft(None, draft)
    if mode:
        return image.convert(mode)
    return Image.frombytes("L", image.size, image.tobytes()) if image.mode == "P" else image


def _finish_loading(image: Any) -> None:
    """All that Pillow's `load` does, but decode."""
    with plain_path():
        if image.format == "PNG":
            # This reads the chunks after the pixels, and puts a palette into effect on a stand-in for them.
            start, image.im = image.tile[0][2], Image.new(image.mode, (1, 1)).im
            image.load_prepare()
            image.fp.seek(start)
            image.load_end()
        elif image.format == "WEBP":
            vars(image)[_WEBP_FRAME] = 0
            image.info.update(timestamp=0, duration=0)
    if image._exclusive_fp:
        image.fp.close()
    image.tile, image.fp, image.map, image.readonly = [], None, None, 0


def without_alpha(image: Any, mode: str) -> Any:
    """`convert` for a file with an alpha channel, which the core can only drop."""
    if image.mode in ("RGBA", "LA") and type(image) in _WITHOUT_ALPHA and is_untouched(image):
        return _WITHOUT_ALPHA[type(image)].call((image, mode), {})
    return NotImplemented


def _convert_natively(image: Any, mode: str) -> Any:
    content = _content_of(image)
    if (pixels := _read(image, mode, content)) is None:
        return NotImplemented
    _finish_loading(image)
    kind = type(image)  # Or the image would refer to itself, and outlive its use.
    postpone(image, lambda: _by_pillow(kind, content).copy())
    return new_image(pixels, copy_of_info(image))


def _convert_by_pillow(image: Image.Image, mode: str) -> Image.Image:
    _count_as_pillows(image)
    with plain_path():
        load_once(image)
        return image.convert(mode)


def _example(format: str, mode: str) -> Any:
    with plain_path():
        picture = to_pillow(noise()[:24, :32]).convert(mode)
        if mode.endswith("A"):
            picture.putalpha(99)
        picture.save(file := io.BytesIO(), format)
    return _KINDS[format](io.BytesIO(file.getvalue()))


def _state(image: Any) -> Iterator[Any]:
    yield from (image.fp, image.tile, sorted(name for name in vars(image) if name[0] != "_"))
    yield image.crop((2, 1, 30, 20)).resize((9, 31)).transpose(Image.Transpose.ROTATE_90).convert("RGB")
    with plain_path():  # Or `load` would be tried again within its own trial.
        image.putpixel((0, 0), image.getpixel((9, 9)))
        edited = image.copy()  # This loads once more, which must keep the edit.
    yield edited


def _load_trial(format: str, modes: tuple[str, ...], load: Callable[..., Any]) -> Iterator[Any]:
    for mode in modes:
        load(image := _example(format, mode))
        yield from _state(image)


def _convert_trial(format: str, convert: Callable[..., Any]) -> Iterator[Any]:
    yield convert(image := _example(format, "RGBA"), "RGB")
    yield from _state(image)


_LOADS: dict[Any, Hook] = {
    ImageFile.ImageFile: Hook(load_file, functools.partial(_load_trial, "JPEG", ("RGB", "L")))
}
_WITHOUT_ALPHA: dict[type, StandIn] = {}
for _kind, _format, _modes in (_Png, "PNG", ("RGB", "P")), (_Webp, "WebP", ("RGB",)):
    if DECODERS[_format] != "Pillow":
        _LOADS[_kind] = Hook(load_file, functools.partial(_load_trial, _format, _modes))
        _trial = functools.partial(_convert_trial, _format)
        _WITHOUT_ALPHA[_kind] = StandIn(
            f"convert of {_format}", _convert_by_pillow, _convert_natively, _trial
        )
_LOADS[Image.Image] = Hook(load_image, lambda load: ())


def patches() -> list[Patch]:
    """Each format has a hook of its own, so a change in one of Pillow's plugins costs only that format."""
    return [Patch(kind, "load", hook.wrapper(kind.load)) for kind, hook in _LOADS.items()]
