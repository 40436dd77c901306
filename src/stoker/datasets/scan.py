"""Finding the classes and files of a folder, in torchvision's order and without what tools leave behind."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from stoker.datasets.packed import Paths, Samples

StrPath = str | os.PathLike[str]

#: Besides every name that starts with a dot.
_LITTER = frozenset(
    {
        "$RECYCLE.BIN",
        "@eaDir",
        "Icon\r",
        "System Volume Information",
        "Thumbs.db",
        "__MACOSX",
        "__pycache__",
        "desktop.ini",
        "lost+found",
    }
)


def list_folder(folder: StrPath) -> tuple[list[str], list[str]]:
    """The names of the folders and of the files in a folder, each sorted."""
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if name[0] != "." and name not in _LITTER:
                (folders if entry.is_dir() else files).append(name)
    return sorted(folders), sorted(files)


def walk(root: str, top: str) -> list[tuple[str, list[str]]]:
    """Each folder under `top`, relative to `root`, with its files."""
    found = []
    waiting: list[tuple[str, frozenset[str]]] = [(top, frozenset([os.path.realpath(root)]))]
    while waiting:
        folder, above = waiting.pop()
        path = os.path.join(root, folder)
        folders, files = list_folder(path)
        if folders and (real := os.path.realpath(path)) not in above:
            waiting += [(os.path.join(folder, name), above | {real}) for name in folders]
        elif folders and folder != top:
            continue  # A link that leads back up.
        found.append((folder, files))
    return sorted(found)


def files_under(root: str, suffixes: tuple[str, ...]) -> list[str]:
    """The files at any depth that end in one of `suffixes`, relative to `root`."""
    tops, loose = list_folder(root)
    found = [("", loose), *(pair for top in tops for pair in walk(root, top))]
    return [
        os.path.join(folder, name)
        for folder, names in found
        for name in names
        if name.lower().endswith(suffixes)
    ]


def scan(
    root: StrPath,
    class_to_idx: Mapping[str, Any],
    extensions: str | Sequence[str] | None,
    is_valid_file: Callable[[str], bool] | None,
    allow_empty: bool,
) -> Samples:
    """The files under each class's folder, with that class's label."""
    if not class_to_idx:
        raise ValueError("There are no classes to look for: `class_to_idx` is empty.")
    if (extensions is None) == (is_valid_file is None):
        raise ValueError("Give exactly one of `extensions` and `is_valid_file`, to say which files count.")
    suffixes = tuple(s.lower() for s in ([extensions] if isinstance(extensions, str) else extensions or ()))
    prefix = os.path.join(os.path.expanduser(root), "")
    labels: list[Any] = []
    empty = []

    def paths() -> Iterator[str]:
        for name in sorted(class_to_idx):
            before = len(labels)
            for folder, files in walk(prefix, name) if os.path.isdir(prefix + name) else ():
                folder = os.path.join(folder, "")
                if is_valid_file is None:
                    kept = [folder + file for file in files if file.lower().endswith(suffixes)]
                else:
                    kept = [folder + file for file in files if is_valid_file(prefix + folder + file)]
                labels.extend([class_to_idx[name]] * len(kept))
                yield from kept
            if len(labels) == before:
                empty.append(name)

    samples = Samples(Paths(paths(), prefix), labels)
    if empty and not allow_empty:
        wanted = f"ends in {', '.join(suffixes)}" if is_valid_file is None else "passes `is_valid_file`"
        raise FileNotFoundError(
            f"In {root}, no file of the classes {', '.join(empty)} {wanted}. Remove their folders, or keep "
            "them as classes without samples with allow_empty=True."
        )
    return samples
