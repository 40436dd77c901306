"""`stoker preview`: what does the model get?"""

import os
from argparse import Namespace
from collections import Counter
from typing import Any

import torch
from PIL import Image

from stoker import transforms
from stoker.cli.annotations import Annotations, Content
from stoker.cli.examine import Damaged, choose, damage_listing
from stoker.cli.folders import Folder, read_splits
from stoker.cli.outcome import Outcome, UsageError
from stoker.cli.pipelines import augmentation
from stoker.collate.lists import Lists
from stoker.datasets.file import FileDataset
from stoker.inspection.show import show
from stoker.inspection.text import counted
from stoker.loader import DataLoader

_MOST_PIXELS = 2**27
_LEAST_SIDE = 96


def run(options: Namespace) -> Outcome:
    folders = read_splits(options.folder)
    folder, output = folders[0], os.path.expanduser(options.output)
    _check_output(output, folders)
    side = options.size * -(-_LEAST_SIDE // options.size)
    if options.count * options.views * side**2 > _MOST_PIXELS:
        raise UsageError(
            f"The picture would have over {_MOST_PIXELS:,} pixels: lower --count, --views or --size."
        )
    if folder.annotations and options.augment in ("trivial", "rand"):
        raise UsageError(
            f"--augment {options.augment} cannot move masks or boxes. Choose crop, jitter or none."
        )
    sound, damaged = choose(list(folder.samples), options.count, options.seed)
    annotated = {} if folder.annotations is None else folder.annotations.examine(list(sound))
    damaged += [file for file in annotated.values() if isinstance(file, Damaged)]
    paths = [path for path in sound if not isinstance(annotated.get(path), Damaged)]
    data = {
        "output": output if paths else None,
        "files": paths,
        "damaged": [file._asdict() for file in damaged],
    }
    skipped = damage_listing("Damaged, and left out:", damaged)
    if not paths:
        return Outcome(data, [f"No image in {folder.root} can be decoded.", *skipped], 1)

    steps = augmentation(transforms, options.augment, options.size)
    if folder.annotations is None:
        batch, classes = _labelled(folder, paths, steps, options), folder.classes
    else:
        contents = [file for file in annotated.values() if isinstance(file, Content)]
        batch, classes = _annotated(folder.annotations, paths, contents, steps, options)
    columns = options.views if folder.annotations and options.views > 1 else None
    show(batch, output, classes=classes, limit=len(batch[0]), size=side, columns=columns)
    names = [type(step).__name__ for step in steps]
    summary = f"Wrote {output}: {counted(len(paths), 'image')} after {', '.join(names)}."
    return Outcome(data | {"transforms": names}, [summary, *skipped])


def _labelled(folder: Folder, paths: list[str], steps: list[Any], options: Namespace) -> Any:
    repeated = [path for path in paths for _ in range(options.views)]
    transform = transforms.Compose([*steps, transforms.PILToTensor()])
    dataset = FileDataset(repeated, transform=transform, exif=options.exif)
    images: torch.Tensor = next(iter(DataLoader(dataset, len(repeated), seed=options.seed)))
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(folder.classes)}
    labels = [numbers.get(folder.samples[path], os.path.basename(path)) for path in paths]
    return images.view(len(paths), -1, *images.shape[1:]), labels


def _annotated(
    annotations: Annotations, paths: list[str], contents: list[Content], steps: list[Any], options: Namespace
) -> tuple[Any, list[str]]:
    """A batch in which each view is a sample, and the names of its classes."""
    counts = sum((Counter(content.counts) for content in contents), Counter[Any]())
    arguments = annotations.arguments(counts)
    if annotations.kind == "masks":
        arguments["exif"] = options.exif
    else:
        arguments["classes"] = annotations.description.classes or list(
            map(str, range(max(counts, default=0) + 1))
        )
        steps = [*steps, transforms.SanitizeBoundingBoxes()]
    joint = transforms.Compose([*steps, transforms.PILToTensor()])
    dataset = annotations.dataset(annotations.root, transforms=joint, **arguments)
    places = {path: place for place, path in enumerate(dataset.images)}
    batch = [places[path] for path in paths for _ in range(options.views)]
    loader = DataLoader(dataset, batch_sampler=[batch], collate_fn=Lists(), seed=options.seed)
    try:
        return next(iter(loader)), dataset.classes
    except ValueError as error:
        raise UsageError(f"{error} Run stoker check on the folder.") from error


def _check_output(output: str, folders: list[Folder]) -> None:
    if Image.registered_extensions().get(os.path.splitext(output)[1].lower()) not in ("PNG", "JPEG", "WEBP"):
        raise UsageError(f"The picture's name must end in .png, .jpg or .webp, but is {output}.")
    if not os.path.isdir(parent := os.path.dirname(output) or "."):
        raise UsageError(f"There is no folder {parent} for the picture.")
    real = os.path.realpath(output)
    paths = [path for folder in folders for path in folder.samples]
    paths += [
        path for folder in folders if folder.annotations for path in folder.annotations.pairs.matched.values()
    ]
    if os.path.exists(real) and any(os.path.realpath(path) == real for path in paths):
        raise UsageError(f"{output} is one of the images in the folder. Give -o another name.")
