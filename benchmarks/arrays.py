"""Data that is already in memory, where the loader's own overhead is all there is to time."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.utils.data as torch_data
import torchvision

import stoker
from benchmarks import data
from benchmarks.epochs import Work, race, shuffled
from benchmarks.job import Job, Row, fastest
from stoker import datasets, transforms


class Rows(torch_data.Dataset):
    """A user's Dataset, of which no loader knows anything: a row of each array, then the index."""

    def __init__(self, count: int, *arrays: Any) -> None:
        self.count, self.arrays = count, arrays

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return *[array[index % len(array)] for array in self.arrays], index


class Table(torch_data.Dataset):
    """The same for one array, as briefly as a user would write it."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self.array[index], index


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _compare(
    job: Job, ours: dict[str, Any], theirs: Any, work: Work, workers: tuple[int, ...], target: float
) -> Iterator[Row]:
    """Our datasets on the first of the worker counts, against torch on the best of them."""
    size = work.shape[0]
    loaders = {name: partial(shuffled, stoker, dataset, size, workers[0]) for name, dataset in ours.items()}
    peers = {
        f"torch, {count} workers": partial(shuffled, torch_data, theirs, size, count) for count in workers
    }
    rates = race(loaders | peers, work, job.rounds)
    peer = fastest({name: rates[name] for name in peers})
    for name in ours:
        yield Row(name, rates[name], rates[peer], target, peer if len(peers) > 1 else "torch")


def tensors(job: Job) -> Iterator[Row]:
    """TensorDataset of 32 floats a row, batch 256, inline."""
    work = Work(np.arange(job.size(131_072, 1024)), (256, 32))
    columns = torch.from_numpy(noise(len(work.labels), 32)), torch.from_numpy(work.labels)
    theirs = torch_data.TensorDataset(*columns)
    ours = {"TensorDataset": stoker.TensorDataset(*columns), "TensorDataset, torch's class": theirs}
    yield from _compare(job, ours, theirs, work, (0,), 30)


def rows(job: Job) -> Iterator[Row]:
    """A user's Dataset of (NumPy row, int), batch 256, inline."""
    work = Work(np.arange(job.size(131_072, 1024)), (256, 32))
    dataset = Table(noise(len(work.labels), 32))
    yield from _compare(job, {"Own Dataset of NumPy rows": dataset}, dataset, work, (0,), 3)


def large(job: Job) -> Iterator[Row]:
    """A user's Dataset of 3x224x224 float32 tensors, batch 64, 2 workers."""
    work = Work(np.arange(job.size(2048, 32)), (job.size(64, 8), 3, 224, 224))
    dataset = Rows(len(work.labels), torch.from_numpy(noise(job.size(256, 4), 3, 224, 224)))
    yield from _compare(job, {"Own Dataset of 3x224x224 floats": dataset}, dataset, work, (2,), 5)


def small(job: Job) -> Iterator[Row]:
    """A user's Dataset of eight small arrays, batch 8, 2 workers."""
    work = Work(np.arange(job.size(4096, 64)), (8, 16))
    dataset = Rows(len(work.labels), *noise(8, len(work.labels), 16))
    yield from _compare(job, {"Own Dataset of eight small arrays": dataset}, dataset, work, (2,), 8)


def mnist(job: Job) -> Iterator[Row]:
    """MNIST with ToTensor and Normalize, batch 128."""
    root, labels = data.mnist_folder(job.scratch, job.photos, job.size(16_384, 256))

    def build(sets: Any, T: Any) -> Any:
        return sets.MNIST(root, transform=T.Compose([T.ToTensor(), T.Normalize((0.1307,), (0.3081,))]))

    theirs = build(torchvision.datasets, torchvision.transforms)
    ours = {"MNIST": build(datasets, transforms), "MNIST, torchvision's objects": theirs}
    yield from _compare(job, ours, theirs, Work(labels, (128, 1, 28, 28)), (0, 2), 50)


def cifar(job: Job) -> Iterator[Row]:
    """CIFAR10 with RandomCrop(32, padding=4), a flip, ToTensor and Normalize, batch 128."""
    root, labels = data.cifar_folder(job.scratch, job.photos, job.size(8192, 256))

    def build(sets: Any, T: Any) -> Any:
        crop = [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip()]
        steps = T.Compose([*crop, T.ToTensor(), T.Normalize((0.49, 0.48, 0.45), (0.25, 0.24, 0.26))])
        return sets.CIFAR10(root, train=False, transform=steps)

    with mock.patch("torchvision.datasets.cifar.check_integrity"):  # It takes no files but the originals.
        theirs = build(torchvision.datasets, torchvision.transforms)
    with warnings.catch_warnings(action="ignore"):  # Ours only says that they are not.
        ours = {"CIFAR": build(datasets, transforms), "CIFAR, torchvision's objects": theirs}
    yield from _compare(job, ours, theirs, Work(labels, (128, 3, 32, 32)), (0, 2), 30)
