"""COCO's JSON, and its three ways to write a mask."""

import json
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from stoker.base.extras import require

Record = dict[str, Any]

#: The longest outline of one object, in pixels. Drawing it takes memory in proportion.
MAX_OUTLINE = 2**21


def read_coco(path: str) -> tuple[Record, dict[Any, tuple[Record, list[Record]]]]:
    """Give the whole file, and by image id each image's record with its annotations."""
    try:
        content = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"Cannot read {path} as JSON: {error}. Export or download it again.") from error
    if not isinstance(content, dict) or "images" not in content:
        raise ValueError(f"{path} has no 'images' list. Give COCO annotations, not a file of results.")

    images: dict[Any, tuple[Record, list[Record]]] = {}
    for image in _records(content, "images", ("id",), path):
        first = images.setdefault(image["id"], (image, []))[0]
        if first is not image and file_names(first) != file_names(image):
            raise ValueError(f"{path}: two images have the id {image['id']!r}. Give each its own.")
    ids = {as_number(id): id for id in images}
    strays = []
    for annotation in _records(content, "annotations", ("image_id",), path):
        id = annotation["image_id"]
        if id not in images:
            id = annotation["image_id"] = ids.get(as_number(id), id)
        if id in images:
            images[id][1].append(annotation)
        else:
            strays.append(id)
    if strays:
        warnings.warn(
            f"{path}: {len(strays)} annotations are left out, as their image_id (such as {strays[0]!r}) "
            "is not the id of any image.",
            stacklevel=3,
        )
    _records(content, "categories", ("id",), path)
    return content, images


def as_number(id: Any) -> Any:
    """Some tools write ids as text, or only some of them."""
    return int(id) if isinstance(id, str) and re.fullmatch(r"\s*-?\d{1,18}\s*", id) else id


def file_names(image: Record) -> list[str]:
    """Where an image may lie, relative to the root. LVIS gives only its address in COCO."""
    name, url = image.get("file_name"), image.get("coco_url")
    names = [name.replace("\\", "/")] if isinstance(name, str) else []  # Tools on Windows write backslashes.
    if isinstance(url, str):
        in_split = "/".join(url.split("/")[-2:])
        names += [in_split, in_split.rpartition("/")[2], f"../{in_split}"]
    return list(dict.fromkeys(names))


def number_categories(content: Record, path: str) -> tuple[dict[Any, int], dict[int, str]]:
    """The label for each category id that is text, and the name of each label.

    Ids that are no numbers follow the largest that is, in the order of the file.
    """
    listed = content.get("categories") or []
    used = [annotation.get("category_id") for annotation in content.get("annotations") or []]
    ids = dict.fromkeys(id for id in [*(c["id"] for c in listed), *used] if isinstance(id, int | float | str))
    labels = {id: as_number(id) for id in ids}
    largest = max([0, *(label for label in labels.values() if not isinstance(label, str))])
    labels |= {
        id: int(largest) + n for n, id in enumerate([id for id in ids if isinstance(labels[id], str)], 1)
    }
    names: dict[int, str] = {}
    for category in listed:
        name = category.get("name", str(category["id"]))
        if (earlier := names.get(label := labels[category["id"]], name)) != name:
            warnings.warn(
                f"{path}: {earlier!r} and {name!r} have one category id, so are one class.", stacklevel=3
            )
        names[label] = name
    if unlisted := [id for id in ids if labels[id] not in names]:
        if listed:
            warnings.warn(f"{path}: the category ids {unlisted[:10]} are used, but not listed.", stacklevel=3)
        names |= {labels[id]: id for id in unlisted if isinstance(as_number(id), str)}
    return {id: label for id, label in labels.items() if isinstance(id, str)}, names


def build_index(path: str) -> Any:
    """pycocotools' index, which finds an annotation by its id alone and so needs each to be different."""
    index = require("pycocotools.coco", "coco").COCO()
    index.dataset, _ = read_coco(path)
    annotations = index.dataset.get("annotations") or []
    if len({annotation.get("id") for annotation in annotations} - {None}) < len(annotations):
        warnings.warn(
            f"{path}: some annotations share an id or have none, so in dataset.coco all are numbered from 1.",
            stacklevel=4,
        )
        for number, annotation in enumerate(annotations, 1):
            annotation["id"] = number
    index.createIndex()
    return index


def _records(content: Record, section: str, keys: tuple[str, ...], path: str) -> list[Record]:
    records = content.get(section) or []
    if not isinstance(records, list):
        raise ValueError(f"{path}: {section!r} must be a list, not {type(records).__name__}.")
    for place, record in enumerate(records):
        for key in keys:
            if not isinstance(record, dict) or not isinstance(record.get(key), int | float | str):
                raise ValueError(f"{path}: {section}[{place}] has no {key!r}. Add it, or remove the entry.")
    return records


def decode_mask(segmentation: Any, height: int, width: int) -> npt.NDArray[np.uint8]:
    """Draw polygons, or expand run lengths in either spelling, to a mask of zeros and ones."""
    if not isinstance(segmentation, dict):
        polygons = _drawable(segmentation or [])
        if not polygons:
            return np.zeros((height, width), np.uint8)
        masks = require("pycocotools.mask", "coco")
        segmentation = masks.merge(masks.frPyObjects(polygons, height, width))

    if list(segmentation["size"]) != [height, width]:
        raise ValueError(f"its mask has the size {segmentation['size']}, but the image is {[height, width]}")
    counts = segmentation["counts"]
    runs = _expand_counts(counts) if isinstance(counts, str | bytes) else counts
    if sum(runs) != height * width or min(runs) < 0:
        raise ValueError(f"the runs of its mask do not add up to the image's {height}x{width} pixels")
    values = (np.arange(len(runs)) % 2).astype(np.uint8)
    return values.repeat(runs).reshape(width, height).T


def _drawable(polygons: list[Any]) -> list[list[float]]:
    if polygons and not isinstance(polygons[0], list):  # One polygon, without the list around it.
        polygons = [polygons]
    shapes = [np.asarray(polygon, np.float64).reshape(-1, 2) for polygon in polygons]
    # Fewer than three points enclose nothing, and pycocotools would take two for a box.
    shapes = [points for points in shapes if len(points) >= 3]
    outline = sum(np.abs(np.diff(points, axis=0, prepend=points[-1:])).sum() for points in shapes)
    if not (outline <= MAX_OUTLINE and all(np.abs(points).max() <= MAX_OUTLINE for points in shapes)):
        raise ValueError(f"its polygons are not finite, or run past the limit of {MAX_OUTLINE} pixels")
    return [points.ravel().tolist() for points in shapes]


def _expand_counts(text: str | bytes) -> list[int]:
    """Each run is a signed number in 5-bit digits; from the fourth on, a step from the run two before."""
    runs: list[int] = []
    value = bits = 0
    for character in text.encode() if isinstance(text, str) else text:
        digit = character - ord("0")
        if not 0 <= digit < 64 or bits > 35:
            raise ValueError("the counts of its mask are not in COCO's compressed form")
        value |= (digit & 31) << bits
        bits += 5
        if digit < 32:
            signed = value - (1 << bits) if digit & 16 else value
            runs.append(signed + runs[-2] if len(runs) > 2 else signed)
            value = bits = 0
    return runs
