"""Where samples come from. Each dataset is imported when it is first asked for."""

import importlib
from typing import TYPE_CHECKING

from stoker.compat.torchvision_names import hand_on

if TYPE_CHECKING:
    from stoker.datasets.array import ArrayDataset
    from stoker.datasets.cifar import CIFAR10, CIFAR100
    from stoker.datasets.coco import CocoCaptions, CocoDetection
    from stoker.datasets.file import FileDataset
    from stoker.datasets.folder import DatasetFolder, ImageFolder
    from stoker.datasets.image_table import ImageTable
    from stoker.datasets.indexed.mixed import MixedDataset
    from stoker.datasets.indexed.packed import PackedDataset
    from stoker.datasets.indexed.records import RecordDataset
    from stoker.datasets.indexed.tokens import TokenDataset
    from stoker.datasets.masks import ImageMaskFolder
    from stoker.datasets.mnist import MNIST, FashionMNIST
    from stoker.datasets.shards.dataset import TarShards
    from stoker.datasets.shards.writer import write_shards
    from stoker.datasets.split import stratified_split
    from stoker.datasets.table import TableDataset
    from stoker.datasets.v2_targets import wrap_dataset_for_transforms_v2
    from stoker.datasets.vision import VisionDataset
    from stoker.datasets.voc import VOCDetection, VOCSegmentation
    from stoker.datasets.wrappers import CachedDataset, TransformedDataset
    from stoker.datasets.yolo import YoloDetection

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "ArrayDataset",
    "CachedDataset",
    "CocoCaptions",
    "CocoDetection",
    "DatasetFolder",
    "FashionMNIST",
    "FileDataset",
    "ImageFolder",
    "ImageMaskFolder",
    "ImageTable",
    "MixedDataset",
    "PackedDataset",
    "RecordDataset",
    "TableDataset",
    "TarShards",
    "TokenDataset",
    "TransformedDataset",
    "VOCDetection",
    "VOCSegmentation",
    "VisionDataset",
    "YoloDetection",
    "stratified_split",
    "wrap_dataset_for_transforms_v2",
    "write_shards",
]

_MODULES = {
    "ArrayDataset": "array",
    "CIFAR10": "cifar",
    "CIFAR100": "cifar",
    "CocoCaptions": "coco",
    "CocoDetection": "coco",
    "FileDataset": "file",
    "DatasetFolder": "folder",
    "ImageFolder": "folder",
    "ImageTable": "image_table",
    "MixedDataset": "indexed.mixed",
    "PackedDataset": "indexed.packed",
    "RecordDataset": "indexed.records",
    "TokenDataset": "indexed.tokens",
    "ImageMaskFolder": "masks",
    "YoloDetection": "yolo",
    "MNIST": "mnist",
    "FashionMNIST": "mnist",
    "stratified_split": "split",
    "TableDataset": "table",
    "TarShards": "shards.dataset",
    "write_shards": "shards.writer",
    "wrap_dataset_for_transforms_v2": "v2_targets",
    "VisionDataset": "vision",
    "VOCDetection": "voc",
    "VOCSegmentation": "voc",
    "CachedDataset": "wrappers",
    "TransformedDataset": "wrappers",
}

if not TYPE_CHECKING:  # A type checker would take every misspelt name to exist.

    def __getattr__(name):
        if name in _MODULES:
            return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        return hand_on(__name__, name)

    def __dir__():
        return sorted({*globals(), *__all__})
