"""`stoker preview`: what does the model get?"""

import os
from argparse import Namespace

import torch
from PIL import Image

from stoker import transforms
from stoker.cli.examine import choose, damage_listing
from stoker.cli.folders import Folder, read_splits
from stoker.cli.outcome import Outcome, UsageError
from stoker.cli.pipelines import augmentation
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
    sound, damaged = choose(list(folder.samples), options.count, options.seed)
    paths = list(sound)
    data = {
        "output": output if paths else None,
        "files": paths,
        "damaged": [file._asdict() for file in damaged],
    }
    skipped = damage_listing("Damaged, and left out:", damaged)
    if not paths:
        return Outcome(data, [f"No image in {folder.root} can be decoded.", *skipped], 1)

    steps = augmentation(transforms, options.augment, options.size)
    repeated = [path for path in paths for _ in range(options.views)]
    dataset = FileDataset(repeated, transform=transforms.Compose([*steps, transforms.PILToTensor()]))
    images: torch.Tensor = next(iter(DataLoader(dataset, len(repeated), seed=options.seed)))
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(folder.classes)}
    labels = [numbers.get(folder.samples[path], os.path.basename(path)) for path in paths]
    views = images.view(len(paths), -1, *images.shape[1:])
    show((views, labels), output, classes=folder.classes, limit=len(paths), size=side)
    names = [type(step).__name__ for step in steps]
    summary = f"Wrote {output}: {counted(len(paths), 'image')} after {', '.join(names)}."
    return Outcome(data | {"transforms": names}, [summary, *skipped])


def _check_output(output: str, folders: list[Folder]) -> None:
    if Image.registered_extensions().get(os.path.splitext(output)[1].lower()) not in ("PNG", "JPEG", "WEBP"):
        raise UsageError(f"The picture's name must end in .png, .jpg or .webp, but is {output}.")
    if not os.path.isdir(parent := os.path.dirname(output) or "."):
        raise UsageError(f"There is no folder {parent} for the picture.")
    real = os.path.realpath(output)
    paths = (path for folder in folders for path in folder.samples)
    if os.path.exists(real) and any(os.path.realpath(path) == real for path in paths):
        raise UsageError(f"{output} is one of the images in the folder. Give -o another name.")
