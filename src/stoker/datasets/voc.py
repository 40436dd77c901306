"""Pascal VOC, and folders that labelling tools export in its format."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from xml.etree.ElementTree import Element

import numpy as np
import torch

from stoker import tv_tensors
from stoker.compat.torchvision_names import hand_on
from stoker.datasets.annotated import BACKGROUND, TargetFormat, as_boxes, canvas_size, wants_tensors
from stoker.datasets.base import ImageDataset
from stoker.datasets.cache import Budget
from stoker.datasets.download import fetch, mirrored, untar
from stoker.datasets.pairing import pair_files, warn_of_left_out
from stoker.fastpaths.layouts import is_ours
from stoker.io.images import Encoded
from stoker.io.names import fold
from stoker.io.voc import as_nested_dict, objects_in, parse_xml, stated_size

_CLASSES = (
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)


class _Archive(NamedTuple):
    filename: str
    md5: str


_HOME = "https://thor.robots.ox.ac.uk/pascal/VOC"
_TRAINVAL = {
    "2007": _Archive("VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64"),
    "2008": _Archive("VOCtrainval_14-Jul-2008.tar", "2629fa636546599198acfcfbfcf1904a"),
    "2009": _Archive("VOCtrainval_11-May-2009.tar", "a3e00b113cfcfebf17e343f59da3caa1"),
    "2010": _Archive("VOCtrainval_03-May-2010.tar", "da459979d0c395079b5c75ee67908abb"),
    "2011": _Archive("VOCtrainval_25-May-2011.tar", "6c3384ef61512963050cb5d687e5bf1e"),
    "2012": _Archive("VOCtrainval_11-May-2012.tar", "6cd6e144f989b92b3379bac3b3de84fd"),
}
_TEST_2007 = _Archive("VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f")


class _VOC(ImageDataset):
    #: Addresses of folders that hold the year's archive, tried before the official one.
    mirrors: Sequence[str] = ()

    _free_for_subclasses = ("transform", "target_transform")
    _lists: str
    _target_pattern: str

    def __init__(
        self,
        root: str | os.PathLike[str],
        year: str = "2012",
        image_set: str = "train",
        download: bool = False,
        transform: Callable[..., Any] | None = None,
        target_transform: Callable[..., Any] | None = None,
        transforms: Callable[..., Any] | None = None,
        *,
        targets: TargetFormat = "raw",
        classes: Sequence[str] | None = None,
        exif: bool = False,
        cache: Budget | None = None,
    ) -> None:
        super().__init__(transform, target_transform, transforms=transforms, cache=cache)
        self._configure(root, targets, _CLASSES.split() if classes is None else classes, exif)
        self.year, self.image_set = str(year), image_set
        if self.year not in _TRAINVAL:
            raise ValueError(f"year must be one of {', '.join(_TRAINVAL)}, not {year!r}.")
        test = (self.year, image_set) == ("2007", "test")
        self.filename, self.md5 = _TEST_2007 if test else _TRAINVAL[self.year]
        self.url = f"{_HOME}/voc{year}/{self.filename}"

        folder = Path(self.root, "TrainVal" if self.year == "2011" else "", "VOCdevkit", f"VOC{year}")
        listing = folder / "ImageSets" / self._lists / f"{image_set}.txt"
        if not listing.is_file():
            if not test and image_set not in ("train", "val", "trainval"):
                raise ValueError(
                    f'image_set must be "train", "val", "trainval", in 2007 "test", or the name of a list in '
                    f"{listing.parent}, not {image_set!r}."
                )
            if download:
                archive = Path(self.root, self.filename)
                fetch([*mirrored(self.mirrors, self.filename), self.url], self.md5, archive)
                untar(archive, last=listing)
            if not listing.is_file():
                raise RuntimeError(f"There is no {listing}. Check root and year, or pass download=True.")
        names = _listed_images(listing)
        self.images = [f"{folder}/JPEGImages/{name}.jpg" for name in names]
        self.targets = [f"{folder}/{self._target_pattern.format(name)}" for name in names]

    def _configure(
        self, root: str | os.PathLike[str], targets: TargetFormat, classes: Sequence[str], exif: bool
    ) -> None:
        self.root = os.path.expanduser(root)
        self.exif = exif
        self._tensors = wants_tensors(targets)
        self.classes = [BACKGROUND, *(name for name in classes if name != BACKGROUND)]
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self.images)

    def _image(self, index: int) -> Encoded:
        return Encoded(os.fspath(self.images[index]), exif=self.exif)


class VOCSegmentation(_VOC):
    """Photos with a class for each pixel, from `root/VOCdevkit`. 255 marks the pixels to ignore.

    The target is a PIL image, or with `targets="tensors"` a uint8 `Mask` of shape (H, W).
    """

    _lists = "Segmentation"
    _target_pattern = "SegmentationClass/{}.png"

    @property
    def masks(self) -> list[str]:
        return self.targets

    def _target(self, index: int) -> Any:
        path = os.fspath(self.targets[index])
        mask = Encoded(path, mode=None).decode()
        if not self._tensors:
            # Stoker's joint transforms know a mask by its palette, and would blend the classes of a grey one.
            return mask.convert("P") if mask.mode == "L" and is_ours(self._joint) else mask
        if mask.mode not in ("P", "L"):
            raise ValueError(
                f"{path} is in mode {mask.mode}, so it holds colours and not class numbers. "
                "Export the masks as indexed or 8-bit grey PNG."
            )
        canvas_size(os.fspath(self.images[index]), self.exif, (mask.height, mask.width))
        return tv_tensors.Mask(torch.from_numpy(np.array(mask)))


class VOCDetection(_VOC):
    """Photos with a box for each object, from `root/VOCdevkit`.

    The target is the XML as nested dicts, or with `targets="tensors"` a dict of `boxes`, `labels` and
    `difficult`. `classes` replaces VOC's twenty; class 0 is always the background.
    """

    _lists = "Main"
    _target_pattern = "Annotations/{}.xml"

    @classmethod
    def from_folder(
        cls,
        root: str | os.PathLike[str],
        annotations: str | os.PathLike[str] | None = None,
        *,
        transform: Callable[..., Any] | None = None,
        target_transform: Callable[..., Any] | None = None,
        transforms: Callable[..., Any] | None = None,
        targets: TargetFormat = "raw",
        classes: Sequence[str] | None = None,
        exif: bool = False,
        cache: Budget | None = None,
    ) -> Self:
        """Read what a labelling tool exports: one XML file for each image in `root`, named like it.

        The XML lies in `annotations`, by default beside the images. Both may lie in subfolders. `classes`
        defaults to those that the XML mentions.
        """
        dataset = cls.__new__(cls)
        ImageDataset.__init__(dataset, transform, target_transform, transforms=transforms, cache=cache)
        pairs = _pair(os.path.expanduser(root), os.path.expanduser(annotations or root))
        dataset.images, dataset.targets = list(pairs), list(pairs.values())
        if classes is None:
            classes = _classes_in(dataset.targets)
        dataset._configure(root, targets, classes, exif)
        return dataset

    @property
    def annotations(self) -> list[str]:
        return self.targets

    @staticmethod
    def parse_voc_xml(node: Element) -> dict[str, Any]:
        return as_nested_dict(node)

    def _user_code(self) -> str | None:
        return None if self.parse_voc_xml is VOCDetection.parse_voc_xml else "parse_voc_xml is overridden."

    def _label(self, name: str, path: str) -> int:
        if name not in self.class_to_idx:
            alike = [known for known in self.class_to_idx if _folded(known) == _folded(name)]
            if len(alike) != 1:
                raise ValueError(f"{path} has a {name!r}, which is no known class. List yours in classes=.")
            name = alike[0]
        return self.class_to_idx[name]

    def _target(self, index: int) -> dict[str, Any]:
        path = os.fspath(self.targets[index])
        annotation = parse_xml(path)
        if not self._tensors:
            return self.parse_voc_xml(annotation)
        objects = objects_in(annotation, path)
        size = canvas_size(os.fspath(self.images[index]), self.exif, stated_size(annotation))
        return {
            "boxes": as_boxes([o.box for o in objects], size),
            "labels": torch.tensor([self._label(o.name, path) for o in objects], dtype=torch.int64),
            "difficult": torch.tensor([o.difficult for o in objects], dtype=torch.bool),
        }


def _listed_images(listing: Path) -> list[str]:
    """A class's list, such as cat_train, flags each image: 1 shows a cat, 0 a difficult one, -1 none."""
    names = [name for line in listing.read_text("utf-8-sig").splitlines() if (name := line.strip())]
    flagged = [found for name in names if (found := re.fullmatch(r"(.*\S)\s+(-1|0|1)", name))]
    if "_" not in listing.stem or len(flagged) < len(names):
        return names
    shown = [found[1] for found in flagged if found[2] != "-1"]
    if len(shown) < len(names):
        warnings.warn(
            f"{listing} marks {len(names) - len(shown):,} of its {len(names):,} images as without the class, "
            f"so they are left out. For all, pass image_set={listing.stem.rpartition('_')[2]!r}.",
            stacklevel=3,
        )
    return shown


