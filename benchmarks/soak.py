"""Kill workers at random moments, then run many short epochs: nothing may change, and nothing may leak."""

import argparse
import gc
import hashlib
import itertools
import mmap
import os
import random
import re
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch

import stoker

STAGES = ("starting", "fetch", "collate", "hand-over", "sending or idle")
WORKERS, BATCH_SIZE = 2, 4
#: Deliveries between kills. More than are in flight, or a sample killed again and again would be blamed.
SPACING = 8
#: Seconds that a batch lingers in each stage, so that kills land in all of them.
LINGER = 0.002
MEMORY_SLACK_MB = 4

# Each process notes its stage at its own id, in memory that forked workers share.
_stages = mmap.mmap(-1, 2**22)


def enter(stage: str, seconds: float = 0) -> None:
    _stages[os.getpid()] = STAGES.index(stage)
    time.sleep(seconds)


class Noise(stoker.Dataset):
    """Draws from all three global generators, so a task that is run again has to be seeded again."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def __len__(self) -> int:
        return self.steps * BATCH_SIZE

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        enter("fetch", LINGER / BATCH_SIZE)
        return torch.rand(3, 64, 64), np.random.rand(8), random.random(), index


class Parcel:
    """Bytes that travel in the message itself, more than a pipe holds, and that note when they are packed."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    def __reduce__(self) -> tuple[Any, ...]:
        enter("hand-over", LINGER)
        enter("sending or idle")
        return Parcel, (self.content,)


def collate(samples: list[Any]) -> tuple[Any, ...]:
    enter("collate", LINGER / 2)
    fields = stoker.default_collate(samples)
    time.sleep(LINGER / 2)
    enter("hand-over")
    return *fields, Parcel(fields[0].numpy().tobytes() * 2)


def make_loader(steps: int, seed: int, **options: Any) -> stoker.DataLoader:
    return stoker.DataLoader(
        Noise(steps),
        BATCH_SIZE,
        shuffle=True,
        num_workers=WORKERS,
        collate_fn=collate,
        multiprocessing_context="fork",
        executor="processes",
        seed=seed,
        **options,
    )


def digests(loader: stoker.DataLoader) -> Iterator[bytes]:
    """A hash of each batch, epoch after epoch."""
    while True:
        for *tensors, parcel in loader:
            yield hashlib.sha256(b"".join([t.numpy().tobytes() for t in tensors]) + parcel.content).digest()


class Kills(NamedTuple):
    landed: Counter[str]
    batches: int
    differing: int


def _kill_a_worker(chance: random.Random) -> str | None:
    """The stage in which it died, or None if no worker had begun to work."""
    time.sleep(chance.uniform(0, 4 * LINGER))
    workers = [child for child in psutil.Process().children() if _stages[child.pid]]
    if not workers:
        return None
    worker = chance.choice(workers)
    worker.kill()
    with suppress(psutil.NoSuchProcess):  # The loader may reap it first.
        while worker.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.001)
    stage, _stages[worker.pid] = _stages[worker.pid], 0
    return STAGES[stage]


def survive_kills(kills: int, seed: int = 0) -> Kills:
    landed: Counter[str] = Counter()
    chance, disturbed = random.Random(seed), []
    options = {"persistent_workers": True, "timeout": 60}
    loader = make_loader(100, seed, max_restarts=kills + 1, **options)
    with closing(loader), ThreadPoolExecutor(1) as killer, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*A new worker", RuntimeWarning)
        batches = digests(loader)
        while landed.total() < kills:
            disturbed += itertools.islice(batches, SPACING)
            kill = killer.submit(_kill_a_worker, chance)
            while not kill.done():
                disturbed.append(next(batches))
            if stage := kill.result():
                landed[stage] += 1
        disturbed += itertools.islice(batches, SPACING)
    with closing(make_loader(100, seed, **options)) as loader:
        differing = sum(ours != theirs for ours, theirs in zip(disturbed, digests(loader), strict=False))
    return Kills(landed, len(disturbed), differing)


class Usage(NamedTuple):
    megabytes: float
    descriptors: int
    processes: int
    threads: int


def _megabytes(process: psutil.Process) -> float:
    """Its PSS less mapped files, whose share moves whenever another program loads torch."""
    rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    return sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): *(\d+) kB", rollup))) * 1024 / 1e6


def _usage() -> Usage:
    gc.collect()  # The first full collection after a fork copies pages, which is no leak.
    tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return Usage(
        round(sum(map(_megabytes, tree)), 1),
        sum(process.num_fds() for process in tree),
        len(tree),
        sum(process.num_threads() for process in tree),
    )


def run_short_epochs(epochs: int, persistent: bool) -> tuple[Usage, Usage]:
    """What the process tree holds after the first fifth of the epochs, and after the last one."""
    readings = []
    with closing(make_loader(6, 0, persistent_workers=persistent)) as loader:
        for epoch in range(1, epochs + 1):
            indices = sorted(index for batch in loader for index in batch[3].tolist())
            if indices != list(range(len(loader.dataset))):
                raise RuntimeError(f"Epoch {epoch} delivered the samples {indices}.")
            if epoch in (epochs // 5, epochs):
                readings.append(_usage())
    return readings[0], readings[-1]


def is_flat(early: Usage, late: Usage) -> bool:
    counts = zip(early[1:], late[1:], strict=True)
    return late.megabytes <= early.megabytes + MEMORY_SLACK_MB and all(then >= now for then, now in counts)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, metavar="N")
    parser.add_argument("--epochs", type=int, default=1000, metavar="N")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.kills < 0 or arguments.epochs < 5:
        parser.error("--kills must be at least 0, and --epochs at least 5.")

    kills = survive_kills(arguments.kills, arguments.seed)
    print(
        f"{kills.landed.total()} kills:",
        ", ".join(f"{n} in {stage}" for stage, n in kills.landed.most_common()),
    )
    print(f"{kills.differing} of {kills.batches} batches differ from an undisturbed run's.", flush=True)
    passed = kills.differing == 0
    for persistent in (True, False):
        early, late = run_short_epochs(arguments.epochs, persistent)
        passed &= is_flat(early, late)
        print(f"{arguments.epochs} epochs, persistent_workers={persistent}:\n  from {early}\n  to   {late}")
    print("Passed." if passed else "FAILED.")
    return not passed


if __name__ == "__main__":
    sys.exit(main())
