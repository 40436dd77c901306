"""What a program gets where the core lacks its libraries, or the memory for its marks."""

import os
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES

from native import core

from stoker import _native

# Pillow's module loads but hides libwebp, as it does where that is linked statically.
PROGRAM = """
import ctypes, sys, numpy, torch
from PIL import Image

load = ctypes.CDLL
ctypes.CDLL = lambda path, *a, **k: object() if "_webp" in str(path) else load(path, *a, **k)
from stoker import DataLoader, datasets, transforms

folder = datasets.ImageFolder(sys.argv[1], transforms.PILToTensor())
((images, _),) = loader = DataLoader(folder, 3)
expected = numpy.stack([Image.open(path) for path, _ in folder.samples])
assert numpy.array_equal(images.permute(0, 2, 3, 1), expected)
found = loader.explain()
print(found.decoders["PNG"], found.decoders["WebP"], found.usage.native_images, found.marks_budget)
"""


def test_the_wheels_of_pillow_and_imagecodecs_bring_both_libraries():
    """Otherwise the tests of PNG and WebP would all be skipped, and nobody would know."""
    assert core.DECODERS["PNG"] == "libdeflate" and core.DECODERS["WebP"] == "libwebp"


def test_a_library_that_lacks_a_function_is_not_bound():
    assert not _native.bind_libdeflate(lambda name: 0) and not _native.bind_libwebp(lambda name: 0)


def test_without_libraries_or_marks_the_pixels_stay_and_the_cause_is_named(rng, tmp_path):
    (broken := tmp_path / "imagecodecs").mkdir()
    (broken / "__init__.py").touch()
    (broken / f"_deflate{EXTENSION_SUFFIXES[0]}").write_bytes(b"no library")
    (photos := tmp_path / "photos/a").mkdir(parents=True)
    for format in "JPEG", "PNG", "WEBP":
        (photos / f"photo.{format}").write_bytes(core.make_file(rng, format))
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "STOKER_MARKS_MB": str(10**12)}
    command = [sys.executable, "-c", PROGRAM, photos.parent]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["Pillow", "Pillow", "1", "0"], done.stderr
    assert "until imagecodecs is reinstalled" in done.stderr and "Set STOKER_MARKS_MB" in done.stderr
