"""The augmentations that `--augment` names."""

from typing import Any


def augmentation(transforms: Any, name: str, size: int) -> list[Any]:
    """The steps, made from Stoker's or torchvision's module of transforms."""
    if name == "none":
        return [transforms.Resize(round(size * 256 / 224)), transforms.CenterCrop(size)]
    extra = {
        "crop": [],
        "jitter": [transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)],
        "trivial": [transforms.TrivialAugmentWide()],
        "rand": [transforms.RandAugment()],
    }
    return [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip(), *extra[name]]
