"""AutoAugment and its successors: a few operations from a fixed set, at drawn magnitudes."""

import enum
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from stoker.transforms import functional as F
from stoker.transforms.arguments import (
    Fill,
    Fills,
    Interpolation,
    InterpolationMode,
    Size,
    as_interpolation,
    check_fill,
    fill_for,
)
from stoker.transforms.base import Photometric
from stoker.transforms.functional.conversion import white
from stoker.transforms.functional.inputs import TARGETS, photometric_on_tensors, tensor_from_array
from stoker.transforms.policies import AutoAugmentPolicy, pairs_of
from stoker.transforms.rng import Rng, fresh_rng
from stoker.transforms.samples import roles_of
from stoker.tv_tensors.kinds import kind_of

#: Names of operations with their magnitudes, in the order in which they run.
Operations = list[tuple[str, float]]

_ENHANCE = {
    "Brightness": F.adjust_brightness,
    "Color": F.adjust_saturation,
    "Contrast": F.adjust_contrast,
    "Sharpness": F.adjust_sharpness,
}
_FIXED = {"AutoContrast": F.autocontrast, "Equalize": F.equalize, "Invert": F.invert}
_SIGNED = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate", *_ENHANCE)
_CHOICES = ("Identity", *_SIGNED, "Posterize", "Solarize", "AutoContrast", "Equalize")


class Augmenting(Photometric):
    random = True
    _needs_size = True
    #: The strongest shear, turn and enhancement, and the most bits that posterizing drops.
    _limits: ClassVar[dict[str, float]] = {"Shear": 0.3, "Rotate": 30, "Enhance": 0.9, "Posterize": 4}

    def __init__(self, interpolation: Interpolation, fill: Fills) -> None:
        super().__init__()
        self.interpolation = as_interpolation(interpolation)
        self.fill = check_fill(fill)

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        if len(flat_inputs) > 1 and any(role in TARGETS for role in roles_of(flat_inputs)):
            raise TypeError(
                f"{type(self).__name__} moves pixels but no masks, boxes or points: give it none."
            )

    def _longest_shift(self, side: int) -> float:
        return 150 / 331 * side

    def _magnitude(self, rng: Rng, size: Size, name: str, level: int, levels: int) -> float:
        share = level / max(levels - 1, 1)
        if name == "Posterize":
            return round(8 - share * self._limits[name])
        if name == "Solarize":
            return 1 - share
        if name not in _SIGNED:
            return 0.0
        if name.startswith("Translate"):
            limit = self._longest_shift(size[name == "TranslateX"])
        else:
            limit = self._limits["Enhance" if name in _ENHANCE else name.rstrip("XY")]
        return limit * share if rng.random() < 0.5 else -limit * share

    def transform(self, inpt: Any, params: Operations) -> Any:
        for name, magnitude in params:
            inpt = self.operate(inpt, name, magnitude)
        return inpt

    def operate(self, image: Any, name: str, magnitude: float) -> Any:
        """Run one operation. For Solarize the magnitude is the threshold, as a share of white."""
        return self._operate(image, name, magnitude, fill_for(image, self.fill))

    def _operate(self, image: Any, name: str, magnitude: float, fill: Fill) -> Any:
        mode = self.interpolation
        along = (1, 0) if name.endswith("X") else (0, 1)
        match name:
            case "Identity":
                return image
            case "ShearX" | "ShearY":
                shear = [math.degrees(math.atan(magnitude * axis)) for axis in along]
                return F.affine(image, 0, (0, 0), 1, shear, mode, fill, center=(0, 0))
            case "TranslateX" | "TranslateY":
                return F.affine(image, 0, [int(magnitude) * axis for axis in along], 1, 0, mode, fill)
            case "Rotate":
                return F.rotate(image, magnitude, mode, fill=fill)
            case "Posterize":
                return F.posterize(image, int(magnitude))
            case "Solarize":
                values = tensor_from_array(image) if isinstance(image, np.ndarray) else image
                return F.solarize(image, magnitude * white(getattr(values, "dtype", torch.uint8)))
        return _ENHANCE[name](image, 1 + magnitude) if name in _ENHANCE else _FIXED[name](image)


class AutoAugment(Augmenting):
    """Run one of the 25 pairs of operations that were learned on ImageNet, CIFAR-10 or SVHN."""

    _shown = ("policy", "fill")

    def __init__(
        self,
        policy: enum.Enum | str = AutoAugmentPolicy.IMAGENET,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fills = None,
    ) -> None:
        super().__init__(interpolation, fill)
        self.policy = AutoAugmentPolicy(getattr(policy, "value", policy))
        self.policies = pairs_of(self.policy)

    @staticmethod
    def get_params(transform_num: int) -> tuple[int, torch.Tensor, torch.Tensor]:
        """The number of a pair, then two chances and two signs for its operations."""
        rng = fresh_rng()
        chances, signs = [rng.random(), rng.random()], [rng.below(2), rng.below(2)]
        return rng.below(transform_num), torch.tensor(chances), torch.tensor(signs)

    def draw(self, rng: Rng, size: Size) -> Operations:
        return [
            (name, self._magnitude(rng, size, name, level or 0, 10))
            for name, probability, level in self.policies[rng.below(len(self.policies))]
            if rng.random() < probability
        ]


