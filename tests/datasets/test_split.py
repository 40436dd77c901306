import os
from collections import Counter, namedtuple

import numpy as np
import pytest
import torch
import torchvision
from dataset_helpers import write_photos
from hypothesis import given
from hypothesis import strategies as st

from stoker import transforms as T
from stoker.containers import ConcatDataset, Subset, TensorDataset, random_split
from stoker.datasets import ArrayDataset, ImageFolder, TransformedDataset, stratified_split
from stoker.fastpaths import find_fusion


@pytest.mark.filterwarnings("ignore:Part")
@given(st.lists(st.integers(1, 25), max_size=12), st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_every_class_keeps_its_share_and_every_sample_lands_once(class_sizes, weights):
    labels = [label for label, size in enumerate(class_sizes) for _ in range(size)]
    fractions = [weight / sum(weights) * (1 - 1e-12) for weight in weights]
    parts = stratified_split(labels, fractions, torch.Generator().manual_seed(0), labels=labels)
    assert [len(part) for part in parts] == [len(part) for part in random_split(labels, fractions)]
    assert sorted(index for part in parts for index in part.indices) == list(range(len(labels)))
    for part in parts:
        counts = Counter(part)
        assert all(abs(counts[c] - size * len(part) / len(labels)) <= 1 for c, size in enumerate(class_sizes))


def test_the_split_follows_the_generator():
    def split(seed):
        dataset = TensorDataset(torch.arange(40), torch.arange(40) % 2)
        return stratified_split(dataset, [30, 10], torch.Generator().manual_seed(seed))[1].indices

    assert split(0) == split(0)
    assert set(split(0)) != set(split(1))


def test_labels_are_found_through_wrappers_without_opening_a_file(tmp_path):
    root = write_photos(tmp_path)
    ours, theirs = ImageFolder(root), torchvision.datasets.ImageFolder(root, loader=open)
    for path, _ in ours.samples:
        os.remove(path)
    dataset = TransformedDataset(ConcatDataset([Subset(ours, range(4, 12)), theirs]), str)
    labels = np.array(ours.targets[4:] + theirs.targets)
    assert Counter(labels[stratified_split(dataset, [15, 5])[1].indices]) == {0: 1, 1: 2, 2: 2}


@pytest.mark.parametrize("labels", [list("aabb"), np.eye(2)[[0, 0, 1, 1]], torch.tensor([5.0, 5, 2, 2])])
@pytest.mark.parametrize("make", [ArrayDataset, lambda *columns: list(zip(*columns, strict=True))])
def test_names_and_one_hot_rows_are_classes_too(labels, make):
    for part in stratified_split(make(range(4), labels), [2, 2]):
        assert sorted(index // 2 for index in part.indices) == [0, 1]


@pytest.mark.parametrize(
    ("dataset", "labels", "message"),
    [
        (ArrayDataset([1, 2], [1, 0.5]), None, "Sample 1 has the target 0.5"),
        (ArrayDataset([1, 2], [np.nan, 1]), None, "Sample 0 has the target nan"),
        ([{"a": 1}, {"a": 2}], None, "give labels="),
        ([1, 2], [0], "2 samples but 1 labels"),
    ],
)
def test_targets_that_are_no_classes_are_refused(dataset, labels, message):
    with pytest.raises(ValueError, match=message):
        stratified_split(dataset, [1, 1], labels=labels)


def test_each_part_of_a_split_gets_its_own_transform_and_stays_fused(tmp_path):
    whole = ImageFolder(write_photos(tmp_path))
    for part, size in zip(random_split(whole, [8, 4]), (8, 16), strict=True):
        dataset = TransformedDataset(part, T.Compose([T.RandomCrop(size), T.ToTensor()]))
        assert find_fusion(dataset).batch(np.arange(4))[0].shape == (4, 3, size, size)
    assert whole[0][0].size == (48, 40)


Record = namedtuple("Record", "x y note")


@pytest.mark.parametrize(
    ("sample", "options", "expected"),
    [
        ((1, 2), {"transform": str, "target_transform": float}, ("1", 2.0)),
        ([1, 2, 3], {"transforms": lambda x, y: (y, x)}, [2, 1, 3]),
        (Record(1, 2, 3), {"target_transform": str}, Record(1, "2", 3)),
        ((1,), {"transform": str}, ("1",)),
        ({"x": 1}, {"transform": len}, 1),
    ],
)
def test_transformed_dataset_keeps_the_structure_of_a_sample(sample, options, expected):
    assert repr(TransformedDataset([sample], **options)[0]) == repr(expected)


def test_a_target_transform_without_a_target_is_an_error():
    with pytest.raises(TypeError, match="tuples"):
        TransformedDataset([{"x": 1}], target_transform=str)[0]
