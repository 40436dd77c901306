"""Resize, crop, pad and flip."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps
import torch

from stoker.core import tensors
from stoker.core.stand_in import accelerated, on_tensors
from stoker.transforms.arguments import (
    PILLOW_FILTERS,
    Fill,
    Interpolation,
    InterpolationMode,
    Padding,
    Size,
    as_interpolation,
    as_padding,
    as_size,
    check_padding_mode,
    per_channel,
)
from stoker.transforms.functional.coordinates import has_coordinates, move, scaling
from stoker.transforms.functional.inputs import (
    as_float,
    either_keyword,
    geometric,
    operation,
    pillow_like,
    rounded_to,
    tensor_from_array,
)
from stoker.transforms.samples import size_of
from stoker.tv_tensors.kinds import kind_of, plain

_WEIGHTS_FROM_PILLOW = (InterpolationMode.BOX, InterpolationMode.HAMMING, InterpolationMode.LANCZOS)


def resized_size(old: Size, size: int | Sequence[int] | None, max_size: int | None = None) -> Size:
    """The size after `resize`: one number is the shorter side, and `max_size` caps the longer one."""
    if isinstance(size, Sequence | np.ndarray) and len(size) != 1:
        if max_size is not None:
            raise ValueError(f"max_size goes with one number for size, not with {size}.")
        return as_size(size)
    short, long = sorted(old)
    if size is None:
        if max_size is None:
            raise ValueError("Give size, max_size or both.")
        short, long = int(max_size * short / long), max_size
    else:
        wanted = as_size(size)[0]
        short, long = wanted, int(wanted * long / short)
        if max_size is not None and max_size <= wanted:
            raise ValueError(f"max_size={max_size} caps the longer side, so it must exceed size={wanted}.")
        if max_size is not None and long > max_size:
            short, long = int(max_size * short / long), max_size
    return (long, short) if old[1] <= old[0] else (short, long)


@operation
def resize(
    img: Any,
    size: int | Sequence[int] | None,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """Resize to (height, width), or so that the shorter side is `size`."""
    mode, old = as_interpolation(interpolation), size_of(img)
    new = resized_size(old, size, max_size)
    if new == old:
        return img
    if min(new) < 1:
        raise ValueError(f"Resizing {old} with size={size} gives {new}, which holds no pixels.")
    if isinstance(img, np.ndarray) and mode.startswith("nearest"):
        return img[np.ix_(*map(_nearest_pixels, old, new))]
    return _resize(img, new, mode, antialias=antialias)


@geometric
def _resize(img: Any, new: Size, mode: InterpolationMode, *, antialias: bool | None) -> Any:
    old = size_of(img)
    if isinstance(img, PIL.Image.Image):
        if antialias is False:
            warnings.warn("Pillow always antialiases: antialias=False needs a tensor.", stacklevel=2)
        return img.resize(new[::-1], PILLOW_FILTERS[mode])
    if has_coordinates(img):
        return move(img, scaling(new[1] / old[1], new[0] / old[0]), new, clamp=False)
    if kind_of(img) == "Mask":
        return _pick(plain(img), *map(_nearest_pixels, old, new))
    if img.numel() == 0:
        return img.new_empty(*img.shape[:-2], *new)
    if mode in _WEIGHTS_FROM_PILLOW and not _torch_has(mode, img):
        wide = _filter_rows(img, new[1], mode)
        if img.dtype == torch.uint8:  # Eight-bit resizing clips its overshoot after each pass.
            wide = rounded_to(wide, img.dtype)
        return rounded_to(_filter_rows(wide.mT, new[0], mode).mT, img.dtype).contiguous()
    return _interpolate(img, new, mode, bool(antialias) or mode is InterpolationMode.LANCZOS)


def _nearest_pixels(old: int, new: int) -> Any:
    """The pixels that Pillow picks. torch's "nearest" is off by up to half a pixel."""
    ramp = PIL.Image.fromarray(np.arange(old, dtype=np.int32)[None])
    return np.array(ramp.resize((new, 1), PIL.Image.Resampling.NEAREST))[0]


