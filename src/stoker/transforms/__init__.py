"""Transforms for PIL images, tensors, arrays and their targets, with torchvision's names and arguments."""

from typing import TYPE_CHECKING

from stoker.compat.torchvision_names import hand_on
from stoker.transforms import functional as functional
from stoker.transforms.arguments import InterpolationMode
from stoker.transforms.augment import AugMix, AutoAugment, RandAugment, TrivialAugmentWide
from stoker.transforms.base import Transform
from stoker.transforms.color import (
    RGB,
    ColorJitter,
    Grayscale,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomEqualize,
    RandomGrayscale,
    RandomInvert,
    RandomPhotometricDistort,
    RandomPosterize,
    RandomSolarize,
)
from stoker.transforms.compose import Compose
from stoker.transforms.containers import Identity, Lambda, RandomApply, RandomChoice, RandomOrder
from stoker.transforms.conversion import (
    ConvertImageDtype,
    Normalize,
    PILToTensor,
    ToDtype,
    ToImage,
    ToPILImage,
    ToPureTensor,
    ToTensor,
)
from stoker.transforms.detection import (
    ClampBoundingBoxes,
    ConvertBoundingBoxFormat,
    RandomIoUCrop,
    RandomZoomOut,
    SanitizeBoundingBoxes,
)
from stoker.transforms.geometry import (
    CenterCrop,
    FiveCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResize,
    RandomResizedCrop,
    RandomShortestSize,
    RandomVerticalFlip,
    Resize,
    ScaleJitter,
    TenCrop,
)
from stoker.transforms.mixing import CutMix, MixUp
from stoker.transforms.noise import GaussianBlur, GaussianNoise, RandomErasing
from stoker.transforms.plan import ToChannelsLast
from stoker.transforms.policies import AutoAugmentPolicy
from stoker.transforms.warps import RandomAffine, RandomPerspective, RandomRotation

__all__ = [
    "RGB",
    "AugMix",
    "AutoAugment",
    "AutoAugmentPolicy",
    "CenterCrop",
    "ClampBoundingBoxes",
    "ColorJitter",
    "Compose",
    "ConvertBoundingBoxFormat",
    "ConvertImageDtype",
    "CutMix",
    "FiveCrop",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "Identity",
    "InterpolationMode",
    "Lambda",
    "MixUp",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomIoUCrop",
    "RandomOrder",
    "RandomPerspective",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "SanitizeBoundingBoxes",
    "ScaleJitter",
    "TenCrop",
    "ToChannelsLast",
    "ToDtype",
    "ToImage",
    "ToPILImage",
    "ToPureTensor",
    "ToTensor",
    "Transform",
    "TrivialAugmentWide",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        return hand_on(__name__, name)
