"""Blur, noise and erasing."""

from collections.abc import Sequence
from typing import Any

import torch

from stoker.transforms.arguments import as_size, check_length
from stoker.transforms.functional.conversion import white
from stoker.transforms.functional.geometry import pad
from stoker.transforms.functional.inputs import as_float, operation, photometric_on_tensors, rounded_to
from stoker.transforms.rng import fresh_rng


def as_kernel_size(kernel_size: int | Sequence[int]) -> tuple[int, int]:
    sides = as_size(kernel_size, "kernel_size")
    if any(side < 1 or side % 2 == 0 for side in sides):
        raise ValueError(f"kernel_size must be odd and positive, not {kernel_size}.")
    return sides


def as_sigmas(sigma: float | Sequence[float]) -> tuple[float, float]:
    sigma = sigma if isinstance(sigma, Sequence) else [sigma]
    check_length(sigma, "sigma", (1, 2))
    if min(sigma) <= 0:
        raise ValueError(f"sigma must be positive, not {sigma}.")
    return sigma[0], sigma[-1]


@photometric_on_tensors
def gaussian_blur(
    img: Any, kernel_size: int | Sequence[int], sigma: float | Sequence[float] | None = None
) -> Any:
    """Blur with a Gaussian. Pairs are (x, y), and without `sigma` it follows from the kernel's size."""
    sides = as_kernel_size(kernel_size)
    sigmas = as_sigmas([0.15 * side + 0.35 for side in sides] if sigma is None else sigma)
    if img.numel() == 0:
        return img
    planes = pad(as_float(img), [side // 2 for side in sides], padding_mode="reflect")
    planes = planes.reshape(1, -1, *planes.shape[-2:])
    count = planes.shape[1]
    for side, spread, shape in zip(sides, sigmas, [(1, -1), (-1, 1)], strict=True):
        offsets = torch.arange(side, dtype=planes.dtype, device=img.device) - side // 2
        weights = (-0.5 * (offsets / spread) ** 2).softmax(0).view(shape)
        planes = torch.nn.functional.conv2d(planes, weights.expand(count, 1, -1, -1), groups=count)
    return rounded_to(planes.reshape(img.shape), img.dtype)


def generator_from(seed: int) -> torch.Generator:
    return torch.Generator("cpu").manual_seed(seed)


@operation
def gaussian_noise(inpt: Any, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> Any:
    """Add noise to each value. `mean` and `sigma` are on the scale of [0, 1], whatever the dtype."""
    return add_noise(inpt, mean, sigma, clip, generator_from(fresh_rng().bits()))


@photometric_on_tensors
def add_noise(img: Any, mean: float, sigma: float, clip: bool, generator: torch.Generator) -> Any:
    if sigma < 0:
        raise ValueError(f"sigma cannot be negative, but it is {sigma}.")
    top = white(img.dtype)
    noise = torch.empty(img.shape, device="cpu").normal_(mean * top, sigma * top, generator=generator)
    noise = noise.to(img.device)
    noisy = img + noise if img.is_floating_point() else img.long() + noise.long()
    return (noisy.clamp(0, top) if clip else noisy).to(img.dtype)


@photometric_on_tensors
def erase(img: Any, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Any:
    """Overwrite `h` rows from row `i` and `w` columns from column `j` with `v`."""
    erased = img if inplace else img.clone()
    erased[..., i : i + h, j : j + w] = v
    return erased
