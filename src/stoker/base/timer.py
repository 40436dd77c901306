"""Where the time of one batch went."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any, Literal

import torch

from stoker.base.usage import Usage
from stoker.compat.torch_profiler import is_profiling

Stage = Literal["read", "decode", "transform", "fetch", "collate", "hand-over"]

SLOWEST_KEPT = 5


class StageTimer:
    """Filled by whoever does the work. Time in a dataset that no stage claims counts as "fetch"."""

    __slots__ = ("cache_hits", "cache_misses", "retries", "seconds", "slowest", "usage")

    def __init__(self) -> None:
        self.seconds: dict[Stage, float] = {}
        self.cache_hits = self.cache_misses = self.retries = 0
        #: The samples that took longest, slowest first: seconds, and place in the batch or index.
        self.slowest: list[tuple[float, Any]] = []
        #: None until something is noted, since most batches of tensors have nothing to note.
        self.usage: Usage | None = None

    def used(self) -> Usage:
        if self.usage is None:
            self.usage = Usage()
        return self.usage

    def add(self, stage: Stage, seconds: float) -> None:
        self.seconds[stage] = self.seconds.get(stage, 0.0) + seconds

    def include(self, other: "StageTimer", share: float) -> None:
        """Add what another timer has noted, and this share of its seconds."""
        own = self.seconds
        for stage, seconds in other.seconds.items():
            own[stage] = own.get(stage, 0.0) + seconds * share
        self.cache_hits += other.cache_hits
        self.cache_misses += other.cache_misses
        self.retries += other.retries
        if other.usage is not None:
            self.used().add(other.usage)

    def note_sample(self, sample: Any, seconds: float) -> None:
        if len(self.slowest) < SLOWEST_KEPT or seconds > self.slowest[-1][0]:
            self.slowest = sorted([*self.slowest, (seconds, sample)], key=lambda one: -one[0])[:SLOWEST_KEPT]

    @contextmanager
    def stage(self, stage: Stage) -> Iterator[None]:
        """Time a block, less the stages inside it, and name it in `torch.profiler`."""
        started = perf_counter() - sum(self.seconds.values())
        with profiled(stage):
            yield
        self.add(stage, perf_counter() - sum(self.seconds.values()) - started)

    def mark_in_profile(self) -> None:
        """`torch.profiler` does not follow workers, so their stages are marked where the batch arrives."""
        if is_profiling():
            for stage, seconds in self.seconds.items():
                milliseconds = float(f"{seconds * 1e3:.2g}")  # Rounded, or no two marks would share a row.
                with profiled(f"{stage} ({milliseconds:g} ms in a worker)"):
                    pass


class profiled:
    """Name a block in `torch.profiler`, at next to no cost while that is off."""

    __slots__ = ("_range",)

    def __init__(self, name: str) -> None:
        self._range: Any = torch.profiler.record_function(f"stoker::{name}") if is_profiling() else None

    def __enter__(self) -> None:
        if self._range is not None:
            self._range.__enter__()

    def __exit__(self, *_: object) -> None:
        if self._range is not None:
            self._range.__exit__(None, None, None)


def call_profiled(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """As `profiled`, for the few calls that every batch makes, at a third of its cost."""
    if not is_profiling():
        return function(*arguments)
    with profiled(name):
        return function(*arguments)
