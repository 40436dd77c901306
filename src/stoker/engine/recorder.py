"""The running sums behind `loader.stats()`."""

from time import perf_counter

from stoker.base.states import plain
from stoker.base.timer import StageTimer
from stoker.engine.task import Result, SampleError, Task


class StatsRecorder:
    def __init__(self) -> None:
        self.started = self.latest = perf_counter()
        self.errors: list[SampleError] = []
        self.cpus: int | None = None
        self.batches = self.samples = self.restarts = 0
        #: What the timers of all batches add up to.
        self.total = StageTimer()
        self.waiting = self.startup = 0.0
        self._has_delivered = False
        self.draws: bool | None = None
        self.owns_generator: bool | None = None

    def note_wait(self, since: float) -> None:
        self.latest = perf_counter()
        self.waiting += self.latest - since
        if not self._has_delivered:
            self.startup, self._has_delivered = self.waiting, self.batches > 0

    def note_result(self, task: Task, result: Result) -> None:
        self.samples += result.size
        self.batches += result.size > 0
        self.total.include(result.timer, 1)
        if result.draws is not None:
            self.draws = self.draws or result.draws
        for seconds, place in result.timer.slowest:
            if place < len(task.indices):
                self.total.note_sample(plain(task.indices[place]), seconds)
