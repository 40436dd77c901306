"""The loader's own costs: one small batch, a stream with a large state, and ten times the size."""

import itertools
import pickle
import random
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

import numpy as np
import torch
import torch.utils.data as torch_data

import stoker
from benchmarks import arrays
from benchmarks.epochs import Work, WrongBatches, race, shuffled
from benchmarks.job import Job, Row
from benchmarks.turns import take_turns
from stoker import datasets, samplers

SEED_ALLOWANCE = 40.0


def _microseconds_a_batch(batches: Iterator[Any], count: int) -> float:
    """Of CPU time, in the quickest of five runs."""

    def run() -> float:
        started = process_time()
        if sum(1 for _ in itertools.islice(batches, count)) < count:
            raise WrongBatches("The loader ran out of batches.")
        return (process_time() - started) / count * 1e6

    return min(run() for _ in range(5))


def single(job: Job) -> Iterator[Row]:
    """Microseconds for a batch of one sample, inline, with and without seed=."""
    dataset, count = arrays.Table(arrays.noise(job.size(100_000, 1000), 32)), job.size(2000, 20)

    def side(library: Any, **options: Any) -> Callable[[], float]:
        return lambda: _microseconds_a_batch(
            iter(library.DataLoader(dataset, shuffle=True, **options)), count
        )

    sides = {"plain": partial(side, stoker), "seeded": partial(side, stoker, seed=0)}
    times = take_turns(sides | {"torch": partial(side, torch_data)}, job.rounds)
    row = partial(Row, target=1, unit="µs", headline=False)
    yield row("A batch of one", times["plain"], times["torch"])
    allowed = [each + SEED_ALLOWANCE for each in times["torch"]]
    yield row("A batch of one, seed=", times["seeded"], allowed, peer=f"torch and {SEED_ALLOWANCE:.0f} µs")


def stacked(job: Job) -> Iterator[Row]:
    """StackDataset of two tensors against TensorDataset, batch 256, inline."""
    work = Work(np.arange(job.size(131_072, 1024)), (256, 32))
    columns = torch.from_numpy(arrays.noise(len(work.labels), 32)), torch.from_numpy(work.labels)
    kinds = (stoker.StackDataset, stoker.TensorDataset)
    loaders = {kind.__name__: partial(shuffled, stoker, kind(*columns), 256, 0) for kind in kinds}
    yield Row("StackDataset", *race(loaders, work, job.rounds).values(), 0.9, "TensorDataset", headline=False)


