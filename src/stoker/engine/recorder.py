"""The running sums behind `loader.stats()`."""

from time import perf_counter
from typing import Any, get_args

from stoker.base.states import plain
from stoker.base.timer import SLOWEST_KEPT, Stage
from stoker.base.usage import Usage
from stoker.engine.task import Result, SampleError, Task


class StatsRecorder:
    def __init__(self) -> None:
        self.started = self.latest = perf_counter()
        self.errors: list[SampleError] = []
        self.restarts = self.retries = 0
        self.cpus: int | None = None
        self.usage = Usage()
        self.batches = self.samples = self.cache_hits = self.cache_misses = 0
        self.waiting = self.startup = 0.0
        self._has_delivered = False
        self.draws: bool | None = None
        self.owns_generator: bool | None = None
        self.stages: dict[Stage, float] = dict.fromkeys(get_args(Stage), 0.0)
        self.slowest: list[tuple[float, Any]] = []

    def note_wait(self, since: float) -> None:
        self.latest = perf_counter()
        self.waiting += self.latest - since
        if not self._has_delivered:
            self.startup, self._has_delivered = self.waiting, self.batches > 0

    def note_stage(self, stage: Stage, seconds: float) -> None:
        self.stages[stage] += seconds

    def note_result(self, task: Task, result: Result) -> None:
        timer = result.timer
        self.samples += result.size
        self.batches += result.size > 0
        self.cache_hits += timer.cache_hits
        self.cache_misses += timer.cache_misses
        self.retries += timer.retries
        if result.draws is not None:
            self.draws = self.draws or result.draws
        if timer.usage is not None:
            self.usage.add(timer.usage)
        for stage, seconds in timer.seconds.items():
            self.stages[stage] += seconds
        for seconds, place in timer.slowest:
            is_slow = len(self.slowest) < SLOWEST_KEPT or seconds > self.slowest[-1][0]
            if is_slow and place < len(task.indices):
                self.slowest.append((seconds, plain(task.indices[place])))
                self.slowest = sorted(self.slowest, key=lambda slow: -slow[0])[:SLOWEST_KEPT]
