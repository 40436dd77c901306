"""The files that the workloads read. Each set is laid out when it is first asked for."""

import itertools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from benchmarks import data

#: A photo and its objects, as COCO's annotations.
Scene = tuple[Path, list[dict[str, Any]]]


@dataclass(frozen=True)
class Files:
    scratch: Path
    photos: list[Path]
    #: The samples in each set. The photos are repeated to reach it.
    count: int
    #: Holds `voc` and `coco`. Without them, the photos get masks and boxes that are made up.
    annotated: Path = data.SHARED

    def folder(self) -> Path:
        """The photos in a folder for each class."""
        return data.photo_folder(self.scratch, self.photos, self.count)[0]

    def samples(self) -> list[tuple[str, int]]:
        return [(path, int(Path(path).parent.name)) for path in data.photo_files(self.folder())]

    def photos_with_masks(self) -> list[tuple[Path, Path]]:
        """VOC's photos, each with one of VOC's masks stretched to its size, since few have their own."""
        voc = self.annotated / "voc" / "VOCdevkit" / "VOC2012"
        photos = sorted(voc.glob("JPEGImages/*.jpg")) or self.photos
        masks = [Image.open(path) for path in sorted(voc.glob("SegmentationClass/*.png"))] or [_disc()]
        folder = self.scratch / "masks"
        folder.mkdir(parents=True, exist_ok=True)
        pairs = [(photo, folder / f"{number}.png") for number, photo in enumerate(photos[: self.count])]
        for (photo, path), mask in zip(pairs, itertools.cycle(masks)):
            with Image.open(photo) as image:
                mask.resize(image.size, Image.Resampling.NEAREST).save(path)
        return _repeated(pairs, self.count)

    def coco(self) -> tuple[Path, Path]:
        """A folder of photos that all hold objects, and their annotation file."""
        scenes = _coco_scenes(self.annotated / "coco") or list(map(_made_up_scene, self.photos[: self.count]))
        root = self.scratch / f"coco-{self.count}"
        root.mkdir(parents=True, exist_ok=True)
        images, annotations = [], []
        for number, (photo, objects) in enumerate(_repeated(scenes, self.count)):
            link = root / f"{number:05}{photo.suffix}"
            if not link.exists():
                link.symlink_to(photo)
            images.append({"id": number, "file_name": link.name})
            for annotation in objects:
                annotations.append({**annotation, "id": len(annotations), "image_id": number})
        root.with_suffix(".json").write_text(json.dumps({"images": images, "annotations": annotations}))
        return root, root.with_suffix(".json")


def _repeated(items: list[Any], count: int) -> list[Any]:
    return list(itertools.islice(itertools.cycle(items), count))


def _disc() -> Image.Image:
    mask = Image.new("L", (200, 200))
    ImageDraw.Draw(mask).ellipse((40, 60, 150, 170), fill=1, outline=255, width=3)
    return mask


def _coco_scenes(coco: Path) -> list[Scene]:
    scenes = []
    for file in sorted(coco.glob("annotations/instances_*.json")):
        content = json.loads(file.read_text())
        for image in content["images"]:
            if objects := [each for each in content["annotations"] if each["image_id"] == image["id"]]:
                scenes.append((coco / file.stem.removeprefix("instances_") / image["file_name"], objects))
    return scenes


def _made_up_scene(photo: Path) -> Scene:
    with Image.open(photo) as image:
        width, height = image.size
    boxes = [[width * start, height * start, width * 0.4, height * 0.5] for start in (0.1, 0.3, 0.45)]
    return photo, [{"bbox": box, "category_id": label} for label, box in enumerate(boxes, 1)]
