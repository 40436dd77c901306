"""A folder of images, labelled by a table."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from PIL import Image

from stoker.base.fusion import Indices
from stoker.datasets.base import ImageDataset
from stoker.datasets.cache import Budget
from stoker.datasets.packed import Paths
from stoker.datasets.scan import list_folder, walk
from stoker.fastpaths.gather import gather
from stoker.io.images import Encoded
from stoker.io.labels import Kind, to_targets
from stoker.io.numbers import DecimalMark, choose_decimal_mark
from stoker.io.table import Column, ColumnKey, Header, as_keys, read_table


class ImageTable(ImageDataset):
    """Images named by a column of a CSV, TSV or Parquet file, with their targets from the other columns.

    Args:
        root: The folder that holds the images, at any depth. By default the table's own.
        image: The column of file names or paths, with or without their suffix. By default the first whose
            cells name images.
        target: The column to predict. Several columns give a float32 row, as multi-label training needs.
            By default every column but the images'.
        exif: Whether to turn photos upright.

    `kind`, `classes`, `header`, `delimiter`, `decimal` and `encoding` are as in `TableDataset`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        root: str | os.PathLike[str] | None = None,
        transform: Callable[..., Any] | None = None,
        target_transform: Callable[..., Any] | None = None,
        *,
        transforms: Callable[..., Any] | None = None,
        image: ColumnKey | None = None,
        target: ColumnKey | Sequence[ColumnKey] | None = None,
        kind: Kind = "auto",
        classes: Sequence[Any] | None = None,
        exif: bool = False,
        cache: Budget | None = None,
        header: Header = "auto",
        delimiter: str | None = None,
        decimal: DecimalMark | None = None,
        encoding: str = "utf-8",
    ) -> None:
        super().__init__(transform, target_transform, transforms=transforms, cache=cache)
        self.path = os.path.expanduser(path)
        self.root = os.path.expanduser(root) if root is not None else os.path.dirname(self.path) or os.curdir
        self.exif = exif
        expected = as_keys(image) + as_keys(target)
        table = read_table(self.path, expected, header=header, delimiter=delimiter, encoding=encoding)

        files = _ImageFiles(self.root)
        names = files.best_column(table.columns) if image is None else table[image]
        guessed = header == "auto" and not any(isinstance(key, str) for key in expected)
        if guessed and files.named(names.name):
            raise ValueError(
                f"{self.path}: {names.name!r} in the first row is an image, not a column's name. "
                "Pass header=None if the table has no header."
            )
        self.images = Paths(files.resolve(names))

        outputs = [c for c in table.columns if c is not names] if target is None else table.select(target)
        if not outputs:
            raise ValueError(
                f"{self.path} has no column of targets beside {names.name!r}. "
                "For images with no labels, use FileDataset."
            )
        single = len(outputs) == 1 if target is None else isinstance(target, str | int)
        mark = choose_decimal_mark(table, outputs, decimal)
        labels = to_targets(outputs, mark, kind, classes, single=single)
        self.targets = torch.from_numpy(labels.values)
        self.classes = labels.classes
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self.images)

    def _image(self, index: int) -> Encoded:
        return Encoded(self.images[index], exif=self.exif)

    def _target(self, index: int) -> torch.Tensor:
        return self.targets[index].clone()

    def _targets(self, indices: Indices) -> Any:
        return gather(self.targets, indices)


class _ImageFiles:
    """The images under a folder, by each way in which a table may name one."""

    def __init__(self, root: str) -> None:
        if not os.path.isdir(root):
            raise FileNotFoundError(f"There is no folder {root}. Pass the folder of the images as root.")
        self.root = root
        self.root_name = os.path.basename(os.path.abspath(root))
        #: "a/b.png" is listed under "a/b" and "b", since a table may leave out the folders above its images.
        self.by_ending: dict[str, list[str]] = {}
        for path in self._walk():
            parts = _key(os.path.splitext(path)[0]).split("/")
            for start in range(len(parts)):
                self.by_ending.setdefault("/".join(parts[start:]), []).append(path)

    def _walk(self) -> Iterator[str]:
        suffixes = tuple(Image.registered_extensions())
        tops, loose = list_folder(self.root)
        for folder, files in [("", loose), *(found for top in tops for found in walk(self.root, top))]:
            yield from (os.path.join(folder, name) for name in files if name.lower().endswith(suffixes))

    def named(self, cell: str) -> list[str]:
        """The files that a cell may mean, relative to the root."""
        name = os.path.normpath(cell.replace("\\", "/"))
        return (
            self._spelt(name)
            or self._spelt(f"/{name}".rpartition(f"/{self.root_name}/")[2])  # A path from above the root.
            or self._spelt(re.sub(r"^(\d+)[.,]0+$", r"\1", name))  # An id that was saved as a float.
        )

    def _spelt(self, name: str) -> list[str]:
        if os.path.isfile(os.path.join(self.root, name)):
            return [name]
        stem, suffix = os.path.splitext(_key(name))
        paths = self.by_ending.get(stem + suffix) or [
            path for path in self.by_ending.get(stem, ()) if path.lower().endswith(suffix)
        ]
        return [path for path in paths if os.path.splitext(path)[0] == name] or sorted(paths)

    def best_column(self, columns: list[Column]) -> Column:
        def score(column: Column) -> int:
            cells = _texts(column.cells[:50])
            # Class numbers may match files called 1.png and 2.png, but unlike ids they repeat.
            found = sum(bool(self.named(cell)) for cell in set(cells))
            return 0 if 2 * found <= len(cells) and all(map(str.isdigit, cells)) else found

        return max(columns, key=score)

    def resolve(self, column: Column) -> Iterator[str]:
        cells = _texts(column.cells)
        for place, cell in enumerate(cells):
            paths = self.named(cell)
            if len(paths) > 1:
                raise column.error(
                    place, f"may be {paths[0]} or {paths[1]}. Write it in full, or narrow root."
                )
            if not paths:
                lost = sum(not self.named(cell) for cell in cells[place:])
                raise column.error(
                    place,
                    f"names no image under {self.root} ({lost} of {len(cells)} rows do not). Check root, "
                    "image= and header=, or remove the rows. Spreadsheets drop leading zeros.",
                )
            yield os.path.join(self.root, paths[0])


def _texts(cells: Any) -> list[str]:
    return ["" if cell is None else str(cell) for cell in cells.to_pylist()]


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
