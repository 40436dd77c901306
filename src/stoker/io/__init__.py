"""Readers for single files: images, NumPy arrays and DICOM."""

from typing import TYPE_CHECKING

from stoker.compat.torchvision_names import hand_on
from stoker.io.arrays import read
from stoker.io.tensors import ImageReadMode, decode_image, decode_jpeg, read_file, read_image
from stoker.io.volume import Volume, read_volume

__all__ = [
    "ImageReadMode",
    "Volume",
    "decode_image",
    "decode_jpeg",
    "read",
    "read_file",
    "read_image",
    "read_volume",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        return hand_on(__name__, name)
