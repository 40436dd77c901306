"""CIFAR-10 and CIFAR-100, from their Python releases."""

import hashlib
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stoker.base.fusion import Indices
from stoker.compat.torchvision_names import hand_on
from stoker.datasets.base import ImageDataset
from stoker.datasets.cache import Budget
from stoker.datasets.download import fetch, mirrored, untar
from stoker.fastpaths.gather import gather
from stoker.io.images import Pixels
from stoker.io.pickles import load_plain_dict


class CIFAR10(ImageDataset):
    """Small photos in 10 classes, as (32x32 RGB image, class), from `root/cifar-10-batches-py`."""

    base_folder = "cifar-10-batches-py"
    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    #: Addresses of folders that hold `filename`, tried before `url`.
    mirrors: Sequence[str] = ()
    filename = "cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    #: Each file's name and MD5 checksum.
    train_list: Sequence[Sequence[str]] = (
        ("data_batch_1", "c99cafc152244af753f735de768cd75f"),
        ("data_batch_2", "d4bba439e000b95fd0a9bffe97cbabec"),
        ("data_batch_3", "54ebc095f3ab1f0389bbae665268c751"),
        ("data_batch_4", "634d18415352ddfa80567beed471001a"),
        ("data_batch_5", "482c414d41f54cd18b22e5b47cb7c3cb"),
    )
    test_list: Sequence[Sequence[str]] = (("test_batch", "40351d587109b95175f43aff81a1287e"),)
    meta: Mapping[str, str] = {
        "filename": "batches.meta",
        "key": "label_names",
        "md5": "5ff9c542aee3614f3951f8cda6e48888",
    }

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        transform: Callable[..., Any] | None = None,
        target_transform: Callable[..., Any] | None = None,
        download: bool = False,
        *,
        transforms: Callable[..., Any] | None = None,
        cache: Budget | None = None,
    ) -> None:
        super().__init__(transform, target_transform, transforms=transforms, cache=cache)
        self.root = os.path.expanduser(root)
        self.train = train
        if download:
            self.download()
        batches = [self._read_batch(*entry) for entry in (self.train_list if train else self.test_list)]
        self.data = np.concatenate([images for images, _ in batches])
        self.targets = [label for _, labels in batches for label in labels]
        names = self._read(self.meta["filename"], self.meta["md5"])[self.meta["key"]]
        self.classes = [name.decode() if isinstance(name, bytes) else name for name in names]
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}

    def download(self) -> None:
        """Fetch and unpack the archive, unless every file is there and sound."""
        for name, md5 in (*self.train_list, *self.test_list, (self.meta["filename"], self.meta["md5"])):
            file = Path(self.root, self.base_folder, name)
            if not (file.is_file() and _matches(file.read_bytes(), md5)):
                archive = Path(self.root, self.filename)
                fetch([*mirrored(self.mirrors, self.filename), self.url], self.tgz_md5, archive)
                return untar(archive)

    def extra_repr(self) -> str:
        return f"Split: {'Train' if self.train else 'Test'}"

    def __len__(self) -> int:
        return len(self.data)

    def _pixels(self) -> Pixels:
        return self.data

    def _target(self, index: int) -> Any:
        return self.targets[index]

    def _targets(self, indices: Indices) -> Any:
        return gather(self.targets, indices)

    def _read(self, name: str, md5: str | None) -> dict[str, Any]:
        file = Path(self.root, self.base_folder, name)
        if not file.is_file():
            raise RuntimeError(f"There is no {file}. Check root, or pass download=True.")
        content = file.read_bytes()
        record = load_plain_dict(content, str(file))
        if not _matches(content, md5):
            warnings.warn(f"{file} differs from the published file. download=True restores it.", stacklevel=2)
        return record

    def _read_batch(self, name: str, md5: str | None) -> tuple[Pixels, list[int]]:
        record = self._read(name, md5)
        rows, labels = record.get("data"), record.get("labels", record.get("fine_labels"))
        if not (
            isinstance(rows, np.ndarray) and isinstance(labels, list) and rows.size == 3072 * len(labels)
        ):
            raise ValueError(
                f"{Path(self.root, self.base_folder, name)} does not hold one 32x32 image for each label. "
                "Pass download=True to restore it."
            )
        # Interleaved in memory too, unlike the file, so that a batch copies whole rows.
        return np.ascontiguousarray(rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)), labels


class CIFAR100(CIFAR10):
    """Small photos in 100 classes, from `root/cifar-100-python`."""

    base_folder = "cifar-100-python"
    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    filename = "cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    train_list = (("train", "16019d7e3df5f24257cddd939b257f8d"),)
    test_list = (("test", "f0ef6b0ae62326f3e7ffdfab6717acfc"),)
    meta: Mapping[str, str] = {
        "filename": "meta",
        "key": "fine_label_names",
        "md5": "7973b15100ade9c7d40fb424638fde48",
    }


def _matches(content: bytes, md5: str | None) -> bool:
    return md5 is None or hashlib.md5(content, usedforsecurity=False).hexdigest() == md5


if not TYPE_CHECKING:

    def __getattr__(name):
        return hand_on(__name__, name)
