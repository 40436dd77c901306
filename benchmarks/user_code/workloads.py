"""One function for each kind of training code. It returns the dataset and the loader's other arguments."""

import contextlib
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.utils.data as torch_data
import torchvision
from PIL import Image, ImageFilter, ImageOps
from torchvision import transforms, tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode, v2

import stoker
from benchmarks.data import CLASSES
from benchmarks.photos import MEAN, SIDE, STD, training
from benchmarks.user_code.files import Files

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    build: Callable[..., Arguments]
    title: str
    target: float | None
    #: The modules that it needs beside torchvision.
    needs: tuple[str, ...] = ()
    #: Whether Stoker replaces torchvision too, and not only the loader. `build` is then given the package.
    swaps_imports: bool = False
    #: Slower code gets smaller batches, so that every epoch takes about as long.
    batch_size: int = 32

    def loader(self, library: Any, files: Files, **options: Any) -> Any:
        """The `DataLoader` of either `stoker` or `torch.utils.data`."""
        package = [stoker if library is stoker else torchvision] if self.swaps_imports else []
        arguments = self.build(files, *package)
        shuffle = not isinstance(arguments["dataset"], torch_data.IterableDataset)
        return library.DataLoader(**{"batch_size": self.batch_size, "shuffle": shuffle} | arguments | options)


WORKLOADS: dict[str, Workload] = {}


def workload(title: str, target: float | None, **traits: Any) -> Callable[[Any], Any]:
    def register(build: Callable[..., Arguments]) -> Callable[..., Arguments]:
        WORKLOADS[build.__name__] = Workload(build, title, target, **traits)
        return build

    return register


# Datasets of one's own


class FrameDataset(torch_data.Dataset):
    def __init__(self, samples: list[tuple[str, int]], transform: Any) -> None:
        import pandas

        self.frame = pandas.DataFrame(samples, columns=["path", "label"])
        self.transform = transform

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        row = self.frame.iloc[index]
        image = Image.open(row["path"]).convert("RGB")
        return self.transform(image), int(row["label"])


@workload("own Dataset with Image.open", 3, needs=("pandas",))
def own(files: Files) -> Arguments:
    return {"dataset": FrameDataset(files.samples(), training(transforms))}


@workload("own Dataset with Stoker's transforms", 3.5, needs=("pandas",), swaps_imports=True)
def own_stoker(files: Files, package: Any) -> Arguments:
    return {"dataset": FrameDataset(files.samples(), training(package.transforms))}


class TensorImages(torch_data.Dataset):
    def __init__(self, samples: list[tuple[str, int]], decode: Any, transform: Any) -> None:
        self.samples, self.decode, self.transform = samples, decode, transform

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, label = self.samples[index]
        return self.transform(self.decode(path, mode="RGB")), label


@workload("own Dataset with Stoker's decode_image and v2", 2.2, swaps_imports=True)
def decode_image(files: Files, package: Any) -> Arguments:
    T = package.transforms.v2
    crop = [T.RandomResizedCrop(SIDE), T.RandomHorizontalFlip()]
    transform = T.Compose([*crop, T.ToDtype(torch.float32, scale=True), T.Normalize(MEAN, STD)])
    return {"dataset": TensorImages(files.samples(), package.io.decode_image, transform)}


class PhotoStream(torch_data.IterableDataset):
    def __init__(self, samples: list[tuple[str, int]], transform: Any) -> None:
        self.samples, self.transform = samples, transform

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        worker = torch_data.get_worker_info()
        share = self.samples[worker.id :: worker.num_workers] if worker else self.samples
        for path, label in random.sample(share, len(share)):
            with Image.open(path) as image:
                yield self.transform(image.convert("RGB")), label


@workload("own IterableDataset with Image.open", 3)
def stream(files: Files) -> Arguments:
    return {"dataset": PhotoStream(files.samples(), training(transforms))}


# ImageFolder


class IndexedFolder(ImageFolder):
    def __getitem__(self, index: int) -> tuple[Any, int, int]:
        image, label = super().__getitem__(index)
        return image, label, index


@workload("ImageFolder subclass", 3)
def subclass(files: Files) -> Arguments:
    return {"dataset": IndexedFolder(files.folder(), training(transforms))}