class Packer(stoker.IterableDataset):
    """Packs documents into rows of 1,024 tokens, drawing them from a buffer that its state holds."""

    def __init__(self, documents: int, buffer_size: int) -> None:
        self.documents, self.buffer_size = documents, buffer_size
        self.load_state_dict({"read": 0, "buffer": [], "row": []})

    def __iter__(self) -> Iterator[torch.Tensor]:
        (self.read, self.buffer, self.row), self.start = self.start, (0, [], [])
        numbers = list(stoker.shard(range(self.documents)))
        while self.buffer or self.read < len(numbers):
            while len(self.buffer) < self.buffer_size and self.read < len(numbers):
                number, self.read = numbers[self.read], self.read + 1
                self.buffer.append(list(range(number, number + 100 + number % 400)))
            self.row += self.buffer.pop(random.randrange(len(self.buffer)))
            while len(self.row) >= 1024:
                full, self.row = self.row[:1024], self.row[1024:]
                yield torch.tensor(full)

    def state_dict(self) -> dict[str, Any]:
        return {"read": self.read, "buffer": list(self.buffer), "row": list(self.row)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.start = state["read"], state["buffer"], state["row"]


def packer(job: Job) -> Iterator[Row]:
    """A stream whose state holds 5,000 documents, inline and on two workers."""
    stream = Packer(job.size(100_000, 400), job.size(5000, 50))
    rows = sum(100 + number % 400 for number in range(stream.documents)) // 1024

    def side(library: Any, workers: int) -> Callable[[], float]:
        def measure() -> float:
            started = perf_counter()
            count = sum(map(len, library.DataLoader(stream, 8, num_workers=workers)))
            if not rows - workers <= count <= rows:
                raise WrongBatches(f"The epoch has {count} rows, not {rows}.")
            return count / (perf_counter() - started)

        return measure

    for workers in (0, 2):
        rates = take_turns(
            {each.__name__: partial(side, each, workers) for each in (stoker, torch_data)}, job.rounds
        )
        yield Row(f"Packer with a large state, {workers} workers", *rates.values(), 1, headline=False)


class Own(stoker.Sampler):
    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[int]:
        return iter(torch.randperm(self.size).tolist())


def _rows(size: int) -> Any:
    return stoker.TensorDataset(torch.arange(size))


def _parts(size: int, count: int) -> list[Any]:
    return [stoker.TensorDataset(part) for part in torch.arange(size).chunk(count)]


def _shards(size: int, scratch: Path) -> Any:
    """A tenth as many samples, since each is a file to be written."""
    if not (folder := scratch / f"numbers-{size}").exists():
        datasets.write_shards(
            ({"cls": n} for n in range(size // 10)), folder, max_samples=1000, progress=False
        )
    return datasets.TarShards(folder, 100, fields=("cls",))


def _sampled(make: Callable[[int], Any]) -> Callable[[int, Path], dict[str, Any]]:
    return lambda size, _: {"dataset": _rows(size), "sampler": make(size)}


def _shuffled(make: Callable[[int], Any]) -> Callable[[int, Path], dict[str, Any]]:
    return lambda size, _: {"dataset": make(size), "shuffle": True}


#: A loader's arguments for a number of samples.
LOADERS: dict[str, Callable[[int, Path], dict[str, Any]]] = {
    "SequentialSampler": _sampled(lambda size: stoker.SequentialSampler(range(size))),
    "RandomSampler": _sampled(lambda size: stoker.RandomSampler(range(size))),
    "SubsetRandomSampler": _sampled(lambda size: stoker.SubsetRandomSampler(list(range(size)))),
    "WeightedRandomSampler": _sampled(lambda size: stoker.WeightedRandomSampler(torch.ones(size), size)),
    "DistributedSampler": _sampled(lambda size: stoker.DistributedSampler(range(size), 2, 0)),
    "ClassBalancedSampler": _sampled(lambda size: samplers.ClassBalancedSampler(np.arange(size) % 100)),
    "BlockShuffleSampler": _sampled(lambda size: samplers.BlockShuffleSampler(range(size), 100)),
    "BucketBatchSampler": lambda size, _: {
        "dataset": _rows(size),
        "batch_sampler": samplers.BucketBatchSampler(np.arange(size) % 100 + 1, 5000),
        "batch_size": 1,
    },
    "Own sampler": _sampled(Own),
    "Subset": _shuffled(lambda size: stoker.Subset(_rows(size), list(range(size)))),
    "StackDataset": _shuffled(lambda size: stoker.StackDataset(torch.arange(size), _rows(size))),
    "ConcatDataset": _shuffled(lambda size: stoker.ConcatDataset(_parts(size, 20))),
    "ConcatDataset of more parts": _shuffled(
        lambda size: stoker.ConcatDataset(_parts(size, size // 500 + 1))
    ),
    "TarShards": lambda size, scratch: {"dataset": _shards(size, scratch)},
    "ChainDataset": lambda size, scratch: {"dataset": stoker.ChainDataset([_shards(size, scratch)] * 2)},
}


def _costs(arguments: dict[str, Any], steps: int) -> Callable[[], tuple[float, float, float]]:
    """Milliseconds to resume after some steps, the checkpoint's bytes, and microseconds a batch."""
    build = partial(stoker.DataLoader, seed=0, **{"batch_size": 100} | arguments)
    batches = iter(loader := build())
    for _ in range(steps):
        next(batches)
    state, expected = loader.state_dict(), next(batches)

    def measure() -> tuple[float, float, float]:
        started, resumed = process_time(), build()
        resumed.load_state_dict(state)
        first = next(rest := iter(resumed))
        milliseconds = (process_time() - started) * 1e3
        if not torch.equal(first[0], expected[0]):
            raise WrongBatches("The batch after the checkpoint is not that of an undisturbed run.")
        return (
            milliseconds,
            len(pickle.dumps(state)),
            _microseconds_a_batch(rest, min(max(steps // 8, 1), 20)),
        )

    return measure


def growth(job: Job) -> Iterator[Row]:
    """Each sampler and container at 1 million samples against 100,000: resume, checkpoint and one batch."""
    usual = job.size(100_000, 8000)
    for name, arguments in itertools.islice(LOADERS.items(), job.size(len(LOADERS), 2)):

        def side(size: int, arguments: Any = arguments, name: str = name) -> Any:
            return _costs(
                arguments(size, job.scratch), size // (4000 if name in ("TarShards", "ChainDataset") else 400)
            )

        results = take_turns({str(size): partial(side, size) for size in (10 * usual, usual)}, job.rounds)
        large, small = (zip(*runs, strict=True) for runs in results.values())
        for what, unit in (("resume", "ms"), ("checkpoint", "bytes"), ("a batch", "µs")):
            figures = list(next(large)), list(next(small))
            yield Row(f"{name}, {what}", *figures, None, "a tenth of the size", unit, headline=False)
