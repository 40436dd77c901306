"""Pipelines that look like the usual ones and do something else."""

import functools

import numpy as np
import pytest
import torch
import torchvision
from dataset_helpers import assert_same
from PIL import Image, ImageOps
from torchvision import transforms as classic
from torchvision.transforms import v2

import stoker
from stoker import datasets
from stoker import transforms as T
from stoker.transforms.adoption import adopt

NOISE = np.random.default_rng(0).integers(0, 2, (2, 20, 24, 3), np.uint8) * 255
BICUBIC, BILINEAR = classic.InterpolationMode.BICUBIC, classic.InterpolationMode.BILINEAR


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A JPEG and a PNG, both upside down by their EXIF data."""
    (folder := tmp_path_factory.mktemp("photos") / "cat").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 3
    for pixels, name in zip(NOISE, ["0.jpg", "1.png"], strict=True):
        Image.fromarray(pixels).save(folder / name, exif=exif)
    return folder.parent


def load(dataset, **options):
    return list(stoker.DataLoader(dataset, 2, **options))


def step_by_step(root, steps):
    return load(torchvision.datasets.ImageFolder(root, classic.Compose(steps)), fuse=False)


def changed(step, **attributes):
    vars(step).update(attributes)
    return step


@pytest.mark.parametrize(
    "steps",
    [
        [classic.PILToTensor(), classic.Resize(31, BICUBIC)],
        [classic.PILToTensor(), classic.RandomApply([classic.Resize(31, BICUBIC)], p=1)],
        [classic.Grayscale(), classic.ToTensor(), classic.Grayscale(3)],
        [v2.PILToTensor(), v2.RandomRotation((30, 30), BILINEAR, fill=None)],
        [changed(v2.Pad(2), fill=200), v2.PILToTensor()],
        [classic.Resize(10), ImageOps.exif_transpose, classic.PILToTensor()],
    ],
)
def test_torchvisions_steps_give_what_they_give_unfused(root, steps):
    fused = load(torchvision.datasets.ImageFolder(root, classic.Compose(steps)))
    torch.testing.assert_close(fused, step_by_step(root, steps), rtol=0, atol=0)


def test_a_ratio_that_v2_no_longer_reads_is_not_taken_up():
    assert adopt(changed(v2.RandomResizedCrop(8, ratio=(1, 2)), ratio=(5, 5))).ratio == pytest.approx([1, 2])


@pytest.mark.parametrize("first", [[], [T.Resize(10)]])
def test_a_cached_image_keeps_its_exif_data(root, first):
    steps = [*first, ImageOps.exif_transpose, T.PILToTensor()]
    for exif in False, True:
        uncached = load(datasets.ImageFolder(root, classic.Compose(steps), exif=exif), fuse=False)
        cached = datasets.ImageFolder(root, T.Compose(steps), exif=exif, cache="1MB")
        for _ in range(2):
            assert_same(load(cached), uncached)


@pytest.mark.parametrize("library", [classic, T])
@pytest.mark.parametrize("method", ["forward", "get_params"])
def test_a_class_that_is_patched_between_epochs_is_obeyed(root, monkeypatch, library, method):
    steps = [library.RandomCrop(8), library.PILToTensor()]
    dataset = torchvision.datasets.ImageFolder(root, library.Compose(steps))
    load(dataset)
    patch = {"forward": lambda image: image.crop((0, 0, 5, 5)), "get_params": lambda *_: (0, 0, 5, 5)}[method]
    disguised = functools.wraps(getattr(library.RandomCrop, method))(patch)
    monkeypatch.setattr(library.RandomCrop, method, staticmethod(disguised))
    assert load(dataset)[0][0].shape == (2, 3, 5, 5)


@pytest.mark.parametrize("steps", [[T.PILToTensor()], [v2.CenterCrop(8), T.ToTensor()]])
def test_steps_that_leave_arrays_alone_do_so_in_whole_batches(steps):
    dataset = datasets.ArrayDataset(NOISE, transform=T.Compose(steps))
    assert_same(load(dataset), load(dataset, fuse=False))


ON_GREY = [
    ("RandomRotation", (17, 17)),
    ("RandomRotation", (17, 17), BILINEAR),
    ("RandomAffine", (9, 9), None, (1.2, 1.2), (5, 5)),
    ("Resize", 15),
    ("Resize", 31, BICUBIC),
    ("RandomAutocontrast", 1),
    ("RandomAdjustSharpness", 1.7, 1),
    ("ColorJitter", 0, (0.7, 0.7)),
]


@pytest.mark.parametrize("call", ON_GREY, ids=lambda call: call[0])
def test_grey_arrays_with_a_channel_axis_get_pillows_pixels_fused_or_not(call):
    name, *arguments = call
    pixels = np.random.default_rng(0).integers(20, 230, (2, 20, 24, 3), np.uint8)
    grey = [Image.fromarray(image).convert("L") for image in pixels]
    expected = torch.stack([classic.ToTensor()(getattr(classic, name)(*arguments)(image)) for image in grey])
    for array, first in (pixels, [T.Grayscale()]), (np.stack(grey)[..., None], []):
        steps = T.Compose([*first, getattr(T, name)(*arguments), T.ToTensor()])
        for fuse in True, False:
            assert torch.equal(load(datasets.ArrayDataset(array, transform=steps), fuse=fuse)[0][0], expected)


def test_tv_images_are_stacked_channels_last_unfused_too(root):
    dataset = datasets.ImageFolder(root, T.Compose([T.ToImage(), T.ToChannelsLast()]))
    assert load(dataset, fuse=False)[0][0].is_contiguous(memory_format=torch.channels_last)
