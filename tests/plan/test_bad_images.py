import io
import struct

import numpy as np
import pytest
import torch
from PIL import Image

from stoker import transforms as T
from stoker.io.images import Encoded
from stoker.transforms.plan import decode_pixels, plan_for

TOP_CORNER = T.Compose([T.Pad((0, 0, -190, -190)), T.PILToTensor()])
READERS = [Encoded.decode, decode_pixels, TOP_CORNER, lambda image: plan_for(TOP_CORNER).fill([image])]


def saved(format, pixels=None):
    file = io.BytesIO()
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    Image.fromarray(noise if pixels is None else pixels).save(file, format)
    return file.getvalue()


def claiming_size(jpeg, side):
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + struct.pack(">HH", side, side) + jpeg[at + 4 :]


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    ("content", "error", "cause"),
    [
        (b"", OSError, "empty"),
        (b"<html>Not found</html>", OSError, "no known image format"),
        (saved("JPEG")[:-500], OSError, "truncated"),
        (saved("JPEG")[:100], OSError, ""),
        (saved("PNG")[:-5000], OSError, "truncated"),
        (claiming_size(saved("JPEG"), 65000), Image.DecompressionBombError, "MAX_IMAGE_PIXELS"),
    ],
    ids=["empty", "text", "cut JPEG", "cut header", "cut PNG", "huge"],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, read, content, error, cause):
    (path := tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(error, match=rf"bad\.jpg.*{cause}"):
        read(Encoded(str(path)))
    with pytest.raises(error, match=rf"shard\.tar.*{cause}"):
        read(Encoded(content, name="shard.tar"))


@pytest.mark.parametrize("read", READERS)
def test_a_missing_file_is_named(tmp_path, read):
    with pytest.raises(FileNotFoundError, match=r"gone\.jpg"):
        read(Encoded(str(tmp_path / "gone.jpg")))


def test_pillows_switch_for_truncated_files_is_honoured(monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    whole, cut = Encoded(saved("JPEG")), Encoded(saved("JPEG")[:-500])
    batch = plan_for(TOP_CORNER).fill([whole, cut, whole])
    assert torch.equal(batch[1], batch[0])


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_16_bit_grey_is_scaled_or_kept(format):
    levels = np.array([[0, 255, 257 * 100, 65535]], np.uint16)
    content = saved(format, levels)
    assert T.Compose([T.PILToTensor()])(content).tolist() == [[[0, 1, 100, 255]]] * 3
    np.testing.assert_array_equal(Encoded(content, mode=None).decode(), levels)


def test_32_bit_grey_is_never_clipped():
    with pytest.raises(OSError, match="do not fit 16 bits"):
        Encoded(saved("TIFF", np.array([[0, 70000]], np.int32))).decode()


def test_exif_turns_a_photo_upright_only_on_request(sample_data):
    path = str(sample_data / "images/exif-orientation/Portrait_6.jpg")
    lying, upright = (T.Compose([T.PILToTensor()])(Encoded(path, exif=exif)) for exif in (False, True))
    assert torch.equal(upright, lying.rot90(-1, (1, 2)))
