"""Made-up documents with the long-tailed lengths and the skewed vocabulary of real ones."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

VOCABULARY, END = 50_257, 50_256
#: As in FineWeb's files, and as `datasets` long wrote them.
ROWS_A_GROUP = 1000


class Documents(NamedTuple):
    """Each ends in `END`. No token is 0, which pads."""

    tokens: np.ndarray
    offsets: np.ndarray

    def as_arrow(self) -> pa.Array:
        return pa.ListArray.from_arrays(self.offsets.astype(np.int32), self.tokens)


def documents(count: int, median: int, seed: int, longest: int = 20_000) -> Documents:
    rng = np.random.default_rng(seed)
    offsets = np.append(0, rng.lognormal(np.log(median), 0.9, count).astype(int).clip(2, longest).cumsum())
    tokens = np.exp(rng.random(offsets[-1], np.float32) * np.float32(np.log(END - 1))).astype(np.int32)
    tokens[offsets[1:] - 1] = END
    return Documents(tokens, offsets)


def texts(count: int, seed: int) -> pa.Array:
    """About a kilobyte each."""
    rng, source = np.random.default_rng(seed), documents(count, 110, seed)
    letters = np.frombuffer(b"etaoinshrdlucmfwyp", np.uint8)
    words = pa.array([rng.choice(letters, rng.integers(2, 9)).tobytes().decode() for _ in range(4096)])
    lists = pa.ListArray.from_arrays(source.offsets.astype(np.int32), words.take(source.tokens % len(words)))
    return pc.binary_join(lists, " ")


def write_parquet(folder: Path, table: pa.Table, files: int) -> Path:
    folder.mkdir(parents=True)
    each = -(-len(table) // files)
    for number in range(files):
        pq.write_table(table.slice(number * each, each), folder / f"{number:03}.parquet", ROWS_A_GROUP)
    return folder
