"""`concurrency=` and `retries=` change when samples are read, and not what a batch holds."""

import errno
import gc
import os
import random
import threading
import time
import types
import urllib.error
import warnings
from collections import Counter

import numpy as np
import pytest
import torch
import torchvision
from loader_helpers import KILL
from PIL import Image

import stoker
from stoker import transforms as T
from stoker.base import retries
from stoker.datasets import FileDataset, ImageFolder, TransformedDataset

TRAINING = T.Compose([T.RandomResizedCrop(16), T.RandomApply([T.ColorJitter(0.4)]), T.ToTensor()])


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    pauses = []
    monkeypatch.setattr(retries, "time", types.SimpleNamespace(sleep=pauses.append, time=time.time))
    return pauses


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    (folder / "cat").mkdir()
    for number in range(16):
        Image.fromarray(rng.integers(0, 256, (128, 128, 3), np.uint8)).save(folder / f"cat/{number:02}.jpg")
    return folder


class Calls(torch.utils.data.Dataset):
    def __init__(self, read, size=16):
        self.read, self.size = read, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.read(index)


def slowly(path):
    """Later samples tend to come first."""
    time.sleep(0.004 - int(os.path.basename(path)[:2]) % 4 * 0.001)
    return Image.open(path).convert("RGB")


def own_draws(image):
    return TRAINING(image) + random.random() + np.random.rand() + torch.rand(1)


def epoch(dataset, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return list(stoker.DataLoader(dataset, 8, seed=3, **options))


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"num_workers": 1, "executor": "threads"}])
@pytest.mark.fork
def test_as_many_samples_as_asked_for_are_read_at_once(options):
    together, threads = threading.Barrier(4), set()

    def read(index):
        together.wait(30)
        threads.add(threading.get_ident())
        return index, len(threads), stoker.get_worker_info() is not None

    batches = epoch(Calls(read), concurrency=4, **options)
    indices, counts, in_worker = (torch.cat(field) for field in zip(*batches, strict=True))
    assert (indices.tolist(), counts.max(), in_worker.all()) == (list(range(16)), 4, bool(options))


@pytest.mark.parametrize("kind", ["fused", "loader", "any transform", "wrapper", "own code", "torchvision"])
def test_seeded_batches_are_those_of_loading_one_by_one(photos, kind):
    paths = sorted(map(str, photos.glob("*/*")))
    tv = torchvision.transforms
    dataset = {
        "fused": ImageFolder(photos, TRAINING),
        "loader": FileDataset(paths, transform=TRAINING, loader=slowly),
        "any transform": ImageFolder(photos, own_draws, loader=slowly),
        "wrapper": TransformedDataset(Calls(lambda n: slowly(paths[n])), own_draws),
        "own code": Calls(lambda n: TRAINING(slowly(paths[n]))),
        "torchvision": torchvision.datasets.ImageFolder(
            photos, tv.Compose([tv.RandomCrop(9), tv.ToTensor()])
        ),
    }[kind]
    expected = epoch(dataset)
    for options in ({"concurrency": 8}, {"concurrency": 3, "num_workers": 2}):
        torch.testing.assert_close(epoch(dataset, **options), expected, rtol=0, atol=0)


@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: torch.rand(1)])
def test_the_users_own_draws_get_a_warning(draw):
    with pytest.warns(UserWarning, match="seed= does not make those draws repeatable") as caught:
        list(stoker.DataLoader(Calls(lambda n: draw()), 4, seed=1, concurrency=4))
    assert len(caught) == 1


