"""Trying a dataset before any epoch, for `num_workers="auto"` and `explain()`."""

import dataclasses
import math
import multiprocessing
import os
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import torch

from stoker.base.streams import shards_itself
from stoker.base.usage import Usage
from stoker.engine.config import Config
from stoker.engine.order.batching import length_of
from stoker.engine.stats import WORTH_A_WORKER_SECONDS
from stoker.engine.task import Result, Task, WorkerExit
from stoker.engine.workers.executor import Executor, InlineExecutor
from stoker.engine.workers.pool import choose_executor
from stoker.engine.workers.processes import ProcessExecutor

# More workers than this rarely help one trainer, and each holds batches in memory.
_MOST_WORKERS = 16
_PROBE_SECONDS = 1.0
_PROBES = 3
_TRIAL_SAMPLES = 4
_START_SECONDS = 0.05


def _quota(root: Path, membership: Path) -> float:
    """The tightest CPU limit of this process's control groups, of version 2 or 1."""
    limits = [math.inf]
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for folder in (Path(group), *Path(group).parents):
                folder = root / controllers / folder.relative_to("/")
                names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
                with suppress(OSError, ValueError):  # No such file, or "max".
                    quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                    limits += [quota / period] if quota > 0 else []
    return min(limits)


def usable_cpus(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """This rank's share of the CPUs that affinity and the container allow."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ranks = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("SLURM_NTASKS_PER_NODE", "")
    if "LOCAL_WORLD_SIZE" not in os.environ and (own := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdigit():
        allowed, ranks = min(allowed, int(own)), ""  # Slurm has shared them out already.
    local_ranks = int(ranks) if ranks.isdigit() else 1
    return max(int(min(allowed, _quota(root, membership))) // max(local_ranks, 1), 1)


def choose_num_workers(config: Config) -> int:
    job, fused, cpus = config.job, config.job.fuses_batches(), usable_cpus()
    workers = min(cpus - (cpus > 4), _MOST_WORKERS)  # Where there are enough, the trainer gets one.
    # A daemon, such as a worker of a pool, may start no process.
    if cpus == 1 or (multiprocessing.current_process().daemon and not fused):
        return 0
    if job.is_stream:
        # Trying a stream would use it up, and one that does not split itself would be doubled.
        return workers if shards_itself(job.dataset) else 0
    size = length_of(job.dataset)
    context = config.multiprocessing_context or torch.multiprocessing.get_context()
    if not size or not (fused or context.get_start_method() == "fork"):
        return workers
    trial = dataclasses.replace(config, job=dataclasses.replace(job, num_workers=1, on_error="raise"))
    batch_size = min(job.batch_size or 1, size)
    # The user's code is tried in a process of its own: files it opens must not be inherited by workers.
    with closing((InlineExecutor if fused else ProcessExecutor)(trial, 0)) as executor:
        seconds = _probe(executor, batch_size, size)
    repays_a_start = fused or config.persistent_workers or seconds * size / batch_size > 2 * _START_SECONDS
    return workers if seconds > WORTH_A_WORKER_SECONDS and repays_a_start else 0


def _probe(executor: Executor, batch_size: int, size: int) -> float:
    """The seconds that the quickest of a few batches takes, or infinity if they fail or take long."""
    quickest, deadline = math.inf, time.monotonic() + _PROBE_SECONDS
    for number in range(_PROBES):
        executor.submit(
            Task(0, number, 0, 0, 0, None, [(number * batch_size + n) % size for n in range(batch_size)])
        )
        events: Sequence[Result | WorkerExit] = ()
        while not events and (left := deadline - time.monotonic()) > 0:
            events = executor.poll(left)
        if len(events) != 1 or not isinstance(result := events[0], Result) or result.error:
            break
        quickest = min(
            quickest, sum(result.timer.seconds.values()) - result.timer.seconds.get("hand-over", 0)
        )
    return quickest


def trial_usage(config: Config) -> Usage:
    """What really runs for the first few samples of a map-style dataset. No generator moves."""
    job = config.job
    size = 0 if job.is_stream else min(length_of(job.dataset) or 0, _TRIAL_SAMPLES if job.batched else 1)
    if not size:
        return Usage()
    task = Task(0, 0, 0, 0, 0, None, list(range(size)))
    # A dataset may keep the files that it opens, and worker processes must not inherit those.
    if choose_executor(config) != "processes":
        return InlineExecutor(config, 0).run(task).timer.used()
    trial = dataclasses.replace(config, job=dataclasses.replace(job, num_workers=1))
    with closing(ProcessExecutor(trial, 0)) as executor:
        executor.submit(task)
        while not (events := executor.poll(_PROBE_SECONDS)):
            pass
    return events[0].timer.used() if isinstance(events[0], Result) else Usage()
