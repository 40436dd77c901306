"""Read and check the arguments that many transforms share."""

import enum
import numbers
import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import PIL.Image
import torch

from stoker.compat.torchvision_enums import SharedInterpolationMode
from stoker.tv_tensors.kinds import kind_of, kind_of_type

#: Height and width.
Size = tuple[int, int]
#: Left, top, right and bottom.
Padding = tuple[int, int, int, int]
#: One value, or one for each channel.
Fill = float | Sequence[float] | None
#: The same, or a dict from the type of a leaf (or "others") to its fill.
Fills = Fill | Mapping[Any, Fill]


class InterpolationMode(SharedInterpolationMode):
    """The filter for resizing and warping. Each mode is also its name as a string, such as "bilinear"."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


#: Our mode, torchvision's, its name, or Pillow's constant.
Interpolation = enum.Enum | str | int

PILLOW_FILTERS = {mode: PIL.Image.Resampling[mode.name.removesuffix("_EXACT")] for mode in InterpolationMode}
_MODES: dict[Any, InterpolationMode] = {
    **{mode.value: mode for mode in InterpolationMode},
    **{pillow.value: mode for mode, pillow in PILLOW_FILTERS.items() if mode.name == pillow.name},
}


def as_interpolation(value: Interpolation) -> InterpolationMode:
    if type(value) is InterpolationMode:
        return value
    if (mode := _MODES.get(getattr(value, "value", value))) is None:
        raise ValueError(f"interpolation is one of {', '.join(InterpolationMode)}, not {value!r}.")
    return mode


def as_size(value: Any, name: str = "size") -> Size:
    if isinstance(value, numbers.Real):
        value = [value]
    if len(value) not in (1, 2):
        raise ValueError(f"{name} is one number or two, not {value!r}.")
    return int(value[0]), int(value[-1])


def as_padding(value: Any) -> Padding:
    try:
        sides = [operator.index(side) for side in (value if isinstance(value, Sequence) else [value])]
    except TypeError:
        raise TypeError(f"padding counts pixels, so it holds integers, not {value!r}.") from None
    if len(sides) not in (1, 2, 4):
        raise ValueError(f"padding is one number, (horizontal, vertical) or all four sides, not {value!r}.")
    left, top, right, bottom = sides * (4 // len(sides))
    return left, top, right, bottom


def as_angles(value: Any, name: str, lengths: Sequence[int] = (2,)) -> list[float]:
    """A range of degrees, where one number `x` stands for (-x, x)."""
    if isinstance(value, numbers.Real):
        if value < 0:
            raise ValueError(f"{name} as one number stands for (-{name}, {name}), so it cannot be {value}.")
        value = [-value, value]
    check_length(value, name, lengths)
    return [float(angle) for angle in value]


def check_length(value: Any, name: str, lengths: Sequence[int] = (2,)) -> None:
    if not isinstance(value, Sequence) or len(value) not in lengths:
        error = ValueError if isinstance(value, Sequence) else TypeError
        raise error(f"{name} is a sequence of {' or '.join(map(str, lengths))} numbers, not {value!r}.")


def check_scale_and_ratio(scale: Sequence[float], ratio: Sequence[float]) -> None:
    for name, bounds in ("scale", scale), ("ratio", ratio):
        check_length(bounds, name)
        if bounds[0] > bounds[1]:
            warnings.warn(f"{name}={bounds} is read as (lowest, highest), but it falls.", stacklevel=3)
    if min(ratio) <= 0 or min(scale) < 0:
        raise ValueError(f"scale and ratio must be positive, not {scale} and {ratio}.")


def check_fraction(value: float, name: str) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} lies between 0 and 1, so it cannot be {value}.")
    return value


def check_padding_mode(mode: str) -> str:
    if mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(f"padding_mode is constant, edge, reflect or symmetric, not {mode!r}.")
    return mode


def check_fill(fill: Fills) -> Fills:
    for value in fill.values() if isinstance(fill, Mapping) else [fill]:
        if value is not None and not isinstance(value, numbers.Number | tuple | list):
            raise TypeError(f"fill is a number, one for each channel, or a dict of these, not {fill!r}.")
    return fill


def fill_for(leaf: Any, fill: Fills) -> Fill:
    return entry_for(leaf, fill, None) if isinstance(fill, Mapping) else fill


def entry_for(leaf: Any, by_type: Mapping[Any, Any], default: Any) -> Any:
    """Look a leaf up in a dict whose keys are types, or "others"."""
    if type(leaf) in by_type:
        return by_type[type(leaf)]
    kind = kind_of(leaf)
    for key, entry in by_type.items():
        if isinstance(key, type) and (kind_of_type(key) == kind if kind else _is_plain(leaf, key)):
            return entry
    return by_type.get("others", default)


def _is_plain(leaf: Any, cls: type) -> bool:
    return isinstance(leaf, cls) and not isinstance(leaf, torch.Tensor)


def per_channel(fill: Fill, channels: int) -> list[float]:
    values = list(fill) if isinstance(fill, Sequence) else [fill or 0]
    if len(values) not in (1, channels):
        raise ValueError(
            f"fill={fill} has {len(values)} values, but the input has {channels} channel(s). To fill images "
            "and masks differently, give a dict such as {tv_tensors.Mask: 255, 'others': (0, 0, 0)}."
        )
    return values * channels if len(values) == 1 else values
