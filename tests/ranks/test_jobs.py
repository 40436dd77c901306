"""Loaders in real jobs of two and of three ranks. job.py holds what the ranks do."""

import pytest
import torch
from rank_helpers import gathered, in_step, lists, pick, run_checks
from ranks import job
from ranks.job import SAMPLERS, SIZE

from stoker import DataLoader
from stoker.datasets import write_shards

EVERY = list(range(SIZE))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    write_shards(EVERY, folder / "shards", fields=["cls"], max_samples=12, progress=False)
    (folder / "cut.tar").write_bytes(b"")
    return folder


@pytest.fixture(scope="module")
def jobs(folder):
    return {ranks: run_checks(ranks, job.__file__, folder) for ranks in (2, 3)}


@pytest.fixture(params=[2, 3], ids="{} ranks".format)
def seen(jobs, request):
    return jobs[request.param]


def assert_once_but_for_padding(samples, ranks, batch_size):
    assert sorted(samples[:SIZE]) == EVERY
    assert len(samples) - SIZE <= (ranks - 1) * batch_size


def padding_unit(sampler):
    return 6 if "batch_sampler" in SAMPLERS[sampler]() else 1


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_any_sampler_is_dealt_in_equal_steps_and_anew_each_epoch(seen, sampler):
    first, second = (pick(pick(seen["samplers"], sampler), epoch) for epoch in ("even", "next"))
    for epoch in (first, second):
        assert in_step(epoch)
        assert_once_but_for_padding(gathered(epoch), len(epoch), padding_unit(sampler))
    assert gathered(first) != gathered(second)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_exact_gives_each_sample_once_and_lengths_are_true(seen, sampler):
    ranks = pick(seen["samplers"], sampler)
    assert sorted(gathered(pick(ranks, "exact"))) == EVERY
    for rank in ranks:
        assert rank["lengths"] in (None, (len(rank["even"]), len(rank["exact"])))


def test_skipped_samples_cost_no_rank_a_step(seen):
    assert in_step(seen["skips"])
    assert set(gathered(seen["skips"])) == set(EVERY) - {0, 1, 7, 22}


def test_fewer_samples_than_ranks(seen):
    even, exact = zip(*seen["fewer_samples_than_ranks"], strict=True)
    assert gathered(even) == [0] * len(even)
    assert gathered(exact) == [0]


def test_a_sampler_too_long_to_agree_on_is_refused_on_every_rank(seen):
    assert all("gives each rank another order" in message for message in seen["endless_disagreement"])


def test_a_distributed_sampler_is_not_sharded_twice(seen):
    for name in seen["sharded_already"][0]:
        assert sorted(gathered(pick(seen["sharded_already"], name))) == list(range(18)), name


def test_such_a_sampler_resumes_its_own_share_from_the_first_ranks_checkpoint(seen):
    for resumed, expected in seen["own_share_resumed"]:
        assert resumed == expected != []


def test_a_bare_distributed_sampler_warns_when_it_repeats(seen):
    assert all(repeats and "set_epoch" in message for repeats, message in seen["bare_sampler"])


def test_ranks_that_are_seeded_alike_augment_differently(seen):
    for draws in zip(*seen["draws"], strict=True):
        assert len(set(draws)) == len(draws)


def test_a_process_group_shards_over_its_members_only(jobs):
    outsider, *members = jobs[3]["group"]
    assert "not a member" in outsider
    for kind in ("indexed", "stream"):
        assert sorted(gathered(pick(members, kind))) == list(range(12))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_checkpoint_of_two_ranks_continues_on_three_and_on_one(jobs, folder, sampler):
    before, on_three = (pick(jobs[ranks]["elastic"], sampler) for ranks in (2, 3))
    assert in_step(on_three)
    assert_once_but_for_padding(gathered(before) + gathered(on_three), 3, padding_unit(sampler))
    for distributed in (True, False):
        alone = DataLoader(range(SIZE), distributed=distributed, **SAMPLERS[sampler]())
        alone.load_state_dict(torch.load(folder / f"{sampler}.pt"))
        assert sorted(gathered(before) + gathered([lists(alone)])) == EVERY


def test_a_rank_with_nothing_left_of_a_resumed_epoch_does_not_start_the_next(seen):
    for resumed, expected in seen["exact_resumed_at_the_tail"]:
        assert resumed == expected


def test_uneven_streams_keep_in_step_and_lose_nothing_silently(seen):
    for sizes in seen["uneven_streams"][0]:
        ranks, messages = zip(*pick(seen["uneven_streams"], sizes), strict=True)
        samples = gathered(ranks)
        every = {100 * rank + n for rank, size in enumerate(sizes) for n in range(size)}
        lost = len(every) - len(samples)
        assert in_step(ranks)
        assert len(set(samples) & every) == len(samples)
        assert lost < len(sizes)
        assert all((f"The last {lost} samples" in message) == (lost > 0) for message in messages)


def test_a_stream_that_does_not_split_over_ranks_warns(seen):
    assert all("stoker.shard" in message for message in seen["unsplit_stream"])


def test_one_line_splits_a_stream_over_ranks_and_workers(seen):
    for name in seen["one_line"][0]:
        assert sorted(gathered(pick(seen["one_line"], name))) == EVERY, name


def test_two_shards_serve_more_readers_with_no_sample_twice(seen):
    shards = seen["shards"]
    for name in ("even", "next", "threads"):
        samples = gathered(pick(shards, name))
        assert in_step(pick(shards, name))
        assert len(set(samples)) == len(samples) > SIZE - len(shards)
    assert pick(shards, "even") == pick(shards, "threads") != pick(shards, "next")
    unasked, messages = zip(*pick(shards, "unasked"), strict=True)
    assert all("distributed=True" in message for message in messages)
    for ranks in (pick(shards, "exact"), pick(shards, "torch's"), unasked):
        assert sorted(gathered(ranks)) == EVERY


def test_shards_resume_on_every_rank_from_the_first_ranks_checkpoint(seen):
    for pairs in seen["shards_resumed"]:
        assert len(pairs) > 3
        assert all(resumed == expected for resumed, expected in pairs)


def test_shards_out_of_step_resume_from_each_ranks_own_checkpoint(seen):
    for rank, (message, resumed, expected) in enumerate(seen["shards_resumed_out_of_step"]):
        assert resumed == expected != []
        assert message is None if rank == 0 else f"nothing of rank {rank}" in message


def test_a_cut_shard_leaves_no_rank_hanging(seen, folder):
    ranks, files = zip(*seen["cut_shard"], strict=True)
    assert in_step(ranks)
    assert len(set(gathered(ranks))) > SIZE - len(ranks)
    assert [file for each in files for file in each] == [str(folder / "cut.tar")]
