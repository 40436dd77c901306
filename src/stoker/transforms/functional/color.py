"""Colour and tone. PIL images go through Pillow's own operations."""

from collections.abc import Sequence
from typing import Any

import PIL.Image
import torch
from PIL import ImageEnhance, ImageOps

from stoker.core import tensors
from stoker.core.stand_in import accelerated
from stoker.deferred import steps
from stoker.transforms.functional.conversion import to_dtype, white
from stoker.transforms.functional.inputs import as_float, photometric, photometric_on_tensors


def _is_grey(img: torch.Tensor) -> bool:
    if img.shape[-3] not in (1, 3):
        raise TypeError(f"This needs 1 or 3 channels, but as (..., C, H, W) the image is {tuple(img.shape)}.")
    return img.shape[-3] == 1


def _check_factor(factor: float, name: str) -> None:
    if factor < 0:
        raise ValueError(f"{name} cannot be negative, but it is {factor}.")


def _luma(img: torch.Tensor) -> torch.Tensor:
    """Brightness in floats, which are whole numbers if the image holds integers."""
    if _is_grey(img):
        return as_float(img)
    red, green, blue = as_float(img).split(1, -3)  # type: ignore[no-untyped-call]
    luma: torch.Tensor = (red * 0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114)
    return luma if img.is_floating_point() else luma.floor_()


def _away_from(base: torch.Tensor | float, img: torch.Tensor, factor: float) -> torch.Tensor:
    """`base` at a factor of 0, the image at 1, and an exaggeration of it beyond."""
    return (as_float(img) * factor).add_(base, alpha=1 - factor).clamp_(0, white(img.dtype)).to(img.dtype)


