"""The operations behind the transforms, with no randomness but that of `gaussian_noise`.

Each takes a PIL image, a (..., C, H, W) tensor, an (H, W) or (H, W, C) array, or one of the `tv_tensors`,
and returns the same type.
"""

from typing import TYPE_CHECKING

from stoker.compat.torchvision_names import hand_on
from stoker.transforms.arguments import InterpolationMode
from stoker.transforms.functional.color import (
    adjust_brightness,
    adjust_contrast,
    adjust_gamma,
    adjust_hue,
    adjust_saturation,
    adjust_sharpness,
    autocontrast,
    equalize,
    grayscale_to_rgb,
    invert,
    permute_channels,
    posterize,
    rgb_to_grayscale,
    solarize,
)
from stoker.transforms.functional.conversion import (
    convert_image_dtype,
    normalize,
    pil_to_tensor,
    to_dtype,
    to_image,
    to_pil_image,
    to_tensor,
)
from stoker.transforms.functional.coordinates import (
    clamp_bounding_boxes,
    clamp_keypoints,
    convert_bounding_box_format,
    sanitize_bounding_boxes,
)
from stoker.transforms.functional.geometry import (
    center_crop,
    crop,
    five_crop,
    hflip,
    pad,
    resize,
    resized_crop,
    ten_crop,
    vflip,
)
from stoker.transforms.functional.inputs import (
    get_dimensions,
    get_image_num_channels,
    get_image_size,
    get_size,
    is_pure_tensor,
)
from stoker.transforms.functional.noise import erase, gaussian_blur, gaussian_noise
from stoker.transforms.functional.warps import affine, perspective, rotate

get_num_channels = get_image_num_channels
horizontal_flip = hflip
to_grayscale = rgb_to_grayscale
vertical_flip = vflip

__all__ = [
    "InterpolationMode",
    "adjust_brightness",
    "adjust_contrast",
    "adjust_gamma",
    "adjust_hue",
    "adjust_saturation",
    "adjust_sharpness",
    "affine",
    "autocontrast",
    "center_crop",
    "clamp_bounding_boxes",
    "clamp_keypoints",
    "convert_bounding_box_format",
    "convert_image_dtype",
    "crop",
    "equalize",
    "erase",
    "five_crop",
    "gaussian_blur",
    "gaussian_noise",
    "get_dimensions",
    "get_image_num_channels",
    "get_image_size",
    "get_num_channels",
    "get_size",
    "grayscale_to_rgb",
    "hflip",
    "horizontal_flip",
    "invert",
    "is_pure_tensor",
    "normalize",
    "pad",
    "permute_channels",
    "perspective",
    "pil_to_tensor",
    "posterize",
    "resize",
    "resized_crop",
    "rgb_to_grayscale",
    "rotate",
    "sanitize_bounding_boxes",
    "solarize",
    "ten_crop",
    "to_dtype",
    "to_grayscale",
    "to_image",
    "to_pil_image",
    "to_tensor",
    "vertical_flip",
    "vflip",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        return hand_on(__name__, name)