class WithTransform(torch_data.Dataset):
    def __init__(self, subset: Any, transform: Any) -> None:
        self.subset, self.transform = subset, transform

    def __len__(self) -> int:
        return len(self.subset)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image, label = self.subset[index]
        return self.transform(image), label


@workload("wrapper around a Subset", 3)
def wrapper(files: Files) -> Arguments:
    subset = torch_data.Subset(ImageFolder(files.folder()), torch.randperm(files.count).tolist())
    return {"dataset": WithTransform(subset, training(transforms))}


@workload("weights.transforms()", 4)
def weights(files: Files) -> Arguments:
    return {"dataset": ImageFolder(files.folder(), torchvision.models.ResNet50_Weights.DEFAULT.transforms())}


@workload("timm with RandAugment", 2.5, needs=("timm",), batch_size=24)
def timm(files: Files) -> Arguments:
    from timm.data import create_transform

    transform = create_transform(
        SIDE, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", interpolation="random", re_prob=0.25
    )
    return {"dataset": ImageFolder(files.folder(), transform)}


class Preset:
    """The recipe of torchvision's newer ResNet weights, from its classic transforms or from `v2`."""

    def __init__(self, T: Any) -> None:
        scale = T.ToDtype(torch.float, scale=True) if T is v2 else T.ConvertImageDtype(torch.float)
        steps = [
            T.RandomResizedCrop(SIDE, interpolation=InterpolationMode.BILINEAR, antialias=True),
            T.RandomHorizontalFlip(0.5),
            T.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR),
            T.PILToTensor(),
            scale,
            T.Normalize(MEAN, STD),
            T.RandomErasing(0.1),
        ]
        self.pipeline = T.Compose([*steps, T.ToPureTensor()] if T is v2 else steps)

    def __call__(self, image: Image.Image) -> torch.Tensor:
        return self.pipeline(image)


def _preset_with_mixing(files: Files, T: Any) -> Arguments:
    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=CLASSES), v2.CutMix(num_classes=CLASSES)])

    def collate(samples: list[Any]) -> Any:
        return mix(*torch_data.default_collate(samples))

    return {"dataset": ImageFolder(files.folder(), Preset(T)), "collate_fn": collate}


@workload("preset class with MixUp and CutMix", 3, batch_size=24)
def preset(files: Files) -> Arguments:
    return _preset_with_mixing(files, transforms)


@workload("v2 preset class with MixUp and CutMix", 3, batch_size=24)
def preset_v2(files: Files) -> Arguments:
    return _preset_with_mixing(files, v2)


class Blur:
    def __init__(self, chance: float) -> None:
        self.chance = chance

    def __call__(self, image: Image.Image) -> Image.Image:
        if random.random() < self.chance:
            image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))
        return image


class MultiCrop:
    """DINO's views of a photo: two large ones and eight small ones."""

    def __init__(self) -> None:
        solarize = transforms.RandomApply([ImageOps.solarize], 0.2)
        large = [self._view(SIDE, (0.4, 1), Blur(1)), self._view(SIDE, (0.4, 1), Blur(0.1), solarize)]
        self.views = large + 8 * [self._view(96, (0.05, 0.4), Blur(0.5))]

    @staticmethod
    def _view(side: int, scale: tuple[float, float], *effects: Any) -> Any:
        T = transforms
        crop = [T.RandomResizedCrop(side, scale, interpolation=Image.BICUBIC), T.RandomHorizontalFlip()]
        colour = [T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), T.RandomGrayscale(0.2)]
        return T.Compose([*crop, *colour, *effects, T.ToTensor(), T.Normalize(MEAN, STD)])

    def __call__(self, image: Image.Image) -> list[torch.Tensor]:
        return [view(image) for view in self.views]


@workload("multi-crop", 3, batch_size=8)
def multicrop(files: Files) -> Arguments:
    return {"dataset": ImageFolder(files.folder(), MultiCrop())}


# Hugging Face


