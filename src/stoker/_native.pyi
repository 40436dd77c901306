"""The C++ core. docs/core.md describes it, and csrc/program.h lists the instructions."""

from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np
import numpy.typing as npt

INSTRUCTION_SIZE: int
MAX_BLUR_RADIUS: float

@final
class Marks:
    """What decoding has learned of files, in `memory`, which starts as zeros and may be shared."""

    def __init__(self, memory: npt.NDArray[np.uint8]) -> None: ...
    @property
    def used_bytes(self) -> int: ...

@final
class File:
    """An image file in memory, whose structure has been checked."""

    @property
    def shape(self) -> tuple[int, int, int]: ...
    @property
    def format(self) -> str: ...
    @property
    def has_palette(self) -> bool: ...
    @property
    def has_transparency(self) -> bool:
        """Whether a PNG names a colour, or entries of its palette, as transparent."""
    @property
    def is_sound(self) -> bool:
        """Whether Pillow is known to decode the file without an error."""
    @property
    def read_seconds(self) -> float: ...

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
def open_files(
    requests: Sequence[tuple[bytes, bool, int, bool, int, int]],
    max_pixels: int,
    budget: int,
    marks: Marks | None = None,
) -> list[File | None]:
    """Read files until they fill `budget` bytes. None stands for one that is left to Pillow.

    A request is a path or content, whether it is a path, the channels wanted (0: the file's own), whether to
    turn the image upright, and the width and height of a draft (0: the full size).
    """

def render(
    images: tuple[File | Lent | npt.NDArray[np.uint8], ...],
    programs: npt.NDArray[np.float64],
    output: Output,
    out: npt.NDArray[Any],
    tables: bytes = b"",
) -> tuple[list[int], list[float], list[float]]:
    """Run `programs[i]` on `images[i]`, into `out[i]`. `tables` holds 768 bytes for each look-up.

    Returns the places of the files left to Pillow, and each image's seconds of decoding and of the rest.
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

def count_lines(text: npt.NDArray[np.uint8]) -> int: ...
def parse_table(
    text: npt.NDArray[np.uint8],
    delimiter: str,
    decimal_mark: str,
    quoting: bool,
    is_numeric: Sequence[bool],
    blanks: Sequence[str],
    out: npt.NDArray[np.float64],
) -> tuple[int, list[tuple[bytes, bytes]], list[int]] | None:
    """Write each numeric column of a plain CSV text into a row of `out`. None for any other text.

    Returns the number of rows, the int64 offsets and the letters of each text column, and the empty lines.
    """

def mark_documents(
    tokens: npt.NDArray[np.int64],
    end: int,
    ignored: int,
    labels: npt.NDArray[np.int64],
    positions: npt.NDArray[np.int64],
) -> None:
    """Write the labels and the positions. A document starts with each row, and after each token `end`."""

def pack_rows(
    own_tokens: npt.NDArray[Any],
    own_labels: npt.NDArray[Any],
    pieces: npt.NDArray[np.int64],
    pad: int,
    ignored: int,
    tokens: npt.NDArray[np.int64],
    labels: npt.NDArray[np.int64],
    positions: npt.NDArray[np.int64],
) -> None:
    """Fill rows of the last three from documents that lie end to end, one for each piece.

    A piece is its row, its start in the document, and the document's length. A row's pieces are neighbours.
    """

def available_kernels() -> list[str]:
    """The sets of kernels that this processor runs, fastest first."""

def use_kernels(name: str) -> None: ...
