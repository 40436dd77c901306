import sys

import pytest
import torchvision
from dataset_helpers import write_photos
from loader_helpers import Counting, Noisy, next_draws, run, seed_everything

import stoker
from stoker import datasets
from stoker import transforms as T


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path)


def folder(root, *more, sets=datasets, T=T):
    return sets.ImageFolder(root, T.Compose([T.RandomResizedCrop(16), *more, T.ToTensor()]))


@pytest.mark.parametrize("libraries", [(datasets, T), (torchvision.datasets, torchvision.transforms)])
def test_a_wholly_fused_dataset_runs_on_threads(photos, libraries):
    told = stoker.DataLoader(folder(photos, sets=libraries[0], T=libraries[1]), 4, num_workers=2).explain()
    assert (told.fused, told.executor, told.reasons) == (True, "threads", ())
    assert "RandomResizedCrop + ToTensor" in str(told)


@pytest.mark.parametrize(
    "arguments", [{"timeout": 5}, {"multiprocessing_context": "spawn"}, {"worker_init_fn": print}]
)
def test_what_needs_processes_gets_them(photos, arguments):
    told = stoker.DataLoader(folder(photos), 4, num_workers=2, **arguments).explain()
    assert (told.fused, told.executor) == (True, "processes")


@pytest.mark.parametrize(
    ("build", "arguments", "reason"),
    [
        (folder, {"fuse": False}, "fuse=False"),
        (folder, {"collate_fn": list}, "collate_fn"),
        (folder, {"batch_size": None}, "batch_size=None"),
        (lambda root: folder(root, T.Lambda(lambda image: image)), {}, "Lambda"),
        (lambda root: Noisy(4), {}, "Noisy has a `__getitem__` of its own"),
        (lambda root: Counting(4), {}, "one sample at a time"),
    ],
)
def test_it_says_why_batches_are_not_fused(photos, build, arguments, reason):
    told = stoker.DataLoader(build(photos), num_workers=2, **arguments).explain()
    assert (told.fused, told.executor) == (False, "processes")
    assert reason in str(told)


def test_it_names_the_decoders(photos):
    told = stoker.DataLoader(folder(photos)).explain()
    assert told.native_jpeg and "JPEG by Stoker's own decoder" in str(told)
    assert f"PNG by {'Pillow' if sys.platform == 'win32' else 'libdeflate'}" in str(told)
    assert "JPEG by Pillow" in str(stoker.DataLoader(folder(photos), fuse=False).explain())


@pytest.mark.parametrize("workers", [0, 2])
def test_before_any_epoch_it_tries_a_few_samples_and_moves_nothing(photos, workers):
    def first_batch(look):
        seed_everything(0)
        loader = stoker.DataLoader(
            folder(photos, T.Lambda(lambda image: image)), 4, True, num_workers=workers
        )
        assert not look or loader.explain().usage.images == 4
        return run(loader), next_draws(), loader.state_dict()

    assert first_batch(look=True) == first_batch(look=False)
