"""A folder for each class, a file for each sample."""

import functools
import os
from collections.abc import Callable, Mapping, MutableSequence, Sequence
from typing import TYPE_CHECKING, Any

from PIL import Image

from stoker.compat.torchvision_names import hand_on
from stoker.datasets.cache import Budget
from stoker.datasets.loading import Loader, LoadingDataset
from stoker.datasets.packed import Samples
from stoker.datasets.remote import CacheDir, StorageOptions, make_client
from stoker.datasets.scan import RemoteFolder, StrPath, list_folder, scan
from stoker.fastpaths.layouts import Step
from stoker.fastpaths.torchvision_datasets import is_torchvision_loader
from stoker.io.images import Draft, Encoded, draft_size
from stoker.storage.remote.urls import is_local, shown

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")

#: Class names in the order of their labels, or each name's label.
Classes = Sequence[str] | Mapping[str, int]


def default_loader(path: StrPath) -> Image.Image:
    """Open an image file as RGB."""
    return Encoded(os.fsdecode(path)).decode()


def _opens_as_rgb(loader: Loader) -> bool:
    return loader is default_loader or is_torchvision_loader(loader)


class DatasetFolder(LoadingDataset):
    """The files under `root/<class>/`, each opened by `loader` and labelled by its class.

    It takes the arguments of torchvision's class, and `root` may be a URL. These are new:

    Args:
        transforms: Gets a sample and its label together, and returns both.
        classes: The names of the classes, or a dict from name to label. Pass those of the training set, so
            that the labels agree even if this folder lacks a class.
        exif: Whether to turn photos upright by their EXIF orientation.
        draft: Decodes large JPEGs at a smaller size, but no smaller than this.
        cache: The most memory, such as "4GB", in which to keep loaded files.
        storage_options: For a URL: passed to fsspec. HTTP takes `headers` and `timeout`.
        cache_dir: For a URL: a local folder that keeps what has been downloaded.
        cache_limit: The most that `cache_dir` may hold, such as "200GB".
    """

    exif = False
    draft: Draft | None = None
    #: The listing of a remote root, while the dataset is being made.
    _remote: RemoteFolder | None = None

    def __init__(
        self,
        root: StrPath,
        loader: Loader,
        extensions: Sequence[str] | None = None,
        transform: Step | None = None,
        target_transform: Step | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        *,
        transforms: Step | None = None,
        classes: Classes | None = None,
        exif: bool = False,
        draft: Draft | None = None,
        cache: Budget | None = None,
        storage_options: StorageOptions = None,
        cache_dir: CacheDir = None,
        cache_limit: Budget | None = None,
    ) -> None:
        super().__init__(transform, target_transform, transforms=transforms, cache=cache)
        if exif and not _opens_as_rgb(loader):
            raise ValueError("exif=True needs the default loader. In yours, use PIL.ImageOps.exif_transpose.")
        if draft is not None and not _opens_as_rgb(loader):
            raise ValueError("draft= needs the default loader. In yours, call the image's own draft method.")
        expanded = os.path.expanduser(root)
        self.root = root if expanded == os.fspath(root) else expanded
        self.loader = loader
        self.extensions = extensions
        self.exif = exif
        self.draft = draft_size(draft)
        client, name = make_client(storage_options, cache_dir, cache_limit), os.fsdecode(root)
        if not is_local(name):
            self._client, self._remote = client, RemoteFolder(client, name)
        self.classes, self.class_to_idx = self.find_classes(self.root)
        if classes is not None:
            self._fix_classes(classes)
        make_dataset: Any = self.make_dataset
        if self._remote and make_dataset is DatasetFolder.make_dataset:
            make_dataset = functools.partial(scan, remote=self._remote)
        self.samples = make_dataset(
            self.root,
            class_to_idx=self.class_to_idx,
            extensions=extensions,
            is_valid_file=is_valid_file,
            allow_empty=allow_empty or classes is not None,
        )
        vars(self).pop("_remote", None)
        if classes is not None and not allow_empty and not self.samples:
            raise FileNotFoundError(
                f"No class in {shown(name)} has a file of the kinds asked for ({extensions})."
            )
        samples = self.samples
        self.targets = samples.labels() if isinstance(samples, Samples) else [pair[1] for pair in samples]

    def find_classes(self, directory: StrPath) -> tuple[list[str], dict[str, int]]:
        """The class names and each one's label. Override it to choose or to merge classes."""
        names = self._remote.folders if self._remote else list_folder(directory)[0]
        if not names:
            directory = shown(os.fsdecode(directory))
            raise FileNotFoundError(
                f"{directory} holds no folders, and each class needs one, as in {directory}/cat/1.jpg. For "
                "files that lie side by side, use FileDataset or ImageTable."
            )
        return names, {name: label for label, name in enumerate(names)}

    @staticmethod
    def make_dataset(
        directory: StrPath,
        class_to_idx: dict[str, int],
        extensions: Sequence[str] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> MutableSequence[Any]:
        """The (path, label) pairs. Override it for another layout of files."""
        return scan(directory, class_to_idx, extensions, is_valid_file, allow_empty)

    def _fix_classes(self, classes: Classes) -> None:
        if isinstance(classes, str | set | frozenset) or not all(isinstance(name, str) for name in classes):
            raise TypeError(f"classes= takes a list of folder names or a dict of their labels: {classes!r}.")
        labels = dict(classes) if isinstance(classes, Mapping) else {n: i for i, n in enumerate(classes)}
        if len(labels) != len(classes):
            twice = next(name for label, name in enumerate(classes) if labels[name] != label)
            raise ValueError(f"classes= names {twice!r} more than once.")
        if unknown := [name for name in self.class_to_idx if name not in labels]:
            raise ValueError(
                f"{shown(os.fsdecode(self.root))} has folders that classes= lacks: {', '.join(unknown)}. Add "
                "them to it, or leave them out by overriding find_classes."
            )
        self.classes, self.class_to_idx = sorted(labels, key=labels.__getitem__), labels

    def __len__(self) -> int:
        return len(self.samples)

    def _image(self, index: int) -> Any:
        path = self.samples[index][0]
        if _opens_as_rgb(self.loader):
            return Encoded(os.fspath(path), "RGB", self.exif, draft=draft_size(self.draft))
        return self._load(self.loader, path)

    def _target(self, index: int) -> Any:
        return self.samples[index][1]

    def _path(self, index: int) -> str:
        return shown(os.fsdecode(self.samples[index][0]))

    def _has_own_loader(self) -> bool:
        return not _opens_as_rgb(self.loader)

    def _user_code(self) -> str | None:
        if _opens_as_rgb(self.loader):
            return None
        return f"This {type(self).__name__} has a `loader` of its own, which opens each file."


class ImageFolder(DatasetFolder):
    """The images under `root/<class>/`, as RGB, each labelled by its class. See `DatasetFolder`."""

    def __init__(
        self,
        root: StrPath,
        transform: Step | None = None,
        target_transform: Step | None = None,
        loader: Loader = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        *,
        transforms: Step | None = None,
        classes: Classes | None = None,
        exif: bool = False,
        draft: Draft | None = None,
        cache: Budget | None = None,
        storage_options: StorageOptions = None,
        cache_dir: CacheDir = None,
        cache_limit: Budget | None = None,
    ) -> None:
        super().__init__(
            root,
            loader,
            IMG_EXTENSIONS if is_valid_file is None else None,
            transform,
            target_transform,
            is_valid_file,
            allow_empty,
            transforms=transforms,
            classes=classes,
            exif=exif,
            draft=draft,
            cache=cache,
            storage_options=storage_options,
            cache_dir=cache_dir,
            cache_limit=cache_limit,
        )
        self.imgs = self.samples


if not TYPE_CHECKING:

    def __getattr__(name):
        return hand_on(__name__, name)
