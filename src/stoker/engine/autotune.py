"""Trying a dataset before any epoch, for `num_workers="auto"` and `explain()`."""

import dataclasses
import math
import multiprocessing
import time
from contextlib import closing

import torch

from stoker.base.cpus import usable_cpus
from stoker.base.ranks import local_world_size
from stoker.base.streams import shards_itself
from stoker.base.usage import Usage
from stoker.engine.config import Config, Job
from stoker.engine.order.batching import length_of
from stoker.engine.task import Result, Task
from stoker.engine.workers.executor import Executor, InlineExecutor
from stoker.engine.workers.pool import choose_executor
from stoker.engine.workers.processes import ProcessExecutor
from stoker.engine.workers.quick import WORTH_A_WORKER_SECONDS

# More workers than this rarely help one trainer, and each holds batches in memory.
_MOST_WORKERS, _MOST_ACTORS = 16, 32
_PROBE_SECONDS = 1.0
_PROBES = 3
_TRIAL_SAMPLES = 4
_START_SECONDS = 0.05


class ChosenWorkers(int):
    """What "auto" came to. It stays marked in a loader that a framework rebuilds from its attributes."""

    def __init__(self, workers: int) -> None:
        #: The ranks on this machine now. Lightning starts the others after rank 0 has made its loader.
        self.local_ranks = local_world_size()

    def is_outdated(self) -> bool:
        return self > 0 and self.local_ranks < local_world_size()


def choose_num_workers(config: Config) -> int:
    if config.options.executor == "ray":
        return _choose_num_actors(config.job)
    job, in_threads, cpus = config.job, config.job.suits_threads(), usable_cpus()
    workers = min(cpus - (cpus > 4), _MOST_WORKERS)  # Where there are enough, the trainer gets one.
    # A daemon, such as a worker of a pool, may start no process.
    if cpus == 1 or (multiprocessing.current_process().daemon and not in_threads):
        return 0
    if job.is_stream:
        # Trying a stream would use it up, and one that does not split itself would be doubled.
        return workers if shards_itself(job.dataset) else 0
    size = length_of(job.dataset)
    context = config.multiprocessing_context or torch.multiprocessing.get_context()
    if not size or not (in_threads or context.get_start_method() == "fork"):
        return workers
    batch_size = min(job.batch_size or 1, size)
    with _trial_executor(config, inline=in_threads) as executor:
        seconds = _probe(executor, batch_size, size)
    repays_a_start = (
        in_threads or config.persistent_workers or seconds * size / batch_size > 2 * _START_SECONDS
    )
    return workers if seconds > WORTH_A_WORKER_SECONDS and repays_a_start else 0


def _choose_num_actors(job: Job) -> int:
    from stoker.engine.workers.ray.cluster import cpu_nodes  # Late, since Ray is optional.

    if job.is_stream and not shards_itself(job.dataset):
        return 1
    return min(max(len(cpu_nodes()) // job.world_size, 1), _MOST_ACTORS)


def _probe(executor: Executor, batch_size: int, size: int) -> float:
    """The seconds that the quickest of a few batches takes, or infinity if they fail or take long."""
    quickest, deadline = math.inf, time.monotonic() + _PROBE_SECONDS
    for start in range(0, _PROBES * batch_size, batch_size):
        result = _try(executor, [index % size for index in range(start, start + batch_size)], deadline)
        if result is None or result.error:
            break
        seconds = result.timer.seconds
        quickest = min(quickest, sum(seconds.values()) - seconds.get("hand-over", 0))
    return quickest


def trial_usage(config: Config) -> Usage:
    """What really runs for the first few samples of a map-style dataset."""
    job = config.job
    if job.is_stream or not (size := min(length_of(job.dataset) or 0, _TRIAL_SAMPLES if job.batched else 1)):
        return Usage()
    with _trial_executor(config, inline=choose_executor(config) in ("inline", "threads")) as executor:
        result = _try(executor, list(range(size)), math.inf)
    return result.timer.used() if result else Usage()


def _trial_executor(config: Config, inline: bool) -> closing[Executor]:
    """A dataset may keep the files that it opens, which worker processes must not inherit."""
    trial = dataclasses.replace(config, job=dataclasses.replace(config.job, num_workers=1, on_error="raise"))
    return closing(InlineExecutor(trial, 0) if inline else ProcessExecutor(trial, 0))


def _try(executor: Executor, indices: list[int], deadline: float) -> Result | None:
    """The task is seeded, so it moves none of the trainer's generators."""
    executor.submit(Task(run=0, number=0, worker=0, seed=0, epoch=0, loader_seed=None, indices=indices))
    while (left := deadline - time.monotonic()) > 0:
        for event in executor.poll(min(left, _PROBE_SECONDS)):
            return event if isinstance(event, Result) else None
    return None
