"""Is the loader the bottleneck, and if so, which part of it?"""

import copy
import html
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args

from stoker.base.cpus import usable_cpus
from stoker.base.generators import Search
from stoker.base.timer import Stage
from stoker.base.usage import Usage
from stoker.engine import WORTH_A_WORKER_SECONDS, StatsRecorder, name_sample
from stoker.fastpaths import path_of

_NEGLIGIBLE_WAIT = 0.1
# A longer wait for each batch is not the loader's own bookkeeping.
_UNEXPLAINED_SECONDS = 5e-3

_USERS_CODE = ("fetch", "transform")
_REMEDIES: dict[Stage, str] = {
    "read": "Storage is slow: raise concurrency=, set cache= or cache_dir=, or pack the files into shards.",
    "decode": "Set cache= on the dataset, so that each image is decoded once, or store smaller images.",
    "transform": "Resize early, fuse any step that loader.explain() names as not fused, or add CPUs.",
    "fetch": (
        "That is the dataset's own code. If it waits for storage or a network, set concurrency=32. "
        "If it computes, see the slowest samples and explain()."
    ),
    "collate": "Try a cheaper collate_fn, or samples with fewer fields.",
    "hand-over": "Return a few tensors rather than many small objects, or try executor='threads'.",
}
_CACHE = " It was not seen to draw random numbers, so CachedDataset could keep its samples."


class SlowSample(NamedTuple):
    seconds: float
    index: Any
    file: str | None


@dataclass(frozen=True, repr=False)
class Stats:
    """What `DataLoader.stats` returns: the figures of the latest epoch. Print it for a report."""

    samples: int
    batches: int
    #: The time from `iter(loader)` to the latest batch.
    seconds: float
    #: The part of `seconds` in which the loop waited for the loader.
    waiting_seconds: float
    #: Seconds of work, summed over the workers. "fetch" is dataset code that no other stage claims.
    stages: dict[Stage, float]
    #: The slowest samples, each with its `seconds`, `index` and `file`.
    slowest: tuple[SlowSample, ...]
    cache_hits: int
    cache_misses: int
    #: How many dead workers were replaced.
    restarts: int
    #: How many samples were skipped or replaced.
    errors: int
    num_workers: int
    cpus: int
    #: The part of `waiting_seconds` up to the first batch, in which the workers start.
    startup_seconds: float = 0.0
    #: Which fast paths really ran.
    usage: Usage = field(default_factory=Usage)
    #: Whether the dataset was watched and drew no random numbers, and owns no generator.
    cacheable: bool = False
    #: How often a read was tried again after an I/O error.
    retries: int = 0

    @property
    def samples_per_second(self) -> float:
        return self.samples / self.seconds if self.seconds else 0.0

    @property
    def waiting_share(self) -> float:
        """The fraction of the time in which the loop waited for the loader."""
        return self.waiting_seconds / self.seconds if self.seconds else 0.0

    @property
    def advice(self) -> str:
        """Whether the loader is the bottleneck, and what to try if so."""
        if not self.batches:
            return "Nothing has been loaded yet: run the loop, then ask again."
        waiting = f"the loop waits for data {self.waiting_share:.0%} of the time"
        if self.waiting_share < _NEGLIGIBLE_WAIT:
            return f"The loader is not the bottleneck: {waiting}."
        stage, work = max(self.stages, key=self.stages.__getitem__), sum(self.stages.values())
        later_wait = self.waiting_seconds - self.startup_seconds
        keeps_up = self.batches > 1 and later_wait < _NEGLIGIBLE_WAIT * (self.seconds - self.startup_seconds)
        if keeps_up or (self.num_workers and self.startup_seconds > 2 * max(later_wait, work)):
            return (
                f"The start is the bottleneck: {waiting}, mostly for the first batch. "
                "Longer epochs help, and persistent_workers=True if workers are slow to start."
            )
        if not self.restarts and later_wait > max(2 * work, self.batches * _UNEXPLAINED_SECONDS):
            return (
                f"The loader is the bottleneck: {waiting}, but little of that is work on batches. "
                "Look at the sampler, at workers that start slowly, and at other programs on these CPUs."
            )
        if self.restarts:
            remedy = "Workers died and were replaced: check memory first."
        elif work / self.batches < WORTH_A_WORKER_SECONDS:
            remedy = "Batches are so cheap that a larger batch_size helps most, with num_workers=0."
        elif self.num_workers < self.cpus and stage != "hand-over" and self.cpus > 1:
            remedy = f"Raise num_workers from {self.num_workers}: there are {self.cpus} CPUs."
        elif stage in ("read", "decode") and self.cache_misses:
            remedy = "The cache is still filling, or its budget is smaller than the data."
        else:
            remedy = (stage in _USERS_CODE and self.usage.advice()) or _REMEDIES[stage]
            if stage == "fetch" and self.cacheable and not (self.cache_hits or self.cache_misses):
                remedy += _CACHE
        return f"The loader is the bottleneck: {waiting}, and most work goes into {stage}. {remedy}"

    def _rows(self) -> list[tuple[str, str]]:
        work = sum(self.stages.values()) or 1.0
        rows = [
            ("Speed", f"{self.samples_per_second:,.0f} samples/s ({self.samples:,} in {self.seconds:.2f} s)"),
            ("Waiting for data", f"{self.waiting_share:.0%} of the loop"),
            ("First batch", f"after {self.startup_seconds:.2f} s"),
            ("Work", "summed over the workers"),
            *((f"  {stage}", f"{spent:7.3f} s {spent / work:4.0%}") for stage, spent in self.stages.items()),
        ]
        for place, slow in enumerate(self.slowest):
            sample = f"{slow.seconds * 1e3:.1f} ms  {name_sample(slow.index, slow.file)}"
            rows.append(("" if place else "Slowest", sample))
        return [
            *rows,
            *self.usage.rows(),
            ("Cache", f"{self.cache_hits:,} hits, {self.cache_misses:,} misses"),
            ("Failures", f"bad samples: {self.errors:,}, worker restarts: {self.restarts:,}"),
            *([("Retries", f"{self.retries:,} reads were tried again")] if self.retries else []),
        ]

    def __repr__(self) -> str:
        return "\n".join([*(f"{name:<18}{value}" for name, value in self._rows()), self.advice])

    def _repr_html_(self) -> str:
        cell = '<td style="text-align:left;white-space:pre">{}</td>'
        rows = ("".join(cell.format(html.escape(text)) for text in row) for row in self._rows())
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table><p>{html.escape(self.advice)}</p>"


def report(recorder: StatsRecorder, dataset: Any, num_workers: int) -> Stats:
    total = recorder.total
    if recorder.draws is False and recorder.owns_generator is None:  # Too slow a search for every epoch.
        recorder.owns_generator = bool(Search({"dataset": dataset}).generators)
    return Stats(
        samples=recorder.samples,
        batches=recorder.batches,
        seconds=recorder.latest - recorder.started,
        waiting_seconds=recorder.waiting,
        stages=dict.fromkeys(get_args(Stage), 0.0) | total.seconds,
        slowest=tuple(SlowSample(spent, index, path_of(dataset, index)) for spent, index in total.slowest),
        cache_hits=total.cache_hits,
        cache_misses=total.cache_misses,
        restarts=recorder.restarts,
        retries=total.retries,
        errors=len(recorder.errors),
        num_workers=num_workers,
        cpus=recorder.cpus or usable_cpus(),
        startup_seconds=recorder.startup,
        usage=copy.deepcopy(total.used()),
        cacheable=recorder.draws is False and not recorder.owns_generator,
    )
