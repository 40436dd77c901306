import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from stoker.samplers import BucketBatchSampler


@given(st.lists(st.floats(0, 30), max_size=80), st.floats(30, 200), st.sampled_from([0, 0.05, 0.5]))
def test_batches_of_seconds_keep_to_the_limit_and_hold_each_sample_once(seconds, limit, slack):
    sampler = BucketBatchSampler(seconds, limit, slack=slack, generator=torch.Generator().manual_seed(0))
    batches = list(sampler)
    assert len(batches) == len(sampler)
    assert sorted(index for batch in batches for index in batch) == list(range(len(seconds)))
    assert all(len(batch) * max(seconds[index] for index in batch) <= limit + 1e-9 for batch in batches)


def test_fractions_are_not_rounded_up_to_whole_seconds():
    assert [len(batch) for batch in BucketBatchSampler([0.1] * 30, 1, shuffle=False)] == [10, 10, 10]
    assert [len(batch) for batch in BucketBatchSampler([1.5] * 10, 7.5, shuffle=False)] == [5, 5]


def test_multiple_of_may_be_a_fraction():
    assert [len(b) for b in BucketBatchSampler([0.26, 0.3] * 3, 0.9, multiple_of=0.1, shuffle=False)] == [
        3,
        3,
    ]


def test_clips_of_like_length_share_batches():
    seconds = np.random.default_rng(0).uniform(0.5, 20, 5000).astype(np.float32)
    batches = list(BucketBatchSampler(torch.from_numpy(seconds), 200.0))
    assert seconds.sum() / sum(len(batch) * seconds[batch].max() for batch in batches) > 0.95
    assert seconds.sum() / (200 * len(batches)) > 0.9
