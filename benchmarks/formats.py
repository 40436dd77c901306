"""The training pipeline on the other files that people have. They are made from the benchmark's photos."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch.utils.data as torch_data
import torchvision
from PIL import ExifTags, Image, ImageOps, JpegImagePlugin

import stoker
from benchmarks import data
from benchmarks.epochs import Work, race, shuffled
from benchmarks.job import Job, Row
from benchmarks.photos import SIDE, WORKERS, our_loader, torch_loader, training
from stoker import datasets, transforms

#: A 12-megapixel photo is 8 by 8 photos, so that it is as rich in detail as they are.
TILES, TILE = 8, (500, 375)


def _saved(
    job: Job, name: str, images: Iterator[tuple[Image.Image, dict[str, Any]]], count: int, batch: int
) -> tuple[Path, Work]:
    (folder := job.scratch / name).mkdir()
    for number, (image, options) in enumerate(images):
        image.save(folder / f"{number}.{name.partition('-')[0]}", **options)
    root, labels = data.photo_folder(folder, sorted(folder.iterdir()), count)
    return root, Work(labels, (batch, 3, SIDE, SIDE))


def _converted(
    job: Job, workload: str, name: str, target: float, options: Callable[[Any], dict[str, Any]]
) -> Row:
    originals = map(Image.open, job.photos[: job.size(200, 4)])
    images = ((image.convert("RGB"), options(image)) for image in originals)
    root, work = _saved(job, name, images, job.size(768, 32), job.size(32, 8))
    loaders = {"Stoker": lambda: our_loader(root, work), "torch": lambda: torch_loader(root, work)}
    return Row(workload, *race(loaders, work, job.rounds).values(), target)


def png(job: Job) -> Iterator[Row]:
    """The training pipeline on the photos as PNG."""
    yield _converted(job, "Photos, PNG", "png", 2, lambda image: {})


def webp(job: Job) -> Iterator[Row]:
    """The training pipeline on the photos as lossy WebP, at Pillow's default quality."""
    yield _converted(job, "Photos, WebP", "webp", 1.8, lambda image: {})


def progressive(job: Job) -> Iterator[Row]:
    """The training pipeline on the photos as progressive JPEG, each at its own quality."""

    def options(image: Any) -> dict[str, Any]:
        if image.format != "JPEG":
            return {"progressive": True}
        sampling = JpegImagePlugin.get_sampling(image)
        return {"progressive": True, "qtables": image.quantization, "subsampling": sampling}

    yield _converted(job, "Photos, progressive JPEG", "jpg-progressive", 2.5, options)


def _upright(path: str) -> Image.Image:
    """In place, which spares torch two copies of each photo."""
    with Image.open(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return image if image.mode == "RGB" else image.convert("RGB")


def phone(job: Job) -> Iterator[Row]:
    """The training pipeline on 12-megapixel photos, half of them turned by EXIF; also with draft=."""
    size = (job.size(TILE[0], 40), job.size(TILE[1], 30))
    tiles = (Image.open(photo).convert("RGB").resize(size) for photo in itertools.cycle(job.photos))

    def mosaics() -> Iterator[tuple[Image.Image, dict[str, Any]]]:
        for orientation in (1, 6) * job.size(4, 1):
            image, exif = Image.new("RGB", (TILES * size[0], TILES * size[1])), Image.Exif()
            for row, column in itertools.product(range(TILES), repeat=2):
                image.paste(next(tiles), (column * size[0], row * size[1]))
            exif[ExifTags.Base.Orientation] = orientation
            yield image, {"quality": 90, "exif": exif}

    root, work = _saved(job, "jpg-phone", mosaics(), 96, 8)

    def ours(**options: Any) -> Callable[[], Any]:
        dataset = datasets.ImageFolder(root, training(transforms), exif=True, **options)
        return lambda: shuffled(stoker, dataset, work.shape[0], WORKERS)

    def theirs() -> Any:
        dataset = torchvision.datasets.ImageFolder(root, training(torchvision.transforms), loader=_upright)
        return shuffled(torch_data, dataset, work.shape[0], WORKERS)

    rates = race({"Stoker": ours(), "draft": ours(draft=750), "torch": theirs}, work, job.rounds)
    yield Row("Photos, 12 megapixels, half of them turned", rates["Stoker"], rates["torch"], 5.5)
    # Its pixels are other than torch's, so it is no headline.
    yield Row("The same with draft=750", rates["draft"], rates["torch"], headline=False)
