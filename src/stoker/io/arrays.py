"""Any one file as a NumPy array."""

import math
import os
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt
from PIL import Image

from stoker.io import dicom
from stoker.io.images import Encoded, decode_pixels
from stoker.io.pixels import Options, decode_frames
from stoker.io.volume import read_volume

ARRAY_SUFFIXES = (*dicom.SUFFIXES, ".npy")


def read(path: str | os.PathLike[str], mode: str | None = None, *, exif: bool = False) -> npt.NDArray[Any]:
    """Read an image, a `.npy` file or a DICOM file, whichever its content shows it to be.

    Images are HW or HWC at the file's own depth, and `exif=True` turns them upright. Grey DICOM images are
    float32 in the modality's units, brighter where higher. Several frames are stacked on a first axis,
    as are the DICOM slices in a folder.

    With a `mode` of Pillow's, such as "RGB" or "L", any image gives one frame with those channels.
    """
    path = os.fspath(path)
    if mode is not None and mode not in Image.MODES:
        raise ValueError(f'mode is one of Pillow\'s, such as "RGB", "L" or "RGBA", not {mode!r}.')
    if mode is None and os.path.isdir(path):
        return read_volume(path).values
    with open(path, "rb") as file:
        head = file.read(132)
        file.seek(0)
        is_npy = head.startswith(np.lib.format.MAGIC_PREFIX)
        if is_npy or dicom.is_dicom(head, path):
            if mode is not None:
                raise ValueError(
                    f"Cannot read {path} with mode={mode!r}: it holds numbers, not colours. Leave mode out."
                )
            return _read_npy(file, path) if is_npy else dicom.read_dicom(file, path)
    if head.startswith(b"PK\x03\x04"):
        raise ValueError(
            f"Cannot read {path}: it is an archive (.npz, .zip or .pt), not one array. "
            "Save each array with numpy.save, or read the file with a function of your own."
        )
    if mode is not None:
        return decode_pixels(Encoded(path, mode, exif))
    frames, _ = decode_frames(path, Options(exif))
    return frames[0] if len(frames) == 1 else np.stack(frames)


def holds_array(path: str) -> bool:
    """Whether a file is DICOM or `.npy`, and so no image of Pillow's. A known suffix spares a look inside."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix in ARRAY_SUFFIXES or suffix in Image.registered_extensions():
        return suffix in ARRAY_SUFFIXES
    with open(path, "rb") as file:
        return dicom.is_dicom(file.read(132), path)


def _read_npy(file: BinaryIO, path: str) -> npt.NDArray[Any]:
    try:
        old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError("it holds pickled Python objects, which can run code. Save numbers instead")
        if math.prod(shape) * dtype.itemsize > os.fstat(file.fileno()).st_size - file.tell():
            raise ValueError(f"it is too short for the {dtype} array of shape {shape} that it announces")
        file.seek(0)
        array = np.lib.format.read_array(file, allow_pickle=False)
    except Exception as error:  # A damaged header fails in Python's parser, with many types.
        raise ValueError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error
    # torch takes no other byte order than the machine's.
    return array.astype(array.dtype.newbyteorder("="), copy=False)
