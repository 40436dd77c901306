"""The images and classes under a folder that a user names."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field

from stoker.cli.outcome import UsageError, some
from stoker.datasets.file import IMAGE_SUFFIXES, is_image
from stoker.datasets.folder import IMG_EXTENSIONS
from stoker.datasets.scan import list_folder, walk

_TRAINING = re.compile(r"([a-z]+_)?train(ing)?([_ -]?(set|data|images|\d+))?", re.IGNORECASE)
_HELD_OUT = re.compile(
    r"([a-z]+_)?(val|valid|validation|dev|eval|test|testing)([_ -]?(set|data|images|\d+))?", re.IGNORECASE
)


@dataclass
class Folder:
    root: str
    #: As ImageFolder finds them. Empty where the images lie side by side.
    classes: list[str] = field(default_factory=list)
    #: Each sample's path and class.
    samples: dict[str, str | None] = field(default_factory=dict)
    #: Images that ImageFolder leaves out, for their suffix or because they are in no class's folder.
    strays: list[str] = field(default_factory=list)
    #: How many other files there are, by suffix.
    others: Counter[str] = field(default_factory=Counter)


def read_splits(root: str) -> list[Folder]:
    """The folder itself, or if it holds train/ and the like, those, with the training set first."""
    root = _existing(root)
    names, _ = list_folder(root)
    splits = sorted(filter(_TRAINING.fullmatch, names), key=len)  # "train" before "extra_train".
    held_out = list(filter(_HELD_OUT.fullmatch, names))
    rest = [name for name in names if name not in splits + held_out]
    # With no split held out, "train" may be a class, beside "bus" and "car".
    if not splits or (not held_out and any(is_image(path) for name in rest for path in _files(root, name))):
        return [read_folder(root)]
    folders = [_read(os.path.join(root, name)) for name in splits + held_out]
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


def _read(root: str) -> Folder:
    folder = Folder(root)
    names, _ = list_folder(root)
    images: dict[str, str | None] = {}
    for name in [*names, None]:
        for path in _files(root, name):
            if is_image(path):
                images[path] = name
            else:
                folder.others[os.path.splitext(path)[1].lower() or "no suffix"] += 1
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
