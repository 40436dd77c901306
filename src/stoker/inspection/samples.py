"""Taking a batch of any layout apart into samples, and telling each field's role."""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from PIL import Image

from stoker.collate.fields import is_container
from stoker.collate.objects import attributes
from stoker.inspection.ranges import to_numpy
from stoker.tv_tensors.kinds import kind_of, plain, rewrap

Role = Literal["image", "boxes", "masks", "keypoints", "visibility", "labels", "unused", "unknown"]

_MOST_LEVELS = 8
_KINDS: dict[str | None, Role] = {
    "Image": "image",
    "Video": "image",
    "BoundingBoxes": "boxes",
    "Mask": "masks",
    "KeyPoints": "keypoints",
}
#: The first that matches a field's name counts.
_NAMES: dict[Role, str] = {
    "unused": r"(attention|pixel|padding)_mask|(input|type|position)_ids|^(num|has)_|^(area|iscrowd)$",
    "visibility": r"visib",
    "keypoints": r"key_?points|landmarks|joints",
    "boxes": r"box(es)?$",
    "masks": r"mask|^seg",
    "labels": r"label|class|categor|^(targets?|cls|y)$",
    "image": r"(image|img|photo|picture|pixel_value|jpg|png)s?$",
}


class Field(NamedTuple):
    #: The nearest key above the value, in lower case. Empty where there is none.
    name: str
    value: Any

    @property
    def role(self) -> Role:
        """As far as the type, the name and the shape tell it."""
        if kind := _KINDS.get(kind_of(self.value)):
            return kind
        if not self.name and is_array(self.value) and self.value.shape[1:] in ((2,), (4,)):
            return "boxes" if self.value.shape[1] == 4 else "keypoints"
        named = (role for role, pattern in _NAMES.items() if re.search(pattern, self.name))
        return next(named, "unknown")


