"""Readers for single files: images, NumPy arrays and DICOM."""

from stoker.io.arrays import read
from stoker.io.tensors import ImageReadMode, decode_image, decode_jpeg, read_file, read_image

__all__ = ["ImageReadMode", "decode_image", "decode_jpeg", "read", "read_file", "read_image"]


def __getattr__(name: str) -> object:
    raise AttributeError(
        f"stoker.io has no {name!r}. If torchvision.io has it, use that: it works alongside Stoker."
    )
