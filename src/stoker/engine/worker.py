"""Seed, fetch, collate, time: what a worker does with a task, the same under every executor."""

import functools
from collections.abc import MutableSequence
from time import perf_counter
from typing import Any, Literal

import numpy as np
import torch

from stoker.base.context import Allocate, TaskContext, current
from stoker.base.fusion import Fusion
from stoker.base.generators import Search, fingerprint
from stoker.base.timer import profiled
from stoker.collate.default import default_collate
from stoker.engine import seeding
from stoker.engine.errors import located, name_batch, without_frames
from stoker.engine.fetch import Fetch
from stoker.engine.stream import Stream
from stoker.engine.task import COLLATING, IDLE, NUMBER, PLACE, RUN, WHOLE_BATCH, Job, Result, Task

Home = Literal["inline", "threads", "processes"]

_COPIED_GENERATOR = (
    "{path} is a random generator that the loader cannot seed without seed=: worker processes each get a "
    "copy and repeat its draws, in every epoch. Pass seed= to the loader, or reseed it in a worker_init_fn."
)
_SHARED_GENERATOR = (
    "{path} is a random generator that the loader cannot seed, because worker threads share it. "
    "Its draws repeat with executor='processes' or num_workers=0."
)
_RESEEDED = (
    "torch was reseeded while a worker thread was loading. Stoker's transforms do not follow that in "
    "threads, so it cannot pair an image and a mask: give both to one transform, or use executor='processes'."
)


