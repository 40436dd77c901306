"""What each rank does for test_jobs.py. The job on three ranks continues checkpoints of the job on two."""

import itertools
import random
import sys
import warnings

import numpy as np
import torch
import torch.distributed as dist
from loader_helpers import Faulty, Noisy
from rank_helpers import lists, report

import stoker
from stoker import DataLoader
from stoker.datasets import TarShards
from stoker.samplers import BucketBatchSampler

SIZE = 23


class Unseeded(stoker.Sampler):
    """Shuffles differently on each rank, whatever is seeded."""

    def __init__(self, size=SIZE):
        self.size, self.rng = size, np.random.default_rng()

    def __iter__(self):
        return iter(self.rng.permutation(self.size).tolist())


class SizedUnseeded(Unseeded):
    def __len__(self):
        return self.size


class OwnBatches:
    def __iter__(self):
        order = random.sample(range(SIZE), SIZE)
        return (order[start : start + 2] for start in range(0, SIZE, 2))

    def __len__(self):
        return 12


class OwnShare:
    """Shards by itself, as samplers written for torch's loader do."""

    def __init__(self):
        self.rank, self.world_size = dist.get_rank(), dist.get_world_size()

    def __iter__(self):
        return iter(range(self.rank, 18, self.world_size))


SAMPLERS = {
    "shuffle": lambda: {"batch_size": 2, "shuffle": True},
    "seeded, workers": lambda: {"batch_size": 2, "shuffle": True, "seed": 3, "num_workers": 2},
    "weighted": lambda: {
        "batch_size": 2,
        "sampler": torch.utils.data.WeightedRandomSampler(range(1, SIZE + 1), SIZE, replacement=False),
    },
    "bucketed": lambda: {"batch_sampler": BucketBatchSampler([n % 5 + 2 for n in range(SIZE)], 12)},
    "own, unseeded": lambda: {"batch_size": 2, "sampler": SizedUnseeded()},
    "own, unseeded, unsized": lambda: {"batch_size": 2, "sampler": Unseeded()},
    "own batches": lambda: {"batch_sampler": OwnBatches()},
}


def trained(batches):
    """Step as training does: a rank that is out of step hangs or fails here."""
    seen = []
    for batch in batches:
        dist.all_reduce(torch.ones(1))
        seen += lists([batch])
    return seen