def _pair(root: str, annotations: str) -> dict[str, str]:
    """By the files' own names: the `<filename>` inside is stale as soon as anyone renames an image."""
    matched, lone_images, lone_annotations = pair_files(root, annotations, (".xml",))
    if not (matched or lone_annotations):
        raise FileNotFoundError(f"{annotations} holds no .xml files. Check the path.")
    if not (matched or lone_images):
        raise FileNotFoundError(f"{root} holds no images. Check the path.")
    for path in lone_annotations:
        # One in a subfolder may be a backup, or some other program's.
        if not matched or os.path.samefile(os.path.dirname(path), annotations):
            raise ValueError(f"{path} needs one image of the same name in {root}, but has none.")
    warn_of_left_out(lone_annotations, "XML with no image of the same name")
    warn_of_left_out(lone_images, "images with no XML file")
    return matched


def _folded(name: str) -> str:
    """VOC's own names are written both ways, as in "pottedplant" and "potted plant"."""
    return re.sub(r"(?<!\d) | (?!\d)", "", fold(name))


def _classes_in(paths: list[str]) -> list[str]:
    """Each in its commonest spelling."""
    counts = Counter(thing.name for path in paths for thing in objects_in(parse_xml(path), path))
    spellings: dict[str, list[str]] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        spellings.setdefault(_folded(name), []).append(name)
    if twins := [names for names in spellings.values() if len(names) > 1]:
        warnings.warn(
            f"Names that differ only in letter case, spacing or a full stop count as one class: {twins[:5]}. "
            "To keep them apart, list each in classes=.",
            stacklevel=3,
        )
    return sorted(names[0] for names in spellings.values())


if not TYPE_CHECKING:

    def __getattr__(name):
        return hand_on(__name__, name)
