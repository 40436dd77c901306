"""Readers for single files: images, NumPy arrays and DICOM."""

from typing import TYPE_CHECKING

from stoker.compat.torchvision_names import hand_on
from stoker.io.arrays import read
from stoker.io.tensors import ImageReadMode, decode_image, decode_jpeg, read_file, read_image

__all__ = ["ImageReadMode", "decode_image", "decode_jpeg", "read", "read_file", "read_image"]

if not TYPE_CHECKING:

    def __getattr__(name):
        return hand_on(__name__, name)
