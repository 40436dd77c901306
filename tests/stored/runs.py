"""The loaders and datasets whose checkpoints and pickles lie in this folder, one file for each release.

The stored files name these classes and continue these runs: add to this module, but change nothing in it.
"""

import itertools
import random
import threading
from pathlib import Path

import numpy as np
import torch
import torch.utils.data as theirs
from PIL import Image

import stoker
from stoker import DataLoader, collate, datasets, samplers
from stoker import transforms as T

SIZE = 40
LENGTHS = [1 + index * 7 % 20 for index in range(SIZE)]


def lay_out():
    """Write the files that the runs read into the current folder."""
    rows = ({"cls": number, "txt": f"note {number}"} for number in range(SIZE))
    datasets.write_shards(rows, "shards", max_samples=9, progress=False)
    for number, pixels in enumerate(pictures()):
        folder = Path("photos", str(number % 2))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")


def pictures():
    number, row, column, channel = np.indices((8, 24, 32, 3))
    return (5 * number + (2 + channel) * row + (4 - channel) * column).astype(np.uint8)


class Draws:
    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return index, random.randrange(1000), np.random.randint(1000), torch.randint(1000, ())


class Gated(Draws):
    """Worker 0 waits while the gate is shut, so that the other's batches come ahead of their turn."""

    gate = threading.Event()

    def __getitem__(self, index):
        worker = stoker.get_worker_info()
        if worker and worker.id == 0:
            self.gate.wait()
        return index


class GlobalShuffle:
    def __len__(self):
        return SIZE

    def __iter__(self):
        return iter(random.sample(range(SIZE), SIZE))


class OwnGenerator:
    def __init__(self):
        self.random = random.Random(0)

    def __iter__(self):
        yield from self.random.sample(range(SIZE), SIZE)


class StatefulSampler:
    round = done = 0

    def __iter__(self):
        for index in random.Random(self.round).sample(range(SIZE), SIZE)[self.done :]:
            self.done += 1
            yield index
        self.round, self.done = self.round + 1, 0

    def state_dict(self):
        return {"round": self.round, "done": self.done}

    def load_state_dict(self, state):
        self.round, self.done = state["round"], state["done"]


class Ragged:
    def __iter__(self):
        return (part.tolist() for part in torch.randperm(SIZE).tensor_split(9))


class Replayed(stoker.IterableDataset):
    def __iter__(self):
        return ((number, random.randrange(1000)) for number in stoker.shard(range(SIZE)))


class StatefulStream(stoker.IterableDataset):
    start = done = 0

    def __iter__(self):
        self.done, self.start = self.start, 0
        for number in list(stoker.shard(range(SIZE)))[self.done :]:
            self.done += 1
            yield number, random.randrange(1000)

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.start = state["done"]


class StatefulIterator(stoker.IterableDataset):
    def __iter__(self):
        return _Position(list(stoker.shard(range(SIZE))))


class _Position:
    def __init__(self, numbers):
        self.numbers = numbers

    def __iter__(self):
        return self

    def __next__(self):
        if not self.numbers:
            raise StopIteration
        return self.numbers.pop(0)

    def state_dict(self):
        return {"left": list(self.numbers)}

    def load_state_dict(self, state):
        self.numbers = state["left"]


def shards(shuffle=6):
    return datasets.TarShards("shards", shuffle, fields=("cls", "txt"))


def augmented(*steps):
    return datasets.ImageFolder("photos", T.Compose([*steps, T.PILToTensor()]))


def cropped():
    return augmented(T.RandomResizedCrop(6), T.RandomHorizontalFlip())


def sampled(sampler, **options):
    return DataLoader(Draws(), 4, sampler=sampler, seed=1, **options)


def generator():
    return torch.Generator().manual_seed(5)


#: Each resumes into the rest of its epoch and the whole next one.
LOADERS = {
    "sequential": lambda: DataLoader(Draws(), 3, seed=1),
    "shuffle": lambda: DataLoader(Draws(), 3, shuffle=True, seed=1, num_workers=2),
    "drop_last": lambda: DataLoader(Draws(), 3, shuffle=True, seed=1, drop_last=True),
    "unbatched": lambda: DataLoader(Draws(), None, shuffle=True, seed=1),
    "generator": lambda: DataLoader(
        range(SIZE), 3, sampler=stoker.RandomSampler(LENGTHS, generator=generator())
    ),
    "replacement": lambda: sampled(stoker.RandomSampler(LENGTHS, replacement=True)),
    "subset": lambda: sampled(stoker.SubsetRandomSampler(range(5, 35))),
    "weighted": lambda: sampled(stoker.WeightedRandomSampler(LENGTHS, 30)),
    "torch's random": lambda: sampled(theirs.RandomSampler(LENGTHS)),
    "torch's weighted": lambda: sampled(theirs.WeightedRandomSampler(LENGTHS, 30)),
    "distributed sampler": lambda: sampled(stoker.DistributedSampler(LENGTHS, 2, 1)),
    "balanced": lambda: sampled(samplers.ClassBalancedSampler([length % 3 for length in LENGTHS])),
    "blocks": lambda: sampled(samplers.BlockShuffleSampler(LENGTHS, 5, 2)),
    "buckets": lambda: DataLoader(Draws(), batch_sampler=samplers.BucketBatchSampler(LENGTHS, 60), seed=1),
    "range": lambda: sampled(range(3, 33)),
    "list": lambda: sampled(LENGTHS),
    "global generators": lambda: sampled(GlobalShuffle()),
    "own generator": lambda: sampled(OwnGenerator()),
    "stateful sampler": lambda: sampled(StatefulSampler()),
    "own batches": lambda: DataLoader(Draws(), batch_sampler=Ragged(), seed=1),
    "crops": lambda: DataLoader(cropped(), 2, shuffle=True, seed=1),
    "shifts": lambda: DataLoader(augmented(T.RandomCrop(6, 2), T.RandomVerticalFlip()), 2, seed=1),
    "shards": lambda: DataLoader(shards(), 3, seed=1, num_workers=2),
    "shards in order": lambda: DataLoader(shards(0), 3),
    "unseeded shards": lambda: DataLoader(shards(), 3),
    "chained shards": lambda: DataLoader(stoker.ChainDataset([shards(), shards(2)]), 7, seed=1),
    "replayed stream": lambda: DataLoader(Replayed(), 3, seed=1, num_workers=2),
    "stateful stream": lambda: DataLoader(StatefulStream(), 3, seed=1, num_workers=2),
    "stateful iterator": lambda: DataLoader(StatefulIterator(), 3, seed=1),
}

