"""Reading the samples of one task from a map-style dataset."""

import heapq
import itertools
import operator
import random
from collections.abc import Callable, MutableSequence, Sequence
from time import perf_counter
from typing import Any

import numpy as np
import torch.utils.data

from stoker.base.fusion import Fusion
from stoker.base.timer import SLOWEST_KEPT
from stoker.containers import Subset
from stoker.engine.errors import is_out_of_memory, located, name_batch, name_sample, without_frames
from stoker.engine.task import PLACE, WHOLE_BATCH, Job, Result, SampleError, Task

_UNIMPLEMENTED = torch.utils.data.Dataset.__getitem__
_SPARES_TRIED = 32
# Ranking a batch's samples by time would be a large part of a batch quicker than this.
_RANKED_ABOVE_SECONDS = 5e-4


def listed(indices: Any) -> Any:
    return indices.tolist() if isinstance(indices, np.ndarray) else indices


def _batch_reader(dataset: Any) -> Callable[[Any], Any] | None:
    """The dataset's `__getitems__`, unless it is only a Subset's loop, which ours does with more to tell."""
    inner = dataset
    while type(inner) in (Subset, torch.utils.data.Subset):
        inner = inner.dataset
    return dataset.__getitems__ if getattr(inner, "__getitems__", None) else None


class Fetch:
    """Reads a task's samples, and deals with those that fail as `on_error` says."""

    def __init__(self, job: Job, task: Task, result: Result, status: MutableSequence[int]) -> None:
        self._job, self._task, self._result, self._status = job, task, result, status
        #: Once read: the index of each sample that is in the batch.
        self.indices: Sequence[Any] = listed(task.indices)

    def read(self, fusion: Fusion, reseed: Callable[[], None]) -> Any:
        """`reseed()` puts the generators where a seeded task starts."""
        reseed()
        job, dataset = self._job, self._job.dataset
        read_batch = _batch_reader(dataset) if job.batched and fusion.sample is None else None
        inherits_getitem = getattr(type(dataset), "__getitem__", None) in (None, _UNIMPLEMENTED)
        if read_batch is None or (job.find_fusion is None and not inherits_getitem):
            return self._read_each(fusion.sample or dataset.__getitem__)

        failure = None
        if not self._task.careful:
            self._status[PLACE] = WHOLE_BATCH
            try:
                return read_batch(self.indices)
            except Exception as error:
                failure = error
        self._read_each(lambda index: read_batch([index]))
        if failure and not self._result.failures:
            raise located(failure, f"While loading {name_batch(self.indices)}.")
        reseed()
        self._status[PLACE] = WHOLE_BATCH
        return read_batch(self.indices) if len(self.indices) else []

    def _read_each(self, read: Callable[[Any], Any]) -> list[Any]:
        status, killers = self._status, dict(self._task.killers)
        samples: list[Any] = []
        times = [perf_counter()]
        failed = []
        for place, index in enumerate(self.indices):
            status[PLACE] = place
            try:
                if killers and place in killers:
                    raise RuntimeError(killers[place])
                samples.append(read(index))
            except Exception as error:
                self._record(error, index)
                failed.append(place)
                samples.append(None)
            except SystemExit as error:
                error.add_note(self._where(index))
                raise
            times.append(perf_counter())
        if times[-1] - times[0] > _RANKED_ABOVE_SECONDS:
            durations = map(operator.sub, times[1:], times)
            self._result.timer.slowest = heapq.nlargest(SLOWEST_KEPT, zip(durations, itertools.count()))
        return self._mend(samples, failed, read) if failed else samples

    def _file(self, index: Any) -> str | None:
        return self._job.path_of(self._job.dataset, index)

    def _where(self, index: Any) -> str:
        return f"While loading {name_sample(index, self._file(index))}."

    def _record(self, error: Exception, index: Any) -> None:
        found = located(error, self._where(index))
        if self._job.on_error == "raise" or is_out_of_memory(error):
            raise found
        self._result.failures.append(SampleError(index, self._file(index), without_frames(found)))

    def _mend(self, samples: list[Any], failed: list[int], read: Callable[[Any], Any]) -> list[Any]:
        loaded = list(zip(self.indices, samples, strict=True))
        if self._job.on_error == "replace" or (self._job.refill and len(failed) == len(samples)):
            for place in failed:
                loaded[place] = self._replace(place, read)
        else:
            for place in reversed(failed):
                del loaded[place]
        self.indices = [index for index, _ in loaded]
        return [sample for _, sample in loaded]

    def _replace(self, place: int, read: Callable[[Any], Any]) -> tuple[Any, Any]:
        task, failures = self._task, self._result.failures
        self._status[PLACE] = place
        # The same choice on any worker, but another once a spare may have killed one.
        choice = random.Random(f"{task.seed}/{task.number}/{place}/{len(task.killers)}")
        for index in choice.sample(task.spares, min(len(task.spares), _SPARES_TRIED)):
            if not any(np.array_equal(index, failure.index) for failure in failures):
                try:
                    return index, read(index)
                except Exception:
                    continue  # It is recorded when its own turn comes.
        raise located(failures[-1].exception, "No sample that was tried in its place could be loaded either.")
