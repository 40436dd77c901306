import gzip
import shutil
import subprocess
import tarfile
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from shard_helpers import labels, numbered, pack, picture, placed, saved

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
    locations = [shard, Path(shard).parent, tmp_path / name / "*.tar"]
    assert [labels(TarShards(location)) for location in locations] == [[1]] * len(locations)


@pytest.mark.parametrize("mode", ["I;16", "P", "L", "RGBA"])
@pytest.mark.parametrize("fields", [None, ["png"], ["image"]])
def test_an_image_that_no_transform_is_for_stays_as_stored(tmp_path, mode, fields):
    url = pack(tmp_path / "a.tar", [("a.png", picture("PNG", mode))])

    def first(**options):
        (sample,) = TarShards(url, fields=fields, **options)
        return sample[0 if fields else "png"]

    assert first().mode == mode
    if mode != "I;16":
        assert first(mode="RGB").mode == first(transform=lambda image: image).mode == "RGB"


def test_names_with_dots_give_a_warning_and_then_their_own_samples(tmp_path):
    files = {"jpg": picture("JPEG"), "cls": b"1", "txt.gz": gzip.compress(b"purr")}
    url = pack(
        tmp_path / "a.tar", [(f"v1.0/cat.{n}.{suffix}", files[suffix]) for n in range(3) for suffix in files]
    )
    with pytest.warns(UserWarning, match="9 files .* make one sample.*dotted_keys=True"):
        assert len(list(TarShards(url))) == 1
    assert len(list(TarShards(url, dotted_keys=False))) == 1
    with pytest.raises(ValueError, match=r"no field 'jpg'.*dotted_keys=True"):
        list(TarShards(url, fields=["jpg"], dotted_keys=False))
    stream, resumed = (TarShards(url, 2, fields=["__key__", "txt.gz"], dotted_keys=True) for _ in range(2))
    with placed():
        first = next(iter(stream))
        resumed.load_state_dict(stream.state_dict())
        assert sorted([first, *resumed]) == [(f"v1.0/cat.{n}", "purr") for n in range(3)]


def test_any_image_is_the_one_that_no_other_field_names(tmp_path):
    members = [
        ("a.mask.png", picture("PNG", "P")),
        ("a.png", picture("PNG", "L")),
        ("a.jpg", picture("JPEG")),
    ]
    url = pack(tmp_path / "a.tar", members)
    assert [image.mode for image in next(iter(TarShards(url, fields=["image", "png"])))] == ["RGB", "L"]
    with pytest.warns(UserWarning, match=r"fits \['png', 'jpg'\]"):
        list(TarShards(url, fields=["image"]))


@pytest.mark.parametrize(
    ("suffix", "shape", "dtype", "options", "kind"),
    [
        ("png", (5, 6, 3), "u2", {}, np.ndarray),
        ("tif", (5, 6, 13), "u2", {"planarconfig": "contig"}, np.ndarray),
        ("tif", (5, 6, 4), "u1", {"photometric": "rgb", "extrasamples": [0]}, np.ndarray),
        ("tif", (2, 5, 6), "u1", {}, np.ndarray),
        ("tif", (5, 6), "f8", {}, np.ndarray),
        ("tif", (5, 6), "f4", {}, Image.Image),
        ("tif", (5, 6, 4), "u1", {"photometric": "rgb"}, Image.Image),
    ],
)
def test_what_no_pil_image_holds_comes_as_an_array(tmp_path, suffix, shape, dtype, options, kind):
    stored = (np.random.default_rng(0).random(shape) * (255 if dtype == "u1" else 60000)).astype(dtype)
    data = (
        imagecodecs.png_encode(stored)
        if suffix == "png"
        else saved(lambda f: tifffile.imwrite(f, stored, **options))
    )
    (sample,) = TarShards(pack(tmp_path / "a.tar", [(f"a.{suffix}", data)]))
    assert isinstance(sample[suffix], kind) and np.array_equal(sample[suffix], stored)


@pytest.mark.parametrize("fields", [None, ["jpg", "depth.jpg"]])
def test_a_named_jpeg_beside_the_photo_stays_as_stored(tmp_path, fields):
    url = pack(tmp_path / "a.tar", [("a.jpg", picture("JPEG", "L")), ("a.depth.jpg", picture("JPEG", "L"))])

    def modes(**options):
        (sample,) = TarShards(url, fields=fields, **options)
        return [image.mode for image in (sample if fields else (sample["jpg"], sample["depth.jpg"]))]

    assert modes() == ["RGB", "L"]
    assert modes(mode=None) == ["L", "L"]
    assert (
        modes(mode="RGB") == modes(transforms=lambda *parts: parts if fields else parts[0]) == ["RGB", "RGB"]
    )
