import io
import struct
import zlib

import numpy as np
import pytest
import torch
import torchvision.io
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from stoker.io import decode_image, read, read_file, read_image

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|DEPRECATED)")


def png16(pixels):
    """Pillow cannot write 16-bit colour."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


def distance(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return (ours.int() - theirs.int()).abs().max().item()


@settings(max_examples=30)
@given(arrays(np.uint16, st.tuples(st.integers(1, 5), st.integers(1, 5), st.integers(1, 4))))
def test_16_bit_png_keeps_every_bit(pixels):
    image = decode_image(png16(pixels))
    assert image.dtype == torch.uint16
    assert np.array_equal(image.numpy(), pixels.transpose(2, 0, 1))


def test_16_bit_colour_tiff_keeps_its_low_bytes(data):
    path = data / "images/image-rs/rgb-3c-16b.tiff"
    with Image.open(path) as image:
        first_row = np.frombuffer(path.read_bytes(), ">u2", 3 * image.width, image.tag_v2[273][0])
    assert np.array_equal(read(path)[0].ravel(), first_row)


def test_every_real_image_is_read_as_a_writable_array(data):
    paths = [
        p for p in (data / "images").glob("*/*") if "LICENSE" not in p.name and p.stat().st_size < 200_000
    ]
    assert len(paths) > 200
    for path in paths:
        pixels = read(path)
        assert pixels.dtype in (np.uint8, np.uint16), path
        assert pixels.flags.writeable, path


@pytest.mark.parametrize("mode", ["UNCHANGED", "GRAY", "GRAY_ALPHA", "RGB", "RGB_ALPHA"])
def test_png_suite_decodes_as_in_torchvision(data, mode):
    for path in (data / "images/pngsuite").glob("*.png"):
        with Image.open(path) as image:
            layout, gamma, keyed = (
                image.tile[0].args,
                image.info.get("gamma", 1),
                "transparency" in image.info,
            )
        if mode == "UNCHANGED" and layout in ("P;1", "P;2", "P;4"):
            continue  # torchvision returns these indices packed, padded with uninitialised memory.
        if mode.startswith("GRAY") and gamma != 1:
            continue  # libpng mixes grey in linear light.
        ours, theirs = decode_image(path, mode), torchvision.io.decode_image(str(path), mode)
        if mode.endswith("ALPHA") and "A" not in layout and (image.mode, keyed) != ("P", True):
            # torchvision adds a wrong alpha channel or none, and overlooks a transparent colour.
            alpha = ours[-1].numpy()
            assert alpha.max() == np.iinfo(alpha.dtype).max, path
            assert (alpha[0, 0] == 0) == keyed, path
            if image.mode == "P":
                continue
            ours, theirs = ours[:-1], theirs[:-1]
        assert distance(ours, theirs) <= (16 if ours.dtype == torch.uint16 else 1) * mode.startswith(
            "GRAY"
        ), path


@pytest.mark.parametrize(
    "name", ["pillow/hopper.jpg", "pillow/hopper_gray.jpg", "pillow/hopper.gif", "pillow/transparent.webp"]
)
@pytest.mark.parametrize("mode", [torchvision.io.ImageReadMode.UNCHANGED, "rgb"])
def test_other_formats_decode_as_in_torchvision(sample_data, name, mode):
    path = sample_data / "images" / name
    theirs = torchvision.io.decode_image(str(path), mode)
    assert (
        distance(read_image(path, mode), theirs) == distance(decode_image(read_file(path), mode), theirs) == 0
    )


@pytest.mark.parametrize(
    ("name", "mode"), [("pillow/hopper.jpg", "GRAY"), ("image-rs/ball.png", "UNCHANGED")]
)
def test_a_jpegs_luminance_and_an_animated_pngs_first_frame_are_torchvisions(sample_data, name, mode):
    path = str(sample_data / "images" / name)
    assert distance(decode_image(path, mode), torchvision.io.decode_image(path, mode)) == 0


@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_orientation_is_applied_only_on_request(sample_data, orientation):
    path = str(sample_data / f"images/pillow/hopper_orientation_{orientation}.jpg")
    for exif in (False, True):
        theirs = torchvision.io.decode_image(path, apply_exif_orientation=exif)
        assert torch.equal(decode_image(path, apply_exif_orientation=exif), theirs)
        assert np.array_equal(read(path, exif=exif), theirs.permute(1, 2, 0))


def test_a_palette_gives_colours_to_read_and_indices_to_decode_image(tmp_path):
    image = Image.frombytes("P", (2, 1), bytes([1, 0]))
    image.putpalette([10, 20, 30, 40, 50, 60])
    image.save(tmp_path / "mask.png")
    assert read(tmp_path / "mask.png").tolist() == [[[40, 50, 60], [10, 20, 30]]]
    assert decode_image(tmp_path / "mask.png").tolist() == [[[1, 0]]]


def test_frames_are_stacked(tmp_path):
    pages = [Image.fromarray(np.full((3, 4), value, np.uint16)) for value in (1000, 60000)]
    pages[0].save(tmp_path / "stack.tif", save_all=True, append_images=pages[1:])
    assert np.array_equal(read(tmp_path / "stack.tif"), np.stack(pages))
    frames = [Image.new("RGB", (4, 3), colour) for colour in ("red", "blue")]
    frames[0].save(tmp_path / "film.gif", save_all=True, append_images=frames[1:])
    assert decode_image(tmp_path / "film.gif")[:, :, 0, 0].tolist() == [[255, 0, 0], [0, 0, 255]]


def test_npy_comes_in_the_machines_byte_order(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(6, dtype=">i4").reshape(2, 3))
    assert torch.from_numpy(read(tmp_path / "a.npy")).tolist() == [[0, 1, 2], [3, 4, 5]]


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


HUGE = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved(lambda f: np.save(f, np.array([{}]))), "pickled"),
        (saved(lambda f: np.lib.format.write_array_header_1_0(f, HUGE)), "too short"),
        (saved(lambda f: np.savez(f, a=[1])), "archive"),
        (saved(lambda f: Image.effect_noise((64, 64), 50).save(f, "JPEG"))[:900], "truncated"),
        (b"", "empty"),
        (b"words", "no known image format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    (tmp_path / "sample.bin").write_bytes(content)
    with pytest.raises((OSError, ValueError), match=rf"sample\.bin.*{cause}"):
        read(tmp_path / "sample.bin")


def test_wrong_arguments_say_what_is_right():
    with pytest.raises(ValueError, match="GRAY_ALPHA"):
        decode_image(b"", mode="grey")
    with pytest.raises(RuntimeError, match="one-dimensional uint8"):
        decode_image(torch.zeros(3, 4, 4))


@pytest.mark.parametrize("caught", [RuntimeError, OSError])
@pytest.mark.parametrize(
    ("reader", "name"), [(read_image, "words.jpg"), (read_image, "missing.jpg"), (read_file, "missing.jpg")]
)
def test_a_bad_file_is_caught_as_under_torchvision_or_pillow(tmp_path, reader, name, caught):
    (tmp_path / "words.jpg").write_text("words")
    with pytest.raises(RuntimeError):
        getattr(torchvision.io, reader.__name__)(str(tmp_path / name))
    with pytest.raises(caught, match=name):
        reader(tmp_path / name)


def test_a_gif_frame_is_drawn_over_the_kept_frame_before_it(data):
    first, second, *_ = decode_image(data / "images/pillow/dispose_bgnd.gif")
    second[:, 10:42, 5:37] = first[:, 10:42, 5:37]  # All that the second frame covers.
    assert torch.equal(first, second)
