"""Lightning, Accelerate and the Hugging Face Trainer, in this process and in a real job of two ranks."""

import math
import os
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from rank_helpers import gathered, in_step, pick, run_checks

import stoker

for package in ("lightning", "accelerate", "transformers", "datasets"):
    pytest.importorskip(package)

from frameworks import with_accelerate, with_lightning  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:.*resumes by replay")


@pytest.fixture(scope="module", params=[1, 2], ids="{} ranks".format)
def seen(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainers")
    stoker.datasets.write_shards(range(24), folder / "shards", fields=["cls"], max_samples=8, progress=False)
    if request.param > 1:
        return run_checks(request.param, Path(__file__).with_name("job.py"), folder)
    with mock.patch.dict(os.environ):  # Both frameworks leave variables behind.
        checks = [*with_lightning.CHECKS, *with_accelerate.CHECKS]
        return {check.__name__: [check(folder)] for check in checks}


def assert_two_whole_epochs(ranks):
    first, second = (
        gathered([[batch[0] for at, batch in rank if at == epoch] for rank in ranks]) for epoch in range(2)
    )
    assert first != second
    assert sorted(first) == sorted(second) == list(range(with_lightning.SIZE))


@pytest.mark.parametrize("in_hook", [False, True])
@pytest.mark.parametrize("distributed", [False, True])
def test_lightning_keeps_our_engine_and_options_and_shards_once(seen, distributed, in_hook):
    ranks = pick(seen["options_kept"], (distributed, in_hook))
    for rank in ranks:
        assert rank["types"] == {stoker.DataLoader}
        assert rank["options"] == with_lightning.OPTIONS | {"batch_size": 4}
    assert_two_whole_epochs(pick(ranks, "trained"))
    validated = sorted(n for rank in ranks for n in rank["validated"])
    padding = [0] if len(ranks) > 1 and not distributed else []  # Lightning's own sampler adds it.
    assert validated == sorted(2 * [*padding, 0, 1, 3, 4, 5, 6])


@pytest.mark.parametrize("loader", with_lightning.RESUMED)
def test_lightning_resumes_with_the_batches_of_an_undisturbed_run(seen, loader):
    for pairs in pick(seen["resumed"], loader):
        for resumed, expected in pairs:
            assert resumed == expected != []


def test_lightning_reads_a_stream_of_unknown_length(seen):
    assert_two_whole_epochs(seen["unsized_stream"])


def test_lightning_predicts_each_sample_once(seen):
    for ranks in zip(*seen["predicted"], strict=True):
        assert sorted(gathered(ranks)) == list(range(7))


def test_prepare_shards_our_engine_anew_each_epoch(seen):
    first, second, errors = zip(*seen["sharded"], strict=True)
    assert in_step(first)
    assert set(gathered(first)) == set(gathered(second)) == set(range(with_accelerate.SIZE)) - {3}
    assert len(gathered(first)) <= with_accelerate.SIZE
    assert first != second
    assert {index for each in errors for index in each} == {3}


def test_a_prepared_order_follows_set_seed(seen):
    one, same, other = map(gathered, zip(*seen["follows_set_seed"], strict=True))
    assert one == same != other
    assert set(one) == set(range(with_accelerate.SIZE))


def test_gather_for_metrics_gives_the_dataset_in_order_without_padding(seen):
    for results in seen["metrics"]:
        assert results == {size: list(range(size)) for size in results}


@pytest.mark.parametrize("loader", ["indexed", "stream"])
def test_accumulated_gradients_are_applied_at_the_end_of_each_epoch(seen, loader):
    steps = 8 // len(seen["accumulated"])
    for syncs in pick(seen["accumulated"], loader):
        assert syncs == 2 * [step % 3 == 0 or step == steps for step in range(1, steps + 1)]


@pytest.mark.parametrize("loader", ["indexed", "stream"])
def test_load_state_continues_where_save_state_was_called(seen, loader):
    for pairs in pick(seen["saved"], loader):
        for resumed, expected in pairs:
            assert resumed == expected != []


def test_the_epoch_after_skipped_batches_is_whole(seen):
    for expected, after_ours, after_accelerates in seen["skipped"]:
        assert expected == after_ours == after_accelerates


def test_a_hugging_face_stream_is_split_over_ranks_once(seen):
    unsplit, split, next_epoch = map(gathered, zip(*seen["streamed"], strict=True))
    assert sorted(unsplit) == sorted(split) == sorted(next_epoch) == list(range(24))
    assert unsplit != next_epoch


def test_the_hugging_face_trainer_trains_resumes_and_predicts(seen):
    ranks = seen["hugging_face_trainer"]
    for rank in ranks:
        torch.testing.assert_close(*rank["weights"], rtol=0, atol=0)
        assert rank["steps"] == 3 * math.ceil(100 / 8 / len(ranks))
        assert rank["labels"][0] == rank["labels"][1]
        assert 0 < rank["loss"] < math.inf


def test_prepare_refuses_what_it_would_get_wrong():
    prepare, loader = stoker.interop.accelerate.prepare, stoker.DataLoader(range(4))
    with pytest.raises(TypeError, match=r"accelerator\.prepare"):
        prepare(None, torch.utils.data.DataLoader(range(4)))
    with pytest.raises(ValueError, match="split_batches"):
        prepare(SimpleNamespace(split_batches=True), loader)
    mesh = SimpleNamespace(mesh_dim_names=("dp_shard", "tp"))
    with pytest.raises(ValueError, match=r"\['tp'\].*process_group"):
        prepare(SimpleNamespace(split_batches=False, torch_device_mesh=mesh), loader)