def test_images_are_deferred_in_each_thread_and_counted(photos):
    paths, to_tensor = sorted(photos.glob("*/*")), torchvision.transforms.ToTensor()
    dataset = Calls(
        lambda n: (to_tensor(slowly(paths[n]).resize((9, 9))), slowly(paths[n]).crop((0, 0, 99, 99)))
    )
    loader = stoker.DataLoader(dataset, 16, concurrency=8, collate_fn=list)
    for (tensor, image), (plain_tensor, plain) in zip(
        next(iter(loader)), map(dataset.read, range(16)), strict=True
    ):
        assert torch.equal(tensor, plain_tensor) and image.tobytes() == plain.tobytes()
    stats = loader.stats()
    assert stats.usage.native_images >= 16 and stats.stages["decode"] > 0 and len(stats.slowest) == 5


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_bad_samples_are_dealt_with_as_without_it(on_error):
    dataset = Calls(lambda n: 1 // (n % 5) + n)
    torch.testing.assert_close(
        epoch(dataset, on_error=on_error, concurrency=4), epoch(dataset, on_error=on_error)
    )


def test_the_first_bad_sample_is_the_one_that_is_raised():
    with pytest.raises(ZeroDivisionError, match="sample 2"):
        epoch(Calls(lambda n: time.sleep(0.02 * (n == 2)) or 1 // (n not in (2, 3))), concurrency=8)


@pytest.mark.filterwarnings("ignore:DataLoader worker")
def test_a_sample_that_kills_its_worker_is_found():
    dataset = Calls(lambda n: os.kill(os.getpid(), KILL) if n == 5 else n, 8)
    loader = stoker.DataLoader(dataset, 8, num_workers=1, concurrency=4, on_error="skip")
    assert [batch.tolist() for batch in loader] == [[0, 1, 2, 3, 4, 6, 7]]


def test_the_threads_end_with_the_iterator():
    threads = set()
    epoch(Calls(lambda n: threads.add(threading.current_thread()) or time.sleep(0.01) or n), concurrency=4)
    gc.collect()
    for thread in threads:
        thread.join(30)
    assert len(threads) > 1 and not any(thread.is_alive() for thread in threads)


def flaky(error, times, after=lambda: 0):
    tries = Counter()

    def read(index):
        tries[index] += 1
        drawn = after()
        if index % 4 == 1 and tries[index] <= times:
            raise error()
        return index + drawn

    return Calls(read, 8)


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_sample_is_tried_again_and_draws_what_it_would_have(concurrency):
    def draw():
        return T.RandomRotation(90)(torch.eye(9)[None])

    loader = stoker.DataLoader(flaky(TimeoutError, 3, draw), 8, seed=3, retries=3, concurrency=concurrency)
    torch.testing.assert_close(list(loader), epoch(flaky(TimeoutError, 0, draw)), rtol=0, atol=0)
    assert loader.stats().retries == 6 and "6 reads were tried again" in repr(loader.stats())


def test_pauses_grow_and_then_on_error_applies(pauses):
    loader = stoker.DataLoader(flaky(lambda: OSError(errno.EIO, "I/O"), 9), 8, retries=4, on_error="skip")
    assert [batch.tolist() for batch in loader] == [[0, 2, 3, 4, 6, 7]]
    assert len(pauses) == 8 and 0 < pauses[0] < pauses[1] < pauses[2] < pauses[3]


def wrapped():
    error = RuntimeError("the client gave up")
    error.__cause__ = ConnectionResetError()
    return error


@pytest.mark.parametrize(
    ("error", "is_retried"),
    [
        (lambda: OSError("flaky"), True),
        (wrapped, True),
        (lambda: urllib.error.HTTPError("", 503, "", {}, None), True),
        (lambda: urllib.error.HTTPError("", 404, "", {}, None), False),
        (FileNotFoundError, False),
        (ValueError, False),
        (lambda: Image.open(__file__), False),
    ],
)
def test_only_errors_that_may_pass_are_retried(error, is_retried):
    loader = stoker.DataLoader(flaky(error, 1), 8, retries=1, on_error="skip")
    assert (len(next(iter(loader))), loader.stats().retries) == ((8, 2) if is_retried else (6, 0))


def test_a_dataset_that_reads_whole_batches_is_retried_and_told_of_its_concurrency():
    dataset = flaky(TimeoutError, 1)
    dataset.__getitems__ = lambda indices: list(map(dataset.read, indices))
    with pytest.warns(UserWarning, match="concurrency= has no effect"):
        assert next(iter(stoker.DataLoader(dataset, 8, retries=2, concurrency=2))).tolist() == list(range(8))


@pytest.mark.parametrize("options", [{"concurrency": 0}, {"concurrency": 1.5}, {"retries": -1}])
def test_bad_numbers_are_refused(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        stoker.DataLoader(range(3), **options)


def test_streams_are_refused():
    with pytest.raises(ValueError, match="read by index"):
        stoker.DataLoader(torch.utils.data.ChainDataset([]), concurrency=2)
