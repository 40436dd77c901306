import struct
import warnings

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
import torchvision
from PIL import Image

import stoker
from stoker.datasets import FileDataset, ImageFolder, ImageMaskFolder
from stoker.io import decode_image, read

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RAMP = np.arange(256).reshape(16, 16)
COLOURS = np.random.default_rng(0).integers(0, 65536, (4, 6, 3), np.uint16)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "class").mkdir()
    return tmp_path / "class"


def first_image(folder, **options):
    return np.asarray(ImageFolder(folder.parent, **options)[0][0])


class OwnSamples(torchvision.datasets.ImageFolder):
    def __getitem__(self, index):
        return super().__getitem__(index)[0], index


@pytest.mark.parametrize("kind", [torchvision.datasets.ImageFolder, OwnSamples])
@pytest.mark.parametrize(("name", "dtype"), [("a.png", "u2"), ("a.tif", "i4"), ("a.tif", "f4")])
def test_torchvisions_folder_keeps_torchs_pixels_and_warns_where_they_clip(folder, name, dtype, kind):
    for step in (1, 200):
        Image.fromarray((RAMP * step).astype(dtype)).save(folder / name)
        dataset = kind(folder.parent, torchvision.transforms.PILToTensor())
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            ((images, _),) = stoker.DataLoader(dataset)
        assert torch.equal(images[0], dataset[0][0])
        messages = [str(warning.message) for warning in caught if "clips" in str(warning.message)]
        assert [message.split()[0] for message in messages] == [str(folder / name)] * (step > 1)


def test_the_whole_16_bit_range_is_scaled_without_a_warning(folder):
    Image.fromarray((RAMP * 257).astype(np.uint16)).save(folder / "a.png")
    assert np.array_equal(first_image(folder)[..., 0], RAMP)


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("a.png", (RAMP * 16).astype(np.uint16)),
        ("a.png", COLOURS >> 4),
        ("a.tif", COLOURS >> 4),
        ("a.tif", RAMP.astype(np.float32) / 255),
    ],
)
def test_an_image_that_turns_nearly_black_is_named(folder, name, stored):
    imagecodecs.imwrite(folder / name, stored)
    with pytest.warns(UserWarning, match=rf"{name} .*nearly black.*stoker\.io\.read"):
        assert first_image(folder).max() <= 16


def test_a_folder_of_dark_images_warns_once(folder):
    for number in range(1, 4):
        Image.fromarray((RAMP * number).astype(np.uint16)).save(folder / f"{number}.png")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        list(ImageFolder(folder.parent))
    assert len(caught) == 1


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_16_bit_colour_planes_are_scaled(folder, compression):
    planes = np.moveaxis(COLOURS, -1, 0)
    tifffile.imwrite(
        folder / "a.tif", planes, photometric="rgb", planarconfig="separate", compression=compression
    )
    assert np.array_equal(first_image(folder), COLOURS >> 8)


def test_bands_that_pillow_drops_or_refuses_are_named(folder):
    tifffile.imwrite(folder / "a.tif", np.ones((4, 6, 4), np.uint8), photometric="rgb", extrasamples=[0])
    with pytest.warns(UserWarning, match="4 bands"):
        first_image(folder)
    tifffile.imwrite(folder / "a.tif", np.ones((4, 6, 13), np.uint16), planarconfig="contig")
    with pytest.raises(OSError, match=r"13 bands of uint16.*stoker\.io\.read"):
        first_image(folder)


@pytest.mark.parametrize("format", ["jpg", "png", "webp"])
def test_a_mistyped_exif_tag_does_not_stop_the_turn(folder, format):
    orientation, resolution_as_text = (274, 3, 1, b"\6"), (282, 2, 3, b"72")
    tags = struct.pack("<HHI4sHHI4s", *orientation, *resolution_as_text)
    path = folder / f"a.{format}"
    Image.new("RGB", (40, 30)).save(path, exif=b"Exif\0\0II*\0\x08\0\0\0\2\0" + tags + bytes(4))
    assert first_image(folder, exif=True).shape == read(path, exif=True).shape == (40, 30, 3)
    assert decode_image(path, apply_exif_orientation=True).shape == (3, 40, 30)


def test_16_bit_grey_is_turned_upright(folder):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.full((3, 4), 60000, np.uint16)).save(folder / "a.png", exif=exif)
    assert first_image(folder, exif=True).shape == (4, 3, 3)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_files_own_mode_warns_where_it_cannot_hold_the_values(folder, name):
    imagecodecs.imwrite(folder / name, COLOURS)
    with pytest.warns(UserWarning, match=rf"{name} has 16 bits.*stoker\.io\.read"):
        assert np.array_equal(FileDataset([folder / name], mode=None)[0], COLOURS >> 8)
    imagecodecs.imwrite(folder / name, COLOURS[..., 0].copy())
    assert np.array_equal(FileDataset([folder / name], mode=None)[0], COLOURS[..., 0])


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_mask_in_16_bit_colour_keeps_its_classes(tmp_path, name):
    for kind in ("images", "masks"):
        (tmp_path / kind).mkdir()
    Image.new("RGB", (16, 16)).save(tmp_path / "images/a.jpg")
    imagecodecs.imwrite(tmp_path / "masks" / name, np.dstack([RAMP * 2] * 3).astype(np.uint16))
    assert np.array_equal(ImageMaskFolder(tmp_path)[0][1], RAMP * 2)
    imagecodecs.imwrite(tmp_path / "masks" / name, np.dstack([RAMP, RAMP, RAMP * 2]).astype(np.uint16))
    with pytest.raises(ValueError, match="outside 0-255"):
        ImageMaskFolder(tmp_path)[0]
