"""Reading a task's samples side by side, and again after an I/O error."""

import functools
import heapq
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from stoker.base.concurrency import Threads
from stoker.base.context import current
from stoker.base.fusion import Fusion, Indices
from stoker.base.generators import fingerprint, get_state, set_state
from stoker.base.retries import is_transient, pause
from stoker.base.timer import SLOWEST_KEPT
from stoker.engine.config import Job
from stoker.engine.task import Result, Task
from stoker.engine.workers.fetch import Fetcher, Read
from stoker.engine.workers.generators import Generators
from stoker.engine.workers.status import Status

_UNREPEATABLE = (
    "The dataset draws random numbers in its own code while concurrency= loads samples side by side, so "
    "seed= does not make those draws repeatable. Move them to the transform of a TransformedDataset or into "
    "Stoker's transforms, or set concurrency=1."
)
_WHOLE_BATCHES = (
    "concurrency= has no effect, since the dataset reads whole batches with its own __getitems__. "
    "With fuse=False its __getitem__ is called instead, side by side."
)


def forgetting(fusion: Fusion) -> Fusion:
    """The same fusion, which drops the files that it has fetched once it has made a batch of them."""
    if (read := fusion.batch) is None:
        return fusion

    def batch(indices: Indices) -> Any:
        made = read(indices)
        current.context.fetched = {}
        return made

    return replace(fusion, batch=batch)


class ConcurrentFetcher(Fetcher):
    """The fetcher of a loader with `concurrency=` or `retries=`. It lends both to the worker's context."""

    def __init__(self, job: Job, fusion: Fusion, status: Status, generators: Generators) -> None:
        super().__init__(job, fusion, status, generators)
        self._generators = generators
        context = current.context
        if context.threads is None and job.concurrency > 1:
            context.threads = Threads(job.concurrency, fusion.make_scope)
        context.retries, context.fetched = job.retries, {}
        #: The generators as the sample whose turn it is has found them.
        self._found: list[tuple[Any, Any]] = []
        self._has_warned = False

    def read(self, task: Task, result: Result) -> tuple[Any, Any]:
        try:
            return super().read(task, result)
        finally:
            current.context.fetched = {}

    def _read_batch(self, read: Read, task: Task, result: Result) -> tuple[Any, Any]:
        if self._job.concurrency > 1:
            result.warnings += (_WHOLE_BATCHES,)
        return super()._read_batch(functools.partial(self._retried, read, task), task, result)

    def _read_each(self, read: Read, task: Task, result: Result) -> tuple[Any, Any]:
        if self._reads_batches:
            return super()._read_each(read, task, result)
        retried, threads = functools.partial(self._retried, read, task), current.context.threads
        if threads is None or task.per_sample:  # One by one, a worker's death names the sample.
            return super()._read_each(retried, task, result)
        check_draws = self._draw_check(task, result)

        def on_turn() -> None:
            check_draws()
            self._note_generators(task)

        outcomes = threads.run(retried, task.listed(), stops=self._job.on_error == "raise", on_turn=on_turn)
        check_draws()
        seconds = [(outcome.seconds, place) for place, outcome in enumerate(outcomes)]
        outcomes.reverse()
        # What is asked for after the batch's own samples is a replacement for one of them.
        loaded = super()._read_each(
            lambda index: outcomes.pop().result() if outcomes else retried(index), task, result
        )
        result.timer.slowest = heapq.nlargest(SLOWEST_KEPT, seconds)
        return loaded

    def _draw_check(self, task: Task, result: Result) -> Callable[[], None]:
        """Call it when the first turn begins: whatever was drawn before that was drawn in no fixed order."""
        watched = [] if task.seed is None or self._has_warned else self._generators.seeded
        before = [(generator, fingerprint(generator)) for generator in watched]

        def check() -> None:
            if any(fingerprint(generator) != known for generator, known in before):
                result.warnings += (_UNREPEATABLE,)
                self._has_warned = True
            before.clear()

        return check

    def _note_generators(self, task: Task) -> None:
        if self._job.retries and task.seed is not None:
            self._found = [(generator, get_state(generator)) for generator in self._generators.seeded]

    def _retried(self, read: Read, task: Task, index: Any) -> Any:
        """A try that fails leaves no trace in the generators, so the batch is that of a run without it."""
        context = current.context
        if context.has_turn:
            self._note_generators(task)
        for failures in range(self._job.retries or 0):
            try:
                return read(index)
            except Exception as error:
                if not is_transient(error):
                    raise
                pause(failures, error)
            for generator, state in self._found if context.has_turn else ():
                set_state(generator, state)
        return read(index)
