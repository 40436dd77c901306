"""The C++ core. docs/native.md describes it, and csrc/program.h lists the instructions."""

from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np
import numpy.typing as npt

DECODES_JPEG: bool
INSTRUCTION_SIZE: int
MAX_BLUR_RADIUS: float

@final
class Jpeg:
    """A JPEG in memory, whose header has been read."""

    @property
    def shape(self) -> tuple[int, int, int]: ...
    @property
    def read_seconds(self) -> float: ...
    def is_complete(self) -> bool:
        """Whether the file is one whole scan, on which decoding can warn but not fail."""

@final
class Lent:
    """The memory of a Pillow RGB image, from the second capsule of its `__arrow_c_array__`."""

    def __init__(self, capsule: object, height: int, width: int) -> None: ...
    @property
    def shape(self) -> tuple[int, int, int]: ...

@final
class Output:
    """What each byte of each channel becomes. `mean` and `deviation` only hint at a faster way."""

    def __init__(
        self,
        table: bytes,
        item_size: int,
        channels_last: bool,
        mean: Sequence[float],
        deviation: Sequence[float],
    ) -> None: ...
    @property
    def uses_arithmetic(self) -> bool: ...

def bind_libdeflate(find: Callable[[str], int]) -> bool:
    """`find` gives the address of a function by its name, or 0. False if one is missing."""

def bind_libwebp(find: Callable[[str], int]) -> bool: ...
def open_jpegs(
    requests: Sequence[tuple[bytes, bool, int, bool]], max_pixels: int, budget: int
) -> list[Jpeg | None]:
    """Read files until they fill `budget` bytes. None stands for one that is left to Pillow.

    A request is a path or content, whether it is a path, the channels wanted (0: the file's own),
    and whether EXIF orientation matters.
    """

def render(
    images: tuple[Jpeg | Lent | npt.NDArray[np.uint8], ...],
    programs: npt.NDArray[np.float64],
    output: Output,
    out: npt.NDArray[Any],
    tables: bytes = b"",
) -> tuple[list[int], list[float], list[float]]:
    """Run `programs[i]` on `images[i]`, into `out[i]`. `tables` holds 768 bytes for each look-up.

    Returns the places of the JPEGs left to Pillow, and each image's seconds of decoding and of the rest.
    """

def render_rows(
    array: npt.NDArray[np.uint8],
    indices: npt.NDArray[np.int64],
    programs: npt.NDArray[np.float64],
    output: Output,
    out: npt.NDArray[Any],
) -> None:
    """Run `programs[i]` on `array[indices[i]]`, into `out[i]`."""

def normalize(
    values: npt.NDArray[np.float32],
    mean: Sequence[float],
    deviation: Sequence[float],
    out: npt.NDArray[np.float32],
) -> None:
    """Both arrays are (images, channels, pixels) or, if interleaved, (images, 1, pixels * channels)."""

def available_kernels() -> list[str]:
    """The sets of kernels that this processor runs, fastest first."""

def use_kernels(name: str) -> None: ...
