"""A folder of DICOM slices as one volume."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from stoker.io import dicom
from stoker.io.dicom import Array

StrPath = str | os.PathLike[str]

#: Positions are rounded in the files, so gaps between slices may differ by this share.
_TOLERANCE = 0.05


class Volume(NamedTuple):
    """A scan of several slices, as `read_volume` returns it."""

    #: (slices, rows, columns), with the values that `read` gives for each slice.
    values: Array
    #: Millimetres from one slice, row and column to the next. NaN where the files do not say.
    spacing: tuple[float, float, float]
    #: Takes (slice, row, column, 1) to the patient's left, back and head in millimetres.
    affine: Array


class _Slice(NamedTuple):
    path: str
    pixels: Array
    position: Array
    #: The directions along a row and down a column.
    orientation: Array
    spacing: Array


def read_volume(source: StrPath | Iterable[StrPath], *, series: str | None = None) -> Volume:
    """Read a folder or a list of DICOM slices, in the order of their positions and not of their names.

    Where the files are of several series, `series` gives the SeriesInstanceUID of the one to read.
    """
    if isinstance(source, str | os.PathLike):
        name = os.path.expanduser(source)
        paths = sorted(entry.path for entry in os.scandir(name) if entry.is_file() and entry.name[0] != ".")
    else:
        name, paths = "The list of files", [os.path.expanduser(path) for path in source]
    slices = _read_series(paths, series, name)
    first = slices[0]
    for other in slices:
        is_parallel = np.allclose(other.orientation, first.orientation, atol=0.01)
        has_spacing = np.allclose(other.spacing[1:], first.spacing[1:], rtol=0.001, equal_nan=True)
        if other.pixels.shape != first.pixels.shape or not is_parallel or not has_spacing:
            raise ValueError(
                f"{other.path} and {first.path} differ in size, spacing or orientation, as a scout image "
                "does. Give read_volume a list of the slices that belong together."
            )
    across, down = first.orientation.reshape(2, 3)
    normal = np.cross(across, down)
    slices.sort(key=lambda each: float(each.position @ normal))
    spacing = (_gap(slices, normal), float(first.spacing[1]), float(first.spacing[2]))

    start, end = slices[0].position, slices[-1].position
    # Not always along the normal: a tilted gantry shears the volume.
    step = normal * spacing[0] if len(slices) == 1 else (end - start) * spacing[0] / ((end - start) @ normal)
    affine = np.eye(4)
    affine[:3] = np.column_stack([step, down * spacing[1], across * spacing[2], start])
    return Volume(np.stack([each.pixels for each in slices]), spacing, affine)


def _read_series(paths: list[str], wanted: str | None, name: str) -> list[_Slice]:
    slices, found = [], Counter[str]()
    for path in paths:
        with open(path, "rb") as file:
            if not dicom.is_dicom(file.read(132), path):
                continue
            file.seek(0)
            with dicom.reading(file, path) as record:
                if not _is_image(record):
                    continue
                dicom.check_has_pixels(record)
                found[series := str(record.get("SeriesInstanceUID", ""))] += 1
                if series == wanted or (wanted is None and len(found) == 1):
                    slices.append(_as_slice(record, path))
    if not found:
        raise FileNotFoundError(f"{name} holds no DICOM images. Give the folder that the slices lie in.")
    if not slices or (wanted is None and len(found) > 1):
        raise ValueError(
            f"{name} has these numbers of files by series: {dict(found)}. Choose one with series=."
        )
    return slices


def _is_image(record: Any) -> bool:
    """An index or a report is none. A file that is cut short before it says what it is may be one."""
    kind = record.file_meta.get("MediaStorageSOPClassUID") or record.get("SOPClassUID")
    return not kind or "Image" in kind.name or (kind.is_private and "Rows" in record)


def _as_slice(record: Any, path: str) -> _Slice:
    pixels = dicom.pixels_of(record)
    if int(record.get("NumberOfFrames") or 1) > 1:
        raise ValueError(
            "it holds several frames, and is no single slice. Give stoker.io.read the file itself"
        )
    place = record.get("ImagePositionPatient"), record.get("ImageOrientationPatient")
    if not all(place):
        raise ValueError("it has no ImagePositionPatient or ImageOrientationPatient, so its place is unknown")
    thickness = record.get("SpacingBetweenSlices") or record.get("SliceThickness") or math.nan
    spacing = np.array([thickness, *(record.get("PixelSpacing") or (math.nan, math.nan))], float).reshape(3)
    return _Slice(
        path, pixels, np.array(place[0], float).reshape(3), np.array(place[1], float).reshape(6), spacing
    )


def _gap(slices: list[_Slice], normal: Array) -> float:
    if len(slices) == 1:
        return abs(float(slices[0].spacing[0]))
    gaps = np.diff([each.position @ normal for each in slices])
    if gaps.min() < 1e-3:
        one, other = slices[gaps.argmin() :][:2]
        raise ValueError(
            f"{one.path} and {other.path} lie at one position, as copies, echoes or phases do. Give "
            "read_volume a list with one file for each position."
        )
    usual = float(np.sort(gaps)[(len(gaps) - 1) // 2])
    if (errors := np.abs(gaps - usual)).max() <= _TOLERANCE * usual:
        return float(gaps.mean())
    one, other = slices[errors.argmax() :][:2]
    warnings.warn(
        f"{one.path} and {other.path} lie {gaps[errors.argmax()]:g} mm apart, and other slices {usual:g} mm, "
        "which is given as the spacing. Is a slice missing?",
        stacklevel=3,
    )
    return usual
