import numpy as np
import pytest
from native import core
from PIL import Image

FORMATS = ["JPEG", *(pytest.param(name.upper(), marks=core.needs(name)) for name in ("PNG", "WebP"))]
each_orientation = pytest.mark.parametrize("orientation", range(10))


def exif(orientation, endian="<"):
    tags = Image.Exif()
    tags.endian = endian
    tags[0x010F], tags[0x0112], tags[0x0131] = "A maker of cameras", orientation, "Its firmware"
    return tags


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("endian", "<>")
@each_orientation
def test_a_photo_is_turned_only_where_it_must_stand_upright(rng, format, endian, orientation):
    content = core.make_file(rng, format, 35, 50, exif=exif(orientation, endian))
    assert core.open_file(content, upright=True).shape[:2] == (
        (50, 35) if 5 <= orientation <= 8 else (35, 50)
    )
    for upright in True, False:
        core.assert_crops_are_exact(rng, content, 5, upright=upright)


@pytest.mark.usefixtures("each_kernel_set")
@pytest.mark.parametrize("mode", ["RGB", "L"])
@each_orientation
def test_resizing_before_the_turn_gives_what_resizing_after_it_does(rng, mode, orientation):
    content = core.make_file(rng, "JPEG", mode=mode, exif=exif(orientation))
    file, upright = core.open_file(content, 0, upright=True), core.by_pillow(content, 0, upright=True)
    for _ in range(40):
        top, left, height, width = core.some_box(rng, *upright.shape[:2])
        if rng.random() < 0.2:
            top -= 9  # Padding, which does not commute with the turn.
        size = [side if rng.random() < 0.2 else rng.integers(1, 90) for side in (height, width)]
        shown = core.some_box(rng, *size)
        program = [
            (core.WINDOW, top, left, height, width, rng.integers(4)),
            (core.RESIZE, *size, rng.integers(3), rng.integers(3)),
            (core.WINDOW, *shown),
        ]
        shape = (*shown[2:], upright.shape[2])
        assert np.array_equal(core.run(file, shape, *program), core.run(upright, shape, *program))


def test_turns_in_a_program_add_up_with_the_files(rng):
    for _ in range(200):
        content = core.make_file(rng, "JPEG", 20, 31, exif=exif(int(rng.integers(9))))
        pixels, program = core.by_pillow(content, upright=True), []
        for across, down, kind in rng.integers([2, 2, 3], size=(4, 3)):
            box = core.some_box(rng, *pixels.shape[:2])
            program.append([(core.TRANSPOSE,), (core.FLIP, across, down), (core.WINDOW, *box)][kind])
            flipped = pixels[:: 1 - 2 * down, :: 1 - 2 * across]
            pixels = [pixels.swapaxes(0, 1), flipped, core.part(pixels, box)][kind]
        file, resize = core.open_file(content, upright=True), (core.RESIZE, 7, 9, 2, 0)
        assert np.array_equal(core.run(file, pixels.shape, *program), pixels)
        assert np.array_equal(
            core.run(file, (7, 9, 3), *program, resize), core.run(pixels, (7, 9, 3), resize)
        )


@pytest.mark.parametrize("format", ["JPEG", pytest.param("WEBP", marks=core.needs("WebP"))])
@pytest.mark.parametrize("xmp", [b'<a tiff:Orientation="6"/>', b"<tiff:Orientation>8</tiff:Orientation>"])
def test_a_turn_that_only_xmp_asks_for_is_left_to_pillow(rng, format, xmp):
    assert core.open_file(core.make_file(rng, format, xmp=xmp), upright=True) is None
    core.assert_crops_are_exact(rng, core.make_file(rng, format, xmp=xmp, exif=exif(3)), 2, upright=True)


@pytest.mark.parametrize("endian", "<>")
def test_mutated_exif_is_declined_or_read_as_pillow_reads_it(rng, endian):
    tags, image = exif(6, endian).tobytes(), core.picture(rng, 9, 14)
    contents = (core.saved(image, "JPEG", exif=core.mutated(rng, tags)) for _ in range(2 * core.MUTATIONS))
    core.assert_declined_or_exact(rng, contents, upright=True)


def test_real_turned_photos_are_pillows(rng, sample_data):
    paths = [
        *sample_data.glob("images/exif-orientation/*.jpg"),
        *sample_data.glob("images/pillow/*orientation*.jpg"),
    ]
    assert len(paths) >= 10
    for path in paths:
        core.assert_crops_are_exact(rng, path.read_bytes(), 1, upright=True)
