"""A batch as a grid of pictures."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch.utils.data
from PIL import Image

from stoker.inspection.colours import to_pictures
from stoker.inspection.describe import describe
from stoker.inspection.drawing import Painter, Tile, columns_for
from stoker.inspection.origin import classes_of, normalisation_of
from stoker.inspection.samples import split
from stoker.inspection.scenes import Scene, scene_of

_BOX_FORMATS = ("XYXY", "XYWH", "CXCYWH")
_MOST_PIXELS = 2**28


def show(
    batch: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    source: Any = None,
    mean: Sequence[float] | float | None = None,
    std: Sequence[float] | float | None = None,
    classes: Sequence[str] | Mapping[int, str] | None = None,
    box_format: str = "XYXY",
    limit: int = 64,
    columns: int | None = None,
    size: int | None = None,
) -> Image.Image:
    """Draw a batch or a sample with its labels, boxes, masks and keypoints. A notebook shows the result.

    Args:
        path: Where to save the picture too, such as "batch.png".
        source: The loader, dataset or transform that made the batch. It gives `mean`, `std` and `classes`.
        mean: With `std`, the arguments of the `Normalize` to undo. By default the values' range decides.
        classes: Class names, as a list or by label.
        box_format: "XYXY", "XYWH" or "CXCYWH", for boxes that are plain tensors.
        limit: The most samples to draw.
        columns: How many pictures lie side by side.
        size: The longer side of each picture, in pixels.
    """
    if isinstance(batch, torch.utils.data.DataLoader | torch.utils.data.Dataset):
        raise TypeError("show takes a batch or a sample, as in show(next(iter(loader)), source=loader).")
    if not isinstance(path, str | os.PathLike | None):
        raise TypeError(f"path is where to save the picture. Pass a {type(path).__name__} as source=.")
    if (mean is None) != (std is None):
        raise ValueError("Give both mean and std, or neither.")
    if box_format.upper() not in _BOX_FORMATS:
        raise ValueError(f"box_format is one of {', '.join(_BOX_FORMATS)}, not {box_format!r}.")
    for name, number in (("limit", limit), ("columns", columns), ("size", size)):
        if number is not None and (not isinstance(number, int) or number < 1):
            raise ValueError(f"{name} must be a positive integer, not {number!r}.")
    given = classes_of(source) if classes is None else classes
    names = given if isinstance(given, Mapping) else dict(enumerate(() if given is None else given))

    samples, total = split(batch, limit)
    scenes = [scene for sample in samples if (scene := scene_of(sample, names, box_format.upper())).views]
    if not scenes:
        raise ValueError(f"There is no image to show in this batch:\n{describe(batch)}")
    painter = Painter(size or _size_for(scenes), names)
    if sum(len(scene.views) for scene in scenes) * painter.size**2 > _MOST_PIXELS:
        raise ValueError(f"The picture would have more than {_MOST_PIXELS:,} pixels: lower size or limit.")
    tiles = _tiles(scenes, painter, normalisation_of(source) if mean is None else (mean, std))
    columns = columns or columns_for(len(scenes), len(scenes[0].views), painter.size)
    sheet = painter.grid(tiles, columns, f"{len(samples):,} of {total:,} samples" * (total > len(samples)))
    if path is not None:
        sheet.save(os.path.expanduser(path), None if os.path.splitext(path)[1] else "PNG")
    return sheet


def _size_for(scenes: list[Scene]) -> int:
    """The images' own size where that is handy, and otherwise a multiple of it or the largest that is."""
    longest = max(max(view.shape[:2]) for scene in scenes for view in scene.views)
    crowded = any(scene.outlines or scene.keypoints or scene.masks for scene in scenes)
    least, most = (256, 448) if crowded else (96, 256)
    if len(scenes) == 1:
        least, most = 256, 640
    return min(longest * -(-least // longest), most)


def _tiles(scenes: list[Scene], painter: Painter, normalisation: tuple[Any, Any] | None) -> list[Tile]:
    tiles: list[list[Tile]] = [[] for _ in scenes]
    for view in range(max(len(scene.views) for scene in scenes)):
        places = [place for place, scene in enumerate(scenes) if view < len(scene.views)]
        images = [scenes[place].views[view] for place in places]
        # A depth map beside a photo was not normalised with it.
        is_alike = images[0].shape[2] == scenes[places[0]].views[0].shape[2]
        for place, picture in zip(
            places, to_pictures(images, normalisation if is_alike else None), strict=True
        ):
            scene = scenes[place]
            tiles[place].append(
                Tile(painter.fitted(picture), [])
                if view
                else Tile(painter.annotated(picture, scene), scene.captions)
            )
    return [tile for of_sample in tiles for tile in of_sample]
