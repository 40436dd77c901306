"""Store what the installed release writes, and how its undisturbed runs go on from there.

Run it with the release's own Python, in `tests`: `python -m stored.record NAME`.
"""

import contextlib
import gzip
import itertools
import pickle
import sys
import tempfile
from pathlib import Path

import torch
from rank_helpers import forked_ranks
from stored import runs


def checkpoints(make, epochs=2):
    """One from the middle of the second epoch and one from its end, each with the epochs that follow it."""
    loader = runs.after_an_epoch(make())
    batches = iter(loader)
    list(itertools.islice(batches, 3))
    middle, rest = loader.state_dict(), runs.samples(batches)
    if epochs == 1:
        return [(middle, [rest])]
    end, following = loader.state_dict(), runs.samples(loader)
    return [(middle, [rest, following]), (end, [following])]


def out_of_order():
    loader = runs.out_of_order(num_workers=2, executor="threads", in_order=False)
    batches = iter(loader)
    seen, state = runs.samples(itertools.islice(batches, 2)), loader.state_dict()
    runs.Gated.gate.set()
    return state, [batch for batch in runs.samples(runs.out_of_order()) if batch not in seen]


def shards_alone():
    stream = runs.shards()
    samples = iter(stream)
    list(itertools.islice(samples, 11))
    return stream.state_dict(), runs.samples(samples)


def record():
    runs.lay_out()
    pickled = {name: make() for name, make in runs.PICKLED.items()}
    return {
        "loaders": {name: checkpoints(make) for name, make in runs.LOADERS.items()}
        | {name: checkpoints(make, epochs=1) for name, make in runs.UNSEEDED.items()},
        "ranks": forked_ranks(2, lambda: {name: checkpoints(make) for name, make in runs.ON_RANKS.items()}),
        "out of order": out_of_order(),
        "shards alone": shards_alone(),
        "pickles": {name: (pickle.dumps(each), runs.samples(each)) for name, each in pickled.items()},
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        stored = record()
    with gzip.open(Path(__file__).with_name(f"{sys.argv[1]}.pt.gz"), "wb") as file:
        torch.save(stored, file)
