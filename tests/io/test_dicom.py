import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.datasets import FileDataset
from stoker.io import read, read_volume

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
def test_every_real_file_loads(sample_data, name):
    if not (path := sample_data / f"dicom/{name}.dcm").exists():
        pytest.skip("needs the real data in ../shared/data")
    pixels = read(path)
    assert pixels.shape == SHAPES[name]
    assert pixels.dtype.kind == ("u" if pixels.shape[-1] == 3 else "f")
    assert pixels.min() < pixels.max()


def test_all_encodings_of_one_scan_agree(sample_data):
    stored = pydicom.dcmread(sample_data / "dicom/MR_small.dcm").pixel_array
    assert [np.array_equal(read(path), stored) for path in sample_data.glob("dicom/MR_small*")] == [True] * 5


def test_ct_comes_in_hounsfield_units_whatever_the_files_name(sample_data, tmp_path):
    shutil.copy(sample_data / "dicom/CT_small.dcm", tmp_path / "IM0001")
    assert np.array_equal(read(tmp_path / "IM0001"), pydicom.dcmread(tmp_path / "IM0001").pixel_array - 1024)


def test_luminance_and_chroma_become_rgb(sample_data):
    assert np.allclose(read(sample_data / "dicom/SC_rgb_jpeg_dcmtk.dcm")[5, 50], [255, 0, 0], atol=3)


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


@pytest.mark.parametrize(
    ("slope", "intercept", "expected"),
    [(None, None, 900), ("", "", 900), (2, None, 1800), (None, -1000, -100), (0, 0, 900), (0.1, 0.5, 90.5)],
)
def test_an_empty_rescale_tag_changes_nothing(tmp_path, slope, intercept, expected):
    pixels = np.full((1, 1), 900, np.uint16)
    assert read(write(tmp_path / "a", pixels, RescaleSlope=slope, RescaleIntercept=intercept)) == expected
    assert (
        read(write(tmp_path / "b", pixels, SharedFunctionalGroupsSequence=[scale(slope, intercept)]))
        == expected
    )


