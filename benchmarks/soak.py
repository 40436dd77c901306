"""Kill workers at random moments, then run many short epochs: nothing may change, and nothing may leak."""

import argparse
import gc
import itertools
import math
import mmap
import multiprocessing
import operator
import os
import random
import re
import sys
import tempfile
import time
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
import torch.distributed as dist

import stoker

STAGES = ("starting", "fetch", "collate", "hand-over", "sending or idle")
WORKERS, BATCH_SIZE, STEPS = 2, 4, 250
#: Deliveries between kills. More than are in flight, or a sample killed again and again would be blamed.
SPACING = 5
#: The same epochs are run again and again, so that one undisturbed run serves any number of kills.
EPOCHS = range(3)
#: Seconds that a batch lingers in each stage, so that kills land in all of them.
LINGER = 0.002
MEMORY_SLACK_MB = 4

# Each process notes its stage at its own id, in memory that forked workers share.
_stages = mmap.mmap(-1, 2**22)
_lingers = True


def enter(stage: str, seconds: float = 0) -> None:
    _stages[os.getpid()] = STAGES.index(stage)
    if _lingers and seconds:
        time.sleep(seconds)


def draws(index: int) -> tuple[Any, ...]:
    """From all three global generators, so a task that is run again has to be seeded again."""
    enter("fetch", LINGER / BATCH_SIZE)
    return torch.rand(3, 40, 40), np.random.rand(8), random.random(), index


class Noise(stoker.Dataset):
    def __init__(self, steps: int) -> None:
        self.steps = steps

    def __len__(self) -> int:
        return self.steps * BATCH_SIZE

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return draws(index)


class Mixer(stoker.IterableDataset):
    """Shuffles in a buffer that is part of its state, which is therefore too large to take at every step."""

    def __iter__(self) -> "Mixing":
        return Mixing(list(stoker.shard(range(STEPS * BATCH_SIZE), shuffle=True)))


