"""Photo pipelines on two workers."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import torch.utils.data as torch_data
import torchvision
from torchvision.transforms import v2

import stoker
from benchmarks import data
from benchmarks.epochs import Work, race, shuffled
from benchmarks.job import Job, NotRun, Row
from stoker import datasets, transforms
from stoker.core.marks import MARKS
from stoker.storage.shared import SharedMemory

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIDE = 224
WORKERS = 2
IMAGENET_FILES = 1_281_167

#: Builds a pipeline from either library's `transforms` module.
Recipe = Callable[[Any], Any]


def training(T: Any, before: tuple[Any, ...] = (), after: tuple[Any, ...] = ()) -> Any:
    crop = [T.RandomResizedCrop(SIDE), T.RandomHorizontalFlip()]
    return T.Compose([*crop, *before, T.ToTensor(), T.Normalize(MEAN, STD), *after])


def evaluation(T: Any) -> Any:
    return T.Compose([T.Resize(256), T.CenterCrop(SIDE), T.ToTensor(), T.Normalize(MEAN, STD)])


def training_v2() -> Any:
    """With the crop after `ToImage`, as torchvision advises: its uint8 tensor kernels are its fastest."""
    crop = [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()]
    return v2.Compose([v2.ToImage(), *crop, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])


def lay_out(job: Job, count: int = 1536) -> tuple[Path, Work]:
    root, labels = data.photo_folder(job.scratch, job.photos, job.size(count, 64))
    return root, Work(labels, (job.size(64, 16), 3, SIDE, SIDE))


def our_loader(root: Path, work: Work, recipe: Recipe = training, **options: Any) -> Any:
    return shuffled(stoker, datasets.ImageFolder(root, recipe(transforms)), work.shape[0], WORKERS, **options)


def torch_loader(root: Path, work: Work, recipe: Recipe = training, **options: Any) -> Any:
    dataset = torchvision.datasets.ImageFolder(root, recipe(torchvision.transforms))
    return shuffled(torch_data, dataset, work.shape[0], WORKERS, **options)


def _against_torch(job: Job, workload: str, recipe: Recipe, target: float, count: int) -> Row:
    root, work = lay_out(job, count)
    loaders = {
        "Stoker": lambda: our_loader(root, work, recipe),
        "torch": lambda: torch_loader(root, work, recipe),
    }
    return Row(workload, *race(loaders, work, job.rounds).values(), target)


def train(job: Job) -> Iterator[Row]:
    """The training pipeline; also in a first epoch, from torchvision's objects, from the cache and so on."""
    root, work = lay_out(job)

    def loader(library: Any, sets: Any, T: Any, **options: Any) -> Callable[[], Any]:
        return lambda: shuffled(
            library, sets.ImageFolder(root, training(T), **options), work.shape[0], WORKERS
        )

    def first_epochs() -> Any:
        """Marks of its own, which are wiped before each epoch."""
        MARKS.use(memory := SharedMemory(MARKS.budget or 1 << 20))
        fresh = loader(stoker, datasets, transforms)()
        fresh.lead_in = lambda: memory.array[: MARKS.used_bytes].fill(0)
        return fresh

    def among_many() -> Any:
        """As little room for each file's marks as in all of ImageNet, so they lie further apart."""
        MARKS.use(SharedMemory(max(MARKS.budget * len(work.labels) // IMAGENET_FILES, 8192)))
        return loader(stoker, datasets, transforms)()

    theirs = torchvision.datasets, torchvision.transforms
    variants = {
        "Photos, training": (loader(stoker, datasets, transforms), 5.8),
        "Photos, training, first epoch": (first_epochs, 4.6),
        "Photos, training, with the marks that fit for 1.3 million": (among_many, 5.8),
        "Photos, torchvision's classic objects": (loader(stoker, *theirs), 3),
        "Photos, cached": (loader(stoker, datasets, transforms, cache="4GB"), 20),
        "Photos, our objects under torch's loader": (loader(torch_data, datasets, transforms), None),
    }
    loaders = {name: build for name, (build, _) in variants.items()}
    rates = race({**loaders, "torch": loader(torch_data, *theirs)}, work, job.rounds)
    for name, (_, target) in variants.items():
        yield Row(name, rates[name], rates["torch"], target)


def evaluate(job: Job) -> Iterator[Row]:
    """Resize, CenterCrop, ToTensor and Normalize."""
    yield _against_torch(job, "Photos, evaluation", evaluation, target=2.5, count=1536)


def jitter(job: Job) -> Iterator[Row]:
    """The training pipeline with ColorJitter and RandomErasing."""

    def recipe(T: Any) -> Any:
        return training(T, (T.ColorJitter(0.4, 0.4, 0.4, 0.1),), (T.RandomErasing(),))

    yield _against_torch(job, "Photos, ColorJitter and RandomErasing", recipe, target=3, count=1024)


def trivial(job: Job) -> Iterator[Row]:
    """The training pipeline with TrivialAugmentWide."""

    def recipe(T: Any) -> Any:
        return training(T, (T.TrivialAugmentWide(),))

    yield _against_torch(job, "Photos, TrivialAugmentWide", recipe, target=2, count=1024)


def objects_v2(job: Job) -> Iterator[Row]:
    """torchvision's ImageFolder and v2 transforms under either loader."""
    root, work = lay_out(job)
    dataset = torchvision.datasets.ImageFolder(root, training_v2())
    loaders = {
        "Stoker": lambda: shuffled(stoker, dataset, work.shape[0], WORKERS),
        "torch": lambda: shuffled(torch_data, dataset, work.shape[0], WORKERS),
    }
    yield Row("Photos, torchvision's v2 objects", *race(loaders, work, job.rounds).values(), 3)


def shards(job: Job) -> Iterator[Row]:
    """TarShards against webdataset under torch's loader."""
    if find_spec("webdataset") is None:
        raise NotRun("webdataset is not installed")
    root, work = lay_out(job)
    urls, buffer = data.photo_shards(root, work.labels, job.size(8, 2)), job.size(256, 16)
    options = {"batch_size": work.shape[0], "num_workers": WORKERS, "persistent_workers": True}

    def ours() -> Any:
        stream = datasets.TarShards(
            urls, shuffle=buffer, fields=("jpg", "cls"), transform=training(transforms)
        )
        return stoker.DataLoader(stream, **options)

    def theirs() -> Any:
        import webdataset

        stream = webdataset.WebDataset(urls, shardshuffle=len(urls)).shuffle(buffer).decode("pil")
        stream = stream.to_tuple("jpg", "cls").map_tuple(training(torchvision.transforms), None)
        return torch_data.DataLoader(stream, **options)

    rates = race({"Stoker": ours, "webdataset": theirs}, work, job.rounds)
    yield Row("Photos, tar shards", *rates.values(), 2.5, "webdataset")
