"""How an order is dealt to any number of ranks, which take turns in this process."""

import itertools
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st
from rank_helpers import gathered, in_step, lists

from stoker import DataLoader

worlds, sizes, batch_sizes = st.integers(1, 7), st.integers(0, 60), st.integers(1, 5)


def on_ranks(world, action):
    results = []
    for rank in range(world):
        with mock.patch("stoker.base.ranks.rank_and_world_size", return_value=(rank, world)):
            results.append(action())
    return results


@given(worlds, sizes, batch_sizes, st.sampled_from([True, "exact"]), st.booleans())
def test_a_gather_gives_the_samplers_order_and_then_the_padding(world, size, batch_size, mode, drop_last):
    def epoch():
        loader = DataLoader(range(size), batch_size, drop_last=drop_last, distributed=mode)
        batches = lists(loader)
        assert len(batches) == len(loader)
        return batches

    ranks = on_ranks(world, epoch)
    samples = gathered(ranks)
    if drop_last:
        assert all(len(batch) == batch_size for batches in ranks for batch in batches)
        assert samples == list(range(len(samples)))
        assert size - len(samples) < world * batch_size
    elif mode == "exact":
        assert samples == list(range(size))
    else:
        assert samples == [n % size for n in range(size + -size % world)]
    if mode is True:
        assert in_step(ranks)
        assert all(list(map(len, batches)) == list(map(len, ranks[0])) for batches in ranks)


@given(st.lists(st.tuples(worlds, st.integers(1, 3)), min_size=1, max_size=3), worlds, batch_sizes, sizes)
def test_an_epoch_goes_on_over_any_numbers_of_ranks(legs, last_world, batch_size, extra):
    size = 1 + extra + sum(world * steps * batch_size for world, steps in legs)

    def leg(state, steps):
        loader = DataLoader(range(size), batch_size, shuffle=True, distributed=True)
        if state:
            loader.load_state_dict(state)
        return lists(itertools.islice(loader, steps)), loader.state_dict()

    samples, state = [], None
    for world, steps in [*legs, (last_world, None)]:
        ranks, states = zip(*on_ranks(world, lambda: leg(state, steps)), strict=True)  # noqa: B023
        assert in_step(ranks)
        samples, state = samples + gathered(ranks), states[0]
    assert samples[:size] == gathered([leg(None, None)[0]])
    assert len(samples) < size + last_world
    assert (state["epoch"], state["progress"]) == (1, None)
