"""Programs for the core. The numbers here are those of csrc/program.h."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image

from stoker._native import INSTRUCTION_SIZE
from stoker.transforms.arguments import Fill, Interpolation, Padding, as_interpolation, per_channel

(
    SKIP,
    WINDOW,
    RESIZE,
    FLIP,
    WARP,
    BRIGHTNESS,
    CONTRAST,
    SATURATION,
    SHARPNESS,
    HUE,
    GREY,
    POSTERIZE,
    SOLARIZE,
    AUTOCONTRAST,
    EQUALIZE,
) = range(15)
FILTERS = {"nearest": 0, "nearest-exact": 0, "bilinear": 1, "bicubic": 2}
BORDERS = {"constant": 0, "edge": 1, "reflect": 2, "symmetric": 3}
_PILLOW, _NEW_PILLOW, _TORCH = range(3)

_ZEROS = (0,) * INSTRUCTION_SIZE

#: Images x instructions x numbers.
Table = npt.NDArray[np.float64]


class Program:
    """The instructions for one image, and the shape that they leave it in.

    For a batch of images of one shape, any number that does not change the shape may be an array.
    """

    __slots__ = ("channels", "height", "instructions", "on_tensor", "width")

    def __init__(self, height: int, width: int, channels: int = 1) -> None:
        self.height, self.width, self.channels = height, width, channels
        #: Whether the image stands for a tensor by now, which torch would resize and not Pillow.
        self.on_tensor = False
        self.instructions: list[tuple[Any, ...]] = []

    def add(self, *instruction: Any) -> None:
        self.instructions.append(instruction)

    def crop(self, top: Any, left: Any, height: int, width: int, *border: int) -> None:
        self.instructions.append((WINDOW, top, left, height, width, *border))
        self.height, self.width = height, width

    def pad(self, padding: Padding, mode: str, fill: Fill) -> None:
        left, top, right, bottom = padding
        if any(padding):
            border = BORDERS[mode], *(self._colour(fill) if mode == "constant" else ())
            self.crop(-top, -left, self.height + top + bottom, self.width + left + right, *border)

    def resize(self, height: int, width: int, interpolation: Interpolation) -> None:
        if min(height, width) < 1:
            raise ValueError(f"Resizing {self.height, self.width} to {height, width} leaves no pixels.")
        style = _TORCH if self.on_tensor else _pillows_style()
        self.instructions.append((RESIZE, height, width, FILTERS[as_interpolation(interpolation)], style))
        self.height, self.width = height, width

    def warp(self, matrix: Sequence[float], interpolation: Interpolation, fill: Fill) -> None:
        self.add(WARP, *matrix, FILTERS[as_interpolation(interpolation)], *self._colour(fill))

    def rotation(self, degrees: float, centre: Sequence[float] | None) -> list[float]:
        """The matrix of a counter-clockwise turn. Pillow rounds it so that right angles are exact."""
        angle = -math.radians(float(degrees) % 360)
        cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
        x, y = centre or self.centre
        return [cos, sin, cos * -x + sin * -y + x, -sin, cos, sin * x + cos * -y + y]

    def make_grey(self, channels: int) -> None:
        self.add(GREY, channels)
        self.channels = channels

    @property
    def centre(self) -> tuple[float, float]:
        return self.width / 2, self.height / 2

    def _colour(self, fill: Fill) -> list[int]:
        return [int(value) for value in per_channel(fill, self.channels)]


def table_of_each(programs: Sequence[Program]) -> Table:
    longest = max(len(program.instructions) for program in programs)
    numbers: list[float] = []
    for program in programs:
        for instruction in program.instructions:
            numbers += instruction
            numbers += _ZEROS[len(instruction) :]
        numbers += _ZEROS * (longest - len(program.instructions))
    return np.array(numbers, np.float64).reshape(len(programs), longest, INSTRUCTION_SIZE)


def table_of_batch(program: Program, count: int) -> Table:
    table = np.zeros((count, len(program.instructions), INSTRUCTION_SIZE))
    for row, instruction in enumerate(program.instructions):
        for column, number in enumerate(instruction):
            if isinstance(number, np.ndarray) or number:
                table[:, row, column] = number
    return table


@functools.cache
def _pillows_style() -> int:
    """Recent versions resize a tall image's columns before its rows, which rounds differently."""
    tall = Image.frombytes("L", (9, 40), bytes(i * i % 251 for i in range(360)))
    rows_first = tall.resize((7, 40)).resize((7, 20))
    return _PILLOW if tall.resize((7, 20)).tobytes() == rows_first.tobytes() else _NEW_PILLOW
