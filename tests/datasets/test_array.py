import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from dataset_helpers import assert_fused_as_read, assert_same

from stoker.datasets import ArrayDataset
from stoker.fastpaths import find_fusion

GRID = np.arange(24.0).reshape(4, 6)
NUMBERS = {
    "array": GRID,
    "strided": GRID[::-1, ::2],
    "big-endian": GRID.astype(">i2"),
    "big-endian labels": np.arange(4, dtype=">i4"),
    "labels": np.arange(4, dtype=np.uint8),
    "tensor": torch.arange(8).reshape(4, 2),
    "nested lists": GRID.tolist(),
    "ints": [1, 2, 3, 4],
    "bools": [True, False, True, True],
    "range": range(4),
    "list of arrays": list(GRID),
    "list of tensors": list(torch.eye(4)),
    "frame": pd.DataFrame(GRID, index=[9, 8, 7, 6]),
}


@pytest.mark.parametrize("dtype", [None, torch.float32, torch.bfloat16, np.int64, "float16"])
@pytest.mark.parametrize("name", NUMBERS)
def test_whole_batches_are_the_rows_stacked(name, dtype):
    dataset = ArrayDataset(NUMBERS[name], list("abcd"), dtypes=(dtype, None))
    assert_fused_as_read(dataset, [3, 0, -2, 3])
    values, names = find_fusion(dataset).batch(np.array([1, 0]))
    assert values.tolist() == np.asarray(NUMBERS[name])[[1, 0]].tolist()
    assert list(names) == ["b", "a"]


def test_dtypes_choose_between_tensors_and_arrays():
    sample = ArrayDataset([[1, 2]], [3], [[4]], dtypes=[torch.float32, torch.int32, "uint8"])[0]
    assert_same(sample, (torch.tensor([1.0, 2.0]), torch.tensor(3).int(), np.array([4], np.uint8)))


def test_rows_of_different_lengths_become_arrays_of_one_dtype():
    assert_same(
        [row for (row,) in ArrayDataset([[], [1, 2], [3]])], [np.arange(0), np.arange(1, 3), np.array([3])]
    )


def test_transforms_act_on_copies_of_the_first_two_fields():
    def spoil(row):
        row[:] = -1
        return row.sum()

    grid = GRID.copy()
    dataset = ArrayDataset(grid, range(4), ["a", "b", "c", "d"], transform=spoil, target_transform=str)
    assert dataset[1] == (-6, "1", "b")
    assert_same(grid, GRID)
    assert find_fusion(dataset).batch is None
    assert ArrayDataset([1], [2], [3], transforms=lambda x, y: (y, x))[0] == (2, 1, 3)


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[500:][::-3, 2:], np.asarray, lambda a: a.T])
def test_a_memory_mapped_array_is_pickled_without_its_content(tmp_path, view):
    np.save(tmp_path / "rows.npy", np.arange(100_000).reshape(1000, 100))
    dataset = ArrayDataset(view(np.load(tmp_path / "rows.npy", mmap_mode="r")))
    pickled = pickle.dumps(dataset)
    assert len(pickled) < 2000
    for other in pickle.loads(pickled), copy.copy(dataset):
        assert len(pickle.dumps(other)) < 2000
        assert_same(list(other), list(dataset))
        assert_fused_as_read(other, [7, 0])


def test_changes_that_no_file_holds_survive_pickling(tmp_path):
    np.save(tmp_path / "rows.npy", GRID)
    private = np.load(tmp_path / "rows.npy", mmap_mode="c")
    private[0] = -1
    dataset = ArrayDataset(private, private + 1, tmp_path / "rows.npy")
    assert [row[0] for row in pickle.loads(pickle.dumps(dataset))[0]] == [-1, 0, 0]


@pytest.mark.parametrize(
    ("arrays", "options", "error", "message"),
    [
        ((), {}, ValueError, "at least one"),
        ((GRID, [1]), {}, ValueError, r"\[4, 1\] rows"),
        ((GRID, 3), {}, TypeError, "Array 1"),
        ((GRID,), {"dtypes": [int, int]}, ValueError, "2 dtypes"),
        ((GRID, GRID), {"transform": abs, "transforms": max}, ValueError, "one or the other"),
    ],
)
def test_mistakes_are_named(arrays, options, error, message):
    with pytest.raises(error, match=message):
        ArrayDataset(*arrays, **options)
