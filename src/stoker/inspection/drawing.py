"""Tiles with their overlays, and the grid of them."""

import colorsys
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from stoker.inspection.captions import name_of
from stoker.inspection.ranges import Array
from stoker.inspection.scenes import Scene
from stoker.inspection.text import drawable

Colour = tuple[int, int, int]

PAPER, INK = (255, 255, 255), (32, 32, 32)
GAP = 6
_LINE = 15
_CAPTION_LINES = 2
_MOST_LEGEND_ENTRIES = 8
_GOLDEN_TURN = 0.618034


class Tile(NamedTuple):
    picture: Image.Image
    captions: list[str]


def colour_of(number: int) -> Colour:
    """Neighbouring numbers get far-apart hues, all light enough to write on in black."""
    red, green, blue = colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, (0.7, 0.45)[number // 5 % 2], 1)
    return round(red * 255), round(green * 255), round(blue * 255)


class Painter:
    def __init__(self, size: int, classes: Mapping[Any, Any]) -> None:
        self.size, self.classes = size, classes
        self.font = ImageFont.load_default(12)
        # Dealt out as classes turn up, since the first few colours differ most.
        self._class_colours: defaultdict[int, Colour] = defaultdict(
            lambda: colour_of(len(self._class_colours))
        )

    def fitted(self, picture: Image.Image) -> Image.Image:
        scale = self.size / max(picture.size)
        size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
        # A small image shows its pixels as they are.
        return picture.resize(size, Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BILINEAR)

    def annotated(self, picture: Image.Image, scene: Scene) -> Image.Image:
        """Overlays are drawn after scaling, so that lines and letters stay sharp."""
        tile = self.fitted(picture)
        scale = np.divide(tile.size, picture.size)
        draw = ImageDraw.Draw(tile)
        if scene.regions is not None:
            self._regions(tile, scene.regions)
        for place, mask in enumerate(scene.masks):
            _tint(tile, _scaled(mask, tile), colour_of(place))
        # Wild coordinates would overflow Pillow's integers.
        outlines = [np.nan_to_num(outline * scale).clip(-1e5, 1e5) for outline in scene.outlines]
        # Padding has no extent.
        boxes = [(place, outline) for place, outline in enumerate(outlines) if np.ptp(outline, axis=0).any()]
        for place, outline in boxes:
            draw.line([*map(tuple, outline), *map(tuple, outline[:2])], colour_of(place), width=2)
        for place, outline in boxes:
            if place < len(scene.labels):
                left, top = outline.min(axis=0)
                if left < tile.width and top < tile.height and (outline.max(axis=0) > 0).all():
                    self._tag(
                        tile, left, top - _LINE, name_of(scene.labels[place], self.classes), colour_of(place)
                    )
        for place, points in enumerate(scene.keypoints):
            for x, y in points[points[:, 2] > 0, :2] * scale:
                if 0 <= x <= tile.width and 0 <= y <= tile.height:
                    draw.circle((x, y), 3, fill=colour_of(place), outline=PAPER)
        return tile

    def _regions(self, tile: Image.Image, regions: Array) -> None:
        scaled = _scaled(regions, tile)
        labels, places, areas = np.unique(scaled, return_inverse=True, return_counts=True)
        colours = np.array(
            [(*(self._class_colours[n] if n > 0 else PAPER), 128 * (n != 0)) for n in labels.tolist()],
            np.uint8,
        )
        layer = Image.fromarray(colours[places.reshape(scaled.shape)])
        tile.paste(layer, mask=layer)
        largest = [label for label in labels[np.argsort(-areas)].tolist() if label > 0]
        for line, label in enumerate(largest[: min(_MOST_LEGEND_ENTRIES, tile.height // _LINE // 2)]):
            self._tag(tile, 0, line * _LINE, name_of(label, self.classes), self._class_colours[label])

    def _tag(self, tile: Image.Image, left: float, top: float, text: str, colour: Colour) -> None:
        text = self._clipped(text, tile.width - 4)
        width = self.font.getlength(text) + 4
        left, top = max(min(left, tile.width - width), 0), max(top, 0)
        draw = ImageDraw.Draw(tile)
        draw.rectangle((left, top, left + width, top + _LINE - 1), colour)
        draw.text((round(left) + 2, round(top)), text, INK, self.font)

    def _clipped(self, text: str, width: int) -> str:
        text = drawable(text[:width])
        if self.font.getlength(text) <= width:
            return text
        return text[: self._fitting(text, width - self.font.getlength("..."))] + "..."

    def _fitting(self, text: str, width: float) -> int:
        return int(np.searchsorted(np.cumsum([self.font.getlength(letter) for letter in text]), width))

    def _lines(self, captions: list[str], width: int) -> list[str]:
        captions = [caption for caption in captions if caption]
        if len(captions) == 1 and self.font.getlength(text := drawable(captions[0][: 2 * width])) > width:
            end = self._fitting(text, width)
            end = text.rfind(" ", 0, end) + 1 or end
            captions = [text[:end].rstrip(), text[end:]]
        return [self._clipped(caption, width) for caption in captions[:_CAPTION_LINES]]

    def grid(self, tiles: list[Tile], columns: int, footer: str) -> Image.Image:
        width = max(tile.picture.width for tile in tiles)
        rows = [tiles[start : start + columns] for start in range(0, len(tiles), columns)]
        lines = [[self._lines(tile.captions, width) for tile in row] for row in rows]
        heights = [max(tile.picture.height for tile in row) for row in rows]
        steps = [
            height + _LINE * max(map(len, texts)) + GAP for height, texts in zip(heights, lines, strict=True)
        ]
        size = GAP + len(rows[0]) * (width + GAP), GAP + sum(steps) + _LINE * bool(footer)
        sheet = Image.new("RGB", size, PAPER)
        draw, top = ImageDraw.Draw(sheet), GAP
        for row, texts, height, step in zip(rows, lines, heights, steps, strict=True):
            for column, (picture, _) in enumerate(row):
                left = GAP + column * (width + GAP) + (width - picture.width) // 2
                sheet.paste(picture, (left, top + height - picture.height))
                for line, text in enumerate(texts[column]):
                    middle = GAP + column * (width + GAP) + width // 2
                    draw.text((middle, top + height + line * _LINE + 1), text, INK, self.font, "ma")
            top += step
        draw.text((GAP, top - 2), footer, INK, self.font)
        return sheet


def columns_for(samples: int, views: int, size: int) -> int:
    """A grid no wider than a notebook, which keeps a sample's views in one row."""
    most = max(1400 // (size + GAP) // views, 1)
    fits = [n for n in range(1, most + 1) if n * n * views >= samples] or [most]
    wanted = (
        samples if samples <= most else min(fits, key=lambda n: (math.ceil(samples / n) * n - samples, -n))
    )
    return wanted * views


def _scaled(mask: Array, tile: Image.Image) -> Array:
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(tile.size[::-1], mask.shape, strict=True)
    )
    return np.asarray(mask[np.ix_(rows, columns)])


def _tint(tile: Image.Image, where: Array, colour: Colour) -> None:
    tile.paste(colour, mask=Image.fromarray(where.astype(np.uint8) * 115))
