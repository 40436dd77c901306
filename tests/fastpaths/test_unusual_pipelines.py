"""Pipelines that look like the usual ones and do something else."""

import contextlib
import functools
import os
from unittest import mock

import numpy as np
import pytest
import torch
import torchvision
from dataset_helpers import assert_same
from PIL import Image, ImageOps
from torchvision import transforms as classic
from torchvision.transforms import v2

import stoker
from stoker import datasets, fastpaths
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


def patch_base_class(step):
    forward = v2.Transform.forward
    return mock.patch.object(v2.Transform, "forward", lambda self, x: forward(self, x) // 2)


def change_class(step):
    step.__class__ = type("Black", (type(step),), {"forward": lambda self, x: x * 0})
    return contextlib.nullcontext()


@pytest.mark.parametrize("when", ["between epochs", "in mid-epoch"])
@pytest.mark.parametrize(
    "change",
    [
        patch_base_class,
        change_class,
        lambda step: torch.nn.modules.module.register_module_forward_hook(lambda _, x, out: out // 2),
        lambda step: mock.patch.object(step, "_call_kernel", lambda _, x: x // 2),
        lambda step: mock.patch.object(type(step), "transform", lambda self, x, _: x // 2),
    ],
)
def test_any_other_change_to_what_a_step_runs_is_obeyed(root, change, when):
    flip = v2.RandomHorizontalFlip(1)
    dataset = torchvision.datasets.ImageFolder(root, v2.Compose([v2.PILToTensor(), flip]))
    batches, unchanged = iter(loader := stoker.DataLoader(dataset)), dataset[1][0]
    next(batches)
    with change(flip):
        changed = next(batches)[0][0] if when == "in mid-epoch" else list(loader)[1][0][0]
        assert torch.equal(changed, dataset[1][0]) and not torch.equal(changed, unchanged)


def test_a_function_that_is_patched_between_epochs_is_obeyed(root, monkeypatch):
    steps = classic.Compose([classic.RandomHorizontalFlip(1), classic.PILToTensor()])
    loader = stoker.DataLoader(torchvision.datasets.ImageFolder(root, steps), 2)
    ((flipped, _),) = loader
    monkeypatch.setattr(classic.functional, "hflip", lambda image: image)
    assert torch.equal(next(iter(loader))[0], flipped.flip(-1))


def test_a_dataset_is_recognised_once_for_each_iterator_and_again_when_it_changes(root, monkeypatch):
    monkeypatch.setattr(fastpaths, "recognise", spy := mock.Mock(wraps=fastpaths.recognise))
    folder = datasets.ImageFolder(root, T.Compose([T.CenterCrop(8), T.ToTensor()]))
    batches = iter(stoker.DataLoader(torch.utils.data.Subset(folder, [0] * 9)))
    next(batches)
    spy.reset_mock()
    assert [next(batches)[0].shape[-1] for _ in range(3)] == [8] * 3 and spy.call_count == 0
    folder.transform.transforms[0].size = (6, 6)
    assert [next(batches)[0].shape[-1] for _ in range(2)] == [6] * 2 and spy.call_count == 1
    folder.transform = T.ToTensor()
    assert [next(batches)[0].shape[-1] for _ in range(2)] == [24] * 2 and spy.call_count == 2


@pytest.mark.parametrize("name", ["ResNet50_Weights.DEFAULT", "EfficientNet_B0_Weights.IMAGENET1K_V1"])
def test_the_transforms_of_a_classifiers_weights_are_fused_exactly(root, name):
    dataset = torchvision.datasets.ImageFolder(root, torchvision.models.get_weight(name).transforms())
    loader = stoker.DataLoader(dataset, 2)
    for crop_size in [224], [100]:
        dataset.transform.crop_size = crop_size
        assert_same(list(loader), list(torch.utils.data.DataLoader(dataset, 2)))
        assert loader.explain().fused and not loader.explain().reasons


def test_a_bad_file_draws_nothing_whether_or_not_it_comes_by_a_cache(tmp_path):
    (folder := tmp_path / "cat").mkdir()
    for number in range(4):
        Image.fromarray(NOISE[0]).save(folder / f"{number}.jpg", quality=99)
    os.truncate(folder / "1.jpg", 900)

    def batches(**options):
        dataset = datasets.ImageFolder(tmp_path, T.Compose([T.RandomCrop(8), T.ToTensor()]), **options)
        ((images, _),) = stoker.DataLoader(dataset, 4, seed=0, on_error="skip")
        assert len(images) == 3
        return images

    assert_same(batches(), batches(cache="1MB"))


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
