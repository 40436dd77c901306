import os

import pytest
from native import core

from stoker import _native


def request(path):
    return os.fsencode(path), True, 3, False, 0, 0


def test_what_is_no_readable_file_of_a_known_kind_is_declined(rng, tmp_path):
    (tmp_path / "good").write_bytes(core.make_file(rng, "JPEG", 600, 600, quality=100))
    (tmp_path / "cmyk").write_bytes(core.make_file(rng, "JPEG", mode="CMYK"))
    (tmp_path / "bmp").write_bytes(core.make_file(rng, "BMP"))
    (tmp_path / "empty").touch()
    if os.name == "posix":
        os.mkfifo(tmp_path / "pipe")
    names = ["good", "good\0", "cmyk", "bmp", "empty", "pipe", "missing", "."]
    opened = _native.open_files([request(tmp_path / name) for name in names], 10**6, 10**7)
    assert [file is not None for file in opened] == [True] + [False] * 7


@pytest.mark.parametrize(
    "format", ["JPEG", *(pytest.param(name.upper(), marks=core.needs(name)) for name in ("PNG", "WebP"))]
)
def test_opening_keeps_to_its_limits(rng, tmp_path, format):
    (tmp_path / "a").write_bytes(core.make_file(rng, format))
    requests = [request(tmp_path / "a")] * 3
    assert [file.format for file in _native.open_files(requests, 75 * 107, budget=1)] == [format]
    assert _native.open_files(requests, max_pixels=75 * 107 - 1, budget=10**6) == [None] * 3