def _pick(img: torch.Tensor, rows: Any, columns: Any) -> torch.Tensor:
    rows, columns = (torch.as_tensor(indices, device=img.device).long() for indices in (rows, columns))
    picked = img.index_select(-2, rows)
    return picked.gather(-1, columns.expand(*picked.shape[:-1], -1))


def _torch_has(mode: InterpolationMode, img: torch.Tensor) -> bool:
    """Recent versions resize bytes with Lanczos, in a fixed-point arithmetic whose rounding shows."""
    return mode is InterpolationMode.LANCZOS and img.dtype == torch.uint8 and img.is_cpu and _has_lanczos()


@functools.cache
def _has_lanczos() -> bool:
    probe = torch.zeros(1, 1, 2, 2, dtype=torch.uint8, device="cpu")
    try:
        torch.nn.functional.interpolate(probe, (1, 1), mode="lanczos", antialias=True)
    except (NotImplementedError, ValueError):
        return False
    return True


def _filter_rows(img: torch.Tensor, width: int, mode: InterpolationMode) -> torch.Tensor:
    # Resizing the identity matrix yields the filter's weights.
    identity = PIL.Image.fromarray(np.eye(img.shape[-1], dtype=np.float32))
    weights = np.array(identity.resize((width, identity.height), PILLOW_FILTERS[mode]))
    values = as_float(img)
    return values @ torch.from_numpy(weights).to(values)


def _interpolate_natively(img: torch.Tensor, size: Size, mode: InterpolationMode, antialias: bool) -> Any:
    return tensors.resize(img, size, mode.value, keeps_layout=False) if antialias else NotImplemented


@accelerated(
    torch.Tensor,
    _interpolate_natively,
    on_tensors(((31, 90), InterpolationMode.BILINEAR, True), ((70, 20), InterpolationMode.BICUBIC, True)),
)
def _interpolate(img: torch.Tensor, size: Size, mode: InterpolationMode, antialias: bool) -> torch.Tensor:
    blends = not mode.startswith("nearest")
    if not blends and not img.is_floating_point():
        # Through floats, large labels would be rounded.
        ramps = (torch.arange(old, dtype=torch.float32).view(1, 1, -1) for old in img.shape[-2:])
        picks = (torch.nn.functional.interpolate(r, n, mode=mode) for r, n in zip(ramps, size, strict=True))
        return _pick(img, *(pick.flatten() for pick in picks))
    batch = img.reshape(-1, *img.shape[-3:])
    if not (img.dtype == torch.uint8 and img.is_cpu):
        batch = as_float(batch)
    batch = torch.nn.functional.interpolate(batch, size, mode=mode.value, antialias=blends and antialias)
    if batch.dtype != img.dtype:
        batch = rounded_to(batch, img.dtype)
    return batch.reshape(*img.shape[:-2], *size)


@geometric
def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """Cut out a window. Where it passes the edge, it holds zeros."""
    if isinstance(img, PIL.Image.Image):
        return img.crop((left, top, left + width, top + height))
    if has_coordinates(img):
        return move(img, scaling(left=-left, top=-top), (height, width))
    return _window(plain(img), top, left, height, width, 0)


