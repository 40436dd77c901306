"""YOLO's labels: a line for each object, with its class and coordinates as shares of the image's size."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from stoker.base.extras import require

#: Text files that tools leave among the labels.
NO_LABELS = ("classes.txt", "labels.txt", "readme.txt", "readme.dataset.txt", "readme.roboflow.txt")
#: The most classes, where only the labels show how many there are.
MAX_CLASSES = 100_000

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "labels.txt")


class YoloObject(NamedTuple):
    label: int
    #: Left, top, right and bottom.
    box: tuple[float, ...]
    #: (N, 2), if the line has a polygon in place of a box.
    polygon: npt.NDArray[Any] | None = None
    #: (K, 3): x, y and visibility.
    keypoints: npt.NDArray[Any] | None = None


class Description(NamedTuple):
    classes: list[str] | None = None
    #: How many keypoints an object has, and how many numbers each of those.
    keypoints: tuple[int, int] | None = None


def read_description(folders: list[str]) -> Description:
    """From the first of the folders with a YAML file that has `names`, or else with a list of names."""
    for path in (path for folder in folders for path in sorted(Path(folder).glob("[!.]*.y*ml"))):
        if b"names" in path.read_bytes() and (description := _from_yaml(path)):
            return description
    for path in (Path(folder, name) for folder in folders for name in _NAME_LISTS):
        if path.is_file():
            return Description([line.strip() for line in _text_of(path).strip().splitlines()] or None)
    return Description()


def _from_yaml(path: Path) -> Description | None:
    yaml = require("yaml", "yolo")
    try:
        # This loader leaves all values text. Others would make False of a class called "no".
        content = yaml.load(_text_of(path), yaml.BaseLoader)
        if not isinstance(content, dict) or "names" not in content:
            return None
        names = content["names"]
        if isinstance(names, dict):
            numbered = {int(number): name for number, name in names.items()}
            if not 0 <= min(numbered) <= max(numbered) < MAX_CLASSES:
                raise ValueError(f"the numbers in names must be from 0 to below {MAX_CLASSES}")
            names = [numbered.get(number, str(number)) for number in range(max(numbered) + 1)]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError("names must be a list of the classes, or a name for each number")
        if "kpt_shape" not in content:
            return Description(names)
        count, numbers = map(int, content["kpt_shape"])
        if count < 1 or numbers not in (2, 3):
            raise ValueError("kpt_shape must be the number of keypoints, and 2 or 3")
        return Description(names, (count, numbers))
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"Cannot read {path}: {error}. Repair the file.") from error


def _text_of(path: str | os.PathLike[str]) -> str:
    try:
        return Path(path).read_text("utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error


def read_objects(path: str, classes: int, keypoints: tuple[int, int] | None) -> list[YoloObject]:
    objects = []
    for number, line in enumerate(_text_of(path).splitlines(), 1):
        # Beside spaces, a comma is a decimal mark unless it ends a number.
        words = (
            line.replace(", ", " ").replace(",", ".").split() if len(line.split()) > 1 else line.split(",")
        )
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            objects.append(_parse_object(np.array([float(word) for word in words]), classes, keypoints))
        except ValueError as error:
            raise ValueError(f"{path}, line {number} ({line[:60]!r}): {error}. Repair the line.") from None
    return objects


def _parse_object(numbers: npt.NDArray[Any], classes: int, keypoints: tuple[int, int] | None) -> YoloObject:
    label, values = numbers[0], numbers[1:]
    if not (label.is_integer() and 0 <= label < classes):
        raise ValueError(f"its class is not a whole number from 0 to {classes - 1:,}")
    if keypoints is None and len(values) >= 6 and len(values) % 2 == 0:
        polygon = _shares(values).reshape(-1, 2)
        return YoloObject(int(label), (*polygon.min(axis=0), *polygon.max(axis=0)), polygon)
    count, each = keypoints or (0, 0)
    if len(values) != 4 + count * each:
        rest = (
            f"and {count} keypoints"
            if count
            else "or a polygon's points. Keypoints need kpt_shape in data.yaml"
        )
        raise ValueError(
            f"it has {len(numbers)} numbers, and not a class with a centre, width and height, {rest}"
        )
    x, y, width, height = _shares(values[:4])
    if width < 0 or height < 0:
        raise ValueError("its width or height is negative")
    box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    if not count:
        return YoloObject(int(label), box)
    points = values[4:].reshape(count, each)
    visibility = points[:, 2] if each == 3 else 2 * (points > 0).any(axis=1)
    _shares(points[visibility != 0, :2])
    return YoloObject(int(label), box, keypoints=np.column_stack([points[:, :2], visibility]))


def _shares(values: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """An object may reach a little past the image's edge."""
    if not ((values >= -0.5) & (values <= 1.5)).all():
        raise ValueError("its coordinates are not shares of the image's size, from 0 to 1. Are they pixels?")
    return values
