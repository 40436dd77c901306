"""The files that the cells of a table name."""

import os
import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from PIL import Image

from stoker.datasets.scan import files_under
from stoker.io.arrays import ARRAY_SUFFIXES
from stoker.io.tables.columns import Column, Table, arrow
from stoker.io.tables.features import counts_rows, may_be_row_numbers

_SAMPLE = 50


class NamedFiles:
    """The images under a folder, by each way in which a table may name one."""

    def __init__(self, root: str) -> None:
        if not os.path.isdir(root):
            raise FileNotFoundError(f"There is no folder {root}. Pass the folder of the images as root.")
        self.root = root
        self._root_name = os.path.basename(os.path.abspath(root))
        self._suffixes = (*Image.registered_extensions(), *ARRAY_SUFFIXES)

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """A table may leave out the folders above its images, so "a/b.png" is listed under "a/b" and "b"."""
        paths: dict[str, list[str]] = {}
        for path in files_under(self.root, self._suffixes):
            parts = _key(os.path.splitext(path)[0]).split(os.sep)
            for start in range(len(parts)):
                paths.setdefault(os.sep.join(parts[start:]), []).append(path)
        return paths

    def named(self, cell: str) -> list[str]:
        """The files that a cell may mean, relative to the root."""
        name = os.path.normpath(cell.replace("\\", "/"))
        return (
            self._spelt(name)
            or self._spelt(
                (os.sep + name).rpartition(f"{os.sep}{self._root_name}{os.sep}")[2]
            )  # From above the root.
            or self._spelt(re.sub(r"^(\d+)[.,]0+$", r"\1", name))  # An id that was saved as a float.
        )

    def is_image(self, cell: str) -> bool:
        """Whether it names one, even one that is missing."""
        return cell.lower().endswith(self._suffixes) or bool(self.named(cell))

    def _spelt(self, name: str) -> list[str]:
        if os.path.isfile(os.path.join(self.root, name)):
            return [name]
        stem, suffix = os.path.splitext(_key(name))
        paths = self._by_ending.get(stem + suffix) or [
            path for path in self._by_ending.get(stem, ()) if path.lower().endswith(suffix)
        ]
        # An array beside an image of the same name is its depth map, its features or the like.
        paths = [path for path in paths if not path.lower().endswith(ARRAY_SUFFIXES)] or paths
        return [path for path in paths if os.path.splitext(path)[0] == name] or sorted(paths)

    def column_in(self, table: Table, targets: list[Column]) -> Column:
        """The one column that can be meant to name the images."""
        columns = table.columns + table.index
        samples = {column: _sample(column) for column in [c for c in columns if c not in targets] or columns}
        shares = {column: self._share_found(cells) for column, cells in samples.items()}
        found = self._likeliest(samples, [column for column in samples if shares[column] > 0.5])
        if not found:  # `resolve` says what is missing.
            return max(table.others(targets) or samples, key=shares.__getitem__)
        if len({tuple(tuple(self.named(cell)) for cell in samples[column]) for column in found}) > 1:
            raise ValueError(
                f"{table.source}: the columns {[column.name for column in found]} all name files under "
                f"{self.root}. Say which holds the images, with image=."
            )
        if rival := _unfound_ids(found[0], samples, table):
            raise ValueError(
                f"{table.source}: the numbers in {found[0].name!r} name files under {self.root}, but may be "
                f"classes or row numbers. {rival.name!r} looks like ids, but names no files. Check root, or "
                "say which column holds the images, with image=."
            )
        return found[0]

    def _likeliest(self, samples: dict[Column, list[str]], fitting: list[Column]) -> list[Column]:
        """Row numbers and class numbers may match files called 1.png and 2.png, so other columns go first."""
        if worded := [c for c in fitting if not _are_numbers(samples[c])]:
            return worded
        unique = [c for c in fitting if _all_differ(samples[c])] or fitting
        ids = [c for c in unique if not (c.holds_row_labels or may_be_row_numbers(c))] or unique
        unfound = [c for c, cells in samples.items() if cells and cells[0].lower().endswith(self._suffixes)]
        return unfound[:1] if unfound and all(map(counts_rows, ids)) else ids

    def _share_found(self, cells: list[str]) -> float:
        return sum(bool(self.named(cell)) for cell in set(cells)) / max(len(set(cells)), 1)

    def resolve(self, column: Column) -> Iterator[str]:
        cells = column.texts.to_pylist()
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
                    f"names no image, DICOM or .npy file under {self.root} ({lost} of {len(cells)} rows do "
                    "not). Check root, image= and header=, or remove the rows."
                    + " Spreadsheets drop leading zeros."
                    * cell.isdigit(),
                )
            yield os.path.join(self.root, paths[0])


def _sample(column: Column) -> list[str]:
    """Some cells from all over a column."""
    if not (column.is_text or arrow.types.is_primitive(column.cells.type)):
        return []
    places = np.linspace(0, len(column) - 1, min(_SAMPLE, len(column))).astype(int)
    return list(column.texts.take(places).to_pylist())


def _are_numbers(cells: list[str]) -> bool:
    return all(re.fullmatch(r"[\d.]*", cell) for cell in cells)


def _all_differ(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells)


def _unfound_ids(chosen: Column, samples: dict[Column, list[str]], table: Table) -> Column | None:
    """Under the wrong root the ids match nothing, while row numbers and class numbers still match 1.png."""
    is_row_numbers = chosen.holds_row_labels or may_be_row_numbers(chosen)
    others = table.others([chosen])
    could_be_no_ids = not _all_differ(samples[chosen]) or (is_row_numbers and len(others) > 1)
    if not (_are_numbers(samples[chosen]) and could_be_no_ids):
        return None
    for column in others:
        cells = samples.get(column, [])
        is_id = len(cells) > 2 and _all_differ(cells) and all(re.fullmatch(r"\w[\w/-]*", c) for c in cells)
        if is_id and not counts_rows(column):
            return column
    return None


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
