import pytest
from native import core

pytestmark = core.needs("WebP")

KINDS = [
    {"quality": 30},
    {"quality": 95, "exif": b"Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0", "icc_profile": b"sRGB!"},
    {"lossless": True, "method": 0},
    {"mode": "RGBA"},
    {"mode": "RGBA", "lossless": True, "method": 0},
]
each_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: " ".join(kind))


@each_kind
def test_every_crop_has_pillows_pixels(rng, kind):
    for size in (1, 1), (2, 3), (17, 33), (64, 48), (75, 107):
        core.assert_crops_are_exact(rng, core.make_file(rng, "WEBP", *size, **kind), 40)
    core.assert_crops_are_exact(rng, core.make_file(rng, "WEBP", **kind), 3, channels=1)


def test_real_files_have_pillows_pixels(rng, data):
    contents = [path.read_bytes() for path in sorted(data.glob("images/*/*.webp"))]
    assert len(contents) > 5
    for content in contents:
        if b"ANMF" in content:
            assert core.open_file(content) is None
        else:
            core.assert_crops_are_exact(rng, content, 10)


def test_alpha_is_dropped_only_on_request(rng):
    assert core.open_file(core.make_file(rng, "WEBP"), channels=0).shape == (75, 107, 3)
    assert core.open_file(core.make_file(rng, "WEBP", mode="RGBA"), channels=0) is None


@each_kind
def test_a_cut_file_is_declined(rng, kind):
    content = core.make_file(rng, "WEBP", **kind)
    assert not any(core.open_file(content[:length]) for length in range(0, len(content), 37))


def test_a_file_is_known_to_be_sound_once_it_has_been_decoded(rng):
    content, marks = core.make_file(rng, "WEBP"), core.new_marks()
    file = core.open_file(content, marks=marks)
    assert not file.is_sound
    core.crop(file, (0, 0, 4, 4))
    assert core.open_file(content, marks=marks).is_sound


@each_kind
def test_a_mutated_file_is_declined_or_exact(rng, kind):
    content = core.make_file(rng, "WEBP", 40, 50, **kind)
    core.assert_declined_or_exact(
        rng, (core.mutated(rng, content) for _ in range(core.MUTATIONS)), upright=True
    )
