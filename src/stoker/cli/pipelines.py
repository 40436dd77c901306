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


def augmentation_code(name: str, size: int) -> list[str]:
    """The same steps as code, in which the module is `T`."""
    return augmentation(_Code(), name, size)


class _Code:
    def __getattr__(self, name: str) -> Any:
        return lambda *arguments: f"T.{name}({', '.join(map(repr, arguments))})"
