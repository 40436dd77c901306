"""Equal step counts for ranks that read streams, whose lengths nobody knows in advance.

Before each step the ranks tell each other whether they have a batch. Those that have run dry are given the
next batches of those that have not, so no sample comes twice and no rank waits for one that has left.
They also tell how far they have read, so that any rank's checkpoint serves all.
"""

import hashlib
import warnings
from collections.abc import Callable
from typing import Any

import torch

from stoker.collate.default import default_collate
from stoker.collate.fields import is_container, items, map_leaves, rebuild
from stoker.engine.cursor import StreamCursor
from stoker.engine.ranks import Ranks
from stoker.engine.task import Job, Result


class Lockstep:
    def __init__(self, job: Job, ranks: Ranks, pull: Callable[[], Result | None]) -> None:
        self._job, self._ranks, self._pull = job, ranks, pull
        self._compared = False

    def __call__(self, cursor: StreamCursor) -> Result | None:
        rank, size = self._ranks.rank, self._ranks.size
        mine: list[Result] = []
        asked, dry = list(range(size)), False
        while asked:
            if rank in asked:
                result = self._pull()
                dry = result is None
                # Only the batch may travel to another rank: the errors beside it need not pickle.
                mine += [Result(result.run, result.number, result.batch, result.size)] if result else []
            counts, dried, news = zip(*self._ranks.gather((len(mine), dry, cursor.news())), strict=True)
            for other, reading in enumerate(news):
                cursor.hear(other, reading)
            asked = [other for other in range(size) if not dried[other]][: size - sum(counts)]
        if all(count == 1 for count in counts):
            self._compare(mine[0])
            return mine[0]
        if sum(counts) < size:
            return self._share_the_rest([each for results in self._ranks.gather(mine) for each in results])
        surplus = [each for results in self._ranks.gather(mine[1:]) for each in results]
        return mine[0] if mine else surplus[counts[:rank].count(0)]

    def _share_the_rest(self, results: list[Result]) -> Result | None:
        """There are fewer batches left than ranks: halve the largest until they go round."""
        job, size = self._job, self._ranks.size
        if not results or job.drop_last:
            return None
        left = sum(result.size for result in results)
        if left < size or job.collate_fn is not default_collate:
            message = (
                f"The last {left} samples of the epoch cannot be shared among {size} ranks and are left out."
            )
            warnings.warn(f"{message} distributed='exact' delivers every sample.", stacklevel=2)
            return None
        while len(results) < size:
            whole = results.pop(max(range(len(results)), key=lambda place: results[place].size))
            for rows in (range(whole.size // 2), range(whole.size // 2, whole.size)):
                results.append(Result(whole.run, whole.number, _cut(whole.batch, rows), len(rows)))
        return results[self._ranks.rank]

    def _compare(self, result: Result) -> None:
        if self._compared:
            return
        self._compared = True
        digest = hashlib.blake2b(repr(map_leaves(_summary, result.batch)).encode()).digest()
        if len(set(self._ranks.gather(digest))) == 1:
            warnings.warn(
                "Every rank has the same first batch. A stream must split itself among the ranks: "
                "wrap what its __iter__ loops over in stoker.shard(...).",
                stacklevel=2,
            )


def _summary(leaf: Any) -> Any:
    return (
        leaf.flatten()[:: max(leaf.numel() // 1024, 1)].tolist() if isinstance(leaf, torch.Tensor) else leaf
    )


def _cut(batch: Any, rows: range) -> Any:
    """Some rows of what `default_collate` has made: tensors and sequences of strings, in containers."""
    fields = items(batch) if is_container(batch) else {}
    if isinstance(batch, torch.Tensor) or any(isinstance(value, str | bytes) for value in fields.values()):
        return batch[rows.start : rows.stop]
    return rebuild(batch, {key: _cut(value, rows) for key, value in fields.items()})
