"""What `loader.stats()` costs. It cannot be turned off, so the other side has its methods emptied."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import stoker
from benchmarks import arrays, photos
from benchmarks.epochs import Work, race, shuffled
from benchmarks.job import Job, Row
from stoker.base.timer import StageTimer
from stoker.engine import StatsRecorder


def _without_records(build: Callable[[], Any]) -> Any:
    for record in (StageTimer, StatsRecorder):
        for name in vars(record):
            if name.startswith(("add", "note_")):
                setattr(record, name, lambda *_: None)  # A side has a process to itself.
    loader = build()
    next(iter(loader))
    if loader.stats().batches or any(loader.stats().stages.values()):
        raise RuntimeError("The loader still keeps records: this benchmark no longer empties them all.")
    return loader


def stats(job: Job) -> Iterator[Row]:
    """The cost of the loader's statistics, on photos and on the cheapest batches of all."""
    root, photo_work = photos.lay_out(job)
    row_work = Work(np.arange(job.size(1_048_576, 1024)), (256, 32))
    columns = arrays.noise(len(row_work.labels), 32), row_work.labels
    dataset = stoker.TensorDataset(*map(torch.from_numpy, columns))
    for name, work, build in (
        # Under "auto", batches that seem to take no time would be kept from the workers.
        ("photos", photo_work, partial(photos.our_loader, root, photo_work, executor="threads")),
        ("TensorDataset", row_work, partial(shuffled, stoker, dataset, 256, 0)),
    ):
        rates = race({"Stoker": build, "bare": partial(_without_records, build)}, work, job.rounds)
        yield Row(f"Statistics, {name}", *rates.values(), peer="Stoker without them", headline=False)
