"""Transforms of colour and tone."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from stoker.transforms import functional as F
from stoker.transforms.arguments import Size, check_fraction, check_length
from stoker.transforms.base import Photometric, Sometimes
from stoker.transforms.rng import Rng, fresh_rng

Bounds = Sequence[float]
#: Names of adjustments with their factors, in the order in which they are made.
Adjustments = list[tuple[str, float]]

_ADJUST = {
    "brightness": F.adjust_brightness,
    "contrast": F.adjust_contrast,
    "saturation": F.adjust_saturation,
    "hue": F.adjust_hue,
}
_NAMES = tuple(_ADJUST)


def _adjusted(image: Any, adjustments: Adjustments) -> Any:
    for name, factor in adjustments:
        image = _ADJUST[name](image, factor)
    return image


def _jitter_bounds(value: Any, name: str) -> tuple[float, float] | None:
    """The range of a factor, or None if it would change nothing."""
    neutral, lowest, highest = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
    if value is None:
        return None
    if isinstance(value, numbers.Real):
        bounds = (-float(value) if name == "hue" else max(1 - float(value), 0.0)), neutral + float(value)
    elif isinstance(value, Sequence) and len(value) == 2:
        bounds = float(value[0]), float(value[1])
    else:
        raise TypeError(f"{name} is a number or (lowest, highest), not {value!r}.")
    if not lowest <= bounds[0] <= bounds[1] <= highest:
        raise ValueError(f"{name}={value} must give a rising range within [{lowest}, {highest}].")
    return None if bounds == (neutral, neutral) else bounds


class ColorJitter(Photometric):
    """Change brightness, contrast, saturation and hue by random factors, in a random order."""

    random = True

    def __init__(
        self,
        brightness: float | Bounds | None = 0,
        contrast: float | Bounds | None = 0,
        saturation: float | Bounds | None = 0,
        hue: float | Bounds | None = 0,
    ) -> None:
        super().__init__()
        self.brightness = _jitter_bounds(brightness, "brightness")
        self.contrast = _jitter_bounds(contrast, "contrast")
        self.saturation = _jitter_bounds(saturation, "saturation")
        self.hue = _jitter_bounds(hue, "hue")

    @staticmethod
    def get_params(
        brightness: Bounds | None, contrast: Bounds | None, saturation: Bounds | None, hue: Bounds | None
    ) -> tuple[Any, ...]:
        """The order of the four adjustments, as a tensor, then the factor of each."""
        order, factors = _draw_jitter(fresh_rng(), (brightness, contrast, saturation, hue))
        return torch.tensor(order), *factors

    def draw(self, rng: Rng, size: Size) -> Adjustments:
        return _in_order(*_draw_jitter(rng, (self.brightness, self.contrast, self.saturation, self.hue)))

    def make_params(self, flat_inputs: list[Any]) -> Any:
        if self._overrides_get_params():
            order, *factors = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
            return _in_order(order, factors)
        return super().make_params(flat_inputs)

    def transform(self, inpt: Any, params: Adjustments) -> Any:
        return _adjusted(inpt, params)


def _draw_jitter(rng: Rng, ranges: Sequence[Bounds | None]) -> tuple[list[int], list[Any]]:
    return rng.permutation(4), [None if bounds is None else rng.uniform(*bounds) for bounds in ranges]


def _in_order(order: Sequence[int], factors: Sequence[Any]) -> Adjustments:
    return [(_NAMES[index], factors[index]) for index in order if factors[index] is not None]


class Distortion(NamedTuple):
    adjustments: Adjustments
    #: The key of a shuffle of the channels, if there is one.
    shuffle: int | None


class RandomPhotometricDistort(Photometric):
    """SSD's augmentation: four adjustments and a shuffle of the channels, each with probability `p`."""

    random = True

    def __init__(
        self,
        brightness: Bounds = (0.875, 1.125),
        contrast: Bounds = (0.5, 1.5),
        saturation: Bounds = (0.5, 1.5),
        hue: Bounds = (-0.05, 0.05),
        p: float = 0.5,
    ) -> None:
        super().__init__()
        self.brightness = brightness
        self.contrast = contrast
        self.hue = hue
        self.saturation = saturation
        self.p = check_fraction(p, "p")
        for name in _NAMES:
            check_length(getattr(self, name), name)

    def draw(self, rng: Rng, size: Size) -> Distortion:
        order = _NAMES if rng.random() < 0.5 else ("brightness", "saturation", "hue", "contrast")
        adjustments = [(name, rng.uniform(*getattr(self, name))) for name in order if rng.random() < self.p]
        return Distortion(adjustments, rng.bits() if rng.random() < self.p else None)

    def transform(self, inpt: Any, params: Distortion) -> Any:
        inpt = _adjusted(inpt, params.adjustments)
        if params.shuffle is None:
            return inpt
        return F.permute_channels(inpt, Rng(params.shuffle).permutation(F.get_num_channels(inpt)))


class Grayscale(Photometric):
    """Keep only the brightness, in one channel or in three equal ones."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def transform(self, inpt: Any, params: Any) -> Any:
        return F.rgb_to_grayscale(inpt, self.num_output_channels)


class RGB(Photometric):
    """Give a grey image three channels. A PIL image of any mode becomes RGB."""

    def transform(self, inpt: Any, params: Any) -> Any:
        return F.grayscale_to_rgb(inpt)


class RandomGrayscale(Sometimes, Photometric):
    """Drop the colour but keep the number of channels, with probability `p`."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def _operate(self, inpt: Any) -> Any:
        return F.rgb_to_grayscale(inpt, F.get_num_channels(inpt))


class RandomInvert(Sometimes, Photometric):
    """Make the negative, with probability `p`."""

    def _operate(self, inpt: Any) -> Any:
        return F.invert(inpt)


class RandomEqualize(Sometimes, Photometric):
    """Flatten each channel's histogram, with probability `p`."""

    def _operate(self, inpt: Any) -> Any:
        return F.equalize(inpt)


class RandomAutocontrast(Sometimes, Photometric):
    """Stretch each channel from black to white, with probability `p`."""

    def _operate(self, inpt: Any) -> Any:
        return F.autocontrast(inpt)


class RandomPosterize(Sometimes, Photometric):
    """Keep the highest `bits` bits of each value, with probability `p`."""

    _shown = ("bits", "p")

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = bits

    def _operate(self, inpt: Any) -> Any:
        return F.posterize(inpt, self.bits)


class RandomSolarize(Sometimes, Photometric):
    """Invert the values from `threshold` up, with probability `p`."""

    _shown = ("threshold", "p")

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = threshold

    def _operate(self, inpt: Any) -> Any:
        return F.solarize(inpt, self.threshold)


class RandomAdjustSharpness(Sometimes, Photometric):
    """Soften (below 1) or sharpen (above 1), with probability `p`."""

    _shown = ("sharpness_factor", "p")

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = sharpness_factor

    def _operate(self, inpt: Any) -> Any:
        return F.adjust_sharpness(inpt, self.sharpness_factor)