@settings(max_examples=30)
@given(
    st.sampled_from(["u1", "i1", "u2", "i2"]),
    st.integers(0, 7),
    st.sampled_from([1, -1, 2.5]),
    st.integers(1, 3),
)
def test_plain_scans_are_those_of_pydicom(tmp_path_factory, dtype, unused, slope, columns):
    bits = 8 * int(dtype[1])
    path = write(
        tmp_path_factory.getbasetemp() / "plain.dcm",
        np.zeros((3, columns), np.uint16),
        PixelData=np.random.default_rng(unused).bytes(3 * columns * bits // 8),
        BitsAllocated=bits,
        BitsStored=bits - unused,
        PixelRepresentation=int(dtype[0] == "i"),
        RescaleSlope=slope,
        RescaleIntercept=-1024,
    )
    record = pydicom.dcmread(path)
    assert np.array_equal(read(path), pydicom.pixels.apply_modality_lut(record.pixel_array, record))


@pytest.mark.parametrize("syntax", ["JPEGLosslessSV1", "JPEGLSLossless", "JPEG2000Lossless"])
@pytest.mark.parametrize(
    ("allocated", "stored", "precision", "values"),
    [
        (16, 12, 8, [0, 200]),
        (16, 16, 8, [0, 200]),
        (16, 8, 16, [0, 200]),
        (8, 8, 16, [0, 200]),
        (16, 12, 16, [0, 4000]),
        (16, 12, 16, [0, 60000]),
        (16, 12, 16, [-2000, 2000]),
    ],
)
def test_a_jpeg_is_read_at_its_own_precision(tmp_path, syntax, allocated, stored, precision, values):
    codecs = pytest.importorskip("imagecodecs")
    pixels = np.tile(values, (8, 4))
    raw = pixels.astype(f"u{precision // 8}")
    encoded = {
        "JPEGLosslessSV1": lambda: codecs.jpeg8_encode(raw, lossless=True, bitspersample=precision),
        "JPEGLSLossless": lambda: pytest.importorskip("jpeg_ls").encode_buffer(
            raw.tobytes(), 8, 8, 1, precision
        ),
        "JPEG2000Lossless": lambda: codecs.jpeg2k_encode(raw, codecformat="j2k", reversible=True),
    }[syntax]()
    tags = {"BitsAllocated": allocated, "BitsStored": stored, "PixelRepresentation": int(values[0] < 0)}
    record = pydicom.dcmread(write(tmp_path / "a", np.zeros((8, 8), np.uint16), **tags))
    record.PixelData = pydicom.encaps.encapsulate([bytes(encoded)])
    record.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
    record.save_as(tmp_path / "a")
    assert np.array_equal(read(tmp_path / "a"), pixels)


@pytest.mark.parametrize("syntax", ["JPEGBaseline8Bit", "JPEGExtended12Bit"])
@pytest.mark.parametrize("precision", [8, 12])
def test_a_lossy_jpeg_is_read_at_its_own_precision(tmp_path, syntax, precision):
    pixels = np.full((8, 8), 2**precision - 56, np.uint8 if precision == 8 else np.uint16)
    record = pydicom.dcmread(write(tmp_path / "a", np.zeros((8, 8), np.uint16), BitsStored=20 - precision))
    encoded = pytest.importorskip("imagecodecs").jpeg8_encode(pixels, level=100, bitspersample=precision)
    record.PixelData = pydicom.encaps.encapsulate([encoded])
    record.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
    record.save_as(tmp_path / "a")
    assert np.array_equal(read(tmp_path / "a"), pixels)


def write_slices(folder, places, orientation=(1, 0, 0, 0, 1, 0), first=0, **fields):
    """Each slice holds its own place, and lies that many times 2.5 mm along the normal."""
    normal = np.cross(orientation[:3], orientation[3:])
    for number, place in enumerate(places, first):
        tags = {
            "ImagePositionPatient": (normal * 2.5 * place + [-100, -50, -10]).round(3).tolist(),
            "ImageOrientationPatient": list(orientation),
            "PixelSpacing": [0.5, 0.75],
            "SliceThickness": 5,
            "InstanceNumber": number,
            "SeriesInstanceUID": "1.1",
            "RescaleIntercept": place - 7,
        }
        write(folder / f"IM{number}", np.full((2, 3), 7, np.uint16), **tags | fields)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("orientation", [(1, 0, 0, 0, 1, 0), (0, 1, 0, 0, 0, -1), (1, 0, 0, 0, 0.8, 0.6)])
def test_a_folder_of_slices_is_a_volume_in_the_order_of_their_positions(tmp_path, orientation):
    write_slices(tmp_path, np.random.default_rng(0).permutation(12).tolist(), orientation)
    (tmp_path / "notes.txt").write_text("notes")
    report = pydicom.Dataset()
    report.SOPClassUID, report.SOPInstanceUID = pydicom.uid.BasicTextSRStorage, "1.2"
    report.save_as(tmp_path / "report.dcm", enforce_file_format=True, implicit_vr=True)
    values, spacing, affine = read_volume(tmp_path)
    assert values.shape == (12, 2, 3) and values[:, 0, 0].tolist() == list(range(12))
    assert np.array_equal(read(tmp_path), values) and spacing == pytest.approx((2.5, 0.5, 0.75))
    assert np.array_equal(FileDataset([tmp_path])[0], values)
    across, down = np.reshape(orientation, (2, 3))
    corner = [-100, -50, -10] + np.cross(across, down) * 27.5 + down * 0.5 + across * 1.5
    assert affine @ [11, 1, 2, 1] == pytest.approx([*corner, 1])


def test_a_gap_between_slices_gives_a_warning(tmp_path):
    write_slices(tmp_path, [0, 1, 3])
    with pytest.warns(UserWarning, match="IM1 and .*IM2 lie 5 mm apart"):
        assert read_volume(tmp_path).spacing[0] == 2.5
    assert read_volume([tmp_path / "IM0"]).spacing[0] == 5


@pytest.mark.parametrize(
    ("place", "fields", "message"),
    [
        (2, {"SeriesInstanceUID": "1.2"}, r"\{'1.1': 2, '1.2': 1\}.*series="),
        (1, {}, "IM1 and .*IM2 lie at one position"),
        (2, {"orientation": (0, 1, 0, 0, 0, 1)}, "IM2 and .* differ in"),
        (2, {"ImagePositionPatient": None}, "IM2: it has no ImagePositionPatient"),
    ],
)
def test_slices_that_make_no_one_volume_are_named(tmp_path, place, fields, message):
    write_slices(tmp_path, [0, 1])
    write_slices(tmp_path, [place], first=2, **fields)
    with pytest.raises(ValueError, match=message):
        read(tmp_path)
    if "SeriesInstanceUID" in fields:
        assert len(read_volume(tmp_path, series="1.1").values) == 2


def test_a_slice_that_is_cut_short_is_not_passed_over(tmp_path):
    write_slices(tmp_path, [0, 1, 2])
    (tmp_path / "IM2").write_bytes((tmp_path / "IM2").read_bytes()[:330])
    with pytest.raises(ValueError, match="IM2"):
        read(tmp_path)
