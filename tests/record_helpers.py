"""Small files in each format that RecordDataset reads, written by the formats' own libraries."""

import gzip
import io
import json
import tarfile

import numpy as np
import pytest
import torch

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


def make_rows(count, start=0, longest=12):
    """Each row's tokens start with its id plus one, and none is 0."""
    rng = np.random.default_rng(start)
    return [
        {
            "id": n,
            "text": f"row {n} é",
            "input_ids": [n + 1, *rng.integers(1, 50, rng.integers(longest)).tolist()],
        }
        for n in range(start, start + count)
    ]


def write_parquet(path, rows, block=10):
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=block)


def write_arrow(path, rows, block=10, new=pa.ipc.new_file, compression=None):
    table = pa.Table.from_pylist(rows)
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, block)


def as_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))


WRITERS = {
    "parquet": write_parquet,
    "arrow": write_arrow,
    "arrows": lambda path, rows: write_arrow(path, rows, new=pa.ipc.new_stream),
    "feather": lambda path, rows: write_arrow(path, rows, compression="lz4"),
    "ipc": lambda path, rows: write_arrow(path, rows, new=pa.ipc.new_stream, compression="zstd"),
    "jsonl": lambda path, rows: path.write_bytes(as_lines(rows)),
    "json.gz": lambda path, rows: path.write_bytes(gzip.compress(as_lines(rows))),
    "jsonl.zst": lambda path, rows: path.write_bytes(pa.compress(as_lines(rows), "zstd", asbytes=True)),
}


def assert_same(ours, theirs):
    """Equal in structure, type and value."""
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert list(ours) == list(theirs)
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(ours, list | tuple):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other)
    elif isinstance(ours, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
    else:
        assert ours == theirs


def documents_in(row):
    """The pieces of a packed row, without its padding."""
    tokens, positions = row["input_ids"].tolist(), row["position_ids"].tolist()
    starts = [place for place, position in enumerate(positions) if position == 0]
    pieces = [tokens[start:end] for start, end in zip(starts, [*starts[1:], len(tokens)], strict=True)]
    return [piece for piece in pieces if any(piece)]
