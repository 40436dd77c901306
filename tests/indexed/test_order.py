"""The order of `shuffle=True` for datasets that bring their own."""

import itertools
import os
import pickle
import tracemalloc
from collections import Counter
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rank_helpers import gathered
from record_helpers import make_rows, pa, pq, write_parquet

from stoker import DataLoader, Subset, random_split
from stoker.datasets import MixedDataset, PackedDataset, RecordDataset, TokenDataset, TransformedDataset
from stoker.datasets.indexed.tables import Parquet
from stoker.samplers.orders import BlockOrder, Blocks, FullOrder, LocalOrder
from stoker.samplers.permutation import keys_for, permute

GROUPS, ROWS = 256, 25


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    file = tmp_path_factory.mktemp("order") / "a.parquet"
    pq.write_table(pa.table({"id": np.arange(GROUPS * ROWS)}), file, ROWS)
    return file


@pytest.fixture
def records(path):
    """With room for 32 row groups at a time."""
    size = pq.read_metadata(path).row_group(0).total_byte_size
    return RecordDataset(path, buffer_size=100 * size)


@pytest.fixture
def decoded(tmp_path, monkeypatch):
    """Counts the row groups that this process and its forks decode."""
    decode, log = Parquet.decode, os.open(tmp_path / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    monkeypatch.setattr(Parquet, "decode", lambda *given: os.write(log, b".") and decode(*given))
    yield lambda: os.fstat(log).st_size
    os.close(log)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def on_ranks(world, action):
    results = []
    for rank in range(world):
        with mock.patch("stoker.base.ranks.rank_and_world_size", return_value=(rank, world)):
            results.append(action())
    return results


@settings(max_examples=40)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=300), st.integers(1, 40), st.integers(0, 2**63))
def test_every_order_is_a_permutation_that_can_be_entered_anywhere(sizes, at_once, seed):
    bounds = np.cumsum([0, *sizes])
    size = int(bounds[-1])
    for order in (BlockOrder(Blocks(bounds, at_once)), LocalOrder(size, at_once), FullOrder(size + 4090)):
        whole = order.at(np.arange(order.size), seed, 0)
        assert np.array_equal(np.sort(whole), np.arange(order.size))
        assert np.array_equal(order.at(np.arange(order.size)[::-7], seed, 0), whole[::-7])


def test_the_computed_permutation_is_uniform():
    count = 24_000
    values = permute(np.tile(np.arange(4), count), 4, keys_for(0, np.arange(count).repeat(4)))
    counts = np.array(list(Counter(map(bytes, values.reshape(-1, 4))).values()))
    assert len(counts) == 24
    assert ((counts - 1000) ** 2 / 1000).sum() < 50  # Chi-squared: one chance in a thousand.
    large = FullOrder(10**9).at(np.arange(40_000), 1, 0)
    pairs = np.histogram2d(large[:-1], large[1:], 10, [[0, 10**9]] * 2)[0]
    assert ((pairs - 400) ** 2 / 400).sum() < 150


def test_the_orders_that_checkpoints_continue_by_never_change():
    blocks = BlockOrder(Blocks(np.arange(0, 1001, 10), 8))
    mixed = MixedDataset([range(100), range(100, 110)], [2, 1], 9)
    packed = PackedDataset([[n] * (n * 7 % 11 + 1) for n in range(1, 13)], 16)
    assert FullOrder(10**9).at(np.arange(3), 7, 0).tolist() == [436303466, 740010499, 502523278]
    assert blocks.at(np.arange(500, 506), 7, 0).tolist() == [990, 473, 853, 825, 421, 616]
    assert list(mixed) == [49, 100, 69, 23, 106, 50, 6, 108, 77]
    assert [row["input_ids"].unique().tolist() for row in packed] == [
        [1, 12],
        [0, 2, 5, 8, 11],
        [3, 10],
        [4, 9],
        [6, 7],
    ]


@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 3}, {"num_workers": 3, "executor": "processes", "fuse": False}],
    ids=["inline", "threads", "processes"],
)
def test_an_epoch_decodes_each_block_about_once_on_any_workers(records, decoded, options):
    batches = ids(DataLoader(records, 32, shuffle=True, seed=0, **options))
    assert GROUPS <= decoded() <= 1.15 * GROUPS
    assert sorted(itertools.chain(*batches)) == list(range(GROUPS * ROWS))
    assert batches == ids(DataLoader(records, 32, shuffle=True, seed=0))


def test_spawned_workers_share_the_decoded_blocks(tmp_path, decoded):
    write_parquet(tmp_path / "a.parquet", [{"id": n} for n in range(40)])
    dataset = RecordDataset(tmp_path)
    assert ids(DataLoader(dataset, 40, num_workers=1, multiprocessing_context="spawn")) == [list(range(40))]
    assert [row["id"] for row in dataset] == list(range(40))
    assert decoded() == 0


def test_a_worker_that_dies_while_it_decodes_blocks_nobody(records, tmp_path, monkeypatch):
    decode = Parquet.decode

    def die_once(file, block):
        if block == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return decode(file, block)

    monkeypatch.setattr(Parquet, "decode", die_once)
    with pytest.warns(RuntimeWarning, match="A new worker"):
        batches = ids(DataLoader(Subset(records, range(200)), 10, num_workers=2, executor="processes"))
    assert list(itertools.chain(*batches)) == list(range(200))


