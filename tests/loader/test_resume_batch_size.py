import itertools
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rank_helpers import gathered, lists

from stoker import DataLoader, IterableDataset
from stoker.samplers import BucketBatchSampler, WeightedRandomSampler


class Backwards:
    def __iter__(self):
        return reversed(range(150))


SAMPLERS = [
    lambda: {"shuffle": True},
    lambda: {"shuffle": True, "seed": 3},
    dict,
    lambda: {"sampler": WeightedRandomSampler([1.0] * 150, 150)},
    lambda: {"sampler": Backwards()},
]


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 4)), max_size=4), st.sampled_from(SAMPLERS))
def test_an_epoch_goes_on_with_any_batch_sizes(legs, options):
    torch.manual_seed(0)
    (expected,) = lists(DataLoader(range(150), 150, **options()))
    torch.manual_seed(0)
    seen, state = [], None
    for batch_size, steps in [*legs, (7, None)]:
        loader = DataLoader(range(150), batch_size, **options())
        if state:
            loader.load_state_dict(state)
        batches = lists(itertools.islice(loader, steps))
        assert {len(batch) for batch in batches[:-1]} <= {batch_size}
        seen, state = [*seen, *itertools.chain(*batches)], loader.state_dict()
    assert seen == expected


def test_half_the_ranks_take_twice_the_batch():
    def run(world, state=None, steps=None):
        ranks = []
        for rank in range(world):
            with mock.patch("stoker.base.ranks.rank_and_world_size", return_value=(rank, world)):
                loader = DataLoader(range(100), 16 // world, shuffle=True, distributed=True, drop_last=True)
                if state:
                    loader.load_state_dict(state)
                ranks.append(lists(itertools.islice(loader, steps)))
                saved = loader.state_dict()
        return gathered(ranks), saved

    before, state = run(4, steps=2)
    assert before + run(2, state)[0] == run(4)[0]


class Numbers(IterableDataset):
    def __iter__(self):
        return iter(range(9))


def test_positions_that_count_batches_keep_their_batch_size():
    class Sized(BucketBatchSampler):
        def __init__(self, batch_size):
            super().__init__([1] * 9, batch_size)
            self.batch_size = batch_size

    early = DataLoader(range(9), 2)
    next(iter(early))
    came_early = early.state_dict()
    came_early["progress"]["ahead"] = [4]
    for state, loader in [
        (DataLoader(Numbers(), 2).state_dict(), DataLoader(Numbers(), 3)),
        (
            DataLoader(range(9), batch_sampler=Sized(2)).state_dict(),
            DataLoader(range(9), batch_sampler=Sized(3)),
        ),
        (came_early, DataLoader(range(9), 3)),
    ]:
        with pytest.raises(ValueError, match="batch_size is 3 here and 2"):
            loader.load_state_dict(state)
