"""Rotations, and affine and perspective maps.

Matrices are 3x3 and, as in Pillow, lead from a place in the output back to its source in the input.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import PIL.Image
import torch

from stoker.transforms.arguments import (
    PILLOW_FILTERS,
    Fill,
    Interpolation,
    InterpolationMode,
    Size,
    as_interpolation,
    check_length,
    per_channel,
)
from stoker.transforms.functional.coordinates import has_coordinates, move
from stoker.transforms.functional.geometry import pillow_fill
from stoker.transforms.functional.inputs import as_float, geometric, rounded_to
from stoker.transforms.samples import size_of
from stoker.tv_tensors.kinds import kind_of, plain

Matrix = npt.NDArray[np.float64]
Points = Sequence[Sequence[float]]


def affine_matrix(
    center: Sequence[float], angle: float, translate: Sequence[float], scale: float, shear: Sequence[float]
) -> list[float]:
    """The top two rows of the matrix that undoes: shear, turn and scale about `center`, then shift."""
    turn, shear_x, shear_y = math.radians(angle), math.radians(shear[0]), math.radians(shear[1])
    xx, yx = math.cos(turn - shear_y) / math.cos(shear_y), math.sin(turn - shear_y) / math.cos(shear_y)
    xy, yy = -xx * math.tan(shear_x) - math.sin(turn), math.cos(turn) - yx * math.tan(shear_x)
    # Shearing and turning keep areas, so the inverse needs no determinant.
    a, b, d, e = yy / scale, -xy / scale, -yx / scale, xx / scale
    x, y = center[0] + translate[0], center[1] + translate[1]
    return [a, b, a * -x + b * -y + center[0], d, e, d * -x + e * -y + center[1]]


def _square(coefficients: Sequence[float]) -> Matrix:
    return np.append([*coefficients, 0, 0][:8], 1.0).reshape(3, 3)


def _pivot(img: Any, center: Sequence[float] | None) -> Sequence[float]:
    """The centre of a turn: from the middle for pixels in a tensor, otherwise from the top left corner."""
    height, width = size_of(img)
    if center is not None:
        check_length(center, "center")
    x, y = (width / 2, height / 2) if center is None else center
    if isinstance(img, PIL.Image.Image) or has_coordinates(img):
        return x, y
    return x - width / 2, y - height / 2


def _warp_mode(interpolation: Interpolation) -> InterpolationMode:
    mode = as_interpolation(interpolation)
    if mode in (InterpolationMode.BOX, InterpolationMode.HAMMING, InterpolationMode.LANCZOS):
        raise ValueError(f"{mode} is a filter for resizing only: use nearest, bilinear or bicubic.")
    return InterpolationMode.NEAREST if mode is InterpolationMode.NEAREST_EXACT else mode


@geometric
def affine(
    img: Any,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: Interpolation = InterpolationMode.NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
) -> Any:
    """Shear, turn clockwise and scale about `center`, then shift by (x, y). Angles are in degrees."""
    mode, size = _warp_mode(interpolation), size_of(img)
    shear = shear if isinstance(shear, Sequence) else (shear, 0)
    check_length(shear, "shear", (1, 2))
    check_length(translate, "translate")
    if scale <= 0:
        raise ValueError(f"scale must be positive, not {scale}.")
    matrix = affine_matrix(_pivot(img, center), angle, translate, scale, (shear[0], shear[-1]))
    if isinstance(img, PIL.Image.Image):
        return _pillow_warp(img, PIL.Image.Transform.AFFINE, matrix, mode, fill)
    if has_coordinates(img):
        return move(img, np.linalg.inv(_square(matrix)), size)
    return _sample(img, _affine_grid(img, matrix, size), mode, fill)


@geometric
def rotate(
    img: Any,
    angle: float,
    interpolation: Interpolation = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Any:
    """Turn counter-clockwise by `angle` degrees. With `expand`, the canvas grows to hold the corners."""
    mode, size, angle = _warp_mode(interpolation), size_of(img), float(angle) % 360
    if isinstance(img, PIL.Image.Image):
        pivot: Any = center
        return img.rotate(angle, PILLOW_FILTERS[mode], expand, pivot, fillcolor=pillow_fill(img, fill))
    height, width = size
    new = _expanded_size(size, angle, center) if expand else size
    matrix = affine_matrix(_pivot(img, center), -angle, (0, 0), 1, (0, 0))
    if has_coordinates(img):
        forward = np.linalg.inv(_square(matrix))
        if expand and center is None:
            forward[:2, 2] -= (forward @ _corners(size))[:2].min(1)
        else:
            forward[:2, 2] += (new[1] - width) / 2, (new[0] - height) / 2
        return move(img, forward, new)
    if center is None and angle % 90 == 0 and (expand or height == width or angle % 180 == 0):
        return img.rot90(int(angle // 90), (-2, -1))
    return _sample(img, _affine_grid(img, matrix, new), mode, fill)


def _corners(size: Size) -> Matrix:
    height, width = size
    return np.array([[0, width, width, 0], [0, 0, height, height], [1, 1, 1, 1]], dtype=np.float64)


def _expanded_size(size: Size, angle: float, center: Sequence[float] | None) -> Size:
    """The size that Pillow gives a turned image, so that its targets get the same."""
    if center is None and angle % 90 == 0:
        return (size[1], size[0]) if angle % 180 else size
    matrix = affine_matrix(center or (size[1] / 2, size[0] / 2), -angle, (0, 0), 1, (0, 0))
    x, y, _ = (_square(matrix) @ _corners(size)).round(9)
    return math.ceil(y.max()) - math.floor(y.min()), math.ceil(x.max()) - math.floor(x.min())


@geometric
def perspective(
    img: Any,
    startpoints: Points | None,
    endpoints: Points | None,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    fill: Fill = None,
    coefficients: Sequence[float] | None = None,
) -> Any:
    """Carry four (x, y) points to four others, or apply Pillow's eight `coefficients`."""
    mode, size = _warp_mode(interpolation), size_of(img)
    if coefficients is None and startpoints is not None and endpoints is not None:
        coefficients = _homography(endpoints, startpoints)
    elif coefficients is None or startpoints is not None or len(coefficients) != 8:
        raise ValueError("Give either startpoints and endpoints, or eight coefficients.")
    if isinstance(img, PIL.Image.Image):
        return _pillow_warp(img, PIL.Image.Transform.PERSPECTIVE, coefficients, mode, fill)
    if has_coordinates(img):
        return move(img, np.linalg.inv(_square(coefficients)), size)
    places = _pixel_centres(img, size, (0, 0))
    matrix = places.new_tensor(_square(coefficients).T)
    halves = places.new_tensor([size[1] / 2, size[0] / 2])
    grid = places @ (matrix[:, :2] / halves) / (places @ matrix[:, [2, 2]]) - 1
    return _sample(img, grid, mode, fill)


