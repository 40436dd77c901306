import io

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from stoker.io import decode_image, read


def values(shape, dtype=np.uint16):
    return (
        np.random.default_rng(0)
        .uniform(0, 127 if np.dtype(dtype).itemsize == 1 else 4000, shape)
        .astype(dtype)
    )


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    dtype=st.sampled_from(["u1", "i1", "u2", "i2", "u4", "i4", "u8", "f2", "f4", "f8"]),
    pages=st.integers(1, 3),
    bands=st.sampled_from([2, 3, 4, 13]),
    planar=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "compression": st.sampled_from([None, "zlib", "lzw"]),
            "tile": st.sampled_from([None, (16, 16)]),
            "byteorder": st.sampled_from("<>"),
            "bigtiff": st.booleans(),
        }
    ),
)
def test_the_stored_values_come_back(tmp_path_factory, dtype, pages, bands, planar, options):
    path, stored = tmp_path_factory.mktemp("tiff") / "a.tif", values((pages, 5, 7, bands), dtype)
    written = np.moveaxis(stored, -1, 1) if planar else stored
    layout = "separate" if planar else "contig"
    tifffile.imwrite(path, written, photometric="minisblack", planarconfig=layout, **options)
    got = read(path)
    assert got.dtype == stored.dtype and np.array_equal(got, stored[0] if pages == 1 else stored)


def test_overviews_and_masks_are_no_pages_and_other_odd_pages_are_reported(tmp_path):
    stored = values((8, 8))
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(stored[::2, ::2], subfiletype=1)
        file.write(stored)
        file.write(np.ones((8, 8), bool), subfiletype=4, photometric="mask")
        file.write(stored[:3])
    with pytest.warns(UserWarning, match="1 of the 2 pages"):
        assert np.array_equal(read(tmp_path / "a.tif"), stored)


def test_a_stack_that_describes_only_its_first_page_is_whole(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", values((5, 6, 7)), imagej=True, truncate=True)
    assert np.array_equal(read(tmp_path / "a.tif"), values((5, 6, 7)))


@pytest.mark.parametrize("mode", ["1", "P", "CMYK", "YCbCr"])
def test_colour_codes_become_colours(tmp_path, mode):
    image = Image.fromarray(values((6, 8, 3), np.uint8) * 2).convert(mode)
    image.save(tmp_path / "a.tif", compression="tiff_lzw")
    with Image.open(tmp_path / "a.tif") as saved:
        assert np.array_equal(read(tmp_path / "a.tif"), saved.convert("L" if mode == "1" else "RGB"))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_only_on_request(tmp_path, orientation):
    stored = values((3, 5), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", stored, extratags=[(274, "H", 1, orientation)])
    image = Image.fromarray(stored)
    image.getexif()[274] = orientation
    assert np.array_equal(read(tmp_path / "a.tif"), stored)
    assert np.array_equal(read(tmp_path / "a.tif", exif=True), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("kept", [0.01, 0.3, 0.6, 0.9])
def test_a_cut_stack_is_refused(tmp_path, kept):
    file, pages = io.BytesIO(), [Image.fromarray(page) for page in values((3, 40, 40))]
    pages[0].save(file, "TIFF", save_all=True, append_images=pages[1:])
    (tmp_path / "cut.tif").write_bytes(file.getvalue()[: int(kept * len(file.getvalue()))])
    with pytest.raises(OSError, match=r"cut\.tif"):
        read(tmp_path / "cut.tif")


def test_many_bands_are_not_cut_down_to_rgb(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", values((4, 6, 13)), planarconfig="contig")
    assert decode_image(tmp_path / "a.tif").shape == (13, 4, 6)
    with pytest.raises(RuntimeError, match="13 bands"):
        decode_image(tmp_path / "a.tif", "RGB")
