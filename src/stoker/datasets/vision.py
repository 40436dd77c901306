"""The base class that datasets written for torchvision derive from."""

import os
from abc import ABCMeta
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from stoker.compat.torchvision_names import hand_on, is_their_dataset
from stoker.datasets.base import ImageDataset, TransformingDataset
from stoker.fastpaths.layouts import Step

Sample = TypeVar("Sample", covariant=True)


class VisionDataset(TransformingDataset, Generic[Sample], metaclass=ABCMeta):
    """Holds `root` and the transforms. A subclass writes `__len__` and `__getitem__`, which applies them.

    Stoker's image datasets and torchvision's count as instances of this class.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        transforms: Step | None = None,
        transform: Step | None = None,
        target_transform: Step | None = None,
    ) -> None:
        super().__init__(transform, target_transform, transforms=transforms)
        self.root = os.path.expanduser(root) if isinstance(root, str) else root

    def __getitem__(self, index: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__.")

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        counts = cls is VisionDataset and (issubclass(other, ImageDataset) or is_their_dataset(other))
        return counts or NotImplemented


if not TYPE_CHECKING:

    def __getattr__(name):
        return hand_on(__name__, name)