class RandAugment(Augmenting):
    """Run `num_ops` random operations, all at one `magnitude` out of `num_magnitude_bins`."""

    _shown = ("num_ops", "magnitude", "num_magnitude_bins", "interpolation", "fill")

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fills = None,
    ) -> None:
        super().__init__(interpolation, fill)
        if not isinstance(num_ops, int) or num_ops < 0:
            raise ValueError(f"num_ops counts operations, so it cannot be {num_ops!r}.")
        if not 0 <= magnitude < num_magnitude_bins:
            raise ValueError(
                f"magnitude lies between 0 and {num_magnitude_bins - 1}, so it cannot be {magnitude}."
            )
        self.num_ops = num_ops
        self.magnitude = magnitude
        self.num_magnitude_bins = num_magnitude_bins

    def draw(self, rng: Rng, size: Size) -> Operations:
        names = [_CHOICES[rng.below(len(_CHOICES))] for _ in range(self.num_ops)]
        return [
            (name, self._magnitude(rng, size, name, self.magnitude, self.num_magnitude_bins))
            for name in names
        ]


class TrivialAugmentWide(Augmenting):
    """Run one random operation at a random magnitude."""

    _shown = ("num_magnitude_bins", "interpolation", "fill")
    _limits: ClassVar[dict[str, float]] = {"Shear": 0.99, "Rotate": 135, "Enhance": 0.99, "Posterize": 6}

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fills = None,
    ) -> None:
        super().__init__(interpolation, fill)
        self.num_magnitude_bins = num_magnitude_bins

    def _longest_shift(self, side: int) -> float:
        return 32

    def draw(self, rng: Rng, size: Size) -> Operations:
        name, levels = _CHOICES[rng.below(len(_CHOICES))], self.num_magnitude_bins
        return [(name, self._magnitude(rng, size, name, rng.below(levels), levels))]


class Mixture(NamedTuple):
    chains: list[Operations]
    #: The seed of the weights, of which each image of a batch gets its own.
    seed: int


class AugMix(Augmenting):
    """Blend the image with `mixture_width` copies, each put through a chain of random operations.

    A chain has `chain_depth` operations, or one to three if that is not positive. `all_ops=False` leaves out
    brightness, colour, contrast and sharpness.
    """

    _shown = ("severity", "mixture_width", "chain_depth", "alpha", "all_ops", "interpolation", "fill")
    _LEVELS = 10

    def __init__(
        self,
        severity: int = 3,
        mixture_width: int = 3,
        chain_depth: int = -1,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        fill: Fills = None,
    ) -> None:
        super().__init__(interpolation, fill)
        if not 1 <= severity <= self._LEVELS:
            raise ValueError(f"severity lies between 1 and {self._LEVELS}, so it cannot be {severity}.")
        if alpha <= 0 or mixture_width < 1:
            raise ValueError(f"alpha and mixture_width must be positive, not {alpha} and {mixture_width}.")
        self.severity = severity
        self.mixture_width = mixture_width
        self.chain_depth = chain_depth
        self.alpha = alpha
        self.all_ops = all_ops

    def _longest_shift(self, side: int) -> float:
        return side / 3

    def draw(self, rng: Rng, size: Size) -> Mixture:
        choices = [name for name in _CHOICES if name != "Identity" and (self.all_ops or name not in _ENHANCE)]

        def operation() -> tuple[str, float]:
            name = choices[rng.below(len(choices))]
            magnitude = self._magnitude(rng, size, name, rng.below(self.severity), self._LEVELS)
            return name, magnitude - 4 if name == "Posterize" else magnitude  # It keeps four bits at most.

        def chain() -> Operations:
            return [
                operation() for _ in range(self.chain_depth if self.chain_depth > 0 else 1 + rng.below(3))
            ]

        return Mixture([chain() for _ in range(self.mixture_width)], rng.bits())

    def weights(self, seed: int, count: int) -> torch.Tensor:
        """For each of `count` images, the shares of the original and of each chain."""
        rng = np.random.default_rng(seed)
        original = rng.beta(self.alpha, self.alpha, (count, 1))
        chains = rng.dirichlet([self.alpha] * self.mixture_width, count) * (1 - original)
        return torch.from_numpy(np.hstack([original, chains])).float()

    def transform(self, inpt: Any, params: Any) -> Any:
        fill, own_axes = fill_for(inpt, self.fill), 4 if kind_of(inpt) == "Video" else 3
        chains: list[Operations] = [[], *params.chains]  # The first is the original.

        # On tensors whatever the input, as under torchvision.
        @photometric_on_tensors
        def mix(image: torch.Tensor) -> torch.Tensor:
            weights = self.weights(params.seed, len(image) if image.ndim > own_axes else 1).to(image.device)
            total = torch.zeros((), device=image.device)
            for chain, share in zip(chains, weights.T, strict=True):
                changed = image
                for name, magnitude in chain:
                    changed = self._operate(changed, name, magnitude, fill)
                total = total + share.view(-1, *[1] * (image.ndim - 1)) * changed
            return total.to(image.dtype)

        return mix(inpt)
