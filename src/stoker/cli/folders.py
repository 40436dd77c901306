"""The images and classes under a folder that a user names."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace

from stoker.cli.annotations import Annotations, find_annotations
from stoker.cli.outcome import UsageError, some
from stoker.datasets.file import IMAGE_SUFFIXES, is_image
from stoker.datasets.folder import IMG_EXTENSIONS
from stoker.datasets.scan import list_folder, walk
from stoker.datasets.side_by_side import HELD_OUT, IMAGE_FOLDERS, TRAINING, child, splits_in


@dataclass
class Folder:
    root: str
    #: As ImageFolder finds them. Empty where the images lie side by side.
    classes: list[str] = field(default_factory=list)
    #: Each sample's path and class.
    samples: dict[str, str | None] = field(default_factory=dict)
    #: Images that the dataset leaves out: for their suffix, for their place, or for lack of a mask.
    strays: list[str] = field(default_factory=list)
    #: How many other files there are, by suffix.
    others: Counter[str] = field(default_factory=Counter)
    annotations: Annotations | None = None
    #: Its name among several splits.
    split: str = ""


def read_splits(root: str) -> list[Folder]:
    """The folder itself, or if it holds train/ and the like, those, with the training set first."""
    root = _existing(root)
    names, _ = list_folder(root)
    if (images := child(root, IMAGE_FOLDERS)) and (splits := splits_in(images)):
        found = [find_annotations(root, split) for split in splits]
        if found[0] is not None:  # A test set may have no annotations.
            return [
                replace(_annotated(own) if own else _read(os.path.join(images, split)), split=split)
                for split, own in zip(splits, found, strict=True)
            ]
    splits = splits_in(root)
    rest = [name for name in names if name not in splits]
    held_out = any(map(HELD_OUT.fullmatch, splits))
    # With no split held out, "train" may be a class, beside "bus" and "car".
    if not any(map(TRAINING.fullmatch, splits)) or (
        not held_out and any(is_image(path) for name in rest for path in _files(root, name))
    ):
        return [read_folder(root)]
    folders = [replace(_read(os.path.join(root, name)), split=name) for name in splits]
    for folder in folders if folders[0].annotations else ():
        if not folder.annotations:  # Its images/ is no class.
            folder.classes, folder.samples = [], dict.fromkeys(folder.samples)
    if not folders[0].samples:
        raise _no_images(folders[0])
    folders[0].strays += [path for name in [*rest, None] for path in _files(root, name) if is_image(path)]
    return folders


def read_folder(root: str) -> Folder:
    folder = _read(_existing(root))
    if not folder.samples:
        raise _no_images(folder)
    return folder


def _existing(root: str) -> str:
    root = os.path.expanduser(root)
    if not os.path.isdir(root):
        raise UsageError(
            f"{root} is not a folder." if os.path.exists(root) else f"There is no folder {root}."
        )
    return root


def _annotated(annotations: Annotations) -> Folder:
    matched, lone_images, lone_annotations = annotations.pairs
    root = annotations.root if annotations.split is None else annotations.images
    folder = Folder(root, annotations=annotations)
    # An image without YOLO labels shows no object. One without a mask is of no use.
    folder.samples = dict.fromkeys(
        sorted([*matched, *lone_images] if annotations.kind == "boxes" else matched)
    )
    known = {*folder.samples, *matched.values(), *lone_annotations}
    for path in (path for name in [*list_folder(root)[0], None] for path in _files(root, name)):
        if path not in known:
            if is_image(path):
                folder.strays.append(path)
            else:
                folder.others[_suffix(path)] += 1
    return folder


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower() or "no suffix"


def _read(root: str) -> Folder:
    if annotations := find_annotations(root):
        return _annotated(annotations)
    folder = Folder(root)
    names, _ = list_folder(root)
    images: dict[str, str | None] = {}
    for name in [*names, None]:
        for path in _files(root, name):
            if is_image(path):
                images[path] = name
            else:
                folder.others[_suffix(path)] += 1
    in_classes = {path: name for path, name in images.items() if name}
    usual = {path: name for path, name in in_classes.items() if path.lower().endswith(IMG_EXTENSIONS)}
    # Where ImageFolder would find nothing, FileDataset takes them all.
    folder.samples = dict(usual or in_classes or images)
    folder.classes = names if in_classes else []
    folder.strays = [path for path in images if path not in folder.samples]
    return folder


def _files(root: str, name: str | None) -> list[str]:
    """Those at any depth of one folder in `root`, or with None those in `root` itself."""
    found = [("", list_folder(root)[1])] if name is None else walk(root, name)
    return [os.path.join(root, folder, file) for folder, files in found for file in files]


def _no_images(folder: Folder) -> UsageError:
    found = some(f"{count:,} {suffix}" for suffix, count in folder.others.most_common())
    return UsageError(
        f"{folder.root} holds no images{f', only other files ({found})' if found else ''}. "
        f"Images end in {', '.join(IMAGE_SUFFIXES)}."
    )
