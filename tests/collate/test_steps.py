import pickle
from dataclasses import dataclass

import pytest
import torch
import torchvision.transforms.v2
from torch.testing import assert_close

from stoker import DataLoader
from stoker.collate import Compose, DropOutliers, Lists, Pad, Standardize, default_collate
from stoker.samplers import BucketBatchSampler
from stoker.transforms import v2


@dataclass
class Row:
    name: str
    x: object
    words: object = None


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_steps_run_in_order_on_the_collated_batch():
    collate = Compose(Pad(), lambda batch: batch + 1, lambda batch: batch * 2)
    assert collate([[1], [2, 3]]).tolist() == [[4, 2], [6, 8]]


def test_a_step_that_returns_nothing_is_named():
    with pytest.raises(TypeError, match=r"print.*returned None"):
        Compose([Pad(), print])([[1]])


@pytest.mark.parametrize("shape", [(8, 5), (8, 3, 4, 4)])
def test_standardising_agrees_with_batch_normalisation(shape):
    values = torch.rand(shape) * 7 + 3
    features, labels = Compose(Standardize())([(row, 1) for row in values])
    assert_close(features, torch.nn.functional.batch_norm(values, None, None, training=True, eps=1e-8))
    assert labels.tolist() == [1] * 8


def test_integers_and_constants_are_standardised_too():
    batch = Standardize(("a", "b"))({"a": {"b": torch.tensor([[1, 5], [3, 5]])}})
    assert batch["a"]["b"].tolist() == [[-1, 0], [1, 0]]


@pytest.mark.parametrize("features", [(), (3,)])
def test_padding_is_left_out_of_the_statistics(features):
    rows = [torch.rand(length, *features) + 10 for length in (2, 6, 3)]
    data, _, mask = Compose(Pad(-7, masks=True), Standardize())(rows)
    joined = torch.cat(rows)
    assert_close(data[mask], (joined - joined.mean(0)) / joined.std(0, correction=0), atol=1e-4, rtol=0)
    assert (data[~mask] == -7).all()
    with pytest.raises(ValueError, match="masks=True"):
        Compose(Pad(lengths=True), Standardize())(rows)


def test_padded_images_are_standardised_by_channel():
    data, _, mask = Compose(Pad(masks=True), Standardize())([torch.rand(3, 3, 2), torch.rand(3, 2, 3)])
    assert_close(data.permute(0, 2, 3, 1)[mask].mean(0), torch.zeros(3))


@pytest.mark.parametrize("odd", [1000.0, -1000.0, float("nan"), float("inf")])
def test_an_outlier_leaves_every_field(odd):
    values = [1.0, 2.0, odd, 3.0, 2.5, 1.5]
    rows = [Row(str(n), torch.tensor([5.0, x]), ([1] * n, ["w"] * n)) for n, x in enumerate(values)]
    collate = pickle.loads(pickle.dumps(Compose(Pad(lengths={("words", 0): True}), DropOutliers("x"))))
    batch = collate(rows)
    assert batch.name == ["0", "1", "3", "4", "5"]
    assert batch.x[:, 1].tolist() == [1, 2, 3, 2.5, 1.5]
    assert batch.words[0].lengths.tolist() == [len(words) for words in batch.words[1]] == [0, 1, 3, 4, 5]


def test_an_image_is_judged_by_its_mean_beside_its_listed_target():
    samples = [(torch.rand(3, 8, 8) + 50 * (n == 1), {"boxes": torch.ones(n, 4)}) for n in range(9)]
    images, targets = Compose(Lists(1), DropOutliers(threshold=10))(samples)
    assert len(images) == 8
    assert [len(target["boxes"]) for target in targets] == [0, *range(2, 9)]


def test_a_spike_among_equal_values_is_dropped_but_a_batch_is_never_emptied():
    assert DropOutliers()(torch.tensor([0, 0, 0, 0, 0, 1000])).tolist() == [0] * 5
    assert len(DropOutliers()(torch.full((4,), torch.nan))) == 1


def test_a_batch_is_left_whole_where_fields_cannot_be_told_from_samples():
    batch = default_collate([(x, [1, 2, 3]) for x in (1.0, 1.1, 900.0)])
    assert DropOutliers()(batch) is batch


def test_a_field_that_is_missing_or_no_tensor_is_named():
    with pytest.raises(KeyError, match=r"no sample\['y'\], only \['x'\]"):
        Standardize("y")({"x": torch.ones(2)})
    with pytest.raises(TypeError, match=r"sample\['x'\] is a list"):
        DropOutliers("x")({"x": ["a"]})


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
@pytest.mark.parametrize("first", [(), (Pad(),)])
def test_mixing_keeps_pixels_and_labels_in_proportion(name, first):
    samples = [(torch.full((3, 8, 8), float(n)), n) for n in range(4)]
    images, labels = Compose(*first, getattr(v2, name)(num_classes=4))(samples)
    assert labels.shape == (4, 4)
    assert_close(images.mean((1, 2, 3)), labels @ torch.arange(4.0))


@pytest.mark.parametrize("library", [v2, torchvision.transforms.v2])
def test_a_choice_between_mixes_may_come_first(library):
    either = library.RandomChoice([library.MixUp(num_classes=4), library.CutMix(num_classes=4)])
    images, labels = Compose(either)([(torch.full((3, 8, 8), float(n)), n) for n in range(4)])
    assert_close(images.mean((1, 2, 3)), labels @ torch.arange(4.0))


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_bucketed_padded_batches_come_through_workers_and_resume(executor):
    rows = [Row(str(n), [n] * (n % 13 + 1)) for n in range(60)]

    def make(**options):
        sampler = BucketBatchSampler([len(row.x) for row in rows], 40)
        return DataLoader(rows, batch_sampler=sampler, collate_fn=Pad(-1, masks=True), seed=3, **options)

    def plain(batches):
        return [(batch.name, batch.x.data.tolist(), batch.x.mask.tolist()) for batch in batches]

    expected = plain(make())
    loader, resumed = make(num_workers=2, executor=executor), make()
    batches = iter(loader)
    head = plain([next(batches), next(batches)])
    resumed.load_state_dict(loader.state_dict())
    assert head + plain(batches) == head + plain(resumed) == expected
    assert len(expected) == len(loader)
