"""Programs for the core. The numbers here are those of csrc/program.h."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image

from stoker._native import INSTRUCTION_SIZE
from stoker._native import MAX_BLUR_RADIUS as MAX_BLUR_RADIUS
from stoker.base.context import plain_path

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
    TRANSPOSE,
    BLUR,
    LOOK_UP,
    PERMUTE,
    TENSOR_BLEND,
    TENSOR_SATURATION,
    TENSOR_HUE,
    TENSOR_GREY,
) = range(23)
NEAREST, BILINEAR, BICUBIC = range(3)
BORDERS = {"constant": 0, "edge": 1, "reflect": 2, "symmetric": 3}
#: Whose rounding a resize has.
_PILLOW, _NEW_PILLOW, TORCH = range(3)
#: The core accepts every program whose images have no longer side, and whose factors are no larger.
MAX_SIDE, MAX_FACTOR = 20_000, 1e6

_ZEROS = (0,) * INSTRUCTION_SIZE

#: An operation and its numbers. `LOOK_UP` has its 768 bytes instead.
Instruction = tuple[Any, ...]
#: Images x instructions x numbers.
Table = npt.NDArray[np.float64]


class Program:
    """A source of pixels, the instructions to run on them, and the shape that these leave.

    For `Rows`, any number that does not change the shape may be an array with a value for each row.
    """

    __slots__ = ("channels", "height", "instructions", "on_tensor", "source", "width")

    def __init__(self, source: Any, height: int, width: int, channels: int = 1) -> None:
        self.source = source
        self.height, self.width, self.channels = height, width, channels
        #: Whether the image stands for a tensor by now, which torch would resize and not Pillow.
        self.on_tensor = False
        self.instructions: list[Instruction] = []

    @staticmethod
    def of(source: Any) -> "Program":
        return Program(source, *source.shape)

    def add(self, *instruction: Any) -> None:
        self.instructions.append(instruction)

    def crop(self, top: Any, left: Any, height: int, width: int, *border: int) -> None:
        self.instructions.append((WINDOW, top, left, height, width, *border))
        self.height, self.width = height, width

    def resize(self, height: int, width: int, filter: int) -> None:
        if min(height, width) < 1:
            raise ValueError(f"Resizing {self.height, self.width} to {height, width} leaves no pixels.")
        self.instructions.append(
            (RESIZE, height, width, filter, TORCH if self.on_tensor else pillows_style())
        )
        self.height, self.width = height, width

    def make_grey(self, channels: int) -> None:
        self.add(GREY, channels)
        self.channels = channels


def table_of_each(programs: Sequence[Program]) -> tuple[Table, bytes]:
    """The instructions as numbers, and the look-up tables that they refer to."""
    longest = max(len(program.instructions) for program in programs)
    numbers: list[float] = []
    look_ups: list[bytes] = []
    for program in programs:
        for instruction in program.instructions:
            if instruction[0] == LOOK_UP:
                look_ups.append(instruction[1])
                instruction = (LOOK_UP, len(look_ups) - 1)
            numbers += instruction
            numbers += _ZEROS[len(instruction) :]
        numbers += _ZEROS * (longest - len(program.instructions))
    table = np.array(numbers, np.float64).reshape(len(programs), longest, INSTRUCTION_SIZE)
    return table, b"".join(look_ups)


def table_of_rows(program: Program) -> Table:
    table = np.zeros((len(program.source), len(program.instructions), INSTRUCTION_SIZE))
    for row, instruction in enumerate(program.instructions):
        for column, number in enumerate(instruction):
            if isinstance(number, np.ndarray) or number:
                table[:, row, column] = number
    return table


@functools.cache
@plain_path()
def pillows_style() -> int:
    """Recent versions resize a tall image's columns before its rows, which rounds differently."""
    tall = Image.frombytes("L", (9, 40), bytes(i * i % 251 for i in range(360)))
    rows_first = tall.resize((7, 40)).resize((7, 20))
    return _PILLOW if tall.resize((7, 20)).tobytes() == rows_first.tobytes() else _NEW_PILLOW