def _hugging_face(files: Files, to_pixels: Callable[[list[Image.Image]], Any]) -> Arguments:
    """The files' bytes lie in the table, as in a dataset from the Hub."""
    import datasets

    paths, labels = zip(*files.samples(), strict=True)
    images = [{"bytes": Path(path).read_bytes(), "path": None} for path in paths]
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(num_classes=CLASSES))
    table = datasets.Dataset.from_dict({"image": images, "label": labels}, features)

    def prepare(examples: dict[str, list[Any]]) -> dict[str, Any]:
        pixels = to_pixels([image.convert("RGB") for image in examples["image"]])
        return {"pixel_values": pixels, "label": examples["label"]}

    def collate(examples: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        return {
            "pixel_values": torch.stack([example["pixel_values"] for example in examples]),
            "labels": torch.tensor([example["label"] for example in examples]),
        }

    return {"dataset": table.with_transform(prepare), "collate_fn": collate}


@workload("Hugging Face with_transform", 3, needs=("datasets",))
def hf(files: Files) -> Arguments:
    transform = training(transforms)
    return _hugging_face(files, lambda images: [transform(image) for image in images])


@workload("Hugging Face with ViT's processor", 2, needs=("datasets", "transformers.image_processing_utils"))
def hf_vit(files: Files) -> Arguments:
    from transformers import ViTImageProcessor

    processor = ViTImageProcessor()
    return _hugging_face(files, lambda images: processor(images, return_tensors="pt")["pixel_values"])


@workload("Hugging Face with CLIP's processor", 2, needs=("datasets", "transformers.image_processing_utils"))
def hf_clip(files: Files) -> Arguments:
    from transformers import CLIPImageProcessor

    processor = CLIPImageProcessor()
    return _hugging_face(files, lambda images: processor(images, return_tensors="pt")["pixel_values"])


# Masks and boxes


class ImagesWithMasks(torch_data.Dataset):
    def __init__(self, pairs: list[tuple[Path, Path]], transform: Any) -> None:
        self.pairs, self.transform = pairs, transform

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        photo, mask = self.pairs[index]
        image, mask = self.transform(Image.open(photo).convert("RGB"), tv_tensors.Mask(Image.open(mask)))
        return image, mask.squeeze(0).long()


@workload("segmentation through v2", 2.5, batch_size=8)
def segmentation(files: Files) -> Arguments:
    steps = [
        v2.RandomResizedCrop(384),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD),
    ]
    return {"dataset": ImagesWithMasks(files.photos_with_masks(), v2.Compose(steps))}


def _ssd_steps() -> list[Any]:
    fill = {tv_tensors.Mask: 0, "others": (123, 117, 104)}
    return [
        v2.RandomPhotometricDistort(),
        v2.RandomZoomOut(fill),
        v2.RandomIoUCrop(),
        v2.RandomHorizontalFlip(),
    ]


def _coco(files: Files, steps: list[Any]) -> Arguments:
    ending = [v2.ToDtype(torch.float32, scale=True), v2.SanitizeBoundingBoxes(), v2.ToPureTensor()]
    with contextlib.redirect_stdout(None):  # pycocotools reports its progress.
        dataset = torchvision.datasets.CocoDetection(*files.coco(), transforms=v2.Compose(steps + ending))
    return {
        "dataset": torchvision.datasets.wrap_dataset_for_transforms_v2(dataset),
        "collate_fn": lambda samples: tuple(zip(*samples, strict=True)),
    }


@workload("COCO detection through v2", 2, needs=("pycocotools",), batch_size=4)
def detection(files: Files) -> Arguments:
    """On PIL images, as in torchvision's reference scripts."""
    return _coco(files, [*_ssd_steps(), v2.ToImage()])


@workload("COCO detection through v2, ToImage first", 2, needs=("pycocotools",), batch_size=4)
def detection_tensors(files: Files) -> Arguments:
    """On tensors, as in torchvision's tutorial."""
    return _coco(files, [v2.ToImage(), *_ssd_steps()])


# Code that never calls Pillow


class OpenCVImages(torch_data.Dataset):
    def __init__(self, samples: list[tuple[str, int]], transform: Any) -> None:
        self.samples, self.transform = samples, transform

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        import cv2

        path, label = self.samples[index]
        image = cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB)
        return self.transform(image=image)["image"], label


@workload("OpenCV with albumentations", None, needs=("cv2", "albumentations"))
def albumentations(files: Files) -> Arguments:
    import albumentations as A
    import cv2

    cv2.setNumThreads(0)  # As albumentations advises: OpenCV's threads would compete with the workers.
    steps = [A.RandomResizedCrop((SIDE, SIDE)), A.HorizontalFlip(), A.Normalize(MEAN, STD), A.ToTensorV2()]
    return {"dataset": OpenCVImages(files.samples(), A.Compose(steps, seed=0))}