def _homography(sources: Points, targets: Points) -> list[float]:
    if len(sources) != 4 or len(targets) != 4:
        raise ValueError(f"A perspective takes four points to four, not {len(targets)} to {len(sources)}.")
    equations = []
    for (x, y), (u, v) in zip(sources, targets, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    solution = np.linalg.lstsq(np.array(equations, float), np.ravel(targets).astype(float), rcond=None)[0]
    return [float(value) for value in solution.astype(np.float32)]  # torchvision's precision, for its pixels


def _pillow_warp(
    img: PIL.Image.Image, method: Any, matrix: Sequence[float], mode: InterpolationMode, fill: Fill
) -> PIL.Image.Image:
    return img.transform(img.size, method, matrix, PILLOW_FILTERS[mode], fillcolor=pillow_fill(img, fill))


def _pixel_centres(img: torch.Tensor, size: Size, origin: tuple[float, float]) -> torch.Tensor:
    """(x, y, 1) for each pixel of an output."""
    dtype = torch.float64 if img.dtype == torch.float64 else torch.float32
    places = torch.ones(*size, 3, dtype=dtype, device=img.device)
    places[..., 0] = torch.arange(size[1], device=img.device) + (0.5 - origin[1])
    places[..., 1] = torch.arange(size[0], device=img.device)[:, None] + (0.5 - origin[0])
    return places


def _affine_grid(img: torch.Tensor, matrix: Sequence[float], size: Size) -> torch.Tensor:
    places = _pixel_centres(img, size, (size[0] / 2, size[1] / 2))
    halves = places.new_tensor([img.shape[-1] / 2, img.shape[-2] / 2])
    return places @ (places.new_tensor(matrix).view(2, 3).T / halves)


def _sample(img: torch.Tensor, grid: torch.Tensor, mode: InterpolationMode, fill: Fill) -> torch.Tensor:
    """Read `img` at the places in `grid`, which span it from -1 to 1."""
    nearest, img = mode is InterpolationMode.NEAREST or kind_of(img) == "Mask", plain(img)
    height, width = img.shape[-2:]
    shape = (*img.shape[:-2], *grid.shape[:2])
    if img.numel() == 0:
        return img.new_empty(shape)

    def read(planes: torch.Tensor, how: str) -> torch.Tensor:
        planes, places = planes.reshape(1, -1, height, width), grid[None].to(planes.dtype)
        return torch.nn.functional.grid_sample(planes, places, how, align_corners=False)[0]

    colour = torch.tensor(per_channel(fill, img.shape[-3]), dtype=torch.float64).view(-1, 1, 1)
    if nearest:
        # Sampling pixel numbers, with 0 for outside, keeps the values of every dtype exact.
        dtype = grid.dtype if height * width < 2**24 else torch.float64
        numbers = read(torch.arange(1, height * width + 1, device=img.device).to(dtype), "nearest")[0].long()
        picked = img.flatten(-2).index_select(-1, (numbers.flatten() - 1).clamp(min=0)).view(shape)
        return picked.where(numbers > 0, rounded_to(colour, img.dtype).to(img.device))
    values = read(as_float(img), mode.value).view(shape)
    if fill is not None:
        colour = colour.to(values.dtype).to(img.device)
        values = (values - colour) * read(values.new_ones(height, width), mode.value) + colour
    return rounded_to(values, img.dtype)
