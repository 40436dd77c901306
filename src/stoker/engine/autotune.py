"""`num_workers="auto"`."""

import dataclasses
import math
import multiprocessing
import os
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import torch

from stoker.engine.batching import length_of
from stoker.engine.executor import Executor, InlineExecutor
from stoker.engine.processes import ProcessExecutor
from stoker.engine.stats import WORTH_A_WORKER_SECONDS
from stoker.engine.task import Death, Job, Result, Task

# More workers than this rarely help one trainer, and each holds batches in memory.
_MOST_WORKERS = 16
_PROBE_SECONDS = 1.0
_PROBES = 3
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


def choose_num_workers(job: Job, fused: bool, persistent: bool, context: Any) -> int:
    cpus = usable_cpus()
    workers = min(cpus - (cpus > 4), _MOST_WORKERS)  # Where there are enough, the trainer gets one.
    # A daemon, such as a worker of a pool, may start no process.
    if cpus == 1 or (multiprocessing.current_process().daemon and not fused):
        return 0
    if isinstance(job.dataset, torch.utils.data.IterableDataset):
        # Trying a stream would use it up, and one that does not split itself would be doubled.
        return workers if getattr(job.dataset, "shards_itself", False) is True else 0
    size = length_of(job.dataset)
    context = context or torch.multiprocessing.get_context()
    if not size or not (fused or context.get_start_method() == "fork"):
        return workers
    job = dataclasses.replace(job, num_workers=1, on_error="raise")
    batch_size = min(job.batch_size or 1, size)
    # The user's code is tried in a process of its own: files it opens must not be inherited by workers.
    with closing(InlineExecutor(job, False) if fused else ProcessExecutor(job, 0, context)) as executor:
        seconds = _probe(executor, batch_size, size)
    repays_a_start = fused or persistent or seconds * size / batch_size > 2 * _START_SECONDS
    return workers if seconds > WORTH_A_WORKER_SECONDS and repays_a_start else 0


def _probe(executor: Executor, batch_size: int, size: int) -> float:
    """The seconds that the quickest of a few batches takes, or infinity if they fail or take long."""
    quickest, deadline = math.inf, time.monotonic() + _PROBE_SECONDS
    for number in range(_PROBES):
        executor.submit(Task(0, number, 0, 0, [(number * batch_size + n) % size for n in range(batch_size)]))
        events: Sequence[Result | Death] = ()
        while not events and (left := deadline - time.monotonic()) > 0:
            events = executor.poll(left)
        if len(events) != 1 or not isinstance(result := events[0], Result) or result.error:
            break
        quickest = min(
            quickest, sum(result.timer.seconds.values()) - result.timer.seconds.get("hand-over", 0)
        )
    return quickest
