"""Time each workload against torch: in CPU time without workers, and by the clock on two."""

import importlib
import itertools
import os
import random
from collections.abc import Callable, Iterator, Mapping
from time import perf_counter, process_time
from typing import Any

import numpy as np
import torch
import torch.utils.data as torch_data

import stoker
from benchmarks.epochs import PROBED_VALUES, Epoch, WrongBatches, check_alike
from benchmarks.job import Benchmark, Job, NotRun, Row
from benchmarks.photos import WORKERS
from benchmarks.turns import Side, take_turns
from benchmarks.user_code.files import Files
from benchmarks.user_code.workloads import WORKLOADS, Workload

#: The batches of an epoch without workers, and for each worker.
STEPS = 6
_OFFLINE = {"NO_ALBUMENTATIONS_UPDATE": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def images_of(batch: Any) -> list[torch.Tensor]:
    """The first field of a batch, as tensors of (N, 3, H, W)."""
    field = next(iter(batch.values())) if isinstance(batch, Mapping) else batch[0]
    tensors = [field] if isinstance(field, torch.Tensor) else field
    return [tensor if tensor.ndim == 4 else tensor[None] for tensor in tensors]


def time_epoch(loader: Any, clock: Callable[[], float], count: int) -> tuple[Epoch, int]:
    """The epoch's speed and values, and how many images it held."""
    images, probes = 0, []
    started = clock()
    for batch in loader:
        tensors = images_of(batch)
        for tensor in tensors:
            if tensor.dtype is not torch.float32:
                raise WrongBatches(f"A batch is {tensor.dtype}, not float32.")
            images += len(tensor)
            probes.append(tensor.numpy().flat[:: tensor.numel() * len(tensors) // PROBED_VALUES | 1])
    seconds = clock() - started
    values = np.concatenate(probes)
    return Epoch(count / seconds, float(values.mean()), float(values.std())), images


def race(workload: Workload, job: Job, workers: int) -> list[list[float]]:
    """Samples a second in each round, for Stoker and for torch. Without workers, the seconds are CPU time."""
    files = Files(job.scratch, job.photos, workload.batch_size * job.size(STEPS, 2) * max(workers, 1))

    def side(library: Any) -> Side:
        def set_up() -> Callable[[], tuple[Epoch, int]]:
            if not workers:
                torch.set_num_threads(1)  # As in a worker. Idle threads would spin, and count as CPU time.
            seed_everything(0)
            loader = workload.loader(library, files, num_workers=workers, persistent_workers=workers > 0)
            seeds = itertools.count()

            def measure() -> tuple[Epoch, int]:
                seed_everything(next(seeds))  # So both sides augment alike, wherever they draw alike.
                return time_epoch(loader, perf_counter if workers else process_time, files.count)

            return measure

        return set_up

    results = take_turns({"Stoker": side(stoker), "torch": side(torch_data)}, job.rounds)
    counts = {name: {images for _, images in runs} for name, runs in results.items()}
    if counts["Stoker"] != counts["torch"] or any(images % files.count for images in counts["torch"]):
        raise WrongBatches(f"Epochs of {files.count} samples held these numbers of images: {counts}.")
    epochs = {name: [epoch for epoch, _ in runs] for name, runs in results.items()}
    check_alike(epochs)
    return [[epoch.rate for epoch in runs] for runs in epochs.values()]


def _benchmark(workload: Workload) -> Benchmark:
    def run(job: Job) -> Iterator[Row]:
        os.environ.update(_OFFLINE)
        try:
            for module in workload.needs:
                importlib.import_module(module)  # Once, and not again in each side's process.
        except ModuleNotFoundError as error:
            raise NotRun(f"{error.name} is not installed") from error
        title = f"User code, {workload.title}"
        ours, theirs = ([1000 / rate for rate in rates] for rates in race(workload, job, workers=0))
        yield Row(f"{title}, CPU time", ours, theirs, workload.target, unit="ms/sample", headline=False)
        yield Row(title, *race(workload, job, WORKERS), workload.target)

    run.__doc__ = f"User code: {workload.title}."
    return run


USER_CODE = {name: _benchmark(workload) for name, workload in WORKLOADS.items()}
