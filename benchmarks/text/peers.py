"""A shuffled, packed mixture in other loaders. Each reads its own format, made beforehand.

LitData and Mosaic Streaming cannot pack whole documents. They get rows that were cut from the joined
documents, as their guides advise, which is less work than Stoker and Grain do.
"""

import glob
import os
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.text.corpus import END, Documents

LENGTH, BATCH, WORKERS, WEIGHTS = 1024, 32, 2, (0.7, 0.3)

#: Converts the sources, and returns the function that makes the loader.
Peer = Callable[[Path, Sequence[Documents]], Callable[[], Any]]


def _with_positions(tokens: np.ndarray) -> dict[str, torch.Tensor]:
    """What a model needs of rows in which `END` parts the documents."""
    tokens = tokens.astype(np.int64)
    flat = tokens.reshape(-1)
    starts = np.union1d(np.flatnonzero(flat[:-1] == END) + 1, np.arange(0, len(flat), LENGTH))
    positions = np.arange(len(flat)) - starts.repeat(np.diff(starts, append=len(flat)))
    labels = flat.copy()
    labels[starts] = -100
    # One tensor crosses from a worker much faster than three.
    stacked = torch.from_numpy(np.stack([flat, labels, positions]).reshape(3, *tokens.shape))
    return dict(zip(("input_ids", "labels", "position_ids"), stacked, strict=True))


def _rows(source: Documents) -> np.ndarray:
    return source.tokens[: len(source.tokens) // LENGTH * LENGTH].astype(np.uint16).reshape(-1, LENGTH)


class _Pieces:
    """For Grain: a source's documents, split where they are longer than a row, straight from memory."""

    def __init__(self, path: Path, offsets: np.ndarray) -> None:
        self.path, self.tokens = path, None
        starts = [np.arange(start, end, LENGTH) for start, end in pairwise(offsets)]
        self.offsets = np.append(np.concatenate(starts), offsets[-1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        if self.tokens is None:
            self.tokens = np.asarray(np.load(self.path, mmap_mode="r"))
        return {"input_ids": self.tokens[self.offsets[index] : self.offsets[index + 1]]}


def _from_grain(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    tokens, positions = batch["input_ids"].astype(np.int64), batch["input_ids_positions"].astype(np.int64)
    return {"input_ids": tokens, "labels": np.where(positions, tokens, -100), "position_ids": positions}


def grain(folder: Path, sources: Sequence[Documents]) -> Callable[[], Any]:
    pieces = []
    for number, source in enumerate(sources):
        np.save(path := folder / f"{number}.npy", source.tokens)
        pieces.append(_Pieces(path, source.offsets))

    def build() -> Any:
        os.environ["ENABLE_PYGRAIN_PROMETHEUS_TELEMETRY"] = "false"
        import grain
        from absl import flags

        flags.FLAGS.mark_as_parsed()
        parts = [grain.MapDataset.source(part).shuffle(seed=0).repeat() for part in pieces]
        mixed = grain.MapDataset.mix(parts, WEIGHTS).to_iter_dataset(grain.ReadOptions(0, 0))
        rows = grain.experimental.FirstFitPackIterDataset(
            mixed, length_struct={"input_ids": LENGTH}, num_packing_bins=4 * BATCH
        )
        return rows.batch(BATCH).map(_from_grain).mp_prefetch(grain.MultiprocessingOptions(WORKERS, 2))

    return build


def _stack_for_litdata(rows: list[Any]) -> dict[str, torch.Tensor]:
    return _with_positions(np.stack(rows))


def litdata(folder: Path, sources: Sequence[Documents]) -> Callable[[], Any]:
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    from litdata import CombinedStreamingDataset, StreamingDataLoader, StreamingDataset, TokensLoader
    from litdata.streaming import Cache

    for number, source in enumerate(sources):
        (folder / str(number)).mkdir()
        cache = Cache(str(folder / str(number)), chunk_size=2048 * LENGTH, item_loader=TokensLoader())
        rows = _rows(source)
        for place, start in enumerate(range(0, len(rows), 64)):
            cache[place] = rows[start : start + 64].reshape(-1)
        cache.done()
        cache.merge()

    def build() -> Any:
        parts = [
            StreamingDataset(str(folder / str(number)), item_loader=TokensLoader(LENGTH), shuffle=True)
            for number in range(len(sources))
        ]
        mixed = CombinedStreamingDataset(parts, weights=WEIGHTS, iterate_over_all=False)
        return StreamingDataLoader(
            mixed,
            batch_size=BATCH,
            num_workers=WORKERS,
            persistent_workers=True,
            collate_fn=_stack_for_litdata,
        )

    return build


def _stack_for_mosaic(rows: list[dict[str, bytes]]) -> dict[str, torch.Tensor]:
    return _with_positions(
        np.frombuffer(b"".join(row["tokens"] for row in rows), np.uint16).reshape(-1, LENGTH)
    )


def mosaic(folder: Path, sources: Sequence[Documents]) -> Callable[[], Any]:
    from streaming import MDSWriter, Stream, StreamingDataset

    for number, source in enumerate(sources):
        with MDSWriter(out=str(folder / str(number)), columns={"tokens": "bytes"}) as writer:
            for row in _rows(source):
                writer.write({"tokens": row.tobytes()})

    def build() -> Any:
        streams = [Stream(local=str(folder / str(n)), proportion=weight) for n, weight in enumerate(WEIGHTS)]
        mixed = StreamingDataset(streams=streams, shuffle=True, batch_size=BATCH, predownload=64 * BATCH)
        return torch.utils.data.DataLoader(
            mixed, BATCH, num_workers=WORKERS, persistent_workers=True, collate_fn=_stack_for_mosaic
        )

    return build


def mosaic_memory() -> list[str]:
    """Mosaic Streaming frees its shared memory only when an interpreter exits, which a fork's does not."""
    return glob.glob(f"/dev/shm/{'[0-9]' * 6}_*")


#: By the name of the peer: its module, and how it is set up.
PEERS: dict[str, tuple[str, Peer]] = {
    "Grain": ("grain", grain),
    "LitData": ("litdata", litdata),
    "Mosaic Streaming": ("streaming", mosaic),
}
