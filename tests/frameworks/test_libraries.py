"""Other libraries' datasets and transforms under our loader, and ours under torch's."""

import copy
import itertools
import json

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch.testing import assert_close

import stoker
from stoker import DataLoader
from stoker import transforms as T

SIZE = 24
EVERY = list(range(SIZE))
WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]


def numbers(batches):
    return [n for batch in batches for n in batch["n"].tolist()]


@pytest.fixture
def load(tmp_path):
    """Hugging Face's reader of four local files."""
    datasets = pytest.importorskip("datasets")
    files = [tmp_path / f"{part}.jsonl" for part in range(4)]
    for part, file in enumerate(files):
        file.write_text("\n".join(json.dumps({"n": n, "text": str(n)}) for n in EVERY[part::4]))
    options = {"data_files": list(map(str, files)), "split": "train", "cache_dir": str(tmp_path / "cache")}
    return lambda **more: datasets.load_dataset("json", **options, **more)


@pytest.fixture
def shards(tmp_path):
    webdataset = pytest.importorskip("webdataset")
    urls = stoker.datasets.write_shards(EVERY, tmp_path, fields=["cls"], max_samples=6, progress=False)
    return webdataset.WebDataset(urls, shardshuffle=False).decode().rename(n="cls", keep=False)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.filterwarnings("error:.*never asks")
def test_hugging_face_datasets_give_torchs_batches(load, streaming, workers):
    dataset, epochs = load(streaming=streaming).with_format("torch"), []
    for library in (torch.utils.data, stoker):
        torch.manual_seed(0)
        loader = library.DataLoader(dataset, 5, shuffle=not streaming, **workers)
        epochs.append(
            [(batch["n"].tolist(), list(batch["text"])) for batch in itertools.chain(loader, loader)]
        )
    assert epochs[0] == epochs[1]
    assert sorted(numbers(loader)) == EVERY


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("workers", WORKERS)
def test_a_hugging_face_stream_resumes_and_its_next_epoch_is_whole(load, workers, seed):
    loader, resumed = (DataLoader(load(streaming=True), 2, seed=seed, **workers) for _ in range(2))
    batches = iter(loader)
    before = numbers(itertools.islice(batches, 5))
    resumed.load_state_dict(loader.state_dict())
    rest = numbers(resumed)
    assert rest == numbers(batches)
    assert sorted(before + rest) == sorted(numbers(resumed)) == EVERY


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.filterwarnings("error:.*never asks")
def test_webdataset_gives_each_sample_once(shards, workers):
    loader = DataLoader(shards, 5, **workers)
    assert numbers(loader) == numbers(torch.utils.data.DataLoader(shards, 5, **workers))
    assert sorted(numbers(loader)) == EVERY


def test_a_copy_of_a_loader_hears_the_epoch_from_its_own_samplers():
    loader = DataLoader(range(SIZE), 4, shuffle=True, seed=0)
    other = copy.copy(loader)
    other.batch_sampler.sampler.set_epoch(3)  # As Lightning tells it.
    assert (loader.state_dict()["epoch"], other.state_dict()["epoch"]) == (0, 3)


def test_threads_cannot_split_these_streams_and_say_so(load, shards):
    for stream in (load(streaming=True), shards):
        with pytest.warns(UserWarning, match="every sample comes 2 times.*executor='processes'"):
            assert sorted(numbers(DataLoader(stream, 5, num_workers=2, executor="threads"))) == sorted(
                2 * EVERY
            )
    assert sorted(numbers(DataLoader(load(), 5, num_workers=2, executor="threads"))) == EVERY


class Augmented(stoker.Dataset):
    """One picture again and again, so that equal samples mean equal draws."""

    def __init__(self, steps):
        self.steps = steps
        self.image = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return self.steps(image=self.image)["image"]


def augmented(seed=None):
    albumentations = pytest.importorskip("albumentations")
    steps = [albumentations.RandomCrop(8, 8), albumentations.RandomBrightnessContrast(p=1)]
    return Augmented(albumentations.Compose(steps, seed=seed))


@pytest.mark.parametrize("workers", WORKERS[:2])
@pytest.mark.filterwarnings("ignore:.*cannot seed")
def test_albumentations_gives_torchs_batches(workers):
    epochs = []
    for library in (torch.utils.data, stoker):
        torch.manual_seed(0)
        epochs.append(list(library.DataLoader(augmented(seed=1), 3, **workers)))
    assert_close(*epochs, rtol=0, atol=0)


def different_images(loader):
    return len({image.numpy().tobytes() for image in itertools.chain(loader, loader)})


def test_the_draws_that_albumentations_repeats_in_any_loaders_workers_are_warned_of():
    assert different_images(torch.utils.data.DataLoader(augmented(), None, num_workers=2)) == 6
    with pytest.warns(UserWarning, match=r"dataset\.steps\..*cannot seed"):
        list(DataLoader(augmented(), None, num_workers=2))


@pytest.mark.filterwarnings("error:.*cannot seed")
def test_albumentations_repeats_no_draw_once_it_is_reseeded_as_documented():
    def reseed(worker):
        info = stoker.get_worker_info()
        info.dataset.steps.set_random_seed(info.seed)

    assert different_images(DataLoader(augmented(), None, num_workers=2, worker_init_fn=reseed)) == 24


@pytest.fixture
def photos(tmp_path):
    rng = np.random.default_rng(0)
    for n in range(12):
        (tmp_path / str(n % 3)).mkdir(exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (40, 56, 3), np.uint8)).save(tmp_path / str(n % 3) / f"{n}.jpg")
    return tmp_path


@pytest.mark.parametrize("workers", WORKERS[:2])
def test_our_folder_and_transforms_are_right_under_torchs_loader(photos, workers):
    def epoch(library):
        steps = library.transforms
        pipeline = steps.Compose([steps.Resize(24), steps.CenterCrop(20), steps.ToTensor()])
        return list(torch.utils.data.DataLoader(library.datasets.ImageFolder(photos, pipeline), 5, **workers))

    assert_close(epoch(stoker), epoch(torchvision), rtol=0, atol=1.01 / 255)


def test_our_random_transforms_follow_torchs_worker_seeds(photos):
    folder = stoker.datasets.ImageFolder(photos, T.Compose([T.RandomResizedCrop(16), T.ToTensor()]))
    loader = torch.utils.data.DataLoader(stoker.Subset(folder, [0] * 4), 2, num_workers=2)

    def two_epochs():
        torch.manual_seed(0)
        return torch.cat([images for images, _ in itertools.chain(loader, loader)])

    images = two_epochs()
    assert len(images.unique(dim=0)) == 8
    assert torch.equal(images, two_epochs())