@photometric
def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """Keep only the brightness, in one channel or in three equal ones."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"num_output_channels is 1 or 3, not {num_output_channels}.")
    if isinstance(img, PIL.Image.Image):
        return img.convert("L") if num_output_channels == 1 else img.convert("L").convert("RGB")
    return torch.cat([img if _is_grey(img) else _luma(img).to(img.dtype)] * num_output_channels, -3)


@photometric
def grayscale_to_rgb(inpt: Any) -> Any:
    """Give a grey image three equal channels."""
    if isinstance(inpt, PIL.Image.Image):
        return inpt.convert("RGB")
    return inpt if inpt.shape[-3] >= 3 else rgb_to_grayscale(inpt, 3)


@photometric_on_tensors
def permute_channels(inpt: Any, permutation: Sequence[int]) -> Any:
    """Reorder the channels: channel `i` of the result is channel `permutation[i]`."""
    if len(permutation) != inpt.shape[-3]:
        raise ValueError(f"{list(permutation)} is no order of the image's {inpt.shape[-3]} channels.")
    return inpt[..., list(permutation), :, :]


@photometric
@accelerated(torch.Tensor, tensors.brightness, tensors.FACTOR_TRIAL)
def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """Scale the brightness: 0 gives black, and 1 leaves the image as it is."""
    if isinstance(img, PIL.Image.Image):
        return ImageEnhance.Brightness(img).enhance(brightness_factor)
    _check_factor(brightness_factor, "brightness_factor")
    _is_grey(img)
    return _away_from(0, img, brightness_factor)


@photometric
@accelerated(torch.Tensor, tensors.contrast, tensors.FACTOR_TRIAL)
def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """Scale the contrast: 0 gives plain grey, and 1 leaves the image as it is."""
    if isinstance(img, PIL.Image.Image):
        return ImageEnhance.Contrast(img).enhance(contrast_factor)
    _check_factor(contrast_factor, "contrast_factor")
    return _away_from(_luma(img).mean((-3, -2, -1), keepdim=True), img, contrast_factor)


@photometric
@accelerated(torch.Tensor, tensors.saturation, tensors.FACTOR_TRIAL)
def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """Scale the saturation: 0 gives a grey image, and 1 leaves it as it is."""
    if isinstance(img, PIL.Image.Image):
        return ImageEnhance.Color(img).enhance(saturation_factor)
    _check_factor(saturation_factor, "saturation_factor")
    return img if _is_grey(img) else _away_from(_luma(img), img, saturation_factor)


@photometric
def adjust_sharpness(img: Any, sharpness_factor: float) -> Any:
    """Soften with a factor below 1, or sharpen with one above 1."""
    if isinstance(img, PIL.Image.Image):
        return ImageEnhance.Sharpness(img).enhance(sharpness_factor)
    _check_factor(sharpness_factor, "sharpness_factor")
    _is_grey(img)
    if img.numel() == 0 or min(img.shape[-2:]) < 3:
        return img
    # Pillow's smoothing filter, which leaves the border as it is.
    values = as_float(img)
    kernel = values.new_tensor([[1, 1, 1], [1, 5, 1], [1, 1, 1]]).div(13).expand(img.shape[-3], 1, 3, 3)
    inner = torch.nn.functional.conv2d(values.reshape(-1, *img.shape[-3:]), kernel, groups=img.shape[-3])
    inner = inner.reshape(*img.shape[:-2], *inner.shape[-2:])
    smooth = values.clone()
    smooth[..., 1:-1, 1:-1] = inner if img.is_floating_point() else inner.round()
    return values.add(smooth - values, alpha=1 - sharpness_factor).clamp_(0, white(img.dtype)).to(img.dtype)


@photometric
@accelerated(torch.Tensor, tensors.hue, tensors.HUE_TRIAL)
@accelerated(PIL.Image.Image, steps.turn_hue, steps.HUE_TRIAL)
def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turn the colour wheel by a fraction of a turn, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"hue_factor lies between -0.5 and 0.5, so it cannot be {hue_factor}.")
    if isinstance(img, PIL.Image.Image):
        if img.mode in ("1", "L", "I", "F") or img.mode.startswith("I;16"):
            return img
        return steps.shift_hue(img, int(hue_factor * 255))
    if _is_grey(img) or img.numel() == 0:
        return img
    rgb = as_float(to_dtype(img, torch.float32, scale=True) if not img.is_floating_point() else img)
    high = rgb.amax(-3, keepdim=True)
    chroma = high - rgb.amin(-3, keepdim=True)
    red, green, blue = rgb.split(1, -3)  # type: ignore[no-untyped-call]
    others = torch.where(high == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(high == red, green - blue, others) / chroma.where(chroma > 0, 1)
    # Around the wheel each channel is a trapezoid between the lowest and the highest, a third apart.
    phase = (sixths + 6 * hue_factor + rgb.new_tensor([5, 3, 1]).view(3, 1, 1)) % 6
    return to_dtype(high - chroma * phase.minimum(4 - phase).clamp(0, 1), img.dtype, scale=True)


@photometric
def adjust_gamma(img: Any, gamma: float, gain: float = 1) -> Any:
    """Turn each value `x`, on the scale of [0, 1], into `gain * x ** gamma`."""
    _check_factor(gamma, "gamma")
    if isinstance(img, PIL.Image.Image):
        curve = [int(255.999 * gain * (level / 255) ** gamma) for level in range(256)]
        return img.convert("RGB").point(curve * 3).convert(img.mode)
    values = (img if img.is_floating_point() else to_dtype(img, torch.float32, scale=True)) ** gamma
    return to_dtype(values if gain == 1 else (values * gain).clamp(0, 1), img.dtype, scale=True)


@photometric
def invert(img: Any) -> Any:
    """Make the negative of the image."""
    if isinstance(img, PIL.Image.Image):
        return ImageOps.invert(img)
    return (white(img.dtype) - _computable(img)).to(img.dtype)


def _computable(img: torch.Tensor) -> torch.Tensor:
    return img.long() if img.dtype in (torch.bool, torch.uint16, torch.uint32) else img


@photometric
def posterize(img: Any, bits: int) -> Any:
    """Keep the highest `bits` bits of each value."""
    if not 0 <= bits <= 8:
        raise ValueError(f"bits lies between 0 and 8, so it cannot be {bits}.")
    if isinstance(img, PIL.Image.Image):
        return ImageOps.posterize(img, bits)
    if img.is_floating_point():
        return (img * 2**bits).floor().clamp(0, 2**bits - 1) / 2**bits
    top = white(img.dtype)
    return (_computable(img) & (top - (top >> bits))).to(img.dtype)


@photometric
def solarize(img: Any, threshold: float) -> Any:
    """Invert the values from `threshold` up."""
    if isinstance(img, PIL.Image.Image):
        return ImageOps.solarize(img, threshold)  # type: ignore[arg-type]
    if threshold > (top := white(img.dtype)):
        raise TypeError(f"threshold={threshold} is out of reach: an image of {img.dtype} ends at {top}.")
    values = _computable(img)
    return values.where(values < threshold, top - values).to(img.dtype)


@photometric
def autocontrast(img: Any) -> Any:
    """Stretch each channel from black to white."""
    if isinstance(img, PIL.Image.Image):
        return ImageOps.autocontrast(img)
    _is_grey(img)
    if img.numel() == 0:
        return img
    values, top = as_float(img), white(img.dtype)
    low = values.amin((-2, -1), keepdim=True)
    step = (values.amax((-2, -1), keepdim=True) - low) * (1 / top)
    return ((values - low.where(step > 0, 0)) / step.where(step > 0, 1)).clamp(0, top).to(img.dtype)


@photometric
def equalize(img: Any) -> Any:
    """Flatten each channel's histogram, at 256 levels."""
    if isinstance(img, PIL.Image.Image):
        return ImageOps.equalize(img)
    if img.numel() == 0:
        return img
    levels = to_dtype(img, torch.uint8, scale=True).flatten(-2).long()
    counts = levels.new_zeros(*levels.shape[:-1], 256).scatter_add_(-1, levels, torch.ones_like(levels))
    # Pillow's rule: the pixels below the brightest level are shared out over 255 steps.
    step = (levels.shape[-1] - counts.gather(-1, levels.amax(-1, keepdim=True))) // 255
    table = ((counts.cumsum(-1) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    flattened = table.gather(-1, levels).where(step > 0, levels)
    return to_dtype(flattened.to(torch.uint8).view(img.shape), img.dtype, scale=True)
