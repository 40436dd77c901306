"""The files that the benchmarks read, laid out in a scratch folder."""

import gzip
import itertools
import os
import pickle
import struct
import tarfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
MAX_PHOTOS = 1536
CLASSES = 16


def find_photos(folder: Path) -> list[Path]:
    """The first photos under a folder. The search ends early, so a huge folder costs no more."""
    if not folder.is_dir():
        raise SystemExit(f"{folder} is not a folder. Give a folder with photos in it or below it.")
    photos = sorted(itertools.islice(_photos_under(folder.resolve(), set()), MAX_PHOTOS))
    if not photos:
        raise SystemExit(f"No photos under {folder}. Looked for {', '.join(PHOTO_SUFFIXES)}.")
    return photos


def _photos_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder)
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if entry.is_file() and entry.name.lower().endswith(PHOTO_SUFFIXES):
                yield Path(entry)
            elif entry.is_dir() and (below := Path(entry).resolve()) not in visited:
                yield from _photos_under(below, visited)


def shipped_photos() -> Path:
    """The folder of the two JPEGs that come with scikit-learn."""
    package = find_spec("sklearn")
    if package is None:
        raise SystemExit(
            "The sample photos come with scikit-learn: install it, or give a folder of your own."
        )
    return Path(package.origin).parent / "datasets" / "images"


def photo_folder(scratch: Path, photos: list[Path], count: int) -> tuple[Path, np.ndarray]:
    """An image folder of `count` files that repeat the photos, and its labels in file order.

    A repeat is a copy with its number at the end, where no decoder looks. Stoker would otherwise know it by
    its content, and use the marks of the first.
    """
    root, labels = scratch / f"photos-{count}", np.arange(count) * CLASSES // count
    if not root.exists():
        for index, (label, photo) in enumerate(zip(labels, itertools.cycle(photos))):
            file = root / f"{label:02}" / f"{index:05}-{photo.name}"
            file.parent.mkdir(parents=True, exist_ok=True)
            if index < len(photos):
                file.symlink_to(photo)
            else:
                file.write_bytes(photo.read_bytes() + str(index).encode())
    return root, labels


def photo_files(root: Path) -> list[str]:
    return sorted(map(str, root.glob("*/*")))


def photo_shards(root: Path, labels: np.ndarray, count: int) -> list[str]:
    """A photo folder as WebDataset shards of equal length."""
    shards = [f"{root}-{number}.tar" for number in range(count)]
    samples = enumerate(zip(photo_files(root), labels, strict=True))
    for shard in shards:
        with tarfile.open(shard, "w", format=tarfile.USTAR_FORMAT, dereference=True) as tar:
            for index, (path, label) in itertools.islice(samples, len(labels) // count):
                label_file = root.with_suffix(".cls")
                label_file.write_text(str(label))
                tar.add(label_file, f"{index:05}.cls")
                tar.add(path, f"{index:05}.jpg")
    return shards


def thumbnails(photos: list[Path], count: int, side: int, mode: str) -> np.ndarray:
    few = np.stack([Image.open(photo).convert(mode).resize((side, side)) for photo in photos[:32]])
    return few[np.arange(count) % len(few)]


def mnist_folder(scratch: Path, photos: list[Path], count: int) -> tuple[Path, np.ndarray]:
    """MNIST's files, with its test digits repeated, or with thumbnails where those are not at hand."""
    if SHARED.is_dir():
        digits = gzip.decompress((SHARED / "mnist" / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
        images = np.resize(np.frombuffer(digits, np.uint8), (count, 28, 28))
    else:
        images = thumbnails(photos, count, 28, "L")
    labels = np.arange(count, dtype=np.uint8) % 10
    raw = scratch / "MNIST" / "raw"
    raw.mkdir(parents=True, exist_ok=True)
    for split in ("train", "t10k"):
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = struct.pack(f">{1 + array.ndim}i", 0x800 + array.ndim, *array.shape)
            (raw / f"{split}-{name}-ubyte").write_bytes(header + array.tobytes())
    return scratch, labels


def cifar_folder(scratch: Path, photos: list[Path], count: int) -> tuple[Path, np.ndarray]:
    """CIFAR-10's files, with thumbnails as the test split."""
    images = thumbnails(photos, count, 32, "RGB").transpose(0, 3, 1, 2).reshape(count, -1)
    labels = np.arange(count) % 10
    folder = scratch / "cifar-10-batches-py"
    folder.mkdir(exist_ok=True)
    (folder / "test_batch").write_bytes(pickle.dumps({"data": images, "labels": labels.tolist()}))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": list("0123456789")}))
    return scratch, labels


def grow_crowded_folder(root: Path, photo: Path, classes: int, files_a_class: int) -> None:
    """Add classes to an image folder until it has so many. A class is hard links to one 32x32 JPEG."""
    thumbnail = Image.fromarray(thumbnails([photo], 1, 32, "RGB")[0])
    for label in range(classes):
        name = f"n{label:08}"
        if not (root / name).exists():
            (root / name).mkdir(parents=True)
            stem = f"{root}/{name}/{name}"
            thumbnail.save(f"{stem}_0.JPEG")
            for number in range(1, files_a_class):
                os.link(f"{stem}_0.JPEG", f"{stem}_{number}.JPEG")
