"""What each step, with its drawn parameters, asks of the core; and when the core cannot stand in for it."""

import enum
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from stoker.base.windows import Window
from stoker.core import program as op
from stoker.core.program import Program
from stoker.transforms import augment, color, containers, conversion, geometry, warps
from stoker.transforms.arguments import Padding, Size, as_interpolation, as_padding, per_channel
from stoker.transforms.functional.geometry import resized_size
from stoker.transforms.functional.warps import affine_matrix
from stoker.transforms.rng import Rng

_FILTERS = {
    "nearest": op.NEAREST,
    "nearest-exact": op.NEAREST,
    "bilinear": op.BILINEAR,
    "bicubic": op.BICUBIC,
}


class Form(enum.Enum):
    """What a step would be given, were nothing fused."""

    PILLOW = "PIL images"
    BYTES = "uint8 tensors"
    VALUES = "tensors that are no longer uint8"


def lower(steps: Iterable[Any], program: Program, next_rng: Callable[[], Rng]) -> Program:
    """Make the steps' draws, as calling them would, and add their instructions to `program`."""
    for step in steps:
        params = step.draw(next_rng() if step.random else None, (program.height, program.width))
        if lowering := _LOWERINGS.get(type(step)):
            lowering(program, step, params)
        else:
            lower(step.chosen(params), program, next_rng)
    return program


def _filter(step: Any) -> int:
    return _FILTERS[as_interpolation(step.interpolation)]


def _fill(program: Program, step: Any) -> list[int]:
    return [int(value) for value in per_channel(step.fill, program.channels)]


def _resize(program: Program, step: Any, size: Size) -> None:
    program.resize(*size, _filter(step))


def _pad(program: Program, step: Any, padding: Padding) -> None:
    left, top, right, bottom = padding
    if any(padding):
        border = (
            op.BORDERS[step.padding_mode],
            *(_fill(program, step) if step.padding_mode == "constant" else ()),
        )
        program.crop(-top, -left, program.height + top + bottom, program.width + left + right, *border)


def _resized_crop(program: Program, step: Any, window: Window) -> None:
    program.crop(*window)
    program.resize(*resized_size(window[2:], step.size), _filter(step))


def _random_crop(program: Program, step: Any, params: geometry.PaddedWindow) -> None:
    _pad(program, step, params.padding)
    program.crop(*params.window)


def _warp(program: Program, step: Any, matrix: Sequence[float]) -> None:
    program.add(op.WARP, *matrix, _filter(step), *_fill(program, step))


def _centre(program: Program) -> tuple[float, float]:
    return program.width / 2, program.height / 2


def _rotation(degrees: float, x: float, y: float) -> list[float]:
    """The matrix of a counter-clockwise turn. Pillow rounds it so that right angles are exact."""
    angle = -math.radians(float(degrees) % 360)
    cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
    return [cos, sin, cos * -x + sin * -y + x, -sin, cos, sin * x + cos * -y + y]


def _rotate(program: Program, step: Any, angle: float) -> None:
    _warp(program, step, _rotation(angle, *(step.center or _centre(program))))


def _affine(program: Program, step: Any, params: warps.Affine) -> None:
    _warp(program, step, affine_matrix(step.center or _centre(program), *params))


_ENHANCEMENTS = {
    "brightness": op.BRIGHTNESS,
    "contrast": op.CONTRAST,
    "saturation": op.SATURATION,
    "color": op.SATURATION,
    "sharpness": op.SHARPNESS,
}


def _jitter(program: Program, step: Any, adjustments: color.Adjustments) -> None:
    for name, factor in adjustments:
        program.add(*((op.HUE, int(factor * 255)) if name == "hue" else (_ENHANCEMENTS[name], factor)))


def _sharpen(program: Program, step: Any, does: Any) -> None:
    program.add(op.SHARPNESS * does, step.sharpness_factor)


def _augment(program: Program, step: Any, operations: augment.Operations) -> None:
    for name, magnitude in operations:
        along = (1, 0) if name.endswith("X") else (0, 1)
        matrix = None
        match name:
            case "ShearX" | "ShearY":
                shear = [math.degrees(math.atan(magnitude * axis)) for axis in along]
                matrix = affine_matrix((0, 0), 0, (0, 0), 1, shear)
            case "TranslateX" | "TranslateY":
                matrix = affine_matrix((0, 0), 0, [int(magnitude) * axis for axis in along], 1, (0, 0))
            case "Rotate":
                matrix = _rotation(magnitude, *_centre(program))
            case "Posterize":
                program.add(op.POSTERIZE, int(magnitude))
            case "Solarize" | "Invert":
                program.add(op.SOLARIZE, magnitude * 255 if name == "Solarize" else 0)
            case "AutoContrast" | "Equalize":
                program.add(op.EQUALIZE if name == "Equalize" else op.AUTOCONTRAST)
            case _ if name != "Identity":
                program.add(_ENHANCEMENTS[name.lower()], 1 + magnitude)
        if matrix:
            _warp(program, step, matrix)


