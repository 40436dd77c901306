"""DICOM images, through pydicom."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt

from stoker.base.extras import require

Array = npt.NDArray[Any]

SUFFIXES = (".dcm", ".dicom", ".ima")
#: The most values in one file, over all its frames and channels.
MAX_VALUES = 2**31

_UNCOMPRESSED = ("1.2.840.10008.1.2", "1.2.840.10008.1.2.1")
_BASELINE_JPEG = "1.2.840.10008.1.2.4.50"
#: Extended and the two lossless JPEGs. Of pydicom's decoders for them, one is under the GPL and the other
#: aborts the process on damaged files.
_DEEP_JPEGS = ("1.2.840.10008.1.2.4.51", "1.2.840.10008.1.2.4.57", "1.2.840.10008.1.2.4.70")


def is_dicom(head: bytes, path: str) -> bool:
    """By a file's first 132 bytes, or if it is too old to have a mark there, by its suffix."""
    return head[128:132] == b"DICM" or path.lower().endswith(SUFFIXES)


def read_dicom(file: BinaryIO, path: str) -> Array:
    """Give float32 in the modality's units for grey images, and RGB at the file's depth for the rest."""
    with reading(file, path) as record:
        return pixels_of(record)


@contextmanager
def reading(file: BinaryIO, path: str) -> Iterator[Any]:
    """The file's tags. pydicom parses each when it is asked for, so errors in the block name the file too."""
    pydicom = require("pydicom", "dicom")
    try:
        yield pydicom.dcmread(file, force=True)
    except Exception as error:  # pydicom and its codecs report damage with many types.
        raise ValueError(f"Cannot read the DICOM file {path}: {str(error).rstrip('.')}.") from error