def warned(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return action(), " ".join(str(warning.message) for warning in caught)


def refusal(action):
    try:
        action()
    except ValueError as error:
        return str(error)


def from_first(value):
    box = [value]
    dist.broadcast_object_list(box, 0)
    return box[0]


def samplers(folder):
    results = {}
    for name, options in SAMPLERS.items():
        even, exact = (DataLoader(range(SIZE), distributed=mode, **options()) for mode in (True, "exact"))
        results[name] = {"even": trained(even), "next": trained(even), "exact": lists(exact)}
        results[name]["lengths"] = None if "unsized" in name else (len(even), len(exact))
    return results


def skips(folder):
    loader = DataLoader(Faulty(SIZE, {0, 1, 7, 22}), 2, on_error="skip", distributed=True, num_workers=1)
    return trained(loader)


def fewer_samples_than_ranks(folder):
    even, exact = (DataLoader(range(1), 4, distributed=mode) for mode in (True, "exact"))
    return trained(even), lists(exact)


def endless_disagreement(folder):
    return refusal(lambda: iter(DataLoader(range(70_000), sampler=Unseeded(70_000), distributed=True)))


def sharded_already(folder):
    plain = torch.utils.data.DistributedSampler(range(18))
    options = {
        "torch's": {"batch_size": 2, "sampler": plain},
        "ours": {"batch_size": 2, "sampler": stoker.DistributedSampler(range(18))},
        "in a batch sampler": {"batch_sampler": torch.utils.data.BatchSampler(plain, 2, False)},
        "own": {"batch_size": 2, "sampler": OwnShare()},
    }
    return {name: trained(DataLoader(range(18), distributed=True, **each)) for name, each in options.items()}


def own_share_resumed(folder):
    loader, resumed = (DataLoader(range(18), 2, sampler=OwnShare()) for _ in range(2))
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(from_first(loader.state_dict()))
    return lists(resumed), lists(batches)


def bare_sampler(folder):
    loader = DataLoader(range(SIZE), 2, sampler=stoker.DistributedSampler(range(SIZE)))
    return warned(lambda: lists(loader) == lists(loader))


def draws(folder):
    torch.manual_seed(0)
    options = ({"seed": 1}, {"num_workers": 1})
    return [next(iter(DataLoader(Noisy(6), distributed=True, **each)))[3].item() for each in options]


def group(folder):
    # Like NCCL's, this group is not plain gloo, so the loader must make one of its own to talk over.
    members = dist.new_group([dist.get_world_size() - 2, dist.get_world_size() - 1], backend="cpu:gloo")
    options = {"distributed": True, "process_group": members}
    if dist.get_rank(members) < 0:
        return refusal(lambda: list(DataLoader(range(4), **options)))
    return {
        "indexed": lists(DataLoader(range(12), 2, sampler=SizedUnseeded(12), **options)),
        "stream": lists(DataLoader(Numbers(12), 2, **options)),
    }


def elastic(folder):
    results = {}
    for name, options in SAMPLERS.items():
        loader, file = DataLoader(range(SIZE), distributed=True, **options()), folder / f"{name}.pt"
        if dist.get_world_size() == 2:
            list(loader)
            batches = iter(loader)
            results[name] = trained(itertools.islice(batches, 2))
            if dist.get_rank() == 0:
                torch.save(loader.state_dict(), file)
        else:
            loader.load_state_dict(torch.load(file))
            results[name] = trained(loader)
    return results


def exact_resumed_at_the_tail(folder):
    size = 2 * dist.get_world_size() + 1
    loader, resumed = (DataLoader(range(size), 2, shuffle=True, distributed="exact") for _ in range(2))
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(from_first(loader.state_dict()))
    return [lists(resumed), lists(resumed)], [lists(batches), lists(loader)]


class Numbers(stoker.IterableDataset):
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return stoker.shard(range(self.size))


class Uneven(stoker.IterableDataset):
    def __init__(self, sizes):
        self.sizes = sizes

    def __iter__(self):
        rank = dist.get_rank()
        return ({"n": n, "name": str(n)} for n in range(100 * rank, 100 * rank + self.sizes[rank]))


def uneven_streams(folder):
    results = {}
    for sizes in itertools.product([0, 1, 4, 13], repeat=dist.get_world_size()):
        batches, message = warned(lambda sizes=sizes: list(DataLoader(Uneven(sizes), 4, distributed=True)))
        assert all(list(map(str, batch["n"].tolist())) == list(batch["name"]) for batch in batches)
        results[sizes] = trained(batch["n"] for batch in batches), message
    return results


class Whole(stoker.IterableDataset):
    def __iter__(self):
        return iter(range(4))


def unsplit_stream(folder):
    return warned(lambda: list(DataLoader(Whole(), 2, distributed=True)))[1]


def one_line(folder):
    results = {
        "ours": lists(DataLoader(Numbers(SIZE), 2, num_workers=2)),
        "torch's": lists(torch.utils.data.DataLoader(Numbers(SIZE), 2, num_workers=2)),
    }
    if dist.get_world_size() == 2:  # A spawned worker is slow to start.
        spawned = torch.utils.data.DataLoader(
            Numbers(SIZE), 2, num_workers=1, multiprocessing_context="spawn"
        )
        results["torch's, spawned"] = lists(spawned)
    return results


def shards_loader(folder, **options):
    return DataLoader(TarShards(folder / "shards", 3, fields=["cls"]), 2, num_workers=2, **options)


def shards(folder):
    even = shards_loader(folder, distributed=True, persistent_workers=True)
    return {
        "even": trained(even),
        "next": trained(even),
        "threads": trained(shards_loader(folder, distributed=True, executor="threads")),
        "exact": lists(shards_loader(folder, distributed="exact")),
        "torch's": lists(torch.utils.data.DataLoader(even.dataset, 2, num_workers=2)),
        "unasked": warned(lambda: lists(shards_loader(folder))),
    }


def shards_resumed(folder):
    """From the first rank's checkpoint of every step."""
    options = {"distributed": True, "seed": 1, "executor": "threads"}
    loader = shards_loader(folder, **options)
    batches, states = zip(*((batch, from_first(loader.state_dict())) for batch in loader), strict=True)
    following, pairs = lists(loader), []
    for step, state in enumerate(states, 1):
        resumed = shards_loader(folder, **options)
        resumed.load_state_dict(state)
        pairs.append((trained(resumed), lists(batches[step:]) or following))
    return pairs


def shards_resumed_out_of_step(folder):
    loader, resumed = (shards_loader(folder, distributed="exact") for _ in range(2))
    batches = iter(loader)
    next(batches)
    message = refusal(lambda: resumed.load_state_dict(from_first(loader.state_dict())))
    resumed.load_state_dict(loader.state_dict())
    return message, lists(resumed), lists(batches)


def cut_shard(folder):
    urls = [*sorted((folder / "shards").iterdir()), folder / "cut.tar"]
    loader = DataLoader(TarShards(urls, fields=["cls"]), 2, distributed=True, on_error="skip")
    return trained(loader), [error.file for error in loader.errors]


if __name__ == "__main__":
    dist.init_process_group("gloo")
    random.seed(dist.get_rank())
    torch.manual_seed(dist.get_rank())
    indexed = [samplers, skips, fewer_samples_than_ranks, endless_disagreement, sharded_already, bare_sampler]
    resumed = [own_share_resumed, elastic, exact_resumed_at_the_tail]
    streams = [uneven_streams, unsplit_stream, one_line, shards, shards_resumed, shards_resumed_out_of_step]
    report([*indexed, *resumed, *streams, cut_shard, draws, group], sys.argv[1])
    dist.barrier()
    dist.destroy_process_group()
