import shutil

import numpy as np
import pytest

from stoker.io import read

pydicom = pytest.importorskip("pydicom")

SHAPES = {
    "CR1_6154": (16, 16),
    "CT_small": (128, 128),
    "JPEG-LL": (1024, 256),
    "MR_small": (64, 64),
    "MR_small_RLE": (64, 64),
    "MR_small_bigendian": (64, 64),
    "MR_small_implicit": (64, 64),
    "MR_small_jp2klossless": (64, 64),
    "RG3_J2KI": (1760, 1760),
    "SC_rgb_jpeg_dcmtk": (100, 100, 3),
    "SC_rgb_rle_2frame": (2, 100, 100, 3),
    "emri_small": (10, 64, 64),
    "examples_palette": (350, 800, 3),
    "examples_rgb_color": (240, 320, 3),
    "examples_ybr_color": (30, 240, 320, 3),
}


def write(path, pixels, photometric="MONOCHROME2", preamble=True, **fields):
    record = pydicom.Dataset()
    record.SOPClassUID, record.SOPInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
    record.set_pixel_data(pixels, photometric, 12)
    record.update(fields)
    if not preamble:
        del record.file_meta
    record.save_as(path, enforce_file_format=preamble, implicit_vr=not preamble)
    return path


def scale(slope, intercept):
    group, transformation = pydicom.Dataset(), pydicom.Dataset()
    transformation.RescaleSlope, transformation.RescaleIntercept = slope, intercept
    group.PixelValueTransformationSequence = [transformation]
    return group


@pytest.mark.parametrize("name", SHAPES)
def test_every_real_file_loads(data, name):
    pixels = read(data / f"dicom/{name}.dcm")
    assert pixels.shape == SHAPES[name]
    assert pixels.dtype.kind == ("u" if pixels.shape[-1] == 3 else "f")
    assert pixels.min() < pixels.max()


def test_all_encodings_of_one_scan_agree(data):
    stored = pydicom.dcmread(data / "dicom/MR_small.dcm").pixel_array
    assert [np.array_equal(read(path), stored) for path in data.glob("dicom/MR_small*")] == [True] * 5


def test_ct_comes_in_hounsfield_units_whatever_the_files_name(data, tmp_path):
    shutil.copy(data / "dicom/CT_small.dcm", tmp_path / "IM0001")
    assert np.array_equal(read(tmp_path / "IM0001"), pydicom.dcmread(tmp_path / "IM0001").pixel_array - 1024)


def test_luminance_and_chroma_become_rgb(data):
    assert np.allclose(read(data / "dicom/SC_rgb_jpeg_dcmtk.dcm")[5, 50], [255, 0, 0], atol=3)


@pytest.mark.parametrize(("dtype", "mirrored"), [(np.uint16, [4095, 3995]), (np.int16, [-1, -101])])
def test_monochrome1_is_mirrored_within_the_range_of_its_bits(tmp_path, dtype, mirrored):
    path = write(
        tmp_path / "a", np.array([[0, 100]], dtype), "MONOCHROME1", RescaleSlope=2, RescaleIntercept=5
    )
    assert read(path).tolist() == [[2 * value + 5 for value in mirrored]]


def test_enhanced_files_are_rescaled_frame_by_frame(tmp_path):
    pixels = np.full((2, 1, 1), 10, np.uint16)
    each = write(tmp_path / "a", pixels, PerFrameFunctionalGroupsSequence=[scale(1, -5), scale(3, 0)])
    shared = write(tmp_path / "b", pixels, SharedFunctionalGroupsSequence=[scale(2, 1)])
    assert (read(each).ravel().tolist(), read(shared).ravel().tolist()) == ([5, 30], [21, 21])


def test_an_old_file_with_no_preamble_is_known_by_its_suffix(tmp_path):
    assert read(write(tmp_path / "a.DCM", np.array([[1, 2]], np.uint16), preamble=False)).tolist() == [[1, 2]]


def test_bad_files_are_named(tmp_path):
    pixels = np.zeros((8, 8), np.uint16)
    with pytest.raises(ValueError, match=r"huge\.dcm.*limit"):
        read(write(tmp_path / "huge.dcm", pixels, Rows=65535, Columns=65535))
    path = write(tmp_path / "half.dcm", pixels)
    path.write_bytes(path.read_bytes()[:-64])
    with pytest.raises(ValueError, match=r"half\.dcm"):
        read(path)
    path.write_bytes(b"")
    with pytest.raises(ValueError, match="holds no image"):
        read(path)


def write_jpeg(path, frames, photometric, syntax, cut=None, **options):
    """A file of 12-bit frames, each compressed as a JPEG."""
    encode = pytest.importorskip("imagecodecs").jpeg8_encode
    record = pydicom.dcmread(write(path, frames, photometric))
    encoded = [encode(frame.view(np.uint16) & 4095, bitspersample=12, **options)[:cut] for frame in frames]
    record.PixelData = pydicom.encaps.encapsulate(encoded)
    record.file_meta.TransferSyntaxUID = syntax
    record.save_as(path)
    return path


@pytest.mark.parametrize("syntax", ["JPEGLossless", "JPEGLosslessSV1"])
@pytest.mark.parametrize(
    ("photometric", "shape", "lowest"),
    [("MONOCHROME2", (2, 9, 7), 0), ("MONOCHROME2", (2, 9, 7), -2048), ("RGB", (2, 9, 7, 3), 0)],
)
def test_lossless_jpeg_gives_back_every_value(tmp_path, syntax, photometric, shape, lowest):
    frames = np.random.default_rng(0).integers(
        lowest, lowest + 4096, shape, np.int16 if lowest else np.uint16
    )
    path = write_jpeg(tmp_path / "a.dcm", frames, photometric, getattr(pydicom.uid, syntax), lossless=True)
    assert np.array_equal(read(path), frames)


def test_12_bit_jpeg_keeps_its_depth(tmp_path):
    frames = np.arange(0, 4096, 8, dtype=np.uint16).reshape(2, 16, 16)
    path = write_jpeg(tmp_path / "a.dcm", frames, "MONOCHROME2", pydicom.uid.JPEGExtended12Bit, level=100)
    assert np.abs(read(path) - frames).max() <= 2


def test_a_jpeg_frame_that_is_cut_short_is_named(tmp_path):
    frames = np.random.default_rng(0).integers(0, 4096, (2, 9, 7), np.uint16)
    path = write_jpeg(tmp_path / "a.dcm", frames, "MONOCHROME2", pydicom.uid.JPEGLossless, -20, lossless=True)
    with pytest.raises(ValueError, match=r"a\.dcm.*cut short"):
        read(path)
