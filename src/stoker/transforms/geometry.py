"""Transforms that resize, crop, pad and flip."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.base.windows import Window, random_window, window_of_any_shape
from stoker.transforms import functional as F
from stoker.transforms.arguments import (
    Fills,
    Interpolation,
    InterpolationMode,
    Padding,
    Size,
    as_interpolation,
    as_padding,
    as_size,
    check_fill,
    check_length,
    check_padding_mode,
    check_scale_and_ratio,
    fill_for,
)
from stoker.transforms.base import Geometric, Sometimes
from stoker.transforms.functional.geometry import centred, resized_size
from stoker.transforms.functional.inputs import TARGETS
from stoker.transforms.rng import Rng, fresh_rng
from stoker.transforms.samples import roles_of, size_of
from stoker.tv_tensors.kinds import plain, rewrap
from stoker.tv_tensors.standalone import Mask


class PaddedWindow(NamedTuple):
    padding: Padding
    #: Within the padded image.
    window: Window


class Resizing(Geometric):
    """Resamples to a drawn size."""

    def __init__(self, interpolation: Interpolation, antialias: bool | None) -> None:
        super().__init__()
        self.interpolation = as_interpolation(interpolation)
        self.antialias = antialias

    def transform(self, inpt: Any, params: Any) -> Any:
        return F.resize(inpt, params, self.interpolation, antialias=self.antialias)

    def _transform_leaves(self, leaves: list[Any], roles: list[str | None]) -> list[Any]:
        if "Mask" not in roles or not as_interpolation(self.interpolation).startswith("nearest"):
            return super()._transform_leaves(leaves, roles)
        # Beside a mask, an image must pick the very pixels that the mask picks.
        picking = [
            role == "Image" and isinstance(x, torch.Tensor) for x, role in zip(leaves, roles, strict=True)
        ]
        masks = [Mask(plain(x)) if picks else x for x, picks in zip(leaves, picking, strict=True)]
        moved = super()._transform_leaves(masks, roles)
        return [
            rewrap(plain(y), x) if picks else y for x, y, picks in zip(leaves, moved, picking, strict=True)
        ]


class Resize(Resizing):
    """Resize to (height, width), or so that the shorter side is `size` and the longer at most `max_size`."""

    _shown = ("size", "interpolation", "max_size", "antialias")

    def __init__(
        self,
        size: int | Sequence[int] | None,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        if not isinstance(size, int | np.integer | Sequence | None) or isinstance(size, str):
            raise TypeError(f"size is an integer or (height, width), not {size!r}.")
        resized_size((1, 1), size, max_size)
        self.size = size
        self.max_size = max_size

    def draw(self, rng: Rng, size: Size) -> Size:
        return resized_size(size, self.size, self.max_size)

    def make_params(self, flat_inputs: list[Any]) -> Any:
        return {}  # Each leaf may have a size of its own.

    def transform(self, inpt: Any, params: Any) -> Any:
        return F.resize(inpt, self.size, self.interpolation, self.max_size, self.antialias)


class ScaleJitter(Resizing):
    """Resize to fit `target_size`, which is (width, height), times a random factor."""

    random = True
    _shown = ("target_size", "scale_range", "interpolation", "antialias")

    def __init__(
        self,
        target_size: Sequence[int],
        scale_range: Sequence[float] = (0.1, 2.0),
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        check_length(target_size, "target_size")
        check_length(scale_range, "scale_range")
        self.target_size = target_size
        self.scale_range = scale_range

    def draw(self, rng: Rng, size: Size) -> Size:
        height, width = size
        fitting = min(self.target_size[1] / height, self.target_size[0] / width)
        return _scaled(size, fitting * rng.uniform(*self.scale_range))


class RandomResize(Resizing):
    """Resize so that the shorter side is a random number from `min_size` up to, but below, `max_size`."""

    random = True
    _shown = ("min_size", "max_size", "interpolation", "antialias")

    def __init__(
        self,
        min_size: int,
        max_size: int,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        if not 0 < min_size < max_size:
            raise ValueError(f"min_size must be positive and below max_size, not {min_size} and {max_size}.")
        self.min_size = min_size
        self.max_size = max_size

    def draw(self, rng: Rng, size: Size) -> Size:
        return resized_size(size, self._shorter_side(rng))

    def make_params(self, flat_inputs: list[Any]) -> Any:
        return self._shorter_side(fresh_rng())  # Each leaf may have a size of its own.

    def _shorter_side(self, rng: Rng) -> int:
        return int(self.min_size + rng.below(self.max_size - self.min_size))


class RandomShortestSize(Resizing):
    """Resize so that the shorter side is one of `min_size`, or less if the longer would pass `max_size`."""

    random = True
    _shown = ("min_size", "max_size", "interpolation", "antialias")

    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int | None = None,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.min_size = [min_size] if isinstance(min_size, int | np.integer) else list(min_size)
        self.max_size = max_size
        if min(self.min_size, default=0) <= 0:
            raise ValueError(f"min_size is one or more positive numbers, not {min_size}.")

    def draw(self, rng: Rng, size: Size) -> Size:
        factor = self.min_size[rng.below(len(self.min_size))] / min(size)
        if self.max_size is not None:
            factor = min(factor, self.max_size / max(size))
        return _scaled(size, factor)


def _scaled(size: Size, factor: float) -> Size:
    return max(int(size[0] * factor), 1), max(int(size[1] * factor), 1)


class RandomResizedCrop(Resizing):
    """Crop a random share of the area at a random aspect ratio, and resize it to `size`."""

    random = True

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        check_scale_and_ratio(scale, ratio)
        self.size = as_size(size)
        self.scale = scale
        self.ratio = ratio

    @staticmethod
    def get_params(img: Any, scale: Sequence[float], ratio: Sequence[float]) -> Window:
        return window_of_any_shape(fresh_rng(), size_of(img), scale, ratio)

    def draw(self, rng: Rng, size: Size) -> Window:
        return window_of_any_shape(rng, size, self.scale, self.ratio)

    def make_params(self, flat_inputs: list[Any]) -> Any:
        if self._overrides_get_params():
            return Window(*self.get_params(flat_inputs[0], self.scale, self.ratio))
        return super().make_params(flat_inputs)

    def transform(self, inpt: Any, params: Window) -> Any:
        return F.resized_crop(inpt, *params, self.size, self.interpolation, self.antialias)

    def extra_repr(self) -> str:
        scale, ratio = (tuple(round(bound, 4) for bound in bounds) for bounds in (self.scale, self.ratio))
        return (
            f"size={self.size}, scale={scale}, ratio={ratio}, "
            f"interpolation={self.interpolation}, antialias={self.antialias}"
        )


class CenterCrop(Geometric):
    """Crop the middle. An image that is too small is padded with zeros."""

    def __init__(self, size: int | Sequence[int]) -> None:
        super().__init__()
        self.size = as_size(size)

    def draw(self, rng: Rng, size: Size) -> Window:
        height, width = as_size(self.size)
        return Window(centred(size[0], height), centred(size[1], width), height, width)

    def make_params(self, flat_inputs: list[Any]) -> Any:
        return {}  # Each leaf may have a size of its own.

    def transform(self, inpt: Any, params: Any) -> Any:
        return F.center_crop(inpt, self.size)


class RandomCrop(Geometric):
    """Pad, if asked to, then crop at a random place."""

    random = True
    _shown = ("size", "padding")

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: Fills = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        as_padding(padding or 0)
        self.size = as_size(size)
        self.padding = padding
        self.pad_if_needed = pad_if_needed
        self.fill = check_fill(fill)
        self.padding_mode = check_padding_mode(padding_mode)

    @staticmethod
    def get_params(img: Any, output_size: Sequence[int]) -> Window:
        return random_window(fresh_rng(), size_of(img), *as_size(output_size))

    def _padding_for(self, size: Size) -> Padding:
        left, top, right, bottom = as_padding(self.padding or 0)
        if not self.pad_if_needed:
            return left, top, right, bottom
        height, width = as_size(self.size)
        y, x = max(height - size[0] - top - bottom, 0), max(width - size[1] - left - right, 0)
        return left + x, top + y, right + x, bottom + y

    def draw(self, rng: Rng, size: Size) -> PaddedWindow:
        padding = left, top, right, bottom = self._padding_for(size)
        padded = size[0] + top + bottom, size[1] + left + right
        return PaddedWindow(padding, random_window(rng, padded, *as_size(self.size)))

    def make_params(self, flat_inputs: list[Any]) -> Any:
        if self._overrides_get_params():
            padding = self._padding_for(size_of(flat_inputs[0]))
            padded = self._pad(flat_inputs[0], padding)
            return PaddedWindow(padding, Window(*self.get_params(padded, self.size)))
        return super().make_params(flat_inputs)

    def _pad(self, inpt: Any, padding: Padding) -> Any:
        return F.pad(inpt, padding, fill_for(inpt, self.fill), self.padding_mode) if any(padding) else inpt

    def transform(self, inpt: Any, params: PaddedWindow) -> Any:
        return F.crop(self._pad(inpt, params.padding), *params.window)


class FiveCrop(Geometric):
    """Turn an image into a tuple of five: its corners and its centre."""

    def __init__(self, size: int | Sequence[int]) -> None:
        super().__init__()
        self.size = as_size(size)

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        if any(role in TARGETS for role in roles_of(flat_inputs)):
            raise TypeError(f"{type(self).__name__} takes images only: use functional.crop for targets.")

    def _takes(self, leaf: Any, role: str | None) -> bool:
        return role == "Image"

    def transform(self, inpt: Any, params: Any) -> Any:
        return F.five_crop(inpt, self.size)


class TenCrop(FiveCrop):
    """Turn an image into a tuple of ten: its five crops and those of its mirror image."""

    def __init__(self, size: int | Sequence[int], vertical_flip: bool = False) -> None:
        super().__init__(size)
        self.vertical_flip = vertical_flip

    def transform(self, inpt: Any, params: Any) -> Any:
        return F.ten_crop(inpt, self.size, self.vertical_flip)


class Pad(Geometric):
    """Add a border. `padding` is one number, (horizontal, vertical) or (left, top, right, bottom)."""

    _needs_size = False

    def __init__(self, padding: int | Sequence[int], fill: Fills = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        as_padding(padding)
        self.padding = padding
        self.fill = check_fill(fill)
        self.padding_mode = check_padding_mode(padding_mode)

    def draw(self, rng: Rng, size: Size) -> Padding:
        return as_padding(self.padding)

    def transform(self, inpt: Any, params: Any) -> Any:
        return F.pad(inpt, self.padding, fill_for(inpt, self.fill), self.padding_mode)


class RandomHorizontalFlip(Sometimes, Geometric):
    """Swap left and right, with probability `p`."""

    def _operate(self, inpt: Any) -> Any:
        return F.hflip(inpt)


class RandomVerticalFlip(Sometimes, Geometric):
    """Swap top and bottom, with probability `p`."""

    def _operate(self, inpt: Any) -> Any:
        return F.vflip(inpt)
