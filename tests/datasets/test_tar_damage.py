import os
import re
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from shard_helpers import labels, numbered, pack, picture, placed

from stoker.datasets import TarShards


def test_a_shard_cut_anywhere_is_named_and_the_others_are_read(tmp_path):
    first, second = numbered(tmp_path, [4, 2])
    whole = Path(first).read_bytes()
    for size in [*range(0, 4 * 2048 + 512, 256), 513]:
        Path(first).write_bytes(whole[:size])
        with placed() as errors:
            samples = list(TarShards([first, second]))
        # A sample is known to be whole once the header that follows it is.
        assert labels(samples) == [*range(max(size - 512, 0) // 2048), 4, 5]
        ((error, file),) = errors
        assert file == first
        assert f"{first}: it is cut short" in str(error)


@pytest.mark.parametrize(
    ("suffix", "spoil", "message"),
    [
        (".tar", lambda data: data[:4097] + b"!" + data[4098:], "header at byte 4096 is corrupt"),
        (".tar", lambda data: data[:4096] + bytes(1024) + data[5120:], "data follows the end mark"),
        (".tar", lambda data: data + data, "data follows the end mark"),
        (".tar", lambda data: b"<html>" * 200, "does not start as a .tar"),
        (".tar.gz", lambda data: data[:-20], "ended before"),
        (".tar.gz", lambda data: data[:-8] + bytes(4) + data[-4:], "CRC"),
        (".tar.xz", lambda data: data[:-20], "ended before"),
        (".tar.xz", lambda data: data[:60] + b"!!" + data[62:], "Corrupt"),
        (".tar.bz2", lambda data: data[:60] + b"!!" + data[62:], "Invalid data"),
        (".tar", lambda data: b"\x28\xb5\x2f\xfd" + data, "zstd file"),
    ],
)
def test_a_corrupt_shard_raises_by_default(tmp_path, suffix, spoil, message):
    (url,) = numbered(tmp_path, [4], suffix)
    Path(url).write_bytes(spoil(Path(url).read_bytes()))
    with pytest.raises(OSError, match=f"s-00.*{message}"):
        list(TarShards(url))


@given(st.lists(st.tuples(st.integers(0, 6000), st.integers(0, 255)), min_size=1, max_size=3), st.booleans())
def test_mutated_shards_lose_nothing_silently(tmp_path_factory, changes, zipped):
    path = tmp_path_factory.getbasetemp() / ("mutated.tgz" if zipped else "mutated.tar")
    pack(path, [(f"é{n}.bin", b"x") for n in range(3)], tarfile.PAX_FORMAT)
    data = bytearray(path.read_bytes())
    # No checksum covers a long name, so a change there makes another sound archive.
    names = {at for found in re.finditer(rb"path=.*", data) for at in range(*found.span())}
    for place, byte in changes:
        if place % len(data) not in names:
            data[place % len(data)] = byte
    path.write_bytes(data)
    with placed() as errors:
        assert len(list(TarShards(path))) == 3 or errors


def test_bad_samples_are_reported_one_by_one(tmp_path):
    jpeg = picture("JPEG")
    members = [("a.jpg", jpeg[:-200]), ("b.cls", b"cat"), ("c.txt", b""), ("c.TXT", b""), ("d.cls", b"1")]
    url = pack(tmp_path / "a.tar", members)
    with placed() as errors:
        assert labels(TarShards([url, tmp_path / "gone.tar"])) == [1]
    expected = [f"a.jpg in {url}", f"b.cls in {url}", "twice", "gone.tar: it does not exist"]
    assert all(part in str(error) for part, (error, _) in zip(expected, errors, strict=True))


def test_damage_in_a_shared_shard_is_reported_once(tmp_path):
    (url,) = numbered(tmp_path, [8])
    os.truncate(url, 5 * 2048 + 512)
    found, reported = [], []
    for worker in range(3):
        with placed(worker=worker, num_workers=3) as errors:
            found += labels(TarShards(url))
        reported += errors
    assert (sorted(found), len(reported)) == ([0, 1, 2, 3, 4], 1)
