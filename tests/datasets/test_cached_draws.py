"""A CachedDataset warns when it would freeze an augmentation, whatever generator that draws from."""

import dataclasses
import random
import sys
import threading
import time
import uuid
from unittest import mock

import numpy as np
import pytest
import torch
from dataset_helpers import write_photos

from stoker import DataLoader
from stoker import transforms as T
from stoker.datasets import CachedDataset, ImageFolder

pytestmark = pytest.mark.filterwarnings("error:.*same draws")


class Calls:
    def __init__(self, function):
        self.function = function

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.function(index)


class Lazy:
    generator = None

    def __call__(self, index):
        self.generator = self.generator or random.Random(0)
        return self.generator.random()


def owning(generator, draw=lambda generator: generator.random()):
    return lambda index: draw(generator)


RANDOM = {
    "torch": lambda index: torch.rand(()),
    "random": lambda index: random.random(),
    "numpy.random": lambda index: np.random.rand(),
    "Stoker's": lambda index: T.RandomCrop(2)(torch.zeros(1, 4, 4)),
    "own Random": owning(random.Random(0)),
    "own Generator": owning(np.random.default_rng(0)),
    "own RandomState": owning(np.random.RandomState(0)),
    "own torch Generator": owning(torch.Generator(), lambda generator: torch.rand((), generator=generator)),
    "own SystemRandom": owning(random.SystemRandom()),
    "made on first use": Lazy(),
    "new Random": lambda index: random.Random().random(),
    "new Generator": lambda index: np.random.default_rng().random(),
    "new RandomState": lambda index: np.random.RandomState().rand(),
    "new torch Generator": lambda index: float(torch.Generator().seed()),
    "some samples only": lambda index: random.random() if index == 5 else 0.0,
}
FIXED = {
    "no generator": float,
    "an idle generator": owning(random.Random(0), lambda generator: 0),
    "seeded by the index": lambda index: (
        np.random.default_rng(index).random() + random.Random(index).random()
    ),
    "a request's id": lambda index: len(str(uuid.uuid4())),
}


def read_all(dataset):
    return [dataset[index] for index in range(len(dataset))]


@pytest.mark.parametrize("kind", RANDOM)
def test_every_kind_of_generator_gives_one_warning(kind):
    with pytest.warns(UserWarning, match="same draws") as caught:
        read_all(CachedDataset(Calls(RANDOM[kind]), "1MB"))
    assert len(caught) == 1 and sys.getprofile() is None


@pytest.mark.parametrize("kind", FIXED)
def test_fixed_samples_give_none_under_a_random_transform(kind):
    cached = CachedDataset(Calls(FIXED[kind]), "1MB", lambda value: (value, random.random()))
    assert [value for value, _ in read_all(cached)] == read_all(Calls(FIXED[kind]))


def test_albumentations_is_noticed_and_its_generator_named():
    A = pytest.importorskip("albumentations")
    steps, image = A.Compose([A.HorizontalFlip()]), np.zeros((4, 4, 3), np.uint8)
    with pytest.warns(UserWarning, match=r"from dataset\.function\.<steps>.*same draws"):
        CachedDataset(Calls(lambda index: steps(image=image)), "1MB")[0]


def test_timm_is_noticed(tmp_path):
    crop = pytest.importorskip("timm.data").RandomResizedCropAndInterpolation(8)
    with pytest.warns(UserWarning, match="from random, .*same draws"):
        CachedDataset(ImageFolder(write_photos(tmp_path), crop), "1MB")[0]


@pytest.mark.filterwarnings("ignore:.*cannot seed")
@pytest.mark.parametrize("kind", ["torch", "random", "Stoker's", "own Generator", "new Generator"])
def test_draws_are_noticed_in_worker_threads(kind):
    with pytest.warns(UserWarning, match="same draws"):
        list(DataLoader(CachedDataset(Calls(RANDOM[kind]), "1MB"), 2, num_workers=2, executor="threads"))


def test_another_threads_draws_are_not_taken_for_the_datasets():
    def read(index):
        other = threading.Thread(target=random.random)
        other.start(), other.join()
        return index

    loader = DataLoader(CachedDataset(Calls(read), "1MB"), 8, num_workers=1, executor="threads")
    assert next(iter(loader)).tolist() == list(range(8))


def test_watching_changes_no_draw_and_leaves_a_profiler_in_place():
    def profiler(*_):
        pass

    random.seed(0)
    expected = read_all(Calls(RANDOM["random"]))
    random.seed(0)
    sys.setprofile(profiler)
    try:
        with pytest.warns(UserWarning, match="same draws"):
            assert read_all(CachedDataset(Calls(RANDOM["random"]), "1MB")) == expected
        assert sys.getprofile() is profiler
    finally:
        sys.setprofile(None)


def advice(dataset, **options):
    loader = DataLoader(dataset, 4, **options)
    with mock.patch("stoker.engine.workers.fetch._WATCHED_AFTER_SECONDS", 0):
        list(loader)
    # The figures of a loop that waits for the dataset's code, whatever this machine's clock gave.
    waiting = {"seconds": 9.0, "waiting_seconds": 9.0, "startup_seconds": 0.0, "stages": {"fetch": 9.0}}
    return dataclasses.replace(loader.stats(), cpus=1, **waiting).advice


def slow(function):
    return Calls(lambda index: time.sleep(0.0002) or function(index))


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("kind", RANDOM)
def test_stats_advises_no_cache_for_a_dataset_that_draws(kind, seed):
    text = advice(slow(RANDOM[kind]), seed=seed)
    assert "dataset's own code" in text and "CachedDataset" not in text


@pytest.mark.parametrize("options", [{}, {"seed": 0}, {"num_workers": 1}, {"shuffle": True}])
def test_stats_advises_a_cache_for_one_that_does_not(options):
    assert "CachedDataset" in advice(slow(float), **options)


def test_stats_advises_no_cache_for_draws_in_a_worker_for_a_stream_or_for_a_cache():
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return map(slow(float).function, range(8))

    assert "CachedDataset" not in advice(slow(RANDOM["random"]), num_workers=1)
    assert "CachedDataset" not in advice(Stream())
    assert "CachedDataset" not in advice(CachedDataset(slow(float), "1MB"))
