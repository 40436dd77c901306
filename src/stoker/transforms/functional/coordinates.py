"""Boxes and points. Every geometric function moves them with one 3x3 matrix."""

import enum
from typing import Any

import numpy.typing as npt
import torch

from stoker.compat.torchvision_names import their_function
from stoker.transforms.arguments import Size
from stoker.transforms.functional.inputs import UPRIGHT_FORMATS
from stoker.tv_tensors.kinds import kind_of, plain, rewrap

Format = enum.Enum | str


def has_coordinates(value: Any) -> bool:
    return kind_of(value) in ("BoundingBoxes", "KeyPoints")


def scaling(x: float = 1, y: float = 1, left: float = 0, top: float = 0) -> list[list[float]]:
    """The matrix that scales by (x, y), then shifts by (left, top)."""
    return [[x, 0, left], [0, y, top], [0, 0, 1]]


def move(target: Any, matrix: npt.ArrayLike, canvas_size: Size, clamp: bool = True) -> Any:
    """Map boxes or points onto a new canvas. A box becomes the upright box around its mapped corners."""
    forward = torch.tensor(matrix, dtype=torch.float64, device="cpu")

    def mapped(points: torch.Tensor) -> torch.Tensor:
        projected = points @ forward[:, :2].T + forward[:, 2]
        return projected[..., :2] / projected[..., 2:]

    if kind_of(target) == "KeyPoints":
        moved = mapped(_precise(target))
    else:
        corners = mapped(corners_of(target)[..., [[0, 1], [2, 1], [2, 3], [0, 3]]])
        moved = torch.cat([corners.amin(-2), corners.amax(-2)], -1)
        if clamp and vars(target).get("clamping_mode", "soft"):
            moved = _clamped(moved, canvas_size)
        moved = _from_corners(moved, target.format.name)
    return rewrap(_stored_as(moved, target), target, canvas_size=canvas_size)


def corners_of(boxes: Any, format: str | None = None) -> torch.Tensor:
    """Upright boxes as XYXY, in double precision on the CPU."""
    first, second = _precise(boxes).split(2, -1)  # type: ignore[no-untyped-call]
    match format or boxes.format.name:
        case "XYWH":
            return torch.cat([first, first + second], -1)
        case "CXCYWH":
            return torch.cat([first - second / 2, first + second / 2], -1)
    return torch.cat([first, second], -1)


def _from_corners(corners: torch.Tensor, format: str) -> torch.Tensor:
    low, high = corners[..., :2], corners[..., 2:]
    if format == "XYXY":
        return corners
    return torch.cat([low if format == "XYWH" else (low + high) / 2, high - low], -1)


def _precise(target: torch.Tensor) -> torch.Tensor:
    return plain(target).cpu().double()  # Some accelerators have no doubles.


def _stored_as(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if not like.is_floating_point():
        values = values.round(decimals=6)  # Or 28.999999999 would be cut to 28.
    return values.to(like.dtype).to(like.device)


def _clamped(corners: torch.Tensor, canvas_size: Size) -> torch.Tensor:
    height, width = canvas_size
    return corners.clamp(min=0).minimum(corners.new_tensor([width, height, width, height]))


def _format_name(format: Format) -> str:
    name = format.name if isinstance(format, enum.Enum) else format.upper()
    if name not in (*UPRIGHT_FORMATS, "XYWHR", "CXCYWHR", "XYXYXYXY"):
        raise ValueError(f"{format!r} is no format of boxes: use one of {', '.join(UPRIGHT_FORMATS)}.")
    return name


def _metadata(target: Any, **given: Any) -> list[Any]:
    """Typed tensors carry their metadata; for plain ones the caller gives it."""
    typed = has_coordinates(target)
    if any((value is None) != typed for value in given.values()):
        raise ValueError(f"Give {' and '.join(given)} for a plain tensor, and for no other.")
    return [getattr(target, name) if typed else value for name, value in given.items()]


def convert_bounding_box_format(
    inpt: Any, old_format: Format | None = None, new_format: Format | None = None, inplace: bool = False
) -> Any:
    """Rewrite boxes as XYXY, XYWH or CXCYWH. A plain tensor needs `old_format` too."""
    if new_format is None:
        raise TypeError("convert_bounding_box_format needs new_format.")
    old, new = _format_name(*_metadata(inpt, format=old_format)), _format_name(new_format)
    if old not in UPRIGHT_FORMATS or new not in UPRIGHT_FORMATS:
        return their_function("convert_bounding_box_format")(inpt, old_format, new, inplace)
    converted = _stored_as(_from_corners(corners_of(inpt, old), new), inpt)
    if inplace:
        converted = plain(inpt).copy_(converted)
    return rewrap(converted, inpt, format=type(inpt.format)[new]) if kind_of(inpt) else converted


def clamp_bounding_boxes(
    inpt: Any,
    format: Format | None = None,
    canvas_size: Size | None = None,
    clamping_mode: str | None = "auto",
) -> Any:
    """Cut boxes off at the edges of their canvas."""
    if clamping_mode not in ("auto", "soft", "hard", None):
        raise ValueError(f"clamping_mode is 'auto', 'soft', 'hard' or None, not {clamping_mode!r}.")
    own_format, canvas = _metadata(inpt, format=format, canvas_size=canvas_size)
    if (name := _format_name(own_format)) not in UPRIGHT_FORMATS:
        return their_function("clamp_bounding_boxes")(inpt, format, canvas_size, clamping_mode)
    if (getattr(inpt, "clamping_mode", "soft") if clamping_mode == "auto" else clamping_mode) is None:
        return inpt.clone()
    return rewrap(_stored_as(_from_corners(_clamped(corners_of(inpt, name), canvas), name), inpt), inpt)


def clamp_keypoints(inpt: Any, canvas_size: Size | None = None) -> Any:
    """Move the points that lie outside their canvas to its nearest pixel."""
    [(height, width)] = _metadata(inpt, canvas_size=canvas_size)
    points = plain(inpt)
    return rewrap(points.clamp(min=0).minimum(points.new_tensor([width - 1, height - 1])), inpt)


def sanitize_bounding_boxes(
    bounding_boxes: Any,
    format: Format | None = None,
    canvas_size: Size | None = None,
    min_size: float = 1.0,
    min_area: float = 1.0,
) -> tuple[Any, torch.Tensor]:
    """The boxes that are large enough and lie within the canvas, and which ones those are."""
    own_format, canvas = _metadata(bounding_boxes, format=format, canvas_size=canvas_size)
    if (name := _format_name(own_format)) not in UPRIGHT_FORMATS:
        theirs = their_function("sanitize_bounding_boxes")
        return theirs(bounding_boxes, format, canvas_size, min_size, min_area)  # type: ignore[no-any-return]
    # Formats that store a width find the far edge only to within rounding.
    corners = corners_of(bounding_boxes, name).float()
    sides = corners[:, 2:] - corners[:, :2]
    inside = (corners - _clamped(corners, canvas)).abs() <= (0 if name == "XYXY" else 1e-3)
    large_enough = (sides >= min_size).all(1) & (sides.prod(1) >= min_area)
    keep = (inside.all(1) & large_enough).to(bounding_boxes.device)
    return rewrap(plain(bounding_boxes)[keep], bounding_boxes), keep
