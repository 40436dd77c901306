"""Seed, fetch, collate, time: what a worker does with a task, the same under every executor."""

import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
import torch

from stoker.base.context import Allocate, TaskContext, current
from stoker.base.fusion import Fusion, Indices
from stoker.base.retries import is_transient
from stoker.base.timer import StageTimer, call_profiled
from stoker.engine.config import Job
from stoker.engine.errors import located, name_batch, unexpected_exit, without_frames
from stoker.engine.task import Result, Task
from stoker.engine.workers.concurrent import ConcurrentFetcher, forgetting
from stoker.engine.workers.fetch import Fetcher
from stoker.engine.workers.generators import ExecutorKind, Generators
from stoker.engine.workers.status import COLLATING, IDLE, NUMBER, PLACE, RUN, WHOLE_BATCH, Status
from stoker.engine.workers.stream import StreamReader


class Worker:
    def __init__(self, job: Job, kind: ExecutorKind, allocate: Allocate, status: Status) -> None:
        self._job, self._status, self._is_stream = job, status, job.is_stream
        self.context = TaskContext(allocate, fuse=job.find_fusion is not None)
        self.context.worker = current.context.worker
        self._generators = Generators(job, kind)
        self._thread = threading.get_ident() if kind == "threads" else None
        self._start_error: BaseException | None = None
        #: The iterator that the rest is for.
        self._run = -1
        self._fusion = Fusion()
        self._reader: Fetcher | StreamReader

    def start(self, worker: int, seed: int) -> None:
        """Run `worker_init_fn`. If it fails, every task does."""
        if self._generators.kind == "threads":
            self.context.generator = self._generators.private.manual_seed(seed)
        try:
            self._generators.initialise(worker)
        except Exception as error:
            self._start_error = located(error, f"In worker_init_fn of worker {worker}.")
        except BaseException as error:
            self._start_error = unexpected_exit(error, worker)
        self._status[PLACE], self.context.asked_place = IDLE, current.context.asked_place

    def run(self, task: Task) -> Result:
        status, context, timer = self._status, self.context, StageTimer()
        result = Result(task.run, task.number, timer, None, 0, self._start_error)
        if result.error is not None:
            return result
        status[RUN], status[NUMBER], status[PLACE] = task.run, task.number, WHOLE_BATCH
        context.timer = timer
        outer = current.context
        try:
            current.context = context
            if task.run != self._run or (context.fuse and not self._fusion.is_current()):
                self._recognise(task)
            self._load(task, result)
        except Exception as error:
            result.error = error
        except BaseException as error:
            if not (self._generators.kind == "processes" or threading.get_ident() == self._thread):
                raise  # This is the main process's own loop.
            return task.failed(unexpected_exit(error, task.worker))
        finally:
            current.context = outer
            context.indices = ()
            status[PLACE] = IDLE
        if timer.usage is not None:
            result.warnings += tuple(timer.usage.warnings())
        return result

    def close(self) -> None:
        """A stream refers back to its reader, so its files would stay open until garbage is collected."""
        if self._run >= 0 and isinstance(self._reader, StreamReader):
            self._reader.close()

    def _recognise(self, task: Task) -> None:
        job = self._job
        if job.find_fusion:
            self._fusion = job.find_fusion(job.dataset, job.collate_fn)
        if job.concurrency > 1 or job.retries is not None:
            self._reader = ConcurrentFetcher(job, self._fusion, self._status, self._generators)
            self._fusion = forgetting(self._fusion)
        elif not self._is_stream:
            self._reader = Fetcher(job, self._fusion, self._status, self._generators)
        elif task.run != self._run:
            self._reader = StreamReader(job, task, self._status, self._generators)
        self._run, self.context.epoch, self.context.seed = task.run, task.epoch, task.loader_seed

    def _load(self, task: Task, result: Result) -> None:
        failure = None
        if self._fusion.batch is not None and self._job.batched and not task.per_sample:
            try:
                if self._load_fused(self._fusion.batch, task, result):
                    return
            except Exception as error:
                failure = without_frames(error)  # Reading sample by sample names a bad sample.
        with self._fusion.scope():
            self._generators.run(self._fetch_and_collate, task, result)
        if failure is not None and not result.failures:
            if is_transient(failure):
                result.timer.retries += 1
            else:
                result.timer.used().note_failure("Reading a whole batch", failure)

    def _load_fused(self, read: Callable[[Indices], Any], task: Task, result: Result) -> bool:
        context, indices = self.context, np.asarray(task.indices)
        if indices.ndim != 1 or indices.dtype.kind != "i" or not len(indices):
            return False
        usual, draws = context.generator, self._fusion.draws
        if draws and task.seed is not None:
            # No user code runs here, so the global generators, which are slow to seed, are left alone.
            context.generator = self._generators.private.manual_seed(task.seed)
        generator = context.generator or torch.default_generator
        before, context.defer_scaling = generator.get_state() if draws else None, self._job.defer_scaling
        started, seconds = perf_counter(), result.timer.seconds
        try:
            result.batch = call_profiled("fetch", read, indices.astype(np.int64, copy=False))
        except Exception:
            if before is not None:
                generator.set_state(before)  # The plain path makes the same draws.
            raise
        finally:
            context.generator, context.defer_scaling = usual, False
        result.size = len(indices)
        result.timer.add("fetch", max(perf_counter() - started - sum(seconds.values()), 0.0))
        return True

    def _fetch_and_collate(self, task: Task, result: Result) -> None:
        job, seconds = self._job, result.timer.seconds
        # Each reading of the clock leaves out what other stages have claimed.
        started = perf_counter() - (sum(seconds.values()) if seconds else 0)
        samples, indices = call_profiled("fetch", self._reader.read, task, result)
        fetched = perf_counter() - (sum(seconds.values()) if seconds else 0)
        size = len(samples if self._is_stream else indices)
        # A batch sampler may give an empty batch, which is for `collate_fn` to judge.
        if size or not (self._is_stream or result.failures):
            self._status[PLACE], self.context.indices = COLLATING, indices
            given = samples if job.batched else samples[0]
            try:
                result.batch = call_profiled("collate", job.collate_fn, given)
            except Exception as error:
                what = "a batch of the stream" if self._is_stream else name_batch(indices)
                raise located(error, f"While collating {what}.")  # noqa: B904 - it is the same exception
            result.size = size or 1
            result.timer.add("collate", perf_counter() - (sum(seconds.values()) if seconds else 0) - fetched)
        result.timer.add("fetch", fetched - started if fetched > started else 0.0)
