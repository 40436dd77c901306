"""Transforms that rotate, shear and tilt."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from stoker.transforms import functional as F
from stoker.transforms.arguments import (
    Fills,
    Interpolation,
    InterpolationMode,
    Size,
    as_angles,
    as_interpolation,
    check_fill,
    check_fraction,
    check_length,
    fill_for,
)
from stoker.transforms.base import Geometric
from stoker.transforms.rng import Rng, fresh_rng
from stoker.transforms.samples import size_of

Bounds = Sequence[float]
#: (x, y) of four corners, clockwise from the top left.
Corners = list[list[int]]


class Affine(NamedTuple):
    angle: float
    translate: tuple[int, int]
    scale: float
    shear: tuple[float, float]


class Warping(Geometric):
    """Resamples at drawn places, and fills what lies outside the image."""

    random = True

    def __init__(self, interpolation: Interpolation, fill: Fills, center: Bounds | None = None) -> None:
        super().__init__()
        if center is not None:
            check_length(center, "center")
        self.interpolation = as_interpolation(interpolation)
        self.fill = check_fill(fill)
        self.center = center


class RandomRotation(Warping):
    """Turn by a random angle from a range of degrees."""

    _needs_size = False

    def __init__(
        self,
        degrees: float | Bounds,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Bounds | None = None,
        fill: Fills = 0,
    ) -> None:
        super().__init__(interpolation, fill, center)
        self.degrees = as_angles(degrees, "degrees")
        self.expand = expand

    @staticmethod
    def get_params(degrees: Bounds) -> float:
        return float(fresh_rng().uniform(*degrees))

    def draw(self, rng: Rng, size: Size) -> Any:
        return rng.uniform(*self.degrees)

    def make_params(self, flat_inputs: list[Any]) -> Any:
        if self._overrides_get_params():
            return self.get_params(self.degrees)
        return super().make_params(flat_inputs)

    def transform(self, inpt: Any, params: float) -> Any:
        return F.rotate(inpt, params, self.interpolation, self.expand, self.center, fill_for(inpt, self.fill))

    def extra_repr(self) -> str:
        center = "" if self.center is None else f", center={self.center}"
        turn = f"degrees={self.degrees}, interpolation={self.interpolation}, expand={self.expand}"
        return f"{turn}{center}, fill={self.fill}"


class RandomAffine(Warping):
    """Turn, shift, scale and shear at random. `translate` holds shares of the width and the height."""

    def __init__(
        self,
        degrees: float | Bounds,
        translate: Bounds | None = None,
        scale: Bounds | None = None,
        shear: float | Bounds | None = None,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fills = 0,
        center: Bounds | None = None,
    ) -> None:
        super().__init__(interpolation, fill, center)
        if translate is not None:
            check_length(translate, "translate")
            for share in translate:
                check_fraction(share, "translate")
        if scale is not None:
            check_length(scale, "scale")
            if min(scale) <= 0:
                raise ValueError(f"scale must be positive, not {scale}.")
        self.degrees = as_angles(degrees, "degrees")
        self.translate = translate
        self.scale = scale
        self.shear = None if shear is None else as_angles(shear, "shear", (2, 4))

    @staticmethod
    def get_params(
        degrees: Bounds,
        translate: Bounds | None,
        scale_ranges: Bounds | None,
        shears: Bounds | None,
        img_size: Sequence[int],
    ) -> Affine:
        """Here `img_size` is (width, height)."""
        return _draw_affine(fresh_rng(), degrees, translate, scale_ranges, shears, img_size)

    def draw(self, rng: Rng, size: Size) -> Affine:
        return _draw_affine(rng, self.degrees, self.translate, self.scale, self.shear, size[::-1])

    def make_params(self, flat_inputs: list[Any]) -> Any:
        if self._overrides_get_params():
            sides = F.get_image_size(flat_inputs[0])
            return Affine(*self.get_params(self.degrees, self.translate, self.scale, self.shear, sides))
        return super().make_params(flat_inputs)

    def transform(self, inpt: Any, params: Affine) -> Any:
        return F.affine(inpt, *params, self.interpolation, fill_for(inpt, self.fill), self.center)

    def extra_repr(self) -> str:
        defaults: dict[str, Any] = dict.fromkeys(["degrees", "translate", "scale", "shear"])
        defaults |= {"interpolation": "nearest", "fill": 0, "center": None}
        given = vars(self)
        return ", ".join(f"{name}={given[name]}" for name in defaults if given[name] != defaults[name])


def _draw_affine(
    rng: Rng,
    degrees: Bounds,
    translate: Bounds | None,
    scale: Bounds | None,
    shear: Bounds | None,
    sides: Sequence[int],
) -> Affine:
    angle = rng.uniform(*degrees)
    x, y = (
        round(rng.uniform(-1, 1) * share * side)
        for share, side in zip(translate or (0, 0), sides, strict=True)
    )
    shear = [*(shear or ()), 0.0, 0.0, 0.0, 0.0]
    factor = rng.uniform(*(scale or (1, 1)))
    return Affine(angle, (x, y), factor, (rng.uniform(*shear[:2]), rng.uniform(*shear[2:4])))


class RandomPerspective(Warping):
    """With probability `p`, pull each corner inwards by up to `distortion_scale` of the way to the middle."""

    _shown = ("p",)

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        fill: Fills = 0,
    ) -> None:
        super().__init__(interpolation, fill)
        self.distortion_scale = check_fraction(distortion_scale, "distortion_scale")
        self.p = check_fraction(p, "p")

    @staticmethod
    def get_params(width: int, height: int, distortion_scale: float) -> tuple[Corners, Corners]:
        return _draw_corners(fresh_rng(), width, height, distortion_scale)

    def draw(self, rng: Rng, size: Size) -> tuple[Corners, Corners] | None:
        return _draw_corners(rng, size[1], size[0], self.distortion_scale) if rng.random() < self.p else None

    def make_params(self, flat_inputs: list[Any]) -> Any:
        params = super().make_params(flat_inputs)
        if params and self._overrides_get_params():
            return self.get_params(*size_of(flat_inputs[0])[::-1], self.distortion_scale)
        return params

    def transform(self, inpt: Any, params: tuple[Corners, Corners] | None) -> Any:
        return F.perspective(inpt, *params, self.interpolation, fill_for(inpt, self.fill)) if params else inpt


def _draw_corners(rng: Rng, width: int, height: int, distortion: float) -> tuple[Corners, Corners]:
    def pulled(place: int, side: int) -> Any:
        return abs(place - rng.below(int(distortion * (side // 2)) + 1))

    corners = [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]]
    return corners, [[pulled(x, width), pulled(y, height)] for x, y in corners]