def check_has_pixels(record: Any) -> None:
    if not any(name in record for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ValueError("it holds no image (it may be a report or an index, or cut short), so leave it out")


def pixels_of(record: Any) -> Array:
    check_has_pixels(record)
    shape = frames, rows, columns = int(record.get("NumberOfFrames") or 1), record.Rows, record.Columns
    channels = record.SamplesPerPixel
    if frames * rows * columns * channels > MAX_VALUES:
        raise ValueError(f"{frames} frames of {rows}x{columns} are past the limit of {MAX_VALUES} values")
    # The standard's default, for files with no header.
    syntax = record.file_meta.setdefault("TransferSyntaxUID", _UNCOMPRESSED[0]).value
    if syntax in _DEEP_JPEGS or (syntax == _BASELINE_JPEG and (channels == 1 or record.BitsAllocated > 8)):
        _decompress_jpeg(record, frames)
        syntax = _UNCOMPRESSED[1]

    colours = record.PhotometricInterpretation
    if colours == "PALETTE COLOR":
        pixels = _look_up_colours(record.pixel_array, record)
    elif channels > 1:
        pixels = record.pixel_array
    else:
        plain = _plain_grey(record, shape) if syntax in _UNCOMPRESSED else None
        stored = record.pixel_array.reshape(-1, rows, columns) if plain is None else plain
        pixels = _to_modality_units(stored, record, colours == "MONOCHROME1")
        return pixels[0] if len(pixels) == 1 else pixels
    return np.ascontiguousarray(pixels, dtype=pixels.dtype.newbyteorder("="))


def _look_up_colours(indices: Array, record: Any) -> Array:
    look_up = require("pydicom.pixels", "dicom").apply_color_lut
    if indices.dtype != np.uint8:
        return np.asarray(look_up(indices, record))
    return np.asarray(look_up(np.arange(256, dtype=np.uint8), record).take(indices, axis=0))


def _plain_grey(record: Any, shape: tuple[int, int, int]) -> Array | None:
    """The usual scan as a view of its bytes. pydicom's general decoder takes longer than reading the file."""
    data, allocated, bits = record.get("PixelData"), record.BitsAllocated, record.get("BitsStored")
    count = shape[0] * shape[1] * shape[2]
    if (
        not data
        or allocated not in (8, 16)
        or len(data) != count * allocated // 8
        or not 0 < bits <= allocated
    ):
        return None
    stored = np.frombuffer(data, f"<{'i' if record.PixelRepresentation else 'u'}{allocated // 8}")
    if unused := allocated - bits:  # These may hold anything, such as an overlay.
        stored = stored << unused
        stored >>= unused
    return stored.reshape(shape)


def _decompress_jpeg(record: Any, count: int) -> None:
    """Replace the pixel data by the values that it encodes, and leave their meaning to the tags."""
    from imagecodecs import jpeg8_decode as decode

    shape = record.Rows, record.Columns, record.SamplesPerPixel
    unconverted = "GRAYSCALE" if shape[2] == 1 else "RGB"
    frames, precision = [], 0
    for frame in require("pydicom.encaps", "dicom").generate_frames(record.PixelData, number_of_frames=count):
        if b"\xff\xd9" not in frame:  # libjpeg would make up the rest.
            raise ValueError("one of its JPEG frames is cut short")
        precision = max(precision, own := _precision(frame))
        # A frame that does not fit is refused before any of it is decoded.
        frames.append(np.empty(shape, np.uint8 if own <= 8 else np.uint16))
        decode(frame, colorspace=unconverted, outcolorspace=unconverted, out=frames[-1])
    values = np.stack(frames)
    # Encoders often use more bits than BitsStored, and sometimes fill them. Then the JPEG is right.
    if precision < record.BitsStored or int(values.max()) >> record.BitsStored:
        record.BitsStored = precision
    record.BitsAllocated = max(record.BitsAllocated, 8 if record.BitsStored <= 8 else 16)
    record.file_meta.TransferSyntaxUID = _UNCOMPRESSED[1]
    record.PixelData = values.astype(f"<u{record.BitsAllocated // 8}", copy=False).tobytes()
    record.PlanarConfiguration = 0
    record.PhotometricInterpretation = record.PhotometricInterpretation.removesuffix("_422")


def _precision(jpeg: bytes) -> int:
    """The bits of a sample, from the header of the frame."""
    place = jpeg.index(b"\xff\xd8") + 2
    while True:
        marker, length, first = struct.unpack_from(">xBHB", jpeg, place)
        if marker >> 4 == 0xC and marker not in (0xC4, 0xC8, 0xCC):
            return int(first)
        place += 1 if marker == 0xFF else 2 + length


def _to_modality_units(frames: Array, record: Any, mirrored: bool) -> npt.NDArray[np.float32]:
    values = np.empty(frames.shape, np.float32)
    for number, (frame, out) in enumerate(zip(frames, values, strict=True)):
        scale = _scale_of(record, number)
        if scale.get("ModalityLUTSequence"):
            look_up = require("pydicom.pixels", "dicom").apply_modality_lut
            out[:] = look_up(frame, scale)
            if mirrored:
                np.subtract(look_up(np.array(_stored_range(record)), scale).sum(dtype=float), out, out=out)
            continue
        # Either may be empty or absent. A slope of zero would leave no image, and also means none.
        slope, intercept = _number(scale, "RescaleSlope") or 1.0, _number(scale, "RescaleIntercept")
        if mirrored:  # Within the range that the format allows, so that all files of a series agree.
            slope, intercept = -slope, intercept + slope * sum(_stored_range(record))
        if abs(slope) == 1 and intercept.is_integer() and frame.itemsize <= 2:  # Exact in float32.
            (np.add if slope == 1 else np.subtract)(intercept, frame, out=out, dtype=np.float32)
        else:
            np.add(np.multiply(frame, slope, dtype=np.float64), intercept, out=out)
    return values


def _number(record: Any, name: str) -> float:
    value = record.get(name)
    return 0.0 if value is None or not str(value).strip() else float(value)


def _stored_range(record: Any) -> tuple[int, int]:
    levels = 1 << int(record.BitsStored)
    lowest = -levels // 2 if record.PixelRepresentation else 0
    return lowest, lowest + levels - 1


def _scale_of(record: Any, frame: int) -> Any:
    """Enhanced multi-frame files keep slope and intercept in groups, for each frame or for all."""
    for name, place in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
        groups = record.get(name)
        if groups and (scales := groups[place].get("PixelValueTransformationSequence")):
            return scales[0]
    return record
