"""Finding the classes and files of a folder, in torchvision's order and without what tools leave behind."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from stoker.datasets.packed import Paths, Samples
from stoker.storage.remote.client import Client
from stoker.storage.remote.urls import shown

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


def is_litter(name: str) -> bool:
    return name[:1] in ("", ".") or name in _LITTER


def with_slashes(path: str) -> str:
    """A path as it is spelt, and so sorted, on every system."""
    return path.replace(os.sep, "/")


def list_folder(folder: StrPath) -> tuple[list[str], list[str]]:
    """The names of the folders and of the files in a folder, each sorted."""
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not is_litter(name := entry.name):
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


class RemoteFolder:
    """A folder behind a URL, listed once."""

    def __init__(self, client: Client, url: str) -> None:
        client.check_options([url])
        files = client.files_under(url)
        if not files:
            raise FileNotFoundError(f"There is no folder {shown(url)}, or it holds no files.")
        #: For each folder at the top: the folder, the name and the URL of every file under it.
        self._under: defaultdict[str, list[tuple[str, str, str]]] = defaultdict(list)
        for path, (file, version) in files.items():
            *folders, name = parts = path.split("/")
            if folders and not any(map(is_litter, parts)):
                self._under[folders[0]].append(("/".join(folders), name, file))
                client.remember(file, version)

    @property
    def folders(self) -> list[str]:
        return sorted(self._under)

    def files(self, top: str) -> list[tuple[str, str]]:
        """The name and the URL of each file, in the order that a local copy would give."""
        return [(name, url) for _, name, url in sorted(self._under.get(top, ()))]


def scan(
    root: StrPath,
    class_to_idx: Mapping[str, Any],
    extensions: str | Sequence[str] | None,
    is_valid_file: Callable[[str], bool] | None,
    allow_empty: bool,
    remote: RemoteFolder | None = None,
) -> Samples:
    """The files under each class's folder, with that class's label."""
    if not class_to_idx:
        raise ValueError("There are no classes to look for: `class_to_idx` is empty.")
    if (extensions is None) == (is_valid_file is None):
        raise ValueError("Give exactly one of `extensions` and `is_valid_file`, to say which files count.")
    suffixes = tuple(s.lower() for s in ([extensions] if isinstance(extensions, str) else extensions or ()))
    prefix = "" if remote else os.path.join(os.path.expanduser(root), "")
    labels: list[Any] = []
    empty = []

    def files_of(name: str) -> list[tuple[str, str]]:
        if remote:
            return remote.files(name)
        walked = walk(prefix, name) if os.path.isdir(prefix + name) else ()
        found = [(os.path.join(folder, ""), files) for folder, files in walked]
        return [(file, folder + file) for folder, files in found for file in files]

    def paths() -> Iterator[str]:
        for name in sorted(class_to_idx):
            if is_valid_file is None:
                kept = [path for file, path in files_of(name) if file.lower().endswith(suffixes)]
            else:
                kept = [path for _, path in files_of(name) if is_valid_file(prefix + path)]
            labels.extend([class_to_idx[name]] * len(kept))
            yield from kept
            if not kept:
                empty.append(name)

    samples = Samples(Paths(paths(), prefix), labels)
    if empty and not allow_empty:
        wanted = f"ends in {', '.join(suffixes)}" if is_valid_file is None else "passes `is_valid_file`"
        raise FileNotFoundError(
            f"In {shown(os.fspath(root))}, no file of the classes {', '.join(empty)} {wanted}. Remove their "
            "folders, or keep them as classes without samples with allow_empty=True."
        )
    return samples
