"""DICOM images, through pydicom."""

from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt

from stoker.base.extras import require

#: The most values in one file, over all its frames and channels.
MAX_VALUES = 2**31

#: Extended and the two lossless JPEGs. Of pydicom's decoders for them, one is under the GPL and the other
#: aborts the process on damaged files.
_DEEP_JPEGS = ("1.2.840.10008.1.2.4.51", "1.2.840.10008.1.2.4.57", "1.2.840.10008.1.2.4.70")


def read_dicom(file: BinaryIO, path: str) -> npt.NDArray[Any]:
    """Give float32 in the modality's units for grey images, and RGB at the file's depth for the rest."""
    pydicom = require("pydicom", "dicom")
    try:
        record = pydicom.dcmread(file, force=True)
        _check_size(record)
        if "TransferSyntaxUID" not in record.file_meta:  # The standard's default, for files with no header.
            record.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
        if record.file_meta.TransferSyntaxUID in _DEEP_JPEGS:
            _decompress_jpeg(record, pydicom)
        stored = record.pixel_array
        if record.PhotometricInterpretation == "PALETTE COLOR":
            stored = pydicom.pixels.apply_color_lut(stored, record)
        elif record.SamplesPerPixel == 1:
            stored = _to_modality_units(stored, record, pydicom.pixels.apply_modality_lut)
    except Exception as error:  # pydicom and its codecs report damage with many types.
        raise ValueError(f"Cannot read the DICOM file {path}: {str(error).rstrip('.')}.") from error
    return np.ascontiguousarray(stored, dtype=stored.dtype.newbyteorder("="))


def _frame_count(record: Any) -> int:
    return int(record.get("NumberOfFrames") or 1)


def _check_size(record: Any) -> None:
    if not any(name in record for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ValueError("it holds no image (it may be a report or an index, or cut short), so leave it out")
    frames = _frame_count(record)
    if frames * record.Rows * record.Columns * record.SamplesPerPixel > MAX_VALUES:
        raise ValueError(
            f"{frames} frames of {record.Rows}x{record.Columns} are past the limit of {MAX_VALUES} values"
        )


def _decompress_jpeg(record: Any, pydicom: Any) -> None:
    """Replace the pixel data by the values that it encodes, and leave their meaning to pydicom."""
    from imagecodecs import jpeg8_decode as decode

    channels = record.SamplesPerPixel
    unconverted = "GRAYSCALE" if channels == 1 else "RGB"
    # A frame that does not fit is refused before any of it is decoded.
    out = np.empty((record.Rows, record.Columns, channels), np.uint8 if record.BitsStored <= 8 else np.uint16)
    frames = []
    for frame in pydicom.encaps.generate_frames(record.PixelData, number_of_frames=_frame_count(record)):
        if b"\xff\xd9" not in frame:  # libjpeg would make up the rest.
            raise ValueError("one of its JPEG frames is cut short")
        decode(frame, colorspace=unconverted, outcolorspace=unconverted, out=out)
        frames.append(out.astype(f"<u{record.BitsAllocated // 8}").tobytes())
    record.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    record.PixelData, record.PlanarConfiguration = b"".join(frames), 0
    record.PhotometricInterpretation = record.PhotometricInterpretation.removesuffix("_422")


def _to_modality_units(stored: npt.NDArray[Any], record: Any, apply_lut: Any) -> npt.NDArray[np.float32]:
    frames = stored.reshape(-1, record.Rows, record.Columns)
    values = np.empty(frames.shape, np.float32)
    for number, frame in enumerate(frames):
        scale = _scale_of(record, number)
        scaled = apply_lut(frame, scale)
        if record.PhotometricInterpretation == "MONOCHROME1":
            # Mirror within the range that the format allows, so that all files of a series agree.
            ends = apply_lut(_stored_range(record), scale)
            scaled = ends.sum(dtype=np.float64) - scaled
        values[number] = scaled
    return values.reshape(stored.shape)


def _stored_range(record: Any) -> npt.NDArray[np.int64]:
    levels = 2 ** int(record.BitsStored)
    lowest = -levels // 2 if record.PixelRepresentation else 0
    return np.array([lowest, lowest + levels - 1])


def _scale_of(record: Any, frame: int) -> Any:
    """Enhanced multi-frame files keep slope and intercept in groups, for each frame or for all."""
    for name, place in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
        groups = record.get(name)
        if groups and (scales := groups[place].get("PixelValueTransformationSequence")):
            return scales[0]
    return record
