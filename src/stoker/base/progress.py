"""A progress bar on standard error."""

import shutil
import sys
from collections.abc import Iterable, Iterator
from time import monotonic
from typing import Self, TypeVar

T = TypeVar("T")

_BAR_WIDTH = 20
_TERMINAL_SECONDS = 0.1
_LOG_SECONDS = 10.0


class ProgressBar:
    """Redraws one line on a terminal. A log gets a line every ten seconds, and one at the end."""

    def __init__(self, label: str, total: int | None = None, unit: str = "") -> None:
        self.label, self.total, self.unit = label, total, unit
        self.count = 0
        self._on_terminal = sys.stderr.isatty()
        self._interval = _TERMINAL_SECONDS if self._on_terminal else _LOG_SECONDS
        self._started = self._drawn = monotonic()
        self._closed = False

    def update(self, count: int = 1) -> None:
        self.count += count
        if monotonic() - self._drawn >= self._interval:
            self._draw(final=False)

    def track(self, items: Iterable[T]) -> Iterator[T]:
        """Count each item once its user has finished with it."""
        for item in items:
            yield item
            self.update()

    def reset(self) -> None:
        self.count = 0

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._draw(final=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _draw(self, final: bool) -> None:
        self._drawn = monotonic()
        words = [self.label]
        if self.total and self._on_terminal:
            filled = min(self.count * _BAR_WIDTH // self.total, _BAR_WIDTH)
            words.append(f"[{'#' * filled:.<{_BAR_WIDTH}}]")
        words += [f"{self.count:,}", f"of {self.total:,}" if self.total else "", self.unit]
        line = " ".join(filter(None, words))
        if not final and self.total and 0 < self.count < self.total:
            left = round((self._drawn - self._started) * (self.total / self.count - 1))
            line += f", {left // 60}:{left % 60:02} left"
        if self._on_terminal:  # A line that wraps cannot be drawn over.
            line = f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K"
        print(line, end="\n" if final or not self._on_terminal else "", file=sys.stderr, flush=True)
