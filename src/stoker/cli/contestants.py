"""The loaders that `stoker bench` times. All give the same kind of batch from the same files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.utils.data
from PIL import Image

from stoker import transforms
from stoker.base.extras import require
from stoker.cli.pipelines import augmentation
from stoker.datasets.file import FileDataset
from stoker.inspection.colours import IMAGENET_MEAN, IMAGENET_STD
from stoker.loader import DataLoader


@dataclass(frozen=True)
class Setting:
    library: str
    num_workers: int
    #: For Stoker the executor, and for torch the decoder: "Pillow" or "torchvision".
    variant: str
    cache: bool = False


@dataclass(frozen=True)
class Work:
    paths: list[str]
    batch_size: int
    augment: str
    size: int
    #: Room for all the files, decoded.
    cache_bytes: int


class _TorchFiles(torch.utils.data.Dataset[Any]):
    """What torchvision's ImageFolder does for a sample, on a list of files."""

    def __init__(self, paths: list[str], read: Callable[[str], Any], transform: Any) -> None:
        self.paths, self.read, self.transform = paths, read, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self.read(self.paths[index])), index


def settings(workers: list[int], decoders: list[str], cache: bool) -> list[Setting]:
    """torch's come first, so that its workers are forked before any thread of Stoker's runs."""
    most = max(workers)
    return [
        *(Setting("torch", count, decoder) for decoder in decoders for count in workers),
        *([Setting("stoker", most, "processes")] if most else []),
        *(Setting("stoker", count, "auto") for count in sorted({0, *workers})),
        *([Setting("stoker", most, "auto", cache=True)] if cache else []),
    ]


def decoders_for(paths: Iterable[str], torchvision: Any) -> list[str]:
    """torchvision's own decoder is its quickest, but takes fewer files than Pillow does."""
    try:
        for path in paths:
            if (image := torchvision.io.decode_image(path, "RGB")).ndim != 3 or image.dtype != torch.uint8:
                return ["Pillow"]
    except (RuntimeError, AttributeError):
        return ["Pillow"]
    return ["Pillow", "torchvision"]


def build(setting: Setting, work: Work, torchvision: Any) -> torch.utils.data.DataLoader[Any]:
    options: dict[str, Any] = {
        "batch_size": work.batch_size,
        "shuffle": True,
        "num_workers": setting.num_workers,
        "persistent_workers": setting.num_workers > 0,
    }
    if setting.library == "stoker":
        cache = work.cache_bytes if setting.cache else None
        dataset = FileDataset(
            work.paths, list(range(len(work.paths))), _classic(transforms, work), cache=cache
        )
        options["executor"] = setting.variant
        return DataLoader(dataset, **options)
    if setting.variant == "Pillow":
        files = _TorchFiles(work.paths, _open_with_pillow, _classic(torchvision.transforms, work))
    else:
        files = _TorchFiles(work.paths, partial(torchvision.io.decode_image, mode="RGB"), _on_tensors(work))
    return torch.utils.data.DataLoader(files, **options)


def _open_with_pillow(path: str) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGB")


def _classic(module: Any, work: Work) -> Any:
    steps = augmentation(module, work.augment, work.size)
    return module.Compose([*steps, module.ToTensor(), module.Normalize(IMAGENET_MEAN, IMAGENET_STD)])


def _on_tensors(work: Work) -> Any:
    v2 = require("torchvision.transforms.v2", "demo")
    steps = augmentation(v2, work.augment, work.size)
    return v2.Compose(
        [*steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize(IMAGENET_MEAN, IMAGENET_STD)]
    )