def is_array(value: Any) -> bool:
    return isinstance(value, torch.Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biufc")


def is_picture(value: Any) -> bool:
    """Whether it has a height and a width. Rows of boxes or points have not."""
    if isinstance(value, Image.Image):
        return 0 not in value.size
    return (
        is_array(value)
        and value.ndim >= 2
        and 0 not in value.shape
        and (value.ndim > 2 or value.shape[1] > 4)
    )


def holds_classes(value: Any) -> bool:
    """Whether a picture that follows an image is its mask, rather than another image."""
    if isinstance(value, Image.Image):
        return value.mode in ("P", "1") or (value.mode in ("L", "I") and holds_classes(np.asarray(value)))
    if value.ndim > 3 or (value.ndim == 3 and value.shape[0] != 1):
        return False
    values = to_numpy(value)
    if values.dtype.kind == "b" or values.dtype == np.int64:
        return True
    levels = np.unique(values)
    return len(levels) <= 32 and bool((levels == levels.round()).all())


def split(batch: Any, limit: int) -> tuple[list[list[Field]], int]:
    """The fields of the first samples, and the number of samples."""
    if _is_list_of_samples(batch):
        return [list(_fields(sample, "", None)) for sample in batch[:limit]], len(batch)
    size = _size(batch)
    if size is None:
        return [list(_fields(batch, "", None))], 1
    columns = list(_fields(batch, "", size))
    return [
        [field for column in columns for field in _fields(_item(column.value, place), column.name, None)]
        for place in range(min(size, limit))
    ], size


def _children(value: Any, name: str) -> list[Field]:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if not is_container(value):
        is_leaf = value is None or is_array(value) or isinstance(value, str | bytes | int | float)
        value = {} if is_leaf else attributes(value)
    if isinstance(value, Mapping):
        return [Field(str(key).lower(), item) for key, item in value.items()]
    return [Field(name, item) for item in value]


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and not hasattr(value, "_fields")


def _fields(value: Any, name: str, size: int | None, above: tuple[int, ...] = ()) -> Iterator[Field]:
    """The leaves of a sample. Given the size of a batch, its columns: what has an item for each sample."""
    if id(value) in above or len(above) > _MOST_LEVELS:
        return
    if isinstance(value, torch.Tensor) and value.is_nested:
        value = list(value.unbind())
    if _stays_whole(value, name) if size is None else _is_column(value, size, is_top=not above):
        yield Field(name, value)
    elif children := _children(value, name):
        for child in children:
            yield from _fields(child.value, child.name, size, (*above, id(value)))
    elif size is None:
        yield Field(name, value)


def _stays_whole(value: Any, name: str) -> bool:
    """Numbers in lists, and the lists of objects that COCO and VOC files have."""
    if not _is_list(value) or not value:
        return False
    if all(isinstance(item, Mapping) and ("bbox" in item or "bndbox" in item) for item in value):
        return True
    if Field(name, None).role in ("boxes", "keypoints", "visibility"):
        return not any(isinstance(item, Mapping) for item in value)
    return all(isinstance(item, int | float | str) for item in value)


def _is_column(value: Any, size: int, is_top: bool) -> bool:
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.shape[:1] == (size,)
    if not _is_list(value) or len(value) != size:
        return False
    return _is_list_of_images(value) or not (is_top or _stacks(value) or _is_list_of_images(value[0]))


def _stacks(items: Any) -> bool:
    return all(is_array(item) and item.ndim >= 4 for item in items)


def _item(column: Any, place: int) -> Any:
    return rewrap(plain(column)[place], column) if isinstance(column, torch.Tensor) else column[place]


def _is_one_image(value: Any) -> bool:
    if not is_picture(value) or kind_of(value) in ("BoundingBoxes", "KeyPoints"):
        return False
    return isinstance(value, Image.Image) or value.ndim == 2 or (value.ndim == 3 and _has_channels(value))


def _has_channels(array: Any) -> bool:
    return array.shape[0] in (1, 3, 4) or array.shape[2] in (1, 3, 4)


def _form(value: Any) -> Any:
    if isinstance(value, Image.Image):
        return value.mode
    return (kind_of(value), value.dtype, value.ndim) if is_array(value) else type(value)


def _is_list_of_images(value: Any) -> bool:
    if not _is_list(value) or not value or not all(map(_is_one_image, value)):
        return False
    is_pair = len(value) == 2 and _form(value[0]) != _form(value[1])
    return not (is_pair and (kind_of(value[1]) == "Mask" or holds_classes(value[1])))


def _is_list_of_samples(batch: Any) -> bool:
    """As a collate_fn that does nothing leaves it."""
    if not _is_list(batch) or not batch:
        return False
    # Pairs of images are samples, as datasets give them, unless two such tuples came from zip(*batch).
    are_pairs = len(batch) != 2 and all(isinstance(item, tuple) and len(item) == 2 for item in batch)
    if not are_pairs and any(map(_is_list_of_images, batch)):
        return False
    return all(any(_is_one_image(field.value) for field in _children(item, "")) for item in batch)


def _size(batch: Any) -> int | None:
    """How many samples there are, by the first images to be found. None for a single sample."""
    parts = list(_parts(Field("", batch), ()))
    rank = {"image": 0, "unknown": 1, "masks": 2}
    for part in sorted((p for p in parts if p.role in rank), key=lambda part: rank[part.role]):
        value = part.value
        if _is_list_of_images(value):
            return len(value)
        if not is_picture(value):
            continue
        if isinstance(value, Image.Image):
            return None
        if value.ndim >= 4:
            return len(value)
        # Three grey images have the shape of one in colour. A label for each tells them apart.
        labelled = not any(other.role in ("boxes", "keypoints") for other in parts) and any(
            _is_label_for_each(other.value, value) for other in parts
        )
        if labelled or (value.ndim == 3 and (part.role == "masks" or not _has_channels(value))):
            return len(value)
        if value.ndim == 3 or not any(is_array(other.value) and other.value.ndim > 3 for other in parts):
            return None
    return None


def _is_label_for_each(labels: Any, rows: Any) -> bool:
    # Beside what may be one image, floats are its share of each class.
    is_whole = is_array(labels) and (rows.ndim == 2 or "int" in str(labels.dtype))
    return is_whole and labels.shape == rows.shape[:1]


def _parts(field: Field, above: tuple[int, ...]) -> Iterator[Field]:
    value = field.value
    if isinstance(value, torch.Tensor) and value.is_nested:
        yield field._replace(value=list(value.unbind()))
    elif id(value) not in above and len(above) <= _MOST_LEVELS:
        yield field
        if not _is_list_of_images(value):
            for child in itertools.islice(_children(value, field.name), 64):
                yield from _parts(child, (*above, id(value)))