class Worker:
    def __init__(self, job: Job, home: Home, allocate: Allocate, status: MutableSequence[int]) -> None:
        self._job, self._home, self._status = job, home, status
        self._context = TaskContext(allocate, fuse=job.find_fusion is not None)
        self._generator = torch.Generator()
        self._fusion, self._recognised_for = Fusion(), -1
        self._stream: Stream | None = None
        self._start_error: BaseException | None = None
        self._owned: seeding.OwnedGenerators | None = None
        self._owned_for = -1
        #: Generators that nothing seeds, by path, each with its fingerprint: a draw deserves a warning.
        self._watched: dict[str, tuple[Any, Any]] = {}

    def start(self, worker: int, seed: int) -> None:
        """Run `worker_init_fn`. If it fails, every task does."""
        if self._home == "threads":
            self._context.generator = self._generator.manual_seed(seed)
        before = self._copied_generators() if worker == 0 and self._home == "processes" else {}
        try:
            if self._job.worker_init_fn is not None:
                self._job.worker_init_fn(worker)
        except Exception as error:
            self._start_error = located(error, f"In worker_init_fn of worker {worker}.")
        after = self._copied_generators() if before else {}
        self._watched = {
            path: one for path, one in after.items() if path in before and before[path][1] == one[1]
        }
        self._status[PLACE] = IDLE

    def run(self, task: Task) -> Result:
        result = Result(task.run, task.number, error=self._start_error)
        if result.error is not None:
            return result
        status, context = self._status, self._context
        status[RUN], status[NUMBER], status[PLACE] = task.run, task.number, WHOLE_BATCH
        context.timer = result.timer
        outer, current.context = current.context, context
        try:
            self._load(task, result)
        except Exception as error:
            result.error = error
        finally:
            current.context = outer
            context.indices = ()
            status[PLACE] = IDLE
        if result.timer.usage is not None:
            result.warnings += result.timer.usage.warnings()
        return result

    def _load(self, task: Task, result: Result) -> None:
        find, failure = self._job.find_fusion, None
        if find and not (task.run == self._recognised_for and self._fusion.is_current()):
            self._fusion, self._recognised_for = find(self._job.dataset), task.run
        try:
            if self._run_fused(task, result, self._fusion):
                return
        except Exception as error:
            failure = without_frames(error)  # Reading sample by sample names the cause, if it is a sample.
        self._run_plainly(task, result, self._fusion)
        if failure is not None and not result.failures:
            result.timer.used().note_failure("Reading a whole batch", failure)

    def _run_fused(self, task: Task, result: Result, fusion: Fusion) -> bool:
        job, context = self._job, self._context
        if fusion.batch is None or task.careful or not job.batched or job.collate_fn is not default_collate:
            return False
        usual = context.generator
        if task.seed is not None:
            # No user code runs here, so the global generators, which are slow to seed, are left alone.
            context.generator = self._generator.manual_seed(task.seed)
        generator = context.generator or torch.default_generator
        before = generator.get_state()
        context.defer_scaling = job.defer_scaling
        started = perf_counter()
        try:
            indices = np.asarray(task.indices)
            if indices.ndim != 1 or indices.dtype.kind != "i" or not len(indices):
                return False
            with profiled("fetch"):
                result.batch = fusion.batch(indices.astype(np.int64, copy=False))
        except Exception:
            generator.set_state(before)  # The plain path makes the same draws.
            raise
        finally:
            context.generator, context.defer_scaling = usual, False
        result.size = len(indices)
        result.timer.add("fetch", max(perf_counter() - started - sum(result.timer.seconds.values()), 0.0))
        return True

    def _run_plainly(self, task: Task, result: Result, fusion: Fusion) -> None:
        seeded = task.seed is not None
        if seeded and task.run != self._owned_for:
            self._find_owned(task.run)
        trainers = seeding.save_globals() if seeded and self._home == "inline" else None
        initial_seed = torch.initial_seed()
        try:
            with fusion.scope():
                if seeded and self._owned is not None:
                    self._run_seeded(task, result, fusion, self._owned)
                else:
                    self._fetch_and_collate(task, result, fusion)
        finally:
            if trainers:
                seeding.restore_globals(trainers)
        if self._home == "threads" and torch.initial_seed() != initial_seed:
            result.warnings.append(_RESEEDED)
        if self._watched:
            message = _SHARED_GENERATOR if self._home == "threads" else _COPIED_GENERATOR
            drawn = [path for path, (one, before) in self._watched.items() if fingerprint(one) != before]
            result.warnings.extend(message.format(path=path) for path in drawn)
            self._watched = {}

    def _find_owned(self, run: int) -> None:
        """Once for each iterator, since the user may change a transform between epochs."""
        owned, self._owned_for = seeding.OwnedGenerators(self._job.dataset, self._job.collate_fn), run
        if self._home == "threads":  # Seeding for one thread's batch would disturb the others'.
            self._watched = _with_fingerprints(owned.found)
        else:
            self._owned, self._watched = owned, {}

    def _run_seeded(self, task: Task, result: Result, fusion: Fusion, owned: seeding.OwnedGenerators) -> None:
        with owned.borrowed():
            self._fetch_and_collate(task, result, fusion)
        if owned.find_new() and task.stream is None:
            result.batch, result.size, result.failures = None, 0, []
            with owned.borrowed():
                self._fetch_and_collate(task, result, fusion)

    def _fetch_and_collate(self, task: Task, result: Result, fusion: Fusion) -> None:
        job, timer = self._job, result.timer
        started = perf_counter() - sum(timer.seconds.values())
        with profiled("fetch"):
            samples, indices = self._fetch(task, result, fusion)
        fetched = perf_counter() - sum(timer.seconds.values())
        size = len(samples if task.stream else indices)
        # A batch sampler may give an empty batch, which is for `collate_fn` to judge.
        if size or not (task.stream or result.failures):
            self._status[PLACE] = COLLATING
            self._context.indices = indices
            try:
                with profiled("collate"):
                    result.batch = job.collate_fn(samples if job.batched else samples[0])
            except Exception as error:
                what = "a batch of the stream" if task.stream else name_batch(indices)
                raise located(error, f"While collating {what}.")  # noqa: B904 - it is the same exception
            result.size = max(size, 1)
            timer.add("collate", perf_counter() - sum(timer.seconds.values()) - fetched)
        timer.add("fetch", max(fetched - started, 0.0))

    def _fetch(self, task: Task, result: Result, fusion: Fusion) -> tuple[Any, Any]:
        if task.stream is not None:
            if self._stream is None or self._stream.run != task.run:
                self._stream = Stream(self._job, task, self._status)
            return self._stream.read(task, result, self._reseed), ()
        fetch = Fetch(self._job, task, result, self._status)
        return fetch.read(fusion, functools.partial(self._reseed, task.seed)), fetch.indices

    def _reseed(self, seed: int | None) -> None:
        if seed is None:
            return
        if self._home == "threads":
            self._generator.manual_seed(seed)
        else:
            seeding.seed_globals(seed)
        if self._owned is not None:
            self._owned.seed(seed)

    def _copied_generators(self) -> dict[str, tuple[Any, Any]]:
        if isinstance(self._job.dataset, torch.utils.data.IterableDataset):
            return {}  # A stream often means its workers to draw alike, to agree on an order.
        return _with_fingerprints(Search({"dataset": self._job.dataset}).generators)


def _with_fingerprints(generators: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {path: (generator, fingerprint(generator)) for path, generator in generators.items()}
