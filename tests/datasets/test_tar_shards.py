import gzip
import os
import pickle
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.utils.data
from shard_helpers import numbered, pack, picture, placed, saved

from stoker.datasets import TarShards


def test_fields_are_decoded_by_their_suffix(tmp_path):
    members = {
        "JPG": picture("JPEG", "L"),
        "mask.png": picture("PNG", "P"),
        "cls": b"7\n",
        "txt.gz": gzip.compress("é".encode()),
        "json": b'{"a": [1]}',
        "npy": saved(lambda file: np.save(file, np.arange(3))),
        "npz": saved(lambda file: np.savez(file, a=np.ones(2))),
        "pth": saved(lambda file: torch.save({"t": torch.ones(1)}, file)),
        "wav": b"RIFF",
        "own": b"abc",
    }
    url = pack(tmp_path / "a.tar", [(f"v1.0/x.{suffix}", data) for suffix, data in members.items()])
    (sample,) = TarShards(url, decoders={"own": len})
    assert (sample.pop("jpg").mode, sample.pop("mask.png").mode) == ("RGB", "P")
    assert (sample.pop("npy").tolist(), sample.pop("npz")["a"].tolist()) == ([0, 1, 2], [1, 1])
    assert sample.pop("pth")["t"].tolist() == [1]
    assert sample == {
        "__key__": "v1.0/x",
        "cls": 7,
        "txt.gz": "é",
        "json": {"a": [1]},
        "wav": b"RIFF",
        "own": 3,
    }


def test_no_field_is_unpickled(tmp_path):
    members = [
        ("a.pyd", pickle.dumps(range(3))),
        ("b.npy", saved(lambda file: np.save(file, np.array([range(3), None], dtype=object)))),
        ("c.pth", saved(lambda file: torch.save(Path("x"), file))),
    ]
    with placed() as errors:
        assert list(TarShards(pack(tmp_path / "a.tar", members))) == [{"__key__": "a", "pyd": members[0][1]}]
    assert [str(error).split()[2] for error, _ in errors] == ["b.npy", "c.pth"]


def test_fields_picks_a_tuple_and_decodes_nothing_else(tmp_path):
    members = [("a.jpg", picture("JPEG")), ("a.cls", b"1"), ("a.json", b"{"), ("b.cls", b"2")]
    url = pack(tmp_path / "a.tar", [*members, ("b.png", picture("PNG", "RGBA"))])
    for image in ("jpg;png", "image"):
        shards = TarShards(url, fields=(image, "cls", "__key__", "__url__"))
        assert [(image.mode, *rest) for image, *rest in shards] == [
            ("RGB", 1, "a", url),
            ("RGBA", 2, "b", url),
        ]
    with pytest.raises(ValueError, match=r"'b' of .*a.tar has no field 'jpg', only \['cls', 'png'\]"):
        list(TarShards(url, fields=["jpg"]))


def test_transforms_reach_their_fields(tmp_path):
    url = pack(tmp_path / "a.tar", [("a.jpg", picture("JPEG")), ("a.cls", b"1")])
    apart = {"transform": lambda image: image.size, "target_transform": str}
    assert list(TarShards(url, **apart)) == [{"__key__": "a", "jpg": (40, 30), "cls": "1"}]
    assert list(TarShards(url, fields=("jpg", "cls"), **apart)) == [((40, 30), "1")]
    assert list(TarShards(url, fields=("jpg", "cls"), transforms=lambda a, b: (b, a.width))) == [(1, 40)]
    assert list(TarShards(url, transforms=sorted)) == [["__key__", "cls", "jpg"]]
    with pytest.raises(ValueError, match="fields="):
        list(TarShards(numbered(tmp_path, [1]), transform=len))


def test_an_error_of_a_transform_stays_itself_and_names_the_sample(tmp_path):
    with pytest.raises(ZeroDivisionError, match=r"sample '0' of .*s-00.tar"):
        list(TarShards(numbered(tmp_path, [1]), target_transform=lambda label: 1 / label))


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_and_foreign_names_are_read_in_every_tar_format(tmp_path, format):
    keys = ["d" * 120 + "/" + "f" * 80, "猫" * 30, "ÿ" * 70 + "/" + "ÿ" * 45, "short"]
    url = pack(tmp_path / "a.tar", [(f"{key}.txt", key.encode()) for key in keys], format)
    assert list(TarShards(url, fields=("__key__", "txt"))) == list(zip(keys, keys, strict=True))


def test_what_tools_leave_in_a_shard_is_ignored(tmp_path):
    names = ["README", "a.txt", "._a.txt", "__MACOSX/a.txt", ".DS_Store", "__meta__/x.json", "a.cls"]
    url = pack(tmp_path / "a.tar", [(name, b"1") for name in names])
    assert list(TarShards(url)) == [{"__key__": "a", "txt": "1", "cls": 1}]


@pytest.mark.skipif(not shutil.which("tar"), reason="needs the tar program")
def test_links_made_by_the_tar_program_are_reported(tmp_path):
    (tmp_path / "in").mkdir()
    for name in "ac":
        (tmp_path / "in" / f"{name}.txt").write_text(name)
    os.link(tmp_path / "in" / "a.txt", tmp_path / "in" / "b.txt")
    subprocess.run(["tar", "--sort=name", "-czf", "a.tgz", "-C", "in", "."], cwd=tmp_path, check=True)
    with placed() as errors:
        assert list(TarShards(tmp_path, fields=["txt"])) == [("a",), ("c",)]
    assert "b.txt is a link" in str(errors[0][0])


def test_patterns_lists_and_folders_name_the_same_shards(tmp_path):
    urls = numbered(tmp_path, [1] * 11)
    for pattern in ("s-{00..10}.tar", "s-{0{0..9},10}.tar", "s-*.tar", ""):
        assert TarShards(tmp_path / pattern).urls == urls
    assert TarShards([urls[3], tmp_path / "s-{1,0}0.tar"]).urls == [urls[3], urls[10], urls[0]]
    assert TarShards("s3://b/{9..11}").urls == ["s3://b/9", "s3://b/10", "s3://b/11"]


@pytest.mark.parametrize(
    ("urls", "options", "error", "message"),
    [
        ("nowhere-{0..3}.tar", {}, FileNotFoundError, "nowhere-0.tar"),
        ("nowhere-*.tar", {}, FileNotFoundError, "no shards"),
        ([], {}, ValueError, "empty"),
        ("a-{0..99999999999999999999}.tar", {}, ValueError, "limit"),
        ("pipe:cat a.tar", {}, ValueError, "runs none"),
        ("s3://b/a.tar", {"shuffle": True}, ValueError, "size of a buffer"),
        ("s3://b/a.tar", {"fields": "jpg"}, ValueError, "list of suffixes"),
        ("s3://b/a.tar", {"transform": len, "transforms": len}, ValueError, "excludes"),
        ("http://127.0.0.1/a.tar", {"storage_options": {"ssl": False}}, ValueError, "headers"),
    ],
)
def test_bad_arguments_are_refused_at_once(urls, options, error, message):
    with pytest.raises(error, match=message):
        TarShards(urls, **options)
