import struct
import zlib

import numpy as np
import pytest
from native import core
from PIL import PngImagePlugin

pytestmark = [core.needs("PNG"), pytest.mark.usefixtures("each_decoding_set")]

#: Colour type, samples a pixel and bits a sample.
LAYOUTS = [(2, 3, 8), (6, 4, 8), (4, 2, 8), *((kind, 1, bits) for kind in (0, 3) for bits in (1, 2, 4, 8))]
each_layout = pytest.mark.parametrize("layout", LAYOUTS, ids=str)


def joined(chunks):
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body)) for body in chunks
    )


def split(content):
    chunks, at = [], 8
    while at < len(content):
        end = at + 8 + int.from_bytes(content[at : at + 4])
        chunks.append(content[at + 4 : end])
        at = end + 4
    return chunks


def make_png(rng, layout, height=75, width=907, level=6, rows=None):
    """Any bytes are an image under any filter, so these rows use all five, which no encoder would."""
    kind, samples, bits = layout
    filtered = rng.choice(
        [0, 0, 0, 1, 2, 254, 255, 77], (rows or height, 1 + -(-width * samples * bits // 8))
    )
    filtered[:, 0] = rng.choice(5, len(filtered), p=[0.05, 0.05, 0.2, 0.2, 0.5])
    stream = zlib.compress(filtered.astype(np.uint8).tobytes(), level)
    palette = [b"PLTE" + rng.bytes(3 * rng.integers(1, 2**bits + 1))] if kind == 3 else []
    header = b"IHDR" + struct.pack(">IIBBxxx", width, height, bits, kind)
    return joined([header, *palette, b"IDAT" + stream[:9], b"IDAT", b"IDAT" + stream[9:], b"IEND"])


@each_layout
def test_every_crop_has_pillows_pixels(rng, layout):
    for size in (1, 1), (3, 7), (9, 9000), (75, 907):
        content = make_png(rng, layout, *size)
        for channels in [3, 1, 0] if layout[1] % 2 and layout != (0, 1, 1) else [3, 1]:
            core.assert_crops_are_exact(rng, content, 6, channels=channels)


def test_a_file_that_is_not_compressed_has_pillows_pixels(rng):
    core.assert_crops_are_exact(rng, make_png(rng, LAYOUTS[0], level=0), 20)


def test_a_mask_gives_its_indices(rng):
    mask = core.picture(rng).quantize(21)
    file = core.open_file(core.saved(mask, "PNG", transparency=0), channels=0)
    assert np.array_equal(core.crop(file, (0, 0, 75, 107))[..., 0], np.asarray(mask))


def test_real_files_have_pillows_pixels(rng, data):
    contents = [
        path.read_bytes() for path in sorted([*data.glob("images/*/*.png"), *data.glob("voc/*/*.png")])
    ]
    # Bytes 24 and 28 hold the depth and the interlacing.
    for content in [c for c in contents if c[24] <= 8 and not c[28] and b"acTL" not in c]:
        core.assert_crops_are_exact(rng, content, 2)


@pytest.mark.parametrize("damage", ["cut", "rows", "checksum", "filter"])
def test_damage_below_the_crop_is_found_every_time(rng, damage):
    content = make_png(rng, LAYOUTS[0], rows=74 if damage == "rows" else 75)
    header, *pieces, end = split(content)
    stream = b"".join(piece[4:] for piece in pieces)
    if damage == "checksum":
        stream = stream[:-1] + bytes([stream[-1] ^ 1])
    if damage == "filter":
        rows = bytearray(zlib.decompress(stream))
        rows[-(1 + 3 * 907)] = 5
        stream = zlib.compress(rows)
    content, marks = (
        content[:-99] if damage == "cut" else joined([header, b"IDAT" + stream, end]),
        core.new_marks(),
    )
    for _ in range(2):
        file = core.open_file(content, marks=marks)
        assert file is None or (core.crop(file, (0, 0, 4, 4)) is None and not file.is_sound)


def test_a_file_is_known_to_be_sound_once_it_has_been_decoded(rng):
    content, marks = make_png(rng, LAYOUTS[0]), core.new_marks()
    file = core.open_file(content, marks=marks)
    assert not file.is_sound
    core.crop(file, (0, 0, 4, 4))
    assert core.open_file(content, marks=marks).is_sound and not core.open_file(content).is_sound


@each_layout
def test_a_mutated_file_is_declined_or_exact(rng, layout):
    """A chunk's checksum is made right again, or hardly any change would get past it."""
    notes = PngImagePlugin.PngInfo()
    (
        notes.add_text("Title", "A picture"),
        notes.add_text("Words", "Packed", zip=True),
        notes.add_itxt("Mot", "été"),
    )
    extras = split(
        core.saved(core.picture(rng, 1, 1), "PNG", pnginfo=notes, dpi=(72, 72), icc_profile=b"sRGB")
    )
    header, *rest = split(make_png(rng, layout, 40, 1700 // layout[1] // layout[2]))
    chunks = [header, *extras[1:-2], *rest]

    def mutant():
        place = rng.choice([0, *rng.integers(len(chunks), size=3)])
        changed = core.mutated(rng, chunks[place]).ljust(4)
        return joined([*chunks[:place], changed, *chunks[place + 1 :]])

    mutants = (mutant() if i % 4 else core.mutated(rng, joined(chunks)) for i in range(core.MUTATIONS))
    core.assert_declined_or_exact(rng, mutants, upright=True)


def test_a_text_that_pillow_finds_too_long_is_declined(rng):
    header, *rest = split(make_png(rng, LAYOUTS[0], 2, 2))
    for size, accepted in (1000, True), (2 << 20, False):
        content = joined([header, b"zTXtWords\0\0" + zlib.compress(bytes(size)), *rest])
        assert (core.open_file(content) is not None) == accepted
