"""The masks or YOLO labels beside a folder of images."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from PIL import Image

from stoker.cli.examine import Damaged, cause_of, in_threads, irregular
from stoker.cli.outcome import UsageError
from stoker.datasets.masks import MASK_FOLDERS, ImageMaskFolder
from stoker.datasets.pairing import Pairs, pair_files
from stoker.datasets.scan import files_under
from stoker.datasets.side_by_side import IMAGE_FOLDERS, find_folder
from stoker.datasets.yolo import LABEL_FOLDERS, YoloDetection, describe
from stoker.io import masks, yolo

#: More values than this are a photo's or a JPEG's, and are not listed.
MOST_VALUES = 256


class Content(NamedTuple):
    path: str
    #: The pixels of each value, or the objects of each class.
    counts: dict[Any, int]
    #: A mask's width and height.
    size: tuple[int, int] | None = None


@dataclass(frozen=True)
class Annotations:
    kind: Literal["masks", "boxes"]
    #: What the dataset takes.
    root: str
    split: str | None
    #: The two folders.
    images: str
    folder: str
    pairs: Pairs

    @cached_property
    def description(self) -> yolo.Description:
        try:
            return describe(self.root, self.folder) if self.kind == "boxes" else yolo.Description()
        except ValueError as error:
            raise UsageError(error) from error

    def examine(self, images: list[str], workers: int | None = None) -> dict[str, Content | Damaged]:
        """By image, for those that have an annotation."""
        images = [image for image in images if image in self.pairs.matched]
        _ = self.description  # A fault in it is no file's damage.
        paths = [self.pairs.matched[image] for image in images]
        return dict(zip(images, in_threads(self._examine, paths, workers), strict=True))

    def _examine(self, path: str) -> Content | Damaged:
        try:
            if damaged := irregular(path):
                return damaged
            if self.kind == "masks":
                stored = masks.read_stored(path)
                commonest = Counter(masks.count_values(stored)).most_common(MOST_VALUES + 1)
                return Content(path, dict(commonest), (stored.shape[1], stored.shape[0]))
            classes, keypoints = self.description
            objects = yolo.read_objects(path, len(classes) if classes else yolo.MAX_CLASSES, keypoints)
            return Content(path, Counter(each.label for each in objects))
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            return Damaged(path, cause_of(error, path))

    def arguments(self, counts: Counter[Any]) -> dict[str, Any]:
        """Those that the dataset needs after its root, given what the annotations hold."""
        arguments: dict[str, Any] = {} if self.split is None else {"split": self.split}
        if self.kind == "boxes":
            return arguments
        if self.is_lossy:
            counts = Counter({value: n for value, n in counts.items() if 200 * n > counts.total()})
        if any(isinstance(value, tuple) for value in counts):
            colours = {value if isinstance(value, tuple) else (value,) * 3 for value in counts}
            arguments["values"] = sorted(colours)[:MOST_VALUES]
        elif set(counts) == {0, 255} or self.is_lossy:
            arguments["values"] = _levels(counts)
        return arguments

    @property
    def is_lossy(self) -> bool:
        return any(path.lower().endswith(masks.JPEG_SUFFIXES) for path in self.pairs.matched.values())

    @property
    def dataset(self) -> type[ImageMaskFolder | YoloDetection]:
        return ImageMaskFolder if self.kind == "masks" else YoloDetection


def _levels(counts: Counter[Any]) -> list[int]:
    """The commonest grey levels, without those that JPEG has blurred them to."""
    levels: list[int] = []
    for level, _ in counts.most_common():
        if all(abs(level - other) > 16 for other in levels):
            levels.append(level)
    return sorted(levels)


def find_annotations(root: str, split: str | None = None) -> Annotations | None:
    """Those that `ImageMaskFolder` or `YoloDetection` would find with the same arguments."""
    kinds: list[tuple[Literal["masks", "boxes"], tuple[str, ...], tuple[str, ...]]] = [
        ("masks", MASK_FOLDERS, masks.SUFFIXES),
        ("boxes", LABEL_FOLDERS, (".txt",)),
    ]
    for kind, names, suffixes in kinds:
        try:
            images, folder = (find_folder(root, split, None, usual, "") for usual in (IMAGE_FOLDERS, names))
        except (FileNotFoundError, ValueError):
            continue
        if not any(
            os.path.basename(name).lower() not in yolo.NO_LABELS for name in files_under(folder, suffixes)
        ):
            continue
        try:
            pairs = pair_files(images, folder, suffixes, yolo.NO_LABELS)
        except ValueError as error:
            raise UsageError(error) from error
        if not pairs.matched:
            raise UsageError(
                f"No image in {images} has a file of its name in {folder}. The first are "
                f"{pairs.lone_images[:1]} and {pairs.lone_annotations[:1]}."
            )
        return Annotations(kind, root, split, images, folder, pairs)
    return None
