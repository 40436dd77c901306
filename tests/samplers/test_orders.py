import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stoker.samplers import BlockShuffleSampler, BucketBatchSampler, ClassBalancedSampler


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@given(
    st.lists(st.integers(0, 300), max_size=200),
    st.integers(304, 1500),
    st.none() | st.integers(1, 9),
    st.sampled_from([1, 8]),
    st.sampled_from([0, 0.05, 1, 1000]),
    st.booleans(),
)
def test_buckets_keep_to_the_budget_and_to_their_length(lengths, budget, most, multiple, slack, shuffle):
    sampler = BucketBatchSampler(
        lengths, budget, max_batch_size=most, multiple_of=multiple, slack=slack, shuffle=shuffle
    )
    batches = list(sampler)
    assert len(batches) == len(sampler)
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for batch in batches:
        longest = -(-max(lengths[index] for index in batch) // multiple) * multiple
        assert 0 < len(batch) <= (most or budget)
        assert len(batch) * longest <= budget


def test_buckets_regroup_samples_every_epoch_even_when_all_lengths_differ():
    sampler = BucketBatchSampler(range(1000, 2000), 16_000, generator=seeded())
    first, second = ({frozenset(batch) for batch in sampler} for _ in range(2))
    assert len(first & second) < len(first) / 20


def test_unshuffled_buckets_start_with_the_longest():
    assert list(BucketBatchSampler([1, 6, 3, 1, 3], 6, shuffle=False)) == [[1], [2, 4], [0, 3]]


def test_buckets_save_most_of_the_padding_of_real_messages(data):
    lines = (data / "text" / "sms_spam.tsv").read_text(encoding="utf-8").splitlines()
    lengths = np.array([len(line.split("\t", 1)[1].split()) for line in lines])

    def padding(batches):
        return 1 - lengths.sum() / sum(len(batch) * lengths[batch].max() for batch in batches)

    bucketed = list(BucketBatchSampler(lengths, 512, generator=seeded()))
    shuffled = torch.randperm(len(lengths), generator=seeded()).split(32)
    plain = padding([batch.numpy() for batch in shuffled])
    print(f"{plain:.1%} in {len(shuffled)} batches, then {padding(bucketed):.1%} in {len(bucketed)}")
    assert plain > 0.65
    assert padding(bucketed) < 0.04


@given(st.lists(st.integers(-3, 5), min_size=1, max_size=80), st.none() | st.integers(1, 300))
def test_classes_and_the_samples_within_them_get_equal_turns(labels, count):
    sampler = ClassBalancedSampler(labels, count)
    drawn = Counter(sampler)
    assert drawn.total() == len(sampler) == (count or len(labels))
    turns = [[drawn[i] for i, label in enumerate(labels) if label == each] for each in set(labels)]
    assert max(map(sum, turns)) - min(map(sum, turns)) <= 1
    assert all(max(each) - min(each) <= 1 for each in turns)


def test_a_large_class_shows_other_samples_each_epoch():
    sampler = ClassBalancedSampler(["cat"] * 95 + ["dog"] * 5, generator=seeded())
    assert {index for _ in range(20) for index in sampler} == set(range(100))


@pytest.mark.parametrize(("balance", "rare"), [(0, 100), (0.5, 250), (1, 500)])
def test_balance_moves_from_natural_to_equal_shares(balance, rare):
    labels = torch.tensor([0] * 900 + [1] * 100)
    assert labels[list(ClassBalancedSampler(labels, balance=balance))].sum() == rare


@given(st.integers(0, 500), st.integers(1, 40), st.integers(1, 6))
def test_a_block_shuffle_has_every_sample_and_few_blocks_open_at_a_time(count, size, window):
    order = list(BlockShuffleSampler(range(count), size, window))
    assert sorted(order) == list(range(count))
    unread = {}
    for index in order:
        block = index // size
        unread[block] = unread.get(block, min(size, count - block * size)) - 1
        assert len(unread) <= window
        if not unread[block]:
            del unread[block]


def test_a_block_shuffle_mixes_both_the_blocks_and_their_samples():
    order = np.array(list(BlockShuffleSampler(range(200_000), 100, 4, generator=seeded())))
    assert len(set(order.tolist())) == 200_000
    assert abs(np.corrcoef(order, np.arange(len(order)))[0, 1]) < 0.1
    assert (np.diff(order) == 1).mean() < 0.02


SAMPLERS = [
    lambda n: BucketBatchSampler(np.arange(n) % 97, 400),
    lambda n: ClassBalancedSampler(np.arange(n) % 7 // 3),
    lambda n: BlockShuffleSampler(range(n), 16),
]


@pytest.mark.parametrize("make", SAMPLERS)
def test_an_epoch_is_a_function_of_the_generator(make):
    def epoch(sampler, seed):
        return np.concatenate(list(sampler.draw(seeded(seed)))).tolist()

    sampler = make(500)
    before = torch.get_rng_state()
    assert epoch(sampler, 1) == epoch(sampler, 1) == epoch(pickle.loads(pickle.dumps(sampler)), 1)
    assert epoch(sampler, 1) != epoch(sampler, 2)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: BucketBatchSampler([3, 99], 50), "Sample 1 takes 99 tokens"),
        (lambda: BucketBatchSampler([3, -1], 50), "Sample 1 has the negative"),
        (lambda: BucketBatchSampler(["a b", "c"], 50), "one number for each sample"),
        (lambda: BucketBatchSampler([3.0, float("nan")], 50), "Sample 1 has the length nan"),
        (lambda: BucketBatchSampler([1.0, 7.75], 7.5), "Sample 1 takes 7.75"),
        (lambda: BucketBatchSampler([3], 0), "max_tokens"),
        (lambda: BucketBatchSampler([3], 9, slack=-1), "slack"),
        (lambda: ClassBalancedSampler([]), "one class for each sample"),
        (lambda: ClassBalancedSampler([[0, 1], [1, 0]]), "one class for each sample"),
        (lambda: ClassBalancedSampler([1.0, float("nan")]), "sample 1 is nan"),
        (lambda: ClassBalancedSampler(["a", None]), "sample 1 is None"),
        (lambda: ClassBalancedSampler([0], balance=2), "balance"),
        (lambda: BlockShuffleSampler(range(3), 2.5), "block_size"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_dataset_in_place_of_its_labels_is_refused_unread():
    with pytest.raises(TypeError, match=r"dataset\.targets"):
        ClassBalancedSampler(torch.utils.data.TensorDataset(torch.zeros(4, 2), torch.arange(4)))
