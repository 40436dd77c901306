from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native import core

from stoker import _native

KINDS = [{}, {"restart_marker_blocks": 37}, {"progressive": True}]
each_kind = pytest.mark.parametrize("kind", KINDS, ids=str)
HEIGHT, WIDTH = 300, 200
WHOLE, CORNER = (0, 0, HEIGHT, WIDTH), (280, 150, 20, 50)
#: The count of used words and the roots come first, and five words start each record.
FIRST_MARK = 513 + 5


def photo(rng, **options):
    return core.make_file(rng, "JPEG", HEIGHT, WIDTH, **options)


def crop(content, box, memory):
    return core.crop(core.open_file(content, marks=_native.Marks(memory.view(np.uint8))), box)


@pytest.mark.parametrize("kind", [{}, {"progressive": True}], ids=str)
@pytest.mark.parametrize("size", [1 << 16, 1000], ids=["roomy", "crowded"])
def test_a_later_decoding_starts_from_the_marks(rng, kind, size):
    """Marks with another DC value show in the pixels, and only there where they are used."""
    content, memory = photo(rng, **kind), np.zeros(size, np.uint64)
    expected = core.part(core.by_pillow(content), CORNER)
    crop(content, WHOLE, memory)
    assert np.array_equal(crop(content, CORNER, memory), expected)
    marks = memory[FIRST_MARK:]
    marks[marks != 0] += np.uint64(9 << 40)
    assert not np.array_equal(crop(content, CORNER, memory), expected)


def test_marks_grow_with_the_depth_of_the_crops(rng):
    content, memory = photo(rng), np.zeros(1 << 16, np.uint64)
    counts = []
    for top in 0, 140, 280, 0:
        crop(content, (top, 0, 20, 20), memory)
        counts.append(np.count_nonzero(memory))
    assert counts[0] < counts[1] < counts[2] == counts[3]


@each_kind
def test_a_change_of_any_byte_makes_another_file(rng, kind):
    content, marks = photo(rng, **kind), core.new_marks(1 << 24)
    core.crop(core.open_file(content, marks=marks), WHOLE)
    compared = 0
    for place in rng.choice(np.arange(700, len(content) - 2), 60, replace=False):
        changed = bytearray(content)
        changed[place] ^= 1 << rng.integers(8)
        used = marks.used_bytes
        if file := core.open_file(bytes(changed), marks=marks):
            assert marks.used_bytes > used
            if (pixels := core.crop(file, CORNER)) is not None:
                assert np.array_equal(pixels, core.part(core.by_pillow(bytes(changed)), CORNER))
                compared += 1
    assert compared > 10


def test_many_files_keep_to_the_budget_and_each_finds_its_record(rng):
    content, memory = core.make_file(rng, "JPEG"), np.zeros(1 << 17, np.uint8)
    marks, expected = _native.Marks(memory[: 1 << 16]), core.by_pillow(content)
    files = [content + number.to_bytes(2) for number in range(1200)]
    for _ in range(2):
        for file in files[:600]:
            core.open_file(file, marks=marks)
        used = marks.used_bytes
        assert core.open_file(files[0], marks=marks) and marks.used_bytes == used < 1 << 16
    for file in files:
        assert np.array_equal(
            core.crop(core.open_file(file, marks=marks), (70, 9, 5, 5)), expected[70:, 9:14]
        )
    assert 65_000 < marks.used_bytes <= 1 << 16 and not memory[1 << 16 :].any()


@pytest.mark.parametrize("format", ["JPEG", pytest.param("PNG", marks=core.needs("PNG"))])
@each_kind
def test_wrong_marks_never_reach_outside_the_file(rng, kind, format):
    """Under the sanitizers this checks every read. Without them, only a crash shows."""
    content, sound = core.make_file(rng, format, HEIGHT, WIDTH, **kind), np.zeros(6000, np.uint64)
    expected = crop(content, WHOLE, sound)
    used, outcomes = np.flatnonzero(sound), set()
    for _ in range(core.MUTATIONS):
        memory = sound.copy()
        places = rng.choice(used[: rng.choice([6, len(used)])], rng.choice([1, 3, 300]))
        memory[places] ^= rng.integers(2**64, size=len(places), dtype=np.uint64) >> np.uint64(
            rng.integers(64)
        )
        box = core.some_box(rng, HEIGHT, WIDTH)
        outcomes.add(np.array_equal(crop(content, box, memory), core.part(expected, box)))
    assert outcomes == ({True} if format == "PNG" else {True, False})


def test_threads_that_mark_the_same_files_get_pillows_pixels(rng):
    contents, marks = [photo(rng, **kind) for kind in KINDS * 3], core.new_marks()
    expected = [core.by_pillow(content) for content in contents]
    jobs = [(number, core.some_box(rng, HEIGHT, WIDTH)) for number in range(9) for _ in range(30)]

    def is_exact(job):
        number, box = job
        pixels = core.crop(core.open_file(contents[number], marks=marks), box)
        return np.array_equal(pixels, core.part(expected[number], box))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_exact, jobs))
