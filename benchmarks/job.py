"""What a benchmark is given, and what it gives back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

RATE = "samples/s"


class NotRun(Exception):
    """This machine lacks what the benchmark needs."""


@dataclass(frozen=True)
class Job:
    photos: list[Path]
    scratch: Path
    rounds: int
    quick: bool = False

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full


@dataclass(frozen=True)
class Row:
    """One comparison, with each side's figure in every round."""

    workload: str
    ours: list[float]
    theirs: list[float]
    target: float | None = None
    peer: str = "torch"
    unit: str = RATE
    #: Whether it is a speed-up over the usual way to load this data, which the chart shows.
    headline: bool = True

    @property
    def ratio(self) -> float:
        """Of the two sides' medians. Above 1, Stoker is ahead: more samples, less time or memory."""
        ratio = median(self.ours) / median(self.theirs)
        return ratio if self.unit == RATE else 1 / ratio


Benchmark = Callable[[Job], Iterator[Row]]


def fastest(rates: dict[str, list[float]]) -> str:
    return max(rates, key=lambda name: median(rates[name]))
