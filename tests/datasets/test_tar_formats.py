import gzip
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from shard_helpers import labels, numbered, pack, placed

from stoker.datasets import TarShards, write_shards

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
needs_tar = pytest.mark.skipif(not shutil.which("tar"), reason="needs the tar program")

SPARSE_FORMATS = [
    ["--format=gnu"],
    *(["--format=pax", f"--sparse-version={v}"] for v in ("0.0", "0.1", "1.0")),
]


@pytest.mark.parametrize("suffix", [".tar.bz2", ".tar.xz"])
def test_compressed_shards_are_read_resumed_and_written(tmp_path, suffix):
    numbered(tmp_path, [3, 4], suffix)
    stream, resumed = TarShards(tmp_path, shuffle=3), TarShards(tmp_path, shuffle=3)
    with placed():
        samples = iter(stream)
        first = next(samples)
        resumed.load_state_dict(stream.state_dict())
        assert sorted(labels([first, *resumed])) == list(range(7))
    (path,) = write_shards([{"cls": 5}], tmp_path / f"new/%d{suffix}", progress=False)
    with tarfile.open(path, f"r:{suffix[5:]}") as tar:
        assert tar.extractfile("000000000.cls").read() == b"5"


def sparse_shard(folder, options, pieces):
    with open(folder / "a.bin", "wb") as file:
        for number in range(pieces):
            file.seek(2**14 * (number + 1))
            file.write(b"piece %d" % number)
        file.truncate(2**20)
    (folder / "b.cls").write_text("1")
    command = ["tar", "--sparse", "--hole-detection=raw", *options, "-cf", "s.tar", "a.bin", "b.cls"]
    subprocess.run(command, cwd=folder, check=True)
    if (folder / "s.tar").stat().st_size > 2**19:
        pytest.skip("needs a file system with sparse files")
    return folder / "s.tar"


@needs_tar
@pytest.mark.parametrize("pieces", [0, 2, 40])
@pytest.mark.parametrize("options", SPARSE_FORMATS, ids=lambda options: options[-1])
def test_a_sparse_member_comes_back_whole(tmp_path, options, pieces):
    shard = sparse_shard(tmp_path, options, pieces)
    whole = (tmp_path / "a.bin").read_bytes()
    assert list(TarShards(shard)) == [{"__key__": "a", "bin": whole}, {"__key__": "b", "cls": 1}]


@needs_tar
@pytest.mark.parametrize("spoilt", [b"\n16384\n511\n", b"\n1638x\n512\n", b"\n99999\n512\n"])
def test_a_corrupt_sparse_map_is_named(tmp_path, spoilt):
    shard = sparse_shard(tmp_path, SPARSE_FORMATS[-1], 2)
    shard.write_bytes(shard.read_bytes().replace(b"\n16384\n512\n", spoilt))
    with pytest.raises(OSError, match=r"sparse file a\.bin is corrupt"):
        list(TarShards(shard))


def test_a_vast_sparse_member_is_refused_unread(tmp_path):
    with tarfile.open(tmp_path / "s.tar", "w") as tar:
        member = tarfile.TarInfo("a.bin")
        member.pax_headers = {"GNU.sparse.size": str(2**50)}
        tar.addfile(member)
    with pytest.raises(ValueError, match="over the limit"):
        list(TarShards(tmp_path))


@pytest.mark.parametrize(
    ("key", "file", "suffix"),
    [
        ("flac", "a.FLAC", "flac"),
        ("left.flac", "a.flac", "left.flac"),
        ("flac", "upload", "flac"),
        ("audio", "a.flac", "audio.flac"),
        ("txt", "a.txt", "txt"),
        ("nii.gz", "a.nii.gz", "nii.gz"),
        ("nii", "a.nii.gz", "nii.gz"),
        ("nii.gz", "a.nii", "nii.gz"),
        ("scan", "a.nii.gz", "scan.nii.gz"),
    ],
)
def test_a_file_gets_its_suffix_once(tmp_path, key, file, suffix):
    (tmp_path / file).write_bytes(gzip.compress(b"abc") if file.endswith("gz") else b"abc")
    (sample,) = TarShards(write_shards([{key: tmp_path / file}], tmp_path / "s", progress=False))
    assert sample == {"__key__": "000000000", suffix: "abc" if suffix == "txt" else b"abc"}


@pytest.mark.parametrize("name", ["out [v2]", "what?", "{a,b}", "run{1..2}"])
def test_a_folders_name_is_no_pattern(tmp_path, name):
    (tmp_path / name).mkdir()
    shard = pack(tmp_path / name / "s.tar", [("a.cls", b"1")])
    locations = [shard, Path(shard).parent] + [tmp_path / name / "*.tar"] * ("{" not in name)
    assert [labels(TarShards(location)) for location in locations] == [[1]] * len(locations)
