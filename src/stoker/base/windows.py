"""Random windows in an image, from any source of random numbers."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

_ATTEMPTS = 10


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int


class Draws(Protocol):
    def uniform(self, low: float, high: float) -> Any: ...
    def log_uniform(self, low: float, high: float) -> float: ...
    def below(self, limit: int) -> Any: ...


def random_sides(
    rng: Draws, size: tuple[int, int], scale: Sequence[float], ratio: Sequence[float]
) -> tuple[int, int]:
    """Two sides whose product is a share `scale` of the area, and whose quotient is `ratio`."""
    area, aspect = size[0] * size[1] * rng.uniform(*scale), rng.log_uniform(*ratio)
    return round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))


def random_window(rng: Draws, size: tuple[int, int], height: int, width: int) -> Window:
    if height > size[0] or width > size[1]:
        raise ValueError(
            f"A crop of {(height, width)} does not fit in an image of {size}. "
            "Resize the image first, or set pad_if_needed=True."
        )
    return Window(rng.below(size[0] - height + 1), rng.below(size[1] - width + 1), height, width)


def window_of_any_shape(
    rng: Draws, size: tuple[int, int], scale: Sequence[float], ratio: Sequence[float]
) -> Window:
    rows, columns = size
    for _ in range(_ATTEMPTS):
        width, height = random_sides(rng, size, scale, ratio)
        if 0 < height <= rows and 0 < width <= columns:
            return random_window(rng, size, height, width)
    # Nothing fitted: take the largest window of an allowed shape, from the middle.
    height = max(round(columns / min(ratio)), 1) if columns / rows < min(ratio) else rows
    width = max(round(rows * max(ratio)), 1) if columns / rows > max(ratio) else columns
    return Window((rows - height) // 2, (columns - width) // 2, height, width)
