"""Transforms that blur, add noise and erase."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from stoker.base.windows import Window, random_sides, random_window
from stoker.transforms import functional as F
from stoker.transforms.arguments import Size, check_fraction, check_scale_and_ratio
from stoker.transforms.base import Photometric
from stoker.transforms.functional.noise import add_noise, as_kernel_size, as_sigmas, generator_from
from stoker.transforms.rng import Rng, fresh_rng
from stoker.transforms.samples import size_of

_ATTEMPTS = 10


class GaussianBlur(Photometric):
    """Blur with a Gaussian whose `sigma` is drawn from a range."""

    random = True

    def __init__(self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size = as_kernel_size(kernel_size)
        self.sigma = as_sigmas(sigma)
        if self.sigma[0] > self.sigma[1]:
            raise ValueError(f"sigma is (lowest, highest), so it cannot be {sigma}.")

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        return float(fresh_rng().uniform(sigma_min, sigma_max))

    def draw(self, rng: Rng, size: Size) -> Any:
        return rng.uniform(*self.sigma)

    def make_params(self, flat_inputs: list[Any]) -> Any:
        if self._overrides_get_params():
            return self.get_params(*self.sigma)
        return super().make_params(flat_inputs)

    def transform(self, inpt: Any, params: float) -> Any:
        return F.gaussian_blur(inpt, self.kernel_size, params)


class GaussianNoise(Photometric):
    """Add noise to each value. `mean` and `sigma` are on the scale of [0, 1], whatever the dtype."""

    random = True

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> None:
        super().__init__()
        self.mean = mean
        self.sigma = sigma
        self.clip = clip

    def draw(self, rng: Rng, size: Size) -> torch.Generator:
        return generator_from(rng.bits())

    def _takes(self, leaf: Any, role: str | None) -> bool:
        return role == "Image"

    def transform(self, inpt: Any, params: torch.Generator) -> Any:
        return add_noise(inpt, self.mean, self.sigma, self.clip, params)


class Erasure(NamedTuple):
    window: Window
    #: Of the noise that `value="random"` asks for.
    seed: int


class RandomErasing(Photometric):
    """With probability `p`, overwrite a random rectangle with `value`, or with noise if that is "random"."""

    random = True
    _needs_size = True

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__()
        check_scale_and_ratio(scale, ratio)
        check_fraction(max(scale), "scale")
        if not isinstance(value, numbers.Number | tuple | list) and value != "random":
            error = ValueError if isinstance(value, str) else TypeError
            raise error(f"value is a number, one for each channel, or 'random', not {value!r}.")
        self.p = check_fraction(p, "p")
        self.scale = scale
        self.ratio = ratio
        self.value = value
        self.inplace = inplace

    @staticmethod
    def get_params(
        img: Any, scale: Sequence[float], ratio: Sequence[float], value: Sequence[float] | None = None
    ) -> tuple[int, int, int, int, Any]:
        """The arguments of `functional.erase`. Without a `value`, the patch is noise."""
        if (erasure := _draw_erasure(fresh_rng(), size_of(img), scale, ratio)) is None:
            return 0, 0, *size_of(img), img
        return *erasure.window, _patch(erasure, F.get_num_channels(img), "random" if value is None else value)

    def draw(self, rng: Rng, size: Size) -> Erasure | None:
        return _draw_erasure(rng, size, self.scale, self.ratio) if rng.random() < self.p else None

    def patch(self, erasure: Erasure, channels: int) -> torch.Tensor:
        """What goes into the window."""
        return _patch(erasure, channels, self.value)

    def make_params(self, flat_inputs: list[Any]) -> Any:
        if not self._overrides_get_params():
            return super().make_params(flat_inputs)
        value = None if isinstance(self.value, str) else torch.tensor(self.value).float().view(-1).tolist()
        chosen = fresh_rng().random() < self.p
        return self.get_params(flat_inputs[0], self.scale, self.ratio, value) if chosen else None

    def transform(self, inpt: Any, params: Any) -> Any:
        if isinstance(params, Erasure):
            params = *params.window, self.patch(params, F.get_num_channels(inpt))
        return F.erase(inpt, *params, inplace=self.inplace) if params else inpt  # type: ignore[misc]


def _draw_erasure(rng: Rng, size: Size, scale: Sequence[float], ratio: Sequence[float]) -> Erasure | None:
    for _ in range(_ATTEMPTS):
        height, width = random_sides(rng, size, scale, ratio)
        if height < size[0] and width < size[1]:
            return Erasure(random_window(rng, size, height, width), rng.bits())
    return None


def _patch(erasure: Erasure, channels: int, value: Any) -> torch.Tensor:
    if isinstance(value, str):
        shape = channels, erasure.window.height, erasure.window.width
        return torch.randn(shape, generator=generator_from(erasure.seed), dtype=torch.float32, device="cpu")
    patch = torch.tensor(value, dtype=torch.float32, device="cpu").view(-1, 1, 1)
    if len(patch) not in (1, channels):
        raise ValueError(f"value={value} has {len(patch)} numbers, but the image has {channels} channel(s).")
    return patch
