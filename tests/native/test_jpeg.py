import numpy as np
import pytest
from native import core
from PIL import Image

pytestmark = pytest.mark.usefixtures("each_decoding_set")

KINDS = [
    {"subsampling": 0, "quality": 100},
    {"subsampling": 0, "quality": 96, "optimize": True},
    {"subsampling": 1},
    {"subsampling": 2, "quality": 20},
    {"subsampling": 2, "restart_marker_blocks": 3},
    {"subsampling": 0, "restart_marker_rows": 1},
    {"subsampling": 2, "progressive": True},
    {"subsampling": 0, "progressive": True, "quality": 100},
    {"subsampling": 1, "progressive": True, "restart_marker_blocks": 5},
    {"keep_rgb": True},
    {"mode": "L"},
    {"mode": "L", "subsampling": 2, "progressive": True},
]
each_kind = pytest.mark.parametrize("kind", KINDS, ids=str)


def make_jpeg(rng, *size, **options):
    return core.make_file(rng, "JPEG", *size, **options)


@each_kind
def test_every_crop_has_pillows_pixels(rng, kind):
    for size in [(1, 1), (2, 3), (5, 4), (3, 5), (16, 16), (17, 33), (64, 18), (75, 107), (120, 290)]:
        core.assert_crops_are_exact(rng, make_jpeg(rng, *size, **kind), 30)


@each_kind
@pytest.mark.parametrize("channels", [0, 1])
def test_grey_and_the_files_own_channels_are_pillows(rng, kind, channels):
    core.assert_crops_are_exact(rng, make_jpeg(rng, **kind), 3, channels=channels)


@each_kind
def test_a_reduced_size_is_pillows_draft(rng, kind):
    for size in [(8, 9), (17, 33), (131, 290)]:
        content = make_jpeg(rng, *size, **kind)
        for draft in [(1, 1), (2, 2), (4, 3), (30, 16), (30, 17), (145, 65), (146, 65), (999, 999)]:
            core.assert_crops_are_exact(rng, content, 4, draft=draft)


@pytest.mark.parametrize("sampling", [0x12, 0x41, 0x14])
@pytest.mark.parametrize("draft", [(999, 999), (32, 32), (16, 16), (8, 8)])
def test_samplings_that_pillow_cannot_write(rng, sampling, draft):
    """Files with as many blocks an MCU, under another label. The picture is scrambled, but is a picture."""
    content = bytearray(make_jpeg(rng, 64, 64, subsampling=1 if sampling == 0x12 else 2))
    content[content.index(b"\xff\xc0") + 11] = sampling
    core.assert_crops_are_exact(rng, bytes(content), 20, draft=draft)


def test_a_video_frame_without_tables_has_the_standard_ones(rng):
    content = make_jpeg(rng)
    bare = content[: content.index(b"\xff\xc4")] + content[content.index(b"\xff\xda") :]
    core.assert_crops_are_exact(rng, bare, 3)


def test_extreme_contrast_at_low_quality_is_not_taken_for_damage(rng):
    chequered = Image.fromarray(rng.integers(0, 2, (64, 64, 3), np.uint8) * 255)
    for quality in 1, 10, 100:
        core.assert_crops_are_exact(rng, core.saved(chequered, "JPEG", quality=quality, subsampling=0), 3)


def test_crops_of_real_files_have_pillows_pixels(rng, data):
    photos = sorted(data.glob("photos/*/*"))
    assert all(core.open_file(path.read_bytes()) for path in photos)
    others = [path for path in sorted(data.glob("images/*/*.jp*g")) if core.open_file(path.read_bytes())]
    assert len(others) >= 45
    for path in [*photos[::10], *others]:
        core.assert_crops_are_exact(rng, path.read_bytes(), 1)
        core.assert_crops_are_exact(rng, path.read_bytes(), 0, draft=(40, 40))


@each_kind
def test_a_cut_file_is_declined_even_when_the_crop_lies_above_the_cut(rng, kind):
    content = make_jpeg(rng, **kind)
    assert core.open_file(content) is not None
    for length in [*range(0, len(content), 37), len(content) - 2, len(content) - 1]:
        assert core.open_file(content[:length]) is None


@each_kind
@pytest.mark.parametrize("options", [{}, {"draft": (20, 15)}], ids=["full", "draft"])
def test_a_mutated_file_is_declined_or_exact(rng, kind, options):
    content = make_jpeg(rng, **kind)
    count = core.MUTATIONS // (3 if options else 1)
    core.assert_declined_or_exact(rng, (core.mutated(rng, content) for _ in range(count)), **options)


@pytest.mark.parametrize("kind", KINDS[:4], ids=str)
def test_a_file_that_ends_early_but_properly_is_declined_or_exact(rng, kind):
    content = make_jpeg(rng, **kind)
    lengths = np.linspace(content.index(b"\xff\xda") + 14, len(content) - 3, 60, dtype=int)
    core.assert_declined_or_exact(rng, (content[:length].rstrip(b"\xff") + b"\xff\xd9" for length in lengths))


def test_a_progressive_file_that_lacks_scans_is_declined(rng):
    content = make_jpeg(rng, progressive=True)
    assert core.open_file(content) is not None
    assert core.open_file(content[: content.rindex(b"\xff\xda")] + b"\xff\xd9") is None
