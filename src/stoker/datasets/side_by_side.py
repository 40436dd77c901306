"""A folder of images beside a folder of their annotations, with or without splits."""

import os
import re

from stoker.datasets.scan import StrPath, list_folder

IMAGE_FOLDERS = ("images", "image", "imgs", "img")

TRAINING = re.compile(r"([a-z]+_)?train(ing)?([_ -]?(set|data|images|\d+))?", re.IGNORECASE)
HELD_OUT = re.compile(
    r"([a-z]+_)?(val|valid|validation|dev|eval|test|testing)([_ -]?(set|data|images|\d+))?", re.IGNORECASE
)


def splits_in(folder: str) -> list[str]:
    """The folders named like train/ and val/, with the training set first."""
    names, _ = list_folder(folder)
    training = sorted(filter(TRAINING.fullmatch, names), key=len)  # "train" before "extra_train".
    return training + list(filter(HELD_OUT.fullmatch, names))


def child(folder: str, names: tuple[str, ...]) -> str | None:
    """The first of these that is a folder in `folder`, in any letter case."""
    found = {name.lower(): name for name in list_folder(folder)[0]} if os.path.isdir(folder) else {}
    return next((os.path.join(folder, found[name]) for name in names if name in found), None)


def find_folder(
    root: str, split: str | None, given: StrPath | None, usual: tuple[str, ...], argument: str
) -> str:
    """Such as root/images, and for a split root/train/images or root/images/train."""
    if not os.path.isdir(root):
        raise FileNotFoundError(f"There is no folder {root}.")

    def inside(folder: str) -> str | None:
        if given is None:
            return child(folder, usual)
        path = os.path.join(folder, os.path.expanduser(given))
        return path if os.path.isdir(path) else None

    top = inside(root)
    splits = splits_in(top or root)
    if split is None:
        if top is not None and len(splits) < 2:
            return top
        if splits:
            raise ValueError(f"{top or root} holds the splits {splits}. Choose one with split=.")
    elif top is not None and os.path.isdir(path := os.path.join(top, split)):
        return path
    elif found := inside(os.path.join(root, split)):
        return found
    name = given or usual[0]
    places = name if split is None else f"{split}/{name} or {name}/{split}"
    choices = f", or choose a split from {splits}" if splits else ""
    raise FileNotFoundError(f"{root} has no folder {places}. Name yours with {argument}={choices}.")
