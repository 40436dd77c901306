"""Datasets for the loader's tests. They lie in a module so that spawned workers can import them."""

import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset

import stoker

#: Keyword arguments for each place that workers can live.
HOMES = {
    "inline": {},
    "threads": {"num_workers": 2, "executor": "threads"},
    "processes": {"num_workers": 2, "executor": "processes"},
}

#: On Windows, any signal that `os.kill` sends ends a process at once, and becomes its exit code.
KILL = getattr(signal, "SIGKILL", signal.SIGTERM)
KILLED = -KILL if os.name == "posix" else KILL


class Noisy(Dataset):
    """Draws from all three global generators."""

    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return index, random.random(), np.random.rand(), torch.rand(()).item()


class Faulty(Noisy):
    def __init__(self, size, bad, error=None):
        super().__init__(size)
        self.bad, self.error = bad, error

    def __getitem__(self, index):
        if index in self.bad:
            raise self.error or ValueError("boom")
        return index


class Killer(Noisy):
    """Kills its worker at some samples: always, or with a folder for markers, once each."""

    def __init__(self, size, deadly, markers=None, how=KILL):
        super().__init__(size)
        self.deadly, self.markers, self.how = deadly, markers, how

    def __getitem__(self, index):
        if index in self.deadly and first_time(self.markers, index):
            os.kill(os.getpid(), self.how)
            time.sleep(10)
        return super().__getitem__(index)


def first_time(markers, name):
    if markers is None:
        return True
    marker = Path(markers) / str(name)
    fresh = not marker.exists()
    marker.touch()
    return fresh


class Pictures(Noisy):
    """Samples large enough to go through shared buffers."""

    def __getitem__(self, index):
        return torch.full((3, 128, 128), float(index)), index


class Counting(IterableDataset):
    """Splits itself as a stream written for torch does."""

    def __init__(self, size):
        self.size = size

    def __iter__(self):
        info = torch.utils.data.get_worker_info()
        numbers = range(self.size)
        if info:  # Uneven parts, so that some workers end early.
            cut = [self.size * (n / info.num_workers) ** 2 for n in (info.id, info.id + 1)]
            numbers = range(int(cut[0]), int(cut[1]))
        for number in numbers:
            yield number, random.random(), np.random.rand(), torch.rand(()).item()


class Resumable(IterableDataset):
    def __init__(self, size, deadly=(), markers=None):
        self.size, self.deadly, self.markers = size, deadly, markers
        self.done = self.start = 0

    def __iter__(self):
        self.done, self.start = self.start, 0
        for number in list(stoker.shard(range(self.size)))[self.done :]:
            if number in self.deadly and first_time(self.markers, number):
                os.kill(os.getpid(), KILL)
            self.done += 1
            yield number, random.random()

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.start = state["done"]


def as_lists(value):
    """Batches as plain data that `==` can compare, keeping types and dtypes."""
    if isinstance(value, torch.Tensor):
        return (value.dtype, value.tolist())
    if isinstance(value, dict):
        return (type(value), {key: as_lists(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return (type(value), [as_lists(item) for item in value])
    return value


def run(batches):
    return [as_lists(batch) for batch in batches]


def indices(batches):
    return [index for batch in batches for index in (batch[0] if isinstance(batch, list) else batch).tolist()]


def seed_everything(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def next_draws():
    return torch.rand(()).item(), random.random(), np.random.rand()