def _to_rgb(program: Program, step: Any, params: Any) -> None:
    if program.channels == 1:
        program.make_grey(3)


def _to_tensor(program: Program, step: Any, params: Any) -> None:
    program.on_tensor = True


Lowering = Callable[[Program, Any, Any], None]

# A drawn False times an operation is SKIP, for one image or for an array of them.
_FLIPS: dict[type, Lowering] = {
    geometry.RandomHorizontalFlip: lambda program, _, does: program.add(op.FLIP * does, 1, 0),
    geometry.RandomVerticalFlip: lambda program, _, does: program.add(op.FLIP * does, 0, 1),
    containers.Identity: lambda *_: None,
}
_FRAMES: dict[type, Lowering] = {
    geometry.Resize: _resize,
    geometry.ScaleJitter: _resize,
    geometry.RandomResize: _resize,
    geometry.RandomShortestSize: _resize,
    geometry.RandomResizedCrop: _resized_crop,
    geometry.CenterCrop: lambda program, _, window: program.crop(*window),
    geometry.RandomCrop: _random_crop,
    geometry.Pad: _pad,
    color.RGB: _to_rgb,
}
_TONES: dict[type, Lowering] = {
    color.Grayscale: lambda program, step, _: program.make_grey(step.num_output_channels),
    color.RandomGrayscale: lambda program, _, does: program.add(op.GREY * does, program.channels),
    color.RandomInvert: lambda program, _, does: program.add(op.SOLARIZE * does, 0),
    color.RandomSolarize: lambda program, step, does: program.add(op.SOLARIZE * does, step.threshold),
    color.RandomPosterize: lambda program, step, does: program.add(op.POSTERIZE * does, step.bits),
    color.RandomAutocontrast: lambda program, _, does: program.add(op.AUTOCONTRAST * does),
    color.RandomEqualize: lambda program, _, does: program.add(op.EQUALIZE * does),
    color.RandomAdjustSharpness: _sharpen,
}
_WARPS: dict[type, Lowering] = {
    warps.RandomRotation: _rotate,
    warps.RandomAffine: _affine,
    augment.AutoAugment: _augment,
    augment.RandAugment: _augment,
    augment.TrivialAugmentWide: _augment,
}
_LOWERINGS: dict[type, Lowering] = {
    **_FLIPS,
    **_FRAMES,
    **_TONES,
    **_WARPS,
    color.ColorJitter: _jitter,
    conversion.ToImage: _to_tensor,
    conversion.PILToTensor: _to_tensor,
}
_DRAWN_ONE_BY_ONE = {
    *(geometry.ScaleJitter, geometry.RandomResize, geometry.RandomShortestSize, geometry.RandomResizedCrop),
    color.ColorJitter,
    *_WARPS,
}


def has_lowering(step: Any) -> bool:
    return type(step) in _LOWERINGS or isinstance(step, containers.Container)


def draws_for_batches(step: Any) -> bool:
    """Whether the step can draw from a `BatchRng`."""
    return type(step) in _LOWERINGS and type(step) not in _DRAWN_ONE_BY_ONE


def obstacle(step: Any, form: Form) -> str | None:
    """Why the core cannot give exactly what one of Stoker's steps gives, if it cannot."""
    kind = type(step)
    if isinstance(step, containers.Container):
        blocked = (child for child in step.transforms if obstacle(child, form))
        return next((f"holds {type(child).__name__}, which is not fused there" for child in blocked), None)
    if kind not in _LOWERINGS or _LOWERINGS[kind] is _to_tensor:
        return "is not among the steps that are fused"
    if not (form is Form.PILLOW or kind in _FLIPS or (form is Form.BYTES and kind in _FRAMES)):
        return f"is fused on PIL images, but not on {form.value}"
    settings = vars(step)
    for name in "interpolation", "antialias", "fill", "expand", "padding":
        if name in settings and not _suits(name, step, form):
            return f"is not fused with {name}={settings[name]}"
    return None


def _suits(setting: str, step: Any, form: Form) -> bool:
    value = getattr(step, setting)
    match setting:
        case "interpolation":
            usable = (0, 1) if type(step) in _WARPS else (0, 1, 2) if form is Form.PILLOW else (1, 2)
            return _FILTERS.get(as_interpolation(value)) in usable
        case "antialias":
            return value is True or (value is None and form is Form.PILLOW)
        case "fill":
            levels = value if isinstance(value, Sequence) else [value or 0]
            return not isinstance(value, Mapping) and all(0 <= level <= 255 for level in levels)
        case "padding":
            return step.padding_mode == "constant" or (
                step.padding_mode in op.BORDERS and min(as_padding(value or 0)) >= 0
            )
    return not value
