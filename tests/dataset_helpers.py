"""Shared by the tests of datasets and fast paths."""

import numpy as np
import torch
from PIL import Image
from torch.utils.data import default_collate

from stoker.base.context import plain_path
from stoker.fastpaths import find_fusion


def write_photos(root, classes=("ant", "bee", "cat"), each=4):
    """Small JPEG and PNG files of several sizes, in a folder for each class."""
    rng = np.random.default_rng(0)
    for name in classes:
        (root / name).mkdir(parents=True)
        for number in range(each):
            image = Image.fromarray(rng.integers(0, 256, (5, 6, 3), np.uint8)).resize((48 + number, 40))
            image.save(root / name / f"{number}.{'png' if number == 1 else 'jpg'}")
    return root


def assert_same(got, expected):
    """The same structure, types, dtypes and values."""
    assert type(got) is type(expected)
    if isinstance(got, torch.Tensor):
        torch.testing.assert_close(got, expected, rtol=0, atol=0)
    elif isinstance(got, Image.Image):
        assert (got.mode, got.size, got.tobytes()) == (expected.mode, expected.size, expected.tobytes())
    elif isinstance(got, np.ndarray):
        np.testing.assert_array_equal(got, expected, strict=True)
    elif isinstance(got, dict):
        assert list(got) == list(expected)
        assert_same(list(got.values()), list(expected.values()))
    elif isinstance(got, list | tuple):
        for field, other in zip(got, expected, strict=True):
            assert_same(field, other)
    else:
        assert got == expected


def seeded(read):
    """What `read` gives after seeding, and the next random number."""
    torch.manual_seed(0)
    return read(), torch.rand(1)


def assert_fused_as_read(dataset, indices):
    """Whole batches are on offer, and each fast path gives what `__getitem__` gives without the core."""
    fusion = find_fusion(dataset)
    assert fusion.batch is not None, fusion.reasons
    with plain_path():
        expected = seeded(lambda: default_collate([dataset[index] for index in indices]))
    assert_same(seeded(lambda: default_collate([dataset[index] for index in indices])), expected)
    assert_same(seeded(lambda: fusion.batch(np.array(indices))), expected)
    if fusion.sample is not None:
        assert_same(seeded(lambda: default_collate([fusion.sample(index) for index in indices])), expected)
