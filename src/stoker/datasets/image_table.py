"""A folder of images, labelled by a table."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch

from stoker.base.fusion import Indices
from stoker.datasets.cache import Budget
from stoker.datasets.loading import Loader, LoadingDataset
from stoker.datasets.named_files import NamedFiles
from stoker.datasets.packed import Paths
from stoker.fastpaths.gather import gather
from stoker.io.arrays import holds_array, read
from stoker.io.images import Draft, Encoded, draft_size
from stoker.io.tables.columns import ColumnKey, ColumnKeys, DecimalMark, as_keys, is_one_key
from stoker.io.tables.dialect import Header, Options, folded_names
from stoker.io.tables.features import warn_of_row_numbers
from stoker.io.tables.labels import Kind, Targets
from stoker.io.tables.missing import Blanks, Missing
from stoker.io.tables.numbers import choose_decimal_mark
from stoker.io.tables.sources import Source, read_table


class ImageTable(LoadingDataset):
    """Images named by a column of a table, with their targets from the other columns.

    Images become RGB PIL images, and DICOM and .npy files the arrays of `stoker.io.read`.

    Args:
        root: The folder that holds the images, at any depth. By default the table's own.
        image: The column of file names or paths, with or without their suffix. By default the one whose
            cells name images.
        target: The column to predict. Several columns give a float32 row, as multi-label training needs.
            By default every column but the images'.
        loader: Opens each file instead, such as `stoker.io.read` for a TIFF's stored values.
        exif: Whether to turn photos upright.
        draft: Lets large JPEGs be decoded at a smaller size, no less than this.

    `path` and the other arguments are as in `TableDataset`.
    """

    draft: Draft | None = None
    _has_arrays = False

    def __init__(
        self,
        path: Source,
        root: str | os.PathLike[str] | None = None,
        transform: Callable[..., Any] | None = None,
        target_transform: Callable[..., Any] | None = None,
        *,
        transforms: Callable[..., Any] | None = None,
        image: ColumnKey | None = None,
        target: ColumnKeys | None = None,
        kind: Kind = "auto",
        classes: Sequence[Any] | None = None,
        separator: str | None = None,
        missing: Missing = None,
        loader: Loader | None = None,
        exif: bool = False,
        draft: Draft | None = None,
        cache: Budget | None = None,
        header: Header = "auto",
        delimiter: str | None = None,
        decimal: DecimalMark | None = None,
        quoting: bool | None = None,
        encoding: str = "utf-8",
    ) -> None:
        super().__init__(transform, target_transform, transforms=transforms, cache=cache)
        if loader is not None and (exif or draft):
            raise ValueError("`exif` and `draft` say how Stoker opens images, so they exclude a `loader`.")
        self.path = os.path.expanduser(path) if isinstance(path, str | os.PathLike) else None
        self.root = _folder_of(path) if root is None else os.path.expanduser(root)
        self.loader, self.exif, self.draft = loader, exif, draft_size(draft)
        expected = folded_names(as_keys(image) + as_keys(target))
        options = Options(header, delimiter, decimal, encoding, quoting, expected, checks_header=True)
        table = read_table(path, options)

        files = NamedFiles(self.root)
        names = files.column_in(table, table.select(target)) if image is None else table[image]
        if header == "auto" and table.delimiter and not expected and files.is_image(names.name):
            raise ValueError(
                f"{table.source}: {names.name!r} in the first row is an image, not a column's name. "
                "Pass header=None if the table has no header."
            )
        outputs = table.others([names]) if target is None else table.select(target)
        if not outputs:
            raise ValueError(
                f"{table.source} has no column of targets beside {names.name!r}. "
                "For images with no labels, use FileDataset."
            )
        if target is None:
            warn_of_row_numbers(outputs, "a target", "Name the targets with target=.")
        single = len(outputs) == 1 if target is None else is_one_key(target)
        targets = Targets(outputs, single, kind, classes, separator)
        blanks = Blanks(table, missing, targets.needed)
        self.images = Paths(files.resolve(blanks.kept(names)))
        self._has_arrays = any(map(holds_array, self.images))

        if decimal is None:
            targets.refuse_lists_of_numbers(table)
        labels = targets.read(choose_decimal_mark(table, targets.numeric, decimal), blanks, "float32")
        self.targets = torch.from_numpy(labels.values)
        self.classes = labels.classes
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self.images)

    def _image(self, index: int) -> Any:
        path = self.images[index]
        if self.loader is not None or (self._has_arrays and holds_array(path)):
            return self._load(self.loader or read, path)
        return Encoded(path, exif=self.exif, draft=draft_size(self.draft))

    def _target(self, index: int) -> torch.Tensor:
        return self.targets[index].clone()

    def _targets(self, indices: Indices) -> Any:
        return gather(self.targets, indices)

    def _path(self, index: int) -> str:
        return os.fsdecode(self.images[index])

    def _user_code(self) -> str | None:
        if self.loader is not None:
            return f"This {type(self).__name__} has a `loader` of its own, which opens each file."
        return "Files other than images are read one at a time." if self._has_arrays else None


def _folder_of(source: Source) -> str:
    """The folder that holds a table's files, or for one in memory the current one."""
    parts = source if isinstance(source, list | tuple) else [source]
    paths = [os.path.expanduser(part) for part in parts if isinstance(part, str | os.PathLike)]
    folders = {path if os.path.isdir(path) else os.path.dirname(path) for path in paths}
    if len(folders) > 1:
        raise ValueError("The tables lie in several folders. Pass the folder of the images as root.")
    return "".join(folders) or os.curdir
