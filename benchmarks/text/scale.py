"""How memory and start-up grow with the data, and what the block-aware order costs and gives."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import psutil

import stoker
from benchmarks.epochs import WrongBatches
from benchmarks.job import Job, Row
from benchmarks.text.speed import WORKERS, needs
from benchmarks.turns import take_turns
from stoker.datasets import MixedDataset, PackedDataset, RecordDataset, TokenDataset
from stoker.datasets.indexed.tables import Parquet


def own_memory() -> float:
    """Megabytes of this process and those below it, less the pages of files, which the system may drop."""
    texts = (
        Path(f"/proc/{p.pid}/smaps_rollup").read_text()
        for p in [psutil.Process(), *psutil.Process().children()]
    )
    return sum(int(size) for text in texts for size in re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", text)) / 1000


def _packed_mixture(files: list[Path], scratch: Path) -> Any:
    halves = [RecordDataset(files[start::2], buffer_size="16MiB", index_dir=scratch) for start in range(2)]
    return MixedDataset([PackedDataset(half, 1024, index_dir=scratch) for half in halves], [0.7, 0.3])


def _peak_memory(files: list[Path], scratch: Path) -> Callable[[], float]:
    def measure() -> float:
        before = own_memory()
        loader = stoker.DataLoader(_packed_mixture(files, scratch), 32, shuffle=True, num_workers=WORKERS)
        return max(own_memory() for step, _ in enumerate(loader) if step % 50 == 0) - before

    return measure


def text_memory(job: Job) -> Iterator[Row]:
    """Peak memory over an epoch of a packed mixture of Parquet files, at ten times the data."""
    needs("pyarrow")
    import pyarrow as pa

    from benchmarks.text import corpus

    table = pa.table({"input_ids": corpus.documents(job.size(24_000, 1000), 270, seed=0).as_arrow()})
    (file,) = corpus.write_parquet(job.scratch / "memory", table, files=1).iterdir()
    for name in (files := [file.with_stem(f"copy{number}") for number in range(20)]):
        os.link(file, name)
    sides = {}
    for count in (20, 2):
        _packed_mixture(files[:count], job.scratch)  # The indexes are built once, before training.
        sides[str(count)] = partial(_peak_memory, files[:count], job.scratch)
    peaks = take_turns(sides, 1, warm_up=False, start_method="spawn")
    yield Row(
        "Text, memory at ten times the data",
        *peaks.values(),
        0.9,
        "a tenth of the data",
        "MB",
        headline=False,
    )


def _first_batch(kind: str, folder: Path, files: int, halfway: bool) -> Callable[[], tuple[float, float]]:
    def build() -> Any:
        def records() -> Any:
            return RecordDataset([folder / "a.parquet"] * files, index_dir=folder)

        def tokens() -> Any:
            return TokenDataset(folder / "a.bin", 16, "uint16")

        dataset = {
            "Parquet": records,
            "tokens": tokens,
            "mixed": lambda: MixedDataset([records(), records()]),
        }[kind]()
        return stoker.DataLoader(dataset, 64, shuffle=True, seed=0, num_workers=WORKERS)

    # This imports what is needed, and builds the index.
    next(iter(stoker.DataLoader(RecordDataset(folder / "a.parquet", index_dir=folder))))
    state = _halfway(build()) if halfway else None

    def measure() -> tuple[float, float]:
        before, started = own_memory(), perf_counter()
        with build() as loader:
            if state:
                loader.load_state_dict(state)
            batches = iter(loader)
            next(batches)
            return perf_counter() - started, own_memory() - before

    return measure


def _halfway(loader: Any) -> Any:
    """A checkpoint in the middle of the epoch, which no run would reach in a benchmark's time."""
    with loader:
        next(iter(loader))
        state = loader.state_dict()
    state["progress"]["position"] = len(loader.dataset) // 2
    del state["progress"]["order"]["rank"]  # Without it, the order's digest is not compared.
    return state


def billion(job: Job) -> Iterator[Row]:
    """Time and memory from the constructor to the first shuffled batch of a billion samples."""
    needs("pyarrow")
    import pyarrow as pa
    import pyarrow.parquet as pq

    (folder := job.scratch / "billion").mkdir()
    files, rows = job.size(1000, 4), job.size(1_000_000, 10_000)
    pq.write_table(pa.table({"id": np.arange(rows)}), folder / "a.parquet", 10_000)
    with open(folder / "a.bin", "wb") as file:
        file.truncate(files * rows * 16 * 2)  # A sparse file, which takes no room.
    for name, side in {
        "tokens": ("tokens", folder, files, False),
        "Parquet rows": ("Parquet", folder, files, False),
        "mixed rows": ("mixed", folder, files // 2, False),
        "mixed rows, resumed halfway": ("mixed", folder, files // 2, True),
    }.items():
        (runs,) = take_turns(
            {name: partial(_first_batch, *side)}, 1, warm_up=False, start_method="spawn"
        ).values()
        for (figure,), limit, unit in zip(zip(*runs, strict=True), (1, 100), ("s", "MB"), strict=True):
            yield Row(
                f"Text, first batch of {files * rows:,} {name}",
                [figure],
                [limit],
                1,
                "the limit",
                unit,
                headline=False,
            )


def block_order(job: Job) -> Iterator[Row]:
    """How often an epoch decodes a row group, and how well it mixes a file that is sorted."""
    needs("pyarrow")
    import pyarrow as pa
    import pyarrow.parquet as pq

    groups, rows, path = job.size(1000, 100), job.size(500, 20), job.scratch / "sorted.parquet"
    pq.write_table(pa.table({"id": np.arange(groups * rows)}), path, rows)
    # This mixes 32 blocks at a time, as the default does with blocks of 2 to 16 MB.
    buffer = 100 * pq.read_metadata(path).row_group(0).total_byte_size
    dataset, decoded, decode = (
        RecordDataset(path, buffer_size=buffer, index_dir=job.scratch),
        [],
        Parquet.decode,
    )
    Parquet.decode = lambda file, block: (decoded.append(block), decode(file, block))[1]
    try:
        loader = stoker.DataLoader(dataset, 64, shuffle=True, seed=0, num_workers=WORKERS, drop_last=True)
        batches = np.array([batch["id"].numpy() for batch in loader])
    finally:
        Parquet.decode = decode
    if len(np.unique(batches)) != batches.size:
        raise WrongBatches("The epoch has repeated samples.")
    full = np.random.default_rng(0).permutation(batches.reshape(-1)).reshape(batches.shape)
    row = partial(Row, headline=False)
    yield row("Text, decodings of a row group", [len(decoded) / groups], [1], 0.9, "once", "an epoch")
    errors = [[float(100 * (each.mean(1) / len(dataset)).std())] for each in (batches, full)]
    yield row("Text, spread of batch means in sorted data", *errors, None, "a full shuffle", "%")
