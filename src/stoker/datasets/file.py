"""One file for each sample, from a list of paths."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from stoker.base.fusion import Indices
from stoker.datasets.cache import Budget
from stoker.datasets.columns import as_column, row_of
from stoker.datasets.folder import IMG_EXTENSIONS
from stoker.datasets.loading import Loader, LoadingDataset
from stoker.datasets.packed import Paths
from stoker.datasets.remote import CacheDir, StorageOptions, make_client
from stoker.datasets.scan import StrPath
from stoker.fastpaths.gather import gather
from stoker.fastpaths.layouts import NO_TARGET, Step
from stoker.io import read
from stoker.io.images import Draft, Encoded, draft_size
from stoker.storage.remote.client import Client
from stoker.storage.remote.urls import is_local, name_of, shown

IMAGE_SUFFIXES = (*IMG_EXTENSIONS, ".avif", ".gif", ".jfif", ".jpe")


class FileDataset(LoadingDataset):
    """Files that are read on demand. A sample is (content, label), or without `labels` the content alone.

    `labels` is a list, an array, a tensor or the path of an .npy file. Images become PIL images in `mode`
    (None keeps each file's own), and other files the arrays of `stoker.io.read`, unless a `loader` is given.
    Paths may be URLs, for which `storage_options`, `cache_dir` and `cache_limit` are as in `TarShards`.
    """

    draft: Draft | None = None
    _storage: Client | None = None

    def __init__(
        self,
        paths: Iterable[StrPath],
        labels: Any = None,
        transform: Step | None = None,
        target_transform: Step | None = None,
        loader: Loader | None = None,
        *,
        transforms: Step | None = None,
        mode: str | None = "RGB",
        exif: bool = False,
        draft: Draft | None = None,
        cache: Budget | None = None,
        storage_options: StorageOptions = None,
        cache_dir: CacheDir = None,
        cache_limit: Budget | None = None,
    ) -> None:
        super().__init__(transform, target_transform, transforms=transforms, cache=cache)
        if loader is not None and (exif or draft or mode != "RGB"):
            raise ValueError(
                "`mode`, `exif` and `draft` say how Stoker opens images, so they exclude a `loader`."
            )
        if labels is None and (target_transform is not None or transforms is not None):
            raise ValueError("`target_transform` and `transforms` need `labels` to act on.")
        self._storage = make_client(storage_options, cache_dir, cache_limit)
        self.paths = paths
        self.targets = None if labels is None else as_column(labels, "labels", mapped=False)
        if self.targets is not None and len(self.targets) != len(self):
            raise ValueError(
                f"There are {len(self)} paths but {len(self.targets)} labels: give one for each."
            )
        self.loader = loader
        self.mode = mode
        self.exif = exif
        self.draft = draft_size(draft)

    @property
    def paths(self) -> Sequence[str]:
        return self._paths

    @paths.setter
    def paths(self, paths: Iterable[StrPath]) -> None:
        if isinstance(paths, str | os.PathLike | set | frozenset):
            raise TypeError(
                "`paths` is a list of files in order, such as sorted(Path(folder).glob('*.png'))."
            )
        self._paths = Paths(_expanded(paths))
        self._all_images = all(map(is_image, self._paths))
        self._client = None if all(map(is_local, self._paths)) else self._storage or Client({})
        if self._client is not None:
            self._client.check_options(self._paths)

    def __len__(self) -> int:
        return len(self._paths)

    def _image(self, index: int) -> Any:
        path = self._paths[index]
        if self.loader is None and is_image(path):
            return Encoded(path, self.mode, self.exif, draft=draft_size(self.draft))
        return self._load(read if self.loader is None else self.loader, path)

    def _target(self, index: int) -> Any:
        return NO_TARGET if self.targets is None else row_of(self.targets, index)

    def _targets(self, indices: Indices) -> Any:
        return NO_TARGET if self.targets is None else gather(self.targets, indices)

    def _path(self, index: int) -> str:
        return shown(self.paths[index])

    def _user_code(self) -> str | None:
        if self.loader is not None:
            return f"This {type(self).__name__} has a `loader` of its own, which opens each file."
        return None if self._all_images else "Files other than images are read one at a time."


def is_image(path: str) -> bool:
    return name_of(path).lower().endswith(IMAGE_SUFFIXES)


def _expanded(paths: Iterable[StrPath]) -> Iterator[str]:
    for place, path in enumerate(paths):
        if not isinstance(path, str | bytes | os.PathLike):
            raise TypeError(f"paths[{place}] is {path!r}, which is not a path.")
        yield os.path.expanduser(os.fsdecode(path))
