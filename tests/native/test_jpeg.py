import io
import os

import numpy as np
import pytest
from native import core
from PIL import Image

from stoker import _native

pytestmark = pytest.mark.skipif(not _native.DECODES_JPEG, reason="built without libjpeg-turbo")

KINDS = [
    {"subsampling": 0, "quality": 100},
    {"subsampling": 0, "quality": 96, "optimize": True},
    {"subsampling": 1},
    {"subsampling": 2, "quality": 20},
    {"subsampling": 2, "restart_marker_blocks": 3},
    {"subsampling": 0, "restart_marker_rows": 1},
    {"subsampling": 2, "progressive": True},
    {"keep_rgb": True},
    {"mode": "L"},
    {"mode": "L", "subsampling": 2},
]
each_kind = pytest.mark.parametrize("kind", KINDS, ids=str)


def by_pillow(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


def crop(jpeg, box):
    return core.run(jpeg, (*box[2:], 3), (core.WINDOW, *box))


def assert_crops_are_exact(rng, content, count):
    expected, jpeg = by_pillow(content), core.open_jpeg(content)
    size = expected.shape[:2]
    for y, x, h, w in [(0, 0, *size), *(core.some_box(rng, *size) for _ in range(count))]:
        assert np.array_equal(crop(jpeg, (y, x, h, w)), expected[y : y + h, x : x + w])


@each_kind
def test_every_crop_has_pillows_pixels(rng, kind):
    for height, width in [(1, 1), (2, 3), (5, 4), (16, 16), (17, 33), (64, 18), (75, 107)]:
        assert_crops_are_exact(rng, core.make_jpeg(rng, height, width, **kind), 60)


def test_crops_of_real_files_have_pillows_pixels(rng, data):
    photos = sorted(data.glob("photos/*/*"))
    assert all(core.open_jpeg(path.read_bytes()) for path in photos)
    for path in [*photos[::4], *sorted(data.glob("images/*/*.jp*g"))]:
        if core.open_jpeg(content := path.read_bytes()):
            assert_crops_are_exact(rng, content, 3)


@each_kind
def test_a_cut_file_is_declined_even_when_the_crop_lies_above_the_cut(rng, kind):
    content = core.make_jpeg(rng, **kind)
    for length in [*range(0, len(content), 37), len(content) - 2, len(content) - 1]:
        jpeg = core.open_jpeg(content[:length])
        assert jpeg is None or crop(jpeg, (0, 0, 4, 4)) is None


@each_kind
def test_a_mutated_file_is_declined_or_decoded(rng, kind):
    content = core.make_jpeg(rng, **kind)
    outcomes = set()
    for _ in range(int(os.environ.get("STOKER_MUTATIONS", 150))):
        damaged = np.frombuffer(content, np.uint8).copy()
        places = rng.integers(min(len(content), rng.choice([200, 700, 10**6])), size=rng.integers(1, 4))
        damaged[places] = rng.choice([0, 255, *rng.integers(256, size=3)], len(places))
        jpeg = core.open_jpeg(damaged.tobytes(), upright=True)
        outcomes.add(jpeg is None or crop(jpeg, core.some_box(rng, *jpeg.shape[:2])) is None)
    assert outcomes == {True, False}


@pytest.mark.parametrize("kind", KINDS[:6], ids=str)
def test_a_file_that_ends_early_but_properly_is_declined_or_exact(rng, kind):
    content = core.make_jpeg(rng, **kind)
    for length in range(len(content) // 2, len(content), 97):
        short = content[:length].rstrip(b"\xff") + b"\xff\xd9"
        y, x, h, w = box = core.some_box(rng, 75, 107)
        result = crop(core.open_jpeg(short), box)
        assert result is None or np.array_equal(result, by_pillow(short)[y : y + h, x : x + w])


def test_a_progressive_file_that_lacks_scans_is_declined(rng):
    content = core.make_jpeg(rng, progressive=True)
    assert crop(core.open_jpeg(content[: content.rindex(b"\xff\xda")] + b"\xff\xd9"), (0, 0, 4, 4)) is None


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_photo_is_declined_only_where_it_must_stand_upright(rng, endian, orientation):
    exif = Image.Exif()
    exif.endian = endian
    exif[0x0112] = orientation
    content = core.make_jpeg(rng, exif=exif)
    assert core.open_jpeg(content) is not None
    assert (core.open_jpeg(content, upright=True) is None) == (orientation != 1)


def test_what_is_no_readable_jpeg_file_is_declined(rng, tmp_path):
    (tmp_path / "good").write_bytes(core.make_jpeg(rng))
    (tmp_path / "cmyk").write_bytes(core.make_jpeg(rng, mode="CMYK"))
    (tmp_path / "empty").touch()
    names = ["good", "good\0", "cmyk", "empty", "missing", "."]
    opened = _native.open_jpegs(
        [(os.fsencode(tmp_path / name), True, 3, False) for name in names], 10**6, 10**6
    )
    assert [jpeg is not None for jpeg in opened] == [True] + [False] * 5


def test_opening_keeps_to_its_limits(rng, tmp_path):
    (tmp_path / "a").write_bytes(core.make_jpeg(rng))
    requests = [(os.fsencode(tmp_path / "a"), True, 3, False)] * 3
    assert len(_native.open_jpegs(requests, 10**6, budget=1)) == 1
    assert _native.open_jpegs(requests, max_pixels=75 * 107 - 1, budget=10**6) == [None] * 3
