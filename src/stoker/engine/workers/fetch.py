"""Reading the samples of one task from a map-style dataset."""

import heapq
import itertools
import math
import operator
import random
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
import torch.utils.data

from stoker.base.draws import watch_draws
from stoker.base.fusion import Fusion
from stoker.base.timer import SLOWEST_KEPT
from stoker.containers import Subset
from stoker.engine.config import Job
from stoker.engine.errors import located, name_batch, name_sample, out_of_memory, without_frames
from stoker.engine.task import Result, SampleError, Task
from stoker.engine.workers.generators import Generators
from stoker.engine.workers.status import PLACE, WHOLE_BATCH, Status

Read = Callable[[Any], Any]

_FALLBACKS_TRIED = 32
_BATCH_ATTEMPTS = 4
# Ranking a batch's samples by time would be a large part of a batch quicker than this.
_RANKED_ABOVE_SECONDS = 5e-4
# Then one batch is watched, to tell whether a cache would be safe to advise. That takes milliseconds.
_WATCHED_AFTER_SECONDS = 0.2
_PASSING = "__getitems__ raised {name}, but no sample fails by itself, so the batch was read again."


def _has_batch_reader(job: Job) -> bool:
    """Whether to call `__getitems__`. A Subset's is only a loop, and ours can name a sample that fails."""
    inner = job.dataset
    while type(inner) in (Subset, torch.utils.data.Subset):
        inner = inner.dataset
    read_one = getattr(type(job.dataset), "__getitem__", None)
    is_wanted = job.find_fusion or read_one in (None, torch.utils.data.Dataset.__getitem__)
    return bool(job.batched and is_wanted and getattr(inner, "__getitems__", None))


class Fetcher:
    """Reads a task's samples, and deals with those that fail as `on_error` says."""

    def __init__(self, job: Job, fusion: Fusion, status: Status, generators: Generators) -> None:
        self._job, self._status, self._seed = job, status, generators.seed
        self._read_fused = fusion.sample
        self._reads_batches = fusion.sample is None and _has_batch_reader(job)
        self._seconds = 0.0

    def read(self, task: Task, result: Result) -> tuple[Any, Any]:
        """The samples, and the index of each."""
        if self._reads_batches:
            return self._read_batch(self._job.dataset.__getitems__, task, result)
        self._seed(task.seed)
        if self._seconds > _WATCHED_AFTER_SECONDS:
            self._seconds = -math.inf
            loaded, drawn = watch_draws(lambda: self.read(task, result))
            result.draws = bool(drawn)
            return loaded
        return self._read_each(self._read_fused or self._job.dataset.__getitem__, task, result)

    def _read_batch(self, read: Read, task: Task, result: Result) -> tuple[Any, Any]:
        """If that fails, each sample is read alone to find the cause, and then the batch without it."""
        indices, failure = task.listed(), None
        for attempt in range(_BATCH_ATTEMPTS):
            if attempt or task.per_sample:
                self._seed(task.seed)
                result.failures = ()
                _, indices = self._read_each(lambda index: read([index]), task, result)
            if failure and not result.failures:
                if self._job.on_error == "raise" or out_of_memory(failure):
                    break
                result.warnings += (_PASSING.format(name=type(failure).__name__),)
            self._seed(task.seed)
            self._status[PLACE] = WHOLE_BATCH
            try:
                return (read(indices) if len(indices) or not result.failures else []), indices
            except Exception as error:
                failure = error
        assert failure is not None
        raise located(failure, f"While loading {name_batch(indices)}.")

    def _read_each(self, read: Read, task: Task, result: Result) -> tuple[Any, Any]:
        indices, status, fatal = task.listed(), self._status, task.fatal_samples and dict(task.fatal_samples)
        samples: list[Any] = []
        times, failed = [perf_counter()], []
        for place, index in enumerate(indices):
            status[PLACE] = place
            try:
                if fatal and place in fatal:
                    raise RuntimeError(fatal[place])
                samples.append(read(index))
            except (Exception, SystemExit) as error:
                self._record(error, index, result)
                failed.append(place)
                samples.append(None)
            times.append(perf_counter())
        if times[-1] - times[0] > _RANKED_ABOVE_SECONDS:
            self._seconds += times[-1] - times[0]
            durations = map(operator.sub, times[1:], times)
            result.timer.slowest = heapq.nlargest(SLOWEST_KEPT, zip(durations, itertools.count()))
        if not failed:
            return samples, indices
        loaded = list(zip(indices, samples, strict=True))
        replaces = self._job.on_error == "replace" or (self._job.refills and len(failed) == len(samples))
        for place in failed if replaces else reversed(failed):
            loaded[place : place + 1] = [self._replacement(place, read, task, result)] if replaces else []
        return [sample for _, sample in loaded], [index for index, _ in loaded]

    def _record(self, error: BaseException, index: Any, result: Result) -> None:
        file = self._job.path_of(self._job.dataset, index)
        where, shortage = f"While loading {name_sample(index, file)}.", out_of_memory(error)
        if isinstance(error, SystemExit):
            error.add_note(where)
            raise error
        if self._job.on_error == "raise":
            raise located(error, where)
        if shortage:
            raise located(shortage, where)
        result.failures += (SampleError(index, file, without_frames(located(error, where))),)

    def _replacement(self, place: int, read: Read, task: Task, result: Result) -> tuple[Any, Any]:
        self._status[PLACE] = place
        # The same choice on any worker, but another once a replacement may have killed one.
        choice = random.Random(f"{task.seed}/{task.number}/{place}/{len(task.fatal_samples)}")
        for index in choice.sample(task.fallback_indices, min(len(task.fallback_indices), _FALLBACKS_TRIED)):
            if not any(np.array_equal(index, failure.index) for failure in result.failures):
                try:
                    return index, read(index)
                except Exception:
                    continue  # It is recorded when its own turn comes.
        last = result.failures[-1].exception
        raise located(last, "No sample that was tried in its place could be loaded either.")
