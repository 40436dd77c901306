import itertools
import os
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
import torch.utils.data
from hypothesis import given, settings
from hypothesis import strategies as st
from shard_helpers import labels, numbered, pack, placed, through_a_file

from stoker import shard
from stoker.datasets import TarShards
from stoker.datasets.shards.storage import Storage


@pytest.fixture(scope="module")
def even(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("even"), [24] * 7)


@given(
    st.integers(1, 7), st.integers(1, 4), st.integers(1, 3), st.sampled_from([0, 5]), st.none() | st.just(3)
)
def test_readers_get_equal_shares_of_every_sample_once(even, count, ranks, workers, shuffle, seed):
    shares = []
    for rank, worker in itertools.product(range(ranks), range(workers)):
        torch.manual_seed(rank)
        with placed(rank, ranks, worker, workers, epoch=2, seed=seed):
            shares.append(labels(TarShards(even[:count], shuffle)))
    assert sorted(itertools.chain(*shares)) == list(range(24 * count))
    if 24 % (ranks * workers) == 0:
        assert len(set(map(len, shares))) == 1


def test_the_order_follows_from_seed_and_epoch_alone(even):
    def order(seed, epoch, shuffle=30):
        with placed(seed=seed, epoch=epoch):
            return labels(TarShards(even, shuffle))

    before = torch.get_rng_state()
    assert order(1, 0, shuffle=0) == list(range(168))
    assert order(1, 0) == order(1, 0)
    assert len({tuple(order(seed, epoch)) for seed in (0, 1) for epoch in (0, 1)}) == 4
    assert len({order(1, epoch, shuffle=1)[0] for epoch in range(12)}) > 3
    assert (np.diff(order(1, 0)) == 1).mean() < 0.15
    assert torch.equal(torch.get_rng_state(), before)


def test_a_buffer_that_holds_everything_shuffles_evenly(tmp_path):
    shards, counts = TarShards(numbered(tmp_path, [3]), 10), {}
    for epoch in range(600):
        with placed(epoch=epoch):
            order = tuple(labels(shards))
        counts[order] = counts.get(order, 0) + 1
    assert len(counts) == 6
    assert all(65 < count < 135 for count in counts.values())


@pytest.mark.parametrize("workers", [0, 2])
def test_torchs_loader_gets_each_sample_once_in_a_new_order_each_epoch(even, workers):
    loader = torch.utils.data.DataLoader(TarShards(even[:3], 9), None, num_workers=workers)
    torch.manual_seed(0)
    first, second = labels(loader), labels(loader)
    torch.manual_seed(0)
    assert labels(loader) == first != second
    assert sorted(first) == sorted(second) == list(range(72))


def test_a_copy_sent_to_a_spawned_worker_remembers_its_rank(even, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("stoker.datasets.shards.dataset.rank_and_world_size", lambda: (1, 2))
        sent = pickle.loads(pickle.dumps(TarShards(even[:2])))
    assert labels(torch.utils.data.DataLoader(sent, None, num_workers=1)) == list(range(24, 48))


@settings(max_examples=25)
@given(
    st.lists(st.integers(0, 5), min_size=1, max_size=4),
    st.sampled_from([0, 1, 4, 50]),
    st.sampled_from([".tar", ".tar.gz"]),
    st.integers(1, 3),
    st.none() | st.just(1),
)
def test_a_stream_resumes_exactly_from_every_step(tmp_path_factory, sizes, shuffle, suffix, workers, seed):
    urls = numbered(tmp_path_factory.mktemp("resume"), sizes, suffix)
    with placed(worker=workers - 1, num_workers=workers, seed=seed):
        shards = TarShards(urls, shuffle)
        stream = iter(shards)
        states, order = [shards.state_dict()], []
        for sample in stream:
            order.append(sample["cls"])
            states.append(shards.state_dict())
        for step, state in enumerate(states):
            resumed = TarShards(urls, shuffle)
            resumed.load_state_dict(through_a_file(state))
            assert resumed.state_dict() == state
            rest = [(sample["cls"], resumed.state_dict()) for sample in resumed]
            assert rest == list(zip(order[step:], states[step + 1 :], strict=True))
        assert len(list(resumed)) == len(order) or shuffle


@pytest.mark.parametrize("shuffle", [0, 4])
def test_resuming_opens_no_finished_shard(tmp_path, monkeypatch, shuffle):
    urls = numbered(tmp_path, [6] * 4)
    opened, really_open = [], Storage.open
    monkeypatch.setattr(
        Storage, "open", lambda *args, **more: opened.append(args[1]) or really_open(*args, **more)
    )
    shards = TarShards(urls, shuffle)
    for state in [shards.state_dict() for _ in shards]:
        opened.clear()
        shards.load_state_dict(state)
        assert {urls[label // 6] for label in labels(shards)} == set(opened)


def test_a_checkpoint_of_another_stream_is_refused(even):
    shards = TarShards(even, 5)
    next(iter(shards))
    state = shards.state_dict()
    for other, message in [
        (TarShards(even[1:], 5), "number of shards is 7, and here it is 6"),
        (TarShards(even[::-1], 5), "names"),
        (TarShards(even, 6), "shuffle is 5"),
    ]:
        with pytest.raises(ValueError, match=message):
            other.load_state_dict(state)
    with pytest.raises(ValueError, match="version is 2"):
        shards.load_state_dict(state | {"version": 2})
    shards.load_state_dict(state)
    with placed(num_workers=2), pytest.raises(ValueError, match="number of readers is 1"):
        iter(shards)


def test_a_shard_rewritten_since_the_checkpoint_is_reported(tmp_path):
    shards = TarShards(numbered(tmp_path, [9]), 20)
    next(iter(shards))
    shards.load_state_dict(shards.state_dict())
    pack(shards.urls[0], [(f"{n}.bin", bytes([1]) * 3000) for n in range(9)])
    with pytest.raises(OSError, match=r"s-00\.tar.*shuffle buffer"):
        list(shards)


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_memory_is_bounded_by_the_buffer(tmp_path, suffix):
    url = pack(tmp_path / f"a{suffix}", ((f"{n}.bin", b"x" * 50_000) for n in range(400)))
    shards = TarShards(url, 10)
    tracemalloc.start()
    try:
        assert max(len(pickle.dumps(shards.state_dict())) for _ in shards) < 600
        assert tracemalloc.get_traced_memory()[1] < 1_500_000
    finally:
        tracemalloc.stop()


@pytest.mark.posix
def test_an_abandoned_stream_closes_its_shard(even):
    before = len(os.listdir("/dev/fd"))
    shards = TarShards(even, 3)
    stream = iter(shards)
    next(stream)
    assert len(os.listdir("/dev/fd")) == before + 1
    del stream
    assert len(os.listdir("/dev/fd")) == before


def test_shard_splits_any_iterable_over_ranks_and_workers():
    shares = []
    for worker, rank in itertools.product(range(2), range(3)):
        with placed(rank, 3, worker, 2):
            shares.append(list(shard(iter(range(8)))))
    assert shares == [[0, 6], [1, 7], [2], [3], [4], [5]]
    assert list(shard("abc")) == ["a", "b", "c"]
