"""How memory and start-up grow with epochs, files and samples, and speed with threads."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import psutil
import torch
import torch.utils.data as torch_data
import torchvision

import stoker
from benchmarks import arrays, data, photos
from benchmarks.epochs import Work, WrongBatches, race, shuffled, time_epoch
from benchmarks.job import Job, Row
from benchmarks.turns import take_turns
from stoker import datasets, transforms

MB = 1e6
LATENCY = 0.010


def tree_memory() -> float:
    """Megabytes of this process and all below it, a shared page counted once (PSS)."""
    trainer = psutil.Process()
    return (
        sum(process.memory_full_info().pss for process in (trainer, *trainer.children(recursive=True))) / MB
    )


def _peak_memory(build: Callable[[Path, Work], Any], root: Path, work: Work) -> Callable[[], float]:
    loader = build(root, work)

    def measure() -> float:
        readings = []

        def watched() -> Iterator[Any]:
            for batch in loader:
                batch[0].numpy().ravel()[::1024].sum()  # A page counts once it is read, as a model would.
                readings.append(tree_memory())
                yield batch

        time_epoch(watched(), work)
        return max(readings)

    return measure


def memory(job: Job) -> Iterator[Row]:
    """Peak memory of the whole process tree on the training pipeline, and its drift over epochs."""
    root, work = photos.lay_out(job)
    epochs = job.size(8, 2)

    def peaks(name: str, build: Any, count: int) -> list[float]:
        side = partial(_peak_memory, build, root, work)
        return take_turns({name: side}, count, start_method="spawn")[name]

    ours, theirs = peaks("Stoker", photos.our_loader, epochs), peaks("torch", photos.torch_loader, 2)
    row = partial(Row, unit="MB", headline=False)
    yield row("Memory of the process tree", [max(ours)], [max(theirs)], 1)
    early, late = max(ours[: epochs // 2]), max(ours[epochs // 2 :])
    yield row(f"Memory, later half of {epochs} epochs", [late], [early], 0.98, "the earlier half")


class Remote(arrays.Table):
    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        time.sleep(LATENCY)
        return super().__getitem__(index)


def threads(job: Job) -> Iterator[Row]:
    """A Dataset that waits 10 ms a sample, on 1 to 32 threads, against perfect scaling."""
    for count in (1, 32) if job.quick else (1, 2, 4, 8, 16, 32):
        work = Work(np.arange(count * job.size(32, 16)), (8, 32))
        dataset = Remote(arrays.noise(len(work.labels), 32))
        build = partial(shuffled, stoker, dataset, 8, count, executor="threads")
        rates = race({"Stoker": build}, work, job.rounds)["Stoker"]
        ideal = [count / LATENCY] * job.rounds
        yield Row(f"10 ms a sample, threads: {count}", rates, ideal, 0.9, "linear scaling", headline=False)


def _open_folder(
    library: Any, sets: Any, T: Any, root: Path, count: int, **options: Any
) -> tuple[float, ...]:
    """Seconds to scan, seconds from then to the first batch, and a worker's own megabytes after an epoch."""
    started = perf_counter()
    dataset = sets.ImageFolder(root, T.ToTensor())
    scanned = perf_counter()
    batches = iter(shuffled(library, dataset, 64, photos.WORKERS))
    images, _ = next(batches)
    first_batch = perf_counter()
    del batches

    dataset.loader, dataset.transform = len, None  # Every path is looked up, and no file is opened.
    loader = shuffled(library, dataset, 2048, photos.WORKERS, **options)
    delivered = sum(len(labels) for _, labels in loader)
    if images.shape != (64, 3, 32, 32) or delivered != count:
        raise WrongBatches(f"Got a first batch of {tuple(images.shape)}, and {delivered} of {count} samples.")
    private = max(worker.memory_full_info().uss for worker in psutil.Process().children())
    return scanned - started, first_batch - scanned, private / MB


def files(job: Job) -> Iterator[Row]:
    """Folders of 100,000 and 1 million files: scan, first batch and memory a worker."""
    root, files_a_class = job.scratch / "crowded", job.size(1000, 10)
    for classes in (10,) if job.quick else (100, 1000):
        data.grow_crowded_folder(root, job.photos[0], classes, files_a_class)
        count = classes * files_a_class
        ours = partial(_open_folder, stoker, datasets, transforms, root, count, executor="processes")
        theirs = partial(_open_folder, torch_data, torchvision.datasets, torchvision.transforms, root, count)
        sides = {"Stoker": lambda measure=ours: measure, "torchvision": lambda measure=theirs: measure}
        figures = [zip(*runs, strict=True) for runs in take_turns(sides, job.rounds, warm_up=False).values()]
        for what, unit in (("scan", "s"), ("first batch", "s"), ("memory a worker", "MB")):
            columns = [list(next(side)) for side in figures]
            yield Row(f"{count:,} files, {what}", *columns, 1, "torchvision", unit, headline=False)


def resume(job: Job) -> Iterator[Row]:
    """Time to the first batch from a checkpoint halfway through 10 million samples."""
    count, batch_size = job.size(10_000_000, 10_000), 250

    def build() -> Any:
        return stoker.DataLoader(stoker.TensorDataset(indices), batch_size, shuffle=True, seed=0)

    def first_batch_after(steps: int) -> Callable[[], float]:
        interrupted = build()
        batches = iter(interrupted)
        for _ in range(steps):
            next(batches)
        state, (expected,) = interrupted.state_dict(), next(batches)

        def measure() -> float:
            started = perf_counter()
            loader = build()
            if steps:
                loader.load_state_dict(state)
            (batch,) = next(iter(loader))
            seconds = perf_counter() - started
            if not torch.equal(batch, expected):
                raise WrongBatches(f"The batch after step {steps} is not that of an undisturbed run.")
            return seconds

        return measure

    indices = torch.from_numpy(np.arange(count))
    sides = {
        "resume": partial(first_batch_after, count // batch_size // 2),
        "start": partial(first_batch_after, 0),
    }
    seconds = take_turns(sides, job.rounds).values()
    yield Row(f"Resume amid {count:,} samples", *seconds, 0.8, "starting an epoch", "s", headline=False)