WRAPPERS = {
    "split": lambda records: random_split(records, [0.9, 0.1])[0],
    "joined": lambda records: Subset(records, range(3000)) + Subset(records, range(3000, 6400)),
    "transformed": lambda records: TransformedDataset(records, dict),
    "mixed": lambda records: MixedDataset([records, [{"id": -1}] * 10], [4, 1], 8000),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrappers_keep_to_the_blocks(records, decoded, wrapper):
    dataset = WRAPPERS[wrapper](records)
    seen = [n for batch in ids(DataLoader(dataset, 64, shuffle=True)) for n in batch if n >= 0]
    assert len(set(seen)) == len(seen) == (5760 if wrapper == "split" else 6400)
    assert decoded() <= 1.15 * GROUPS


@pytest.mark.parametrize("mixed", [False, True])
def test_packed_rows_keep_to_the_blocks(tmp_path, decoded, mixed):
    write_parquet(tmp_path / "a.parquet", make_rows(12_000, longest=3), block=200)
    records = RecordDataset(tmp_path, ["input_ids"], buffer_size=130_000)
    packed = PackedDataset(MixedDataset([records]) if mixed else records, 4)
    before = decoded()
    assert sum(len(batch["labels"]) for batch in DataLoader(packed, 64, shuffle=True)) == len(packed)
    assert 30 < decoded() - before <= 1.3 * 60


def test_a_batch_mixes_many_blocks_and_each_epoch_others(records):
    loader = DataLoader(records, 64, shuffle=True, seed=0)
    first, second = np.array(ids(loader)), np.array(ids(loader))
    assert np.mean([len(set(batch)) for batch in first // ROWS]) >= 32
    # In sorted data, a batch's mean varies by 3.6% under a full shuffle, and by 29% under none.
    assert first.mean(1).std() / len(records) < 0.07
    assert abs(np.corrcoef(first.ravel().argsort(), second.ravel().argsort())[0, 1]) < 0.2
    assert np.mean(np.abs(np.diff(first.ravel().argsort())) < 64) < 0.2


@pytest.mark.parametrize(
    ("world", "batch_size", "mixed"), [(2, 5, False), (4, 16, False), (3, 32, False), (4, 32, True)]
)
def test_ranks_take_the_same_steps_and_each_reads_about_its_share(records, world, batch_size, mixed):
    dataset = (
        MixedDataset([Subset(records, range(3200)), Subset(records, range(3200, 6400))]) if mixed else records
    )
    ranks = on_ranks(
        world, lambda: ids(DataLoader(dataset, batch_size, shuffle=True, seed=1, distributed="exact"))
    )
    alone = ids(DataLoader(dataset, world * batch_size, shuffle=True, seed=1))
    assert [sorted(itertools.chain(*step)) for step in zip(*ranks, strict=True)] == list(map(sorted, alone))
    for batches in ranks:
        assert len({n // ROWS for batch in batches for n in batch}) <= 1.35 * GROUPS / world


@settings(max_examples=12)
@given(
    st.lists(st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 6)), max_size=3),
    st.booleans(),
    st.sampled_from([0, None]),
)
def test_a_mixture_resumes_on_any_ranks_and_batch_size(path, legs, shuffle, seed):
    dataset = MixedDataset(
        [RecordDataset(path, buffer_size=9000), [{"id": -n} for n in range(1, 8)]], [3, 1], 500
    )

    def leg(state, batch_size, steps):
        loader = DataLoader(dataset, batch_size, shuffle, seed=seed, distributed="exact")
        loader.load_state_dict(state) if state else loader.set_epoch(2)
        return ids(itertools.islice(loader, steps)), pickle.loads(pickle.dumps(loader.state_dict()))

    (expected,), state, done = leg(None, 500, None)[0], None, 0
    for world, batch_size, steps in [*legs, (1, 200, None)]:
        ranks, states = zip(*on_ranks(world, lambda: leg(state, batch_size, steps)), strict=True)  # noqa: B023
        seen, state = gathered(ranks), states[0]
        assert sorted(seen) == sorted(expected[done : done + len(seen)])
        done += len(seen)
    assert (done, state["epoch"], state["progress"]) == (500, 3, None)


def test_a_checkpoint_of_another_order_is_refused(path, records):
    state = DataLoader(records, shuffle=True).state_dict()
    with pytest.raises(ValueError, match="256 blocks, 2 at a time' here and '256 blocks, 32 at a time"):
        DataLoader(RecordDataset(path, buffer_size=1), shuffle=True).load_state_dict(state)
    state = DataLoader(MixedDataset([range(5), range(5)], [1, 1])).state_dict()
    with pytest.raises(ValueError, match=r"0\.75 of 5"):
        DataLoader(MixedDataset([range(5), range(5)], [3, 1])).load_state_dict(state)


def test_torchs_loader_takes_the_order_as_a_sampler(records, decoded):
    batches = ids(torch.utils.data.DataLoader(records, 64, sampler=records.sampler()))
    assert sorted(itertools.chain(*batches)) == list(range(GROUPS * ROWS))
    assert decoded() <= 1.15 * GROUPS


def test_a_billion_samples_start_and_resume_in_little_memory(tmp_path):
    with open(tmp_path / "a.bin", "wb") as file:
        file.truncate(8 * 10**9)  # It is sparse, and takes no room.
    tracemalloc.start()
    try:
        tokens = TokenDataset(tmp_path, 4, "uint16")
        for dataset in (tokens, MixedDataset([tokens, tokens], [0.7, 0.3], 10**9)):
            loader = DataLoader(dataset, 8, shuffle=True)
            assert next(iter(loader)).shape == (8, 4)
            state = loader.state_dict()
            state["progress"]["position"] = 10**9 - 11
            del state["progress"]["order"]["rank"]  # Without it, the order's digest is not compared.
            loader.load_state_dict(state)
            assert [len(batch) for batch in loader] == [8, 3]
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
