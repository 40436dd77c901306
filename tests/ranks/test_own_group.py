"""The gloo group over which loaders talk where the job's backend is another, as NCCL is."""

import datetime
import threading

import pytest
import torch
import torch.distributed as dist
from rank_helpers import forked_ranks

import stoker
from stoker.base.ranks import Ranks

pytestmark = pytest.mark.timeout(90)


class Numbers(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield from stoker.shard(range(8))


def load(group):
    return [
        batch.tolist() for batch in stoker.DataLoader(Numbers(), 2, distributed=True, process_group=group)
    ]


def test_the_users_groups_work_before_and_after_a_loader_on_some_ranks():
    def run():
        dist.new_group([0])
        some = dist.new_group([0, 2], backend="cpu:gloo")
        batches = load(some) if dist.get_rank() != 1 else []
        dist.all_reduce(total := torch.ones(1), group=dist.new_group(timeout=datetime.timedelta(seconds=30)))
        return batches, total.item()

    batches, totals = zip(*forked_ranks(3, run), strict=True)
    assert sorted(n for rank in batches for batch in rank for n in batch) == list(range(8))
    assert totals == (3, 3, 3)


def test_values_of_any_size_pass_and_the_groups_timeout_ends_a_wait_for_a_rank():
    def run():
        group = dist.new_group(backend="cpu:gloo", timeout=datetime.timedelta(seconds=3))
        ranks = Ranks.of(group)
        told = ranks.gather("x" * 1000 * ranks.rank), ranks.from_first(threading.Lock() if ranks.rank else 7)
        if ranks.rank == 0:
            with pytest.raises(RuntimeError, match="3000ms"):
                load(group)
        return told

    assert forked_ranks(2, run) == [(["", "x" * 1000], 7)] * 2
