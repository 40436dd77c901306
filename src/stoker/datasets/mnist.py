"""MNIST and the datasets that share its format."""

import os
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from stoker.base.fusion import Indices
from stoker.compat.torchvision_names import hand_on
from stoker.datasets.base import ImageDataset
from stoker.datasets.cache import Budget
from stoker.datasets.download import fetch, gunzip, mirrored
from stoker.fastpaths.gather import gather_ints
from stoker.io.idx import read_idx

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


class MNIST(ImageDataset):
    """Handwritten digits, as (28x28 grey image, class).

    The files lie in `root/MNIST/raw` or in `root` itself, unpacked or as `.gz`. Only the split that is asked
    for has to be there.
    """

    mirrors: Sequence[str] = (
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "http://yann.lecun.com/exdb/mnist/",
    )
    #: Each file's name and MD5 checksum.
    resources: Sequence[tuple[str, str | None]] = (
        ("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        ("train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
        ("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
        ("t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
    )
    classes: list[str] = [f"{digit} - {name}" for digit, name in enumerate(_DIGITS)]  # noqa: RUF012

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
        split = "train" if train else "t10k"
        images, labels = self._find(f"{split}-images-idx3-ubyte"), self._find(f"{split}-labels-idx1-ubyte")
        self.data = torch.from_numpy(read_idx(images, ndim=3))
        self.targets = torch.from_numpy(read_idx(labels, ndim=1)).long()
        if len(self.data) != len(self.targets):
            raise ValueError(
                f"{images} holds {len(self.data)} images, but {labels} holds {len(self.targets)} labels. "
                "Delete both and download them again."
            )

    @property
    def raw_folder(self) -> str:
        return os.path.join(self.root, type(self).__name__, "raw")

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes)}

    # Former names, which many tutorials still use.
    train_data = test_data = property(attrgetter("data"))
    train_labels = test_labels = property(attrgetter("targets"))

    def download(self) -> None:
        """Fetch and unpack the files that `raw_folder` lacks."""
        for filename, md5 in self.resources:
            archive = Path(self.raw_folder, filename)
            if not archive.with_suffix("").is_file():
                fetch(mirrored(self.mirrors, filename), md5, archive)
                gunzip(archive)

    def extra_repr(self) -> str:
        return f"Split: {'Train' if self.train else 'Test'}"

    def __len__(self) -> int:
        return len(self.data)

    def _pixels(self) -> torch.Tensor:
        return self.data

    def _target(self, index: int) -> int:
        return int(self.targets[index])

    def _targets(self, indices: Indices) -> Any:
        return gather_ints(self.targets, indices)

    def _find(self, name: str) -> str:
        for folder in (self.raw_folder, self.root):
            # Some unpacking tools take the name with a dot from inside the archive.
            for spelling in (name, f"{name}.gz", name.replace("-idx", ".idx")):
                if os.path.isfile(path := os.path.join(folder, spelling)):
                    return path
        raise RuntimeError(
            f"{name} is in neither {self.raw_folder} nor {self.root}. Check root, or pass download=True."
        )


class FashionMNIST(MNIST):
    """Zalando's photos of clothes, in the format of `MNIST` and under `root/FashionMNIST/raw`."""

    mirrors = ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",)
    resources = (
        ("train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
        ("train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
        ("t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
        ("t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
    )
    classes = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot".split(",")  # noqa: SIM905


if not TYPE_CHECKING:

    def __getattr__(name):
        return hand_on(__name__, name)
