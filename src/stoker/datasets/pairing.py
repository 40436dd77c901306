"""Images paired by name with the files that annotate them."""

import os
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from stoker.datasets.file import IMAGE_SUFFIXES
from stoker.datasets.scan import files_under

#: Folders that say what kind of file they hold, and not which sample.
_KINDS = re.compile(r"(jpeg)?images?|imgs?|annotations?|labels?|masks?|xmls?")
#: What annotations add to the name of their image.
_ADDITIONS = re.compile(
    rf"([-_. ](masks?|seg|segmentation|gt|labels?)|{'|'.join(map(re.escape, IMAGE_SUFFIXES))})$"
)


class Pairs(NamedTuple):
    #: The annotation of each image that has one, in the order of the annotations.
    matched: dict[str, str]
    lone_images: list[str]
    lone_annotations: list[str]


def pair_files(images: str, annotations: str, suffixes: tuple[str, ...], ignore: Sequence[str] = ()) -> Pairs:
    """Pair the images in one folder with the annotations in another, or in the same, at any depth."""
    pictures = _Files(images, files_under(images, IMAGE_SUFFIXES))
    names = [
        name for name in files_under(annotations, suffixes) if os.path.basename(name).lower() not in ignore
    ]
    notes = _Files(annotations, names)
    found: dict[str, str] = {}
    # Each round is more lenient, and takes only what the earlier ones have left.
    rounds = [(_stem, _stem), (_place, _place), (_place, lambda name: _ADDITIONS.sub("", _place(name)))]
    if pictures.lie_together() or notes.lie_together():
        rounds.append((_base, _base))
    for picture_key, note_key in rounds:
        candidates = pictures.by(picture_key)
        for key, alike in notes.by(note_key).items():
            if len(alike) == len(candidates.get(key, ())) == 1:
                found[notes.take(alike[0])] = pictures.take(candidates[key][0])
            elif key in candidates and note_key is _stem:
                raise ValueError(
                    f"{', '.join(pictures.paths(candidates[key]) + notes.paths(alike))} have one name, so "
                    "it is unclear which belong together. Rename or remove one."
                )
    matched = {found[path]: path for path in notes.paths(names) if path in found}
    return Pairs(matched, pictures.paths(pictures.left), notes.paths(notes.left))


def warn_of_left_out(paths: Sequence[str], what: str) -> None:
    if paths:
        warnings.warn(f"Left out as {what}: {len(paths):,} files, such as {paths[0]}.", stacklevel=3)


class _Files:
    def __init__(self, root: str, names: list[str]) -> None:
        self._root = root
        self.left = dict.fromkeys(names)

    def paths(self, names: Iterable[str]) -> list[str]:
        return [os.path.join(self._root, name) for name in names]

    def lie_together(self) -> bool:
        return not any("/" in _place(name) for name in self.left)

    def by(self, key: Callable[[str], str]) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in self.left:
            groups.setdefault(key(name), []).append(name)
        return groups

    def take(self, name: str) -> str:
        del self.left[name]
        return os.path.join(self._root, name)


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _place(name: str) -> str:
    *folders, base = unicodedata.normalize("NFC", _stem(name)).casefold().split(os.sep)
    return "/".join([*(folder for folder in folders if not _KINDS.fullmatch(folder)), base])


def _base(name: str) -> str:
    return _place(name).rpartition("/")[2]