def _window(img: torch.Tensor, top: int, left: int, height: int, width: int, fill: Fill) -> torch.Tensor:
    inside = img[..., max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    rows, columns = inside.shape[-2:]
    if (rows, columns) == (height, width):
        return inside
    colour = torch.tensor(per_channel(fill, img.shape[-3]), dtype=torch.float64).to(img.dtype).to(img.device)
    window = colour.view(-1, 1, 1).expand(*img.shape[:-2], height, width).clone()
    y, x = max(-top, 0), max(-left, 0)
    window[..., y : y + rows, x : x + columns] = inside
    return window


def centred(outer: int, inner: int) -> int:
    """Where a centred window starts; negative if it is the larger of the two."""
    return round((outer - inner) / 2) if inner <= outer else -((inner - outer) // 2)


@operation
def center_crop(img: Any, output_size: int | Sequence[int]) -> Any:
    """Crop the middle. An image that is too small is padded with zeros."""
    (height, width), (rows, columns) = as_size(output_size), size_of(img)
    return crop(img, centred(rows, height), centred(columns, width), height, width)


@operation
def resized_crop(
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: int | Sequence[int],
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Any:
    """Crop a window, and resize it to `size`."""
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


@either_keyword
def five_crop(img: Any, size: int | Sequence[int]) -> tuple[Any, ...]:
    """The four corners, in reading order, then the centre."""
    (height, width), (rows, columns) = as_size(size), size_of(img)
    if height > rows or width > columns:
        raise ValueError(f"Crops of {(height, width)} do not fit in an image of {(rows, columns)}.")
    corners = [crop(img, y, x, height, width) for y in (0, rows - height) for x in (0, columns - width)]
    return (*corners, center_crop(img, size))


@either_keyword
def ten_crop(img: Any, size: int | Sequence[int], vertical_flip: bool = False) -> tuple[Any, ...]:
    """The five crops of the image, then those of its mirror image."""
    return five_crop(img, size) + five_crop(vflip(img) if vertical_flip else hflip(img), size)


@geometric
def pad(img: Any, padding: int | Sequence[int], fill: Fill = 0, padding_mode: str = "constant") -> Any:
    """Add a border. `padding` is one number, (horizontal, vertical) or (left, top, right, bottom)."""
    sides = left, top, right, bottom = as_padding(padding)
    rows, columns = size_of(img)
    size = rows + top + bottom, columns + left + right
    if check_padding_mode(padding_mode) != "constant":
        if has_coordinates(img):
            raise ValueError(f"{padding_mode} padding repeats objects, which boxes and points cannot follow.")
        if isinstance(img, PIL.Image.Image):
            return _repeat_pillow_edges(img, sides, padding_mode)
        return _repeat_edges(plain(img), sides, padding_mode)
    if isinstance(img, PIL.Image.Image):
        return PIL.ImageOps.expand(img, sides, pillow_fill(img, fill))
    if has_coordinates(img):
        return move(img, scaling(left=left, top=top), size)
    padded = _window(plain(img), -top, -left, *size, fill)
    return padded.clone() if max(sides) <= 0 else padded


def _repeat_edges(img: torch.Tensor, sides: Padding, mode: Any) -> torch.Tensor:
    def sources(length: int, before: int, after: int) -> Any:
        kept = np.arange(max(-before, 0), length - max(-after, 0))
        return np.pad(kept, (max(before, 0), max(after, 0)), mode)

    left, top, right, bottom = sides
    return _pick(img, sources(img.shape[-2], top, bottom), sources(img.shape[-1], left, right))


def _repeat_pillow_edges(img: PIL.Image.Image, sides: Padding, mode: Any) -> PIL.Image.Image:
    left, top, right, bottom = (max(-side, 0) for side in sides)
    kept = img.crop((left, top, img.width - right, img.height - bottom))
    left, top, right, bottom = (max(side, 0) for side in sides)
    array = np.pad(np.atleast_3d(np.asarray(kept)), [(top, bottom), (left, right), (0, 0)], mode)
    return pillow_like(tensor_from_array(array), img)


def pillow_fill(img: PIL.Image.Image, fill: Fill) -> Any:
    values = [value if img.mode == "F" else int(value) for value in per_channel(fill, len(img.getbands()))]
    return tuple(values) if len(values) > 1 else values[0]


@geometric
@accelerated(torch.Tensor, tensors.mirror, on_tensors(()))
def hflip(img: Any) -> Any:
    """Swap left and right."""
    if isinstance(img, PIL.Image.Image):
        return img.transpose(PIL.Image.Transpose.FLIP_LEFT_RIGHT)
    if has_coordinates(img):
        return move(img, scaling(x=-1, left=_far_corner(img)[1]), size_of(img), clamp=False)
    return img.flip(-1)


@geometric
def vflip(img: Any) -> Any:
    """Swap top and bottom."""
    if isinstance(img, PIL.Image.Image):
        return img.transpose(PIL.Image.Transpose.FLIP_TOP_BOTTOM)
    if has_coordinates(img):
        return move(img, scaling(y=-1, top=_far_corner(img)[0]), size_of(img), clamp=False)
    return img.flip(-2)


def _far_corner(target: Any) -> Size:
    """Points count pixels, where boxes count the lines between them."""
    height, width = size_of(target)
    return (height - 1, width - 1) if kind_of(target) == "KeyPoints" else (height, width)