#: The next epoch of these follows the trainer's generators, so only the rest of their epoch is known.
UNSEEDED = {
    "unseeded shuffle": lambda: DataLoader(range(SIZE), 3, shuffle=True),
    "unseeded buckets": lambda: DataLoader(
        range(SIZE), batch_sampler=samplers.BucketBatchSampler(LENGTHS, 60)
    ),
    "unseeded sampler": lambda: DataLoader(range(SIZE), 3, sampler=GlobalShuffle()),
    "unseeded replay": lambda: DataLoader(Replayed(), 3, num_workers=2),
}

ON_RANKS = {
    "shuffle": lambda: DataLoader(Draws(), 3, shuffle=True, seed=1, distributed=True),
    "unseeded": lambda: DataLoader(range(SIZE), 3, shuffle=True, distributed=True),
    "exact": lambda: DataLoader(Draws(), 3, shuffle=True, seed=1, distributed="exact"),
    "own sampler": lambda: sampled(GlobalShuffle(), distributed=True),
    "shards": lambda: DataLoader(shards(), 2, seed=1, num_workers=2, executor="threads", distributed=True),
    "exact shards": lambda: DataLoader(shards(), 2, seed=1, distributed="exact"),
    "stateful stream": lambda: DataLoader(StatefulStream(), 2, seed=1, distributed=True),
}


def out_of_order(**options):
    return DataLoader(Gated(), 2, shuffle=True, seed=1, **options)


def after_an_epoch(loader):
    list(loader)
    return loader


def loaded(make):
    loader, resumed = after_an_epoch(make()), make()
    list(itertools.islice(loader, 2))
    resumed.load_state_dict(loader.state_dict())
    return resumed


def loaded_shards():
    stream, resumed = shards(), shards()
    list(itertools.islice(stream, 11))
    resumed.load_state_dict(stream.state_dict())
    return resumed


def rows():
    return stoker.TensorDataset(torch.arange(6), torch.arange(12.0).view(6, 2))


PICKLED = {
    "loader": lambda: DataLoader(rows(), 2, seed=1, shuffle=True, on_error="skip", device="cpu"),
    "plain loader": lambda: DataLoader(rows(), 2, num_workers=1),
    "used loader": lambda: after_an_epoch(LOADERS["crops"]()),
    "loader with a position": lambda: loaded(LOADERS["shuffle"]),
    "distributed loader": lambda: after_an_epoch(ON_RANKS["shuffle"]()),
    "loader of buckets": lambda: after_an_epoch(LOADERS["buckets"]()),
    "loader of shards": lambda: loaded(LOADERS["shards"]),
    "unseeded loader of a stream": lambda: DataLoader(StatefulIterator(), 8),
    "padding loader": lambda: DataLoader([[1], [2, 3]], 2, collate_fn=collate.Pad(9, multiple_of=4)),
    "shards": lambda: shards(0),
    "shards with a position": loaded_shards,
    "chain": lambda: stoker.ChainDataset([shards(0), StatefulIterator()]),
    "containers": lambda: stoker.Subset(stoker.ConcatDataset([stoker.StackDataset(a=rows())] * 2), [1, 7]),
    "cached folder": lambda: datasets.ImageFolder(
        "photos", T.Compose([T.CenterCrop(4), T.PILToTensor()]), cache="1MB"
    ),
    "cached dataset": lambda: datasets.CachedDataset(rows(), "1MB"),
    "array": lambda: datasets.ArrayDataset(pictures()[:, :2, :2], np.arange(8)),
}


def samples(source):
    """What a loader, a stream or a map-style dataset gives, as lists. Pixels stay tensors."""
    indexed = not hasattr(source, "__iter__")
    return [plain(source[index]) for index in range(len(source))] if indexed else [*map(plain, source)]


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(plain, value)]
    if isinstance(value, torch.Tensor) and value.dtype is torch.uint8:
        return value.clone()
    return value.tolist() if hasattr(value, "tolist") else value
