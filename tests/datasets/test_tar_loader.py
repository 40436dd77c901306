"""TarShards under Stoker's loader."""

import os

import numpy as np
import pytest
import torch
import torchvision.transforms
from loader_helpers import KILL
from PIL import Image
from torch.testing import assert_close

import stoker
from stoker import DataLoader, datasets
from stoker import transforms as T
from stoker.datasets import TarShards, write_shards

COUNT = 22
READERS = [{}, {"num_workers": 2, "executor": "threads"}, {"num_workers": 2, "executor": "processes"}]


@pytest.fixture
def urls(tmp_path):
    rng = np.random.default_rng(0)
    samples = [(Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8)), n) for n in range(COUNT)]
    return write_shards(samples, tmp_path, fields=("jpg", "cls"), max_samples=8, progress=False)


def photos(urls, library=T, shuffle=3):
    steps = library.Compose(
        [library.RandomResizedCrop(8), library.RandomHorizontalFlip(), library.ToTensor()]
    )
    return TarShards(urls, shuffle, fields=("jpg", "cls"), transform=steps)


def labels(batches):
    return [label for _, each in batches for label in each.tolist()]


def test_a_seed_gives_the_same_epochs_on_threads_and_processes(urls):
    threads, processes = (DataLoader(photos(urls), 4, seed=1, **options) for options in READERS[1:])
    first, second = list(threads), list(threads)
    assert_close([list(processes), list(processes)], [first, second], rtol=0, atol=0)
    assert labels(first) != labels(second)
    assert sorted(labels(first)) == sorted(labels(second)) == list(range(COUNT))


@pytest.mark.parametrize("options", READERS)
def test_the_loader_resumes_from_every_step_with_the_same_pixels(urls, options):
    loader = DataLoader(photos(urls), 4, seed=1, **options)
    batches, states = zip(*((batch, loader.state_dict()) for batch in loader), strict=True)
    following = list(loader)
    for step, state in enumerate(states, 1):
        resumed = DataLoader(photos(urls), 4, seed=1, **options)
        resumed.load_state_dict(state)
        assert_close(list(resumed), list(batches[step:]) or following, rtol=0, atol=0)


def test_the_order_resumes_without_a_seed(urls):
    loader, resumed = (DataLoader(photos(urls), 4, num_workers=2) for _ in range(2))
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert labels(resumed) == labels(batches)


def test_a_killed_worker_costs_no_sample_of_its_buffer(urls, tmp_path):
    def die_once(label):
        if label == 13 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), KILL)
        return label

    shards = photos(urls)
    options = {"num_workers": 2, "executor": "processes", "seed": 1}
    expected = list(DataLoader(shards, 2, **options))
    shards.target_transform = die_once
    with pytest.warns(Warning, match="orker"):
        assert_close(list(DataLoader(shards, 2, **options)), expected, rtol=0, atol=0)


@pytest.mark.parametrize("options", READERS)
@pytest.mark.parametrize("cut", [0, 2])
def test_a_cut_shard_follows_on_error(urls, options, cut):
    os.truncate(urls[cut], 100)
    with pytest.raises(OSError, match=f"shard-00000{cut}.tar: it is cut short"):
        list(DataLoader(photos(urls), 4, **options))
    loader = DataLoader(photos(urls, shuffle=0), 4, on_error="skip", **options)
    assert sorted(labels(loader)) == [n for n in range(COUNT) if n // 8 != cut]
    assert [error.file for error in loader.errors] == [urls[cut]]


def test_photos_come_out_of_shards_as_out_of_their_folder(sample_data, tmp_path):
    steps = T.Compose([T.Resize(64), T.CenterCrop(56), T.ToTensor(), T.Normalize([0.5] * 3, [0.2] * 3)])
    urls = write_shards(
        stoker.Subset(datasets.ImageFolder(sample_data / "photos"), range(0, 200, 17)), tmp_path
    )
    folder = stoker.Subset(datasets.ImageFolder(sample_data / "photos", steps), range(0, 200, 17))
    shards = TarShards(urls, fields=("jpg", "cls"), transform=steps)
    assert_close(list(DataLoader(shards, 5)), list(DataLoader(folder, 5)), rtol=0, atol=0)


def test_unfused_torchvision_steps_draw_torchvisions_numbers(urls):
    shards = photos(urls, torchvision.transforms, shuffle=0)
    plain = TarShards(urls, fields=("jpg", "cls"), transform=lambda image: shards.transform(image))
    torch.manual_seed(0)
    expected = list(torch.utils.data.DataLoader(plain, 4))
    torch.manual_seed(0)
    assert_close(list(DataLoader(shards, 4, fuse=False)), expected, rtol=0, atol=0)


class Numbers(stoker.IterableDataset):
    def __iter__(self):
        yield from stoker.shard(range(11))


@pytest.mark.filterwarnings("error:.*never asks")
@pytest.mark.parametrize("options", READERS)
def test_one_line_shards_a_users_stream(options):
    assert sorted(DataLoader(Numbers(), None, **options)) == list(range(11))


def test_one_line_shards_a_users_stream_under_torchs_loader():
    assert sorted(torch.utils.data.DataLoader(Numbers(), None, num_workers=2)) == list(range(11))


def test_explain_tells_what_is_fused_of_a_stream(urls):
    shards = photos(urls)
    assert DataLoader(shards, 4).explain().steps == ("RandomResizedCrop + RandomHorizontalFlip + ToTensor",)
    assert DataLoader(shards, 4, fuse=False).explain().steps == ()
    shards.transform = T.Compose([T.Resize(8), lambda image: image])
    explanation = DataLoader(shards, 4).explain()
    assert explanation.steps == ("Resize",)
    assert "lambda" in explanation.reasons[0]
    joint = DataLoader(TarShards(urls, transforms=lambda sample: sample), 4).explain()
    assert joint.steps == ()
    assert "Only `transform` is fused" in joint.reasons[0]
