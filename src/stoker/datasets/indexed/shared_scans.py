"""The ranks of a job divide the scanning of remote files, and pass the indexes on through the job's store.

It is no collective call, since one rank may make a dataset alone, or before the others. A rank scans whatever
nobody has claimed, and waits only for a scan that is seen to advance.
"""

import json
import time
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from stoker.base.context import get_worker_info
from stoker.base.ranks import rank_and_world_size
from stoker.compat.torch_groups import job_store
from stoker.datasets.indexed.formats import Advance, RecordFile, Write
from stoker.datasets.indexed.identity import digest
from stoker.datasets.indexed.index import VERSION, Index, Notes

_PATIENCE_SECONDS, _BEAT_SECONDS, _POLL_SECONDS = 60.0, 1.0, 0.05
# torch's store refuses a value of more than 8 MiB.
_ROWS_A_VALUE = 1 << 18


def share_scans(files: Sequence[RecordFile], advance: Advance) -> None:
    """Leaves an index for each remote file, unless the rank that claimed it has failed."""
    rank, size = rank_and_world_size()
    # A forked worker has a copy of its parent's connection to the store.
    if size == 1 or get_worker_info() is not None:
        return
    missing = [file for file in files if file.file.remote and not file.has_index()]
    if not missing or (store := job_store()) is None:
        return
    first, claimed_by_others = len(missing) * rank // size, []
    for file in missing[first:] + missing[:first]:
        key = f"index/{digest(VERSION, file.identity)}"
        if store.add(f"{key}/claims", 1) > 1:
            claimed_by_others.append((file, key))
            continue
        summary = None
        try:
            summary = _publish(store, key, file.open_index(_with_heartbeat(store, key, advance)))
        finally:
            store.set(key, json.dumps(summary))
    for file, key in claimed_by_others:
        if summary := _wait_for(store, key):
            file.store_index(partial(_receive, store, key, *summary))


def _with_heartbeat(store: Any, key: str, advance: Advance) -> Callable[[int], None]:
    last = time.monotonic()

    def beat(size: int) -> None:
        nonlocal last
        advance(size)
        if (now := time.monotonic()) - last > _BEAT_SECONDS:
            last = now
            store.add(f"{key}/beats", 1)

    return beat


def _publish(store: Any, key: str, index: Index) -> tuple[int, Notes]:
    """The store keeps it for the whole job. Differences of offsets compress to a few bytes a row."""
    starts = range(0, len(index.table), _ROWS_A_VALUE)
    for number, start in enumerate(starts):
        steps = np.diff(index.table[start : start + _ROWS_A_VALUE], axis=0, prepend=0)
        store.set(f"{key}/{number}", zlib.compress(steps.T.astype("<i8").tobytes(), 1))
    return len(starts), index.notes


def _wait_for(store: Any, key: str) -> Any:
    """The store's own wait would block every other thread that uses it."""
    beats, deadline = -1, 0.0
    while not store.check([key]):
        if beats != (beats := store.add(f"{key}/beats", 0)):
            deadline = time.monotonic() + _PATIENCE_SECONDS
        if time.monotonic() > deadline:
            return None
        time.sleep(_POLL_SECONDS)
    return json.loads(store.get(key))


def _receive(store: Any, key: str, count: int, notes: Notes, write: Write) -> Notes:
    for number in range(count):
        steps = np.frombuffer(zlib.decompress(store.get(f"{key}/{number}")), "<i8")
        write(steps.reshape(2, -1).T.cumsum(0))
    return notes