class Mixing(Iterator[Any]):
    def __init__(self, unread: list[int]) -> None:
        self.unread, self.buffer = unread, []

    def __next__(self) -> tuple[Any, ...]:
        while self.unread and len(self.buffer) < 50:
            self.buffer.append((self.unread.pop(), random.randbytes(100)))
        if not self.buffer:
            raise StopIteration
        return draws(self.buffer.pop(random.randrange(len(self.buffer)))[0])

    def state_dict(self) -> dict[str, Any]:
        return {"unread": list(self.unread), "buffer": list(self.buffer)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.unread, self.buffer = state["unread"], state["buffer"]


def shards(folder: Path) -> Any:
    """Its readers get unequal shares, so ranks hand each other batches."""
    return stoker.datasets.TarShards(folder, 150, transforms=lambda sample: draws(sample["cls"]))


#: What is loaded, and on how many ranks.
SCENARIOS: dict[str, tuple[Callable[[Path], Any], int]] = {
    "map-style": (lambda _: Noise(STEPS), 1),
    "shards": (shards, 1),
    "own stream": (lambda _: Mixer(), 1),
    "map-style on ranks": (lambda _: Noise(STEPS), 2),
    "shards on ranks": (shards, 2),
}


class Payload:
    """Bytes that travel in the message itself, and that note when they are packed."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    def __reduce__(self) -> tuple[Any, ...]:
        enter("hand-over", LINGER)
        enter("sending or idle")
        return Payload, (self.content,)


def collate(samples: list[Any]) -> tuple[Any, ...]:
    enter("collate", LINGER)
    fields = stoker.default_collate(samples)
    enter("hand-over")
    return *fields, Payload(fields[0].numpy().tobytes()[:50_000])


def make_loader(dataset: Any, seed: int, **options: Any) -> stoker.DataLoader:
    return stoker.DataLoader(
        dataset,
        BATCH_SIZE,
        shuffle=isinstance(dataset, Noise),
        num_workers=WORKERS,
        collate_fn=collate,
        multiprocessing_context="fork",
        seed=seed,
        **options,
    )


def digests(loader: stoker.DataLoader, epochs: Iterable[int]) -> Iterator[int]:
    """A checksum of each batch of these epochs."""
    for epoch in epochs:
        loader.set_epoch(epoch)
        for *tensors, payload in loader:
            yield zlib.crc32(b"".join([tensor.numpy().tobytes() for tensor in tensors]) + payload.content)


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


def _survive_on_a_rank(name: str, kills: int, seed: int, folder: Path, rank: int) -> Kills:
    global _lingers
    build, ranks = SCENARIOS[name]
    torch.set_num_threads(1)
    gc.freeze()  # Or each new worker's first collection would copy the whole heap.
    if ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", f"file://{folder / name}", rank=rank, world_size=ranks)
    warnings.filterwarnings("error")
    warnings.filterwarnings("ignore", ".*(A new worker|cannot be shared)")
    options = {
        "persistent_workers": True,
        "timeout": 120,
        "max_restarts": kills + 99,
        "distributed": ranks > 1,
    }
    landed: Counter[str] = Counter()
    chance, disturbed, fewest = random.Random(f"{seed}/{rank}"), [], torch.zeros(1)
    with make_loader(build(folder / "data"), seed, **options) as loader, ThreadPoolExecutor(1) as killer:
        batches = digests(loader, itertools.cycle(EPOCHS))
        disturbed.append(next(batches))
        while fewest < kills:
            kill = killer.submit(_kill_a_worker, chance)
            disturbed += itertools.islice(batches, 2)
            landed.update(filter(None, [kill.result()]))
            disturbed += itertools.islice(batches, SPACING)
            fewest.fill_(landed.total())
            if ranks > 1:
                dist.all_reduce(fewest, dist.ReduceOp.MIN)
    _lingers = False
    with make_loader(build(folder / "data"), seed, **options) as loader:
        expected = itertools.cycle(digests(loader, EPOCHS))
        differing = sum(map(operator.ne, disturbed, expected))
    return Kills(landed, len(disturbed), differing)


def survive_kills(kills: int, seed: int = 0) -> dict[str, Kills]:
    """At least so many kills, shared among the scenarios. These run side by side, since they mostly wait."""
    trainers = sum(ranks for _, ranks in SCENARIOS.values())
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(trainers, fork) as pool:
        rows = ({"cls": number} for number in range(STEPS * BATCH_SIZE))
        stoker.datasets.write_shards(rows, Path(scratch, "data"), max_samples=300, progress=False)
        each = partial(_survive_on_a_rank, kills=math.ceil(kills / trainers), seed=seed, folder=Path(scratch))
        runs = {
            name: [pool.submit(each, name, rank=rank) for rank in range(ranks)]
            for name, (_, ranks) in SCENARIOS.items()
        }
        results = {name: zip(*(run.result() for run in ranks), strict=True) for name, ranks in runs.items()}
    return {
        name: Kills(*(reduce(operator.add, column) for column in columns))
        for name, columns in results.items()
    }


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
    with closing(make_loader(Noise(6), 0, persistent_workers=persistent)) as loader:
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
    parser.add_argument("--kills", type=int, default=10_000, metavar="N")
    parser.add_argument("--epochs", type=int, default=1000, metavar="N")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.kills < 0 or arguments.epochs < 5:
        parser.error("--kills must be at least 0, and --epochs at least 5.")

    started, results = time.monotonic(), survive_kills(arguments.kills, arguments.seed)
    for name, (landed, batches, differing) in results.items():
        stages = ", ".join(f"{count} in {stage}" for stage, count in landed.most_common())
        print(f"{name}: {landed.total()} kills ({stages}); {differing} of {batches} batches differ.")
    total = sum(kills.landed.total() for kills in results.values())
    print(f"{total} kills in {time.monotonic() - started:.0f} s.", flush=True)
    passed = not any(kills.differing for kills in results.values())
    for persistent in (True, False):
        early, late = run_short_epochs(arguments.epochs, persistent)
        passed &= is_flat(early, late)
        print(f"{arguments.epochs} epochs, persistent_workers={persistent}:\n  from {early}\n  to   {late}")
    print("Passed." if passed else "FAILED.")
    return not passed


if __name__ == "__main__":
    sys.exit(main())
