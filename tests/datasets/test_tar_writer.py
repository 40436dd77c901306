import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch.testing import assert_close

from stoker import Subset, datasets
from stoker.datasets import TarShards, write_shards


def noise(seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (12, 16, 3), np.uint8))


@pytest.fixture
def photos(tmp_path):
    for n in range(6):
        folder = tmp_path / "photos" / "ab"[n // 3]
        folder.mkdir(parents=True, exist_ok=True)
        noise(n).save(folder / f"{n}.JPEG")
    return tmp_path / "photos"


@pytest.mark.parametrize("make", [datasets.ImageFolder, torchvision.datasets.ImageFolder])
def test_the_files_of_an_image_folder_are_copied_as_they_are(photos, tmp_path, make):
    urls = write_shards(Subset(make(photos), [5, 0, 1]), tmp_path / "out", max_samples=2)
    assert urls == [str(tmp_path / "out" / f"shard-00000{n}.tar") for n in range(2)]
    expected = [
        ((photos / name).read_bytes(), "ab".index(name[0])) for name in ("b/5.JPEG", "a/0.JPEG", "a/1.JPEG")
    ]
    assert list(TarShards(urls, fields=("jpg", "cls"), decoders={"jpg": bytes})) == expected


def test_images_without_labels_are_written_alone(photos, tmp_path):
    files = sorted(photos.glob("*/*"))
    urls = write_shards(datasets.FileDataset(files), tmp_path / "out", progress=False)
    stored = [(len(sample), sample["jpg"]) for sample in TarShards(urls, decoders={"jpg": bytes})]
    assert stored == [(2, file.read_bytes()) for file in files] != []


def test_a_transformed_image_is_stored_without_loss(photos, tmp_path):
    folder = datasets.ImageFolder(photos, lambda image: image.rotate(90))
    stored = TarShards(write_shards(folder, tmp_path / "out"))
    assert [sample["png"].tobytes() for sample in stored] == [folder[n][0].tobytes() for n in range(6)]


def test_values_of_every_kind_come_back(tmp_path):
    sample = {
        "__key__": "a/b",
        "id": "x7",
        "cls": torch.tensor(3),
        "Score": 0.1,
        "image": torch.rand(3, 2, 2),
        "half": torch.ones(2, dtype=torch.bfloat16),
        "target": {"boxes": torch.ones(10_000, 4)[:1], "area": np.ones(1)},
        "json": {"n": np.int64(2), "flag": None},
        "wav": b"RIFF",
        "txt.gz": "é",
        "mask.png": torch.full((1, 2, 2), 9, dtype=torch.uint8),
    }
    (url,) = write_shards([sample], tmp_path / "s-%d.tar")
    (found,) = TarShards(url, mode=None)
    assert_close(torch.from_numpy(found.pop("image.npy")), sample["image"], rtol=0, atol=0)
    assert_close(found.pop("half.pth"), sample["half"])
    assert_close(found.pop("target.pth"), {"boxes": torch.ones(1, 4), "area": torch.ones(1).double()})
    assert np.asarray(found.pop("mask.png")).tolist() == [[9, 9], [9, 9]]
    assert found == {
        "__key__": "a/b",
        "id.txt": "x7",
        "cls": 3,
        "score.json": 0.1,
        "json": {"n": 2, "flag": None},
        "wav": b"RIFF",
        "txt.gz": "é",
    }
    assert os.path.getsize(url) < 40_000


def test_items_of_one_format_are_numbered_unless_they_are_named(tmp_path):
    pairs = [(np.ones(2), np.zeros(1))]
    assert list(next(iter(TarShards(write_shards(pairs, tmp_path / "a"))))) == ["__key__", "0.npy", "1.npy"]
    (named,) = TarShards(write_shards(pairs, tmp_path / "b", fields=("x.npy", "y.json")))
    assert named["y.json"] == [0]


def test_shards_keep_to_their_size(tmp_path):
    urls = write_shards((b"x" * size for size in (40, 50, 20, 500, 1)), tmp_path / "%d.tgz", max_bytes=100)
    assert [[len(sample["bin"]) for sample in TarShards(url)] for url in urls] == [[40, 50], [20], [500], [1]]
    assert Path(urls[0]).read_bytes().startswith(b"\x1f\x8b")


def test_a_shuffled_order_follows_the_seed_and_keeps_indices_as_keys(tmp_path):
    def order(seed):
        urls = write_shards(range(30), tmp_path, shuffle=True, seed=seed, overwrite=True)
        assert all(int(sample["__key__"]) == sample["cls"] for sample in TarShards(urls))
        return [sample["cls"] for sample in TarShards(urls)]

    assert order(1) == order(1) != order(2)
    assert sorted(order(1)) == list(range(30))


def test_an_interrupted_run_changes_nothing(tmp_path):
    before = write_shards(range(6), tmp_path, max_samples=2)

    def interrupted():
        yield from range(10, 15)
        assert TarShards(tmp_path).urls == before
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_shards(interrupted(), tmp_path, max_samples=1, overwrite=True)
    assert sorted(map(str, tmp_path.iterdir())) == before
    assert [sample["cls"] for sample in TarShards(tmp_path)] == list(range(6))


def test_earlier_shards_are_replaced_whole_and_only_on_request(tmp_path):
    write_shards(range(6), tmp_path, max_samples=2)
    other = write_shards([1], tmp_path / "shard-val-%d.tar")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_shards([9], tmp_path)
    assert write_shards([9], tmp_path, overwrite=True) + other == TarShards(tmp_path).urls


def test_progress_is_shown_or_passed_on(tmp_path, capsys):
    calls = []
    write_shards([1, 2], tmp_path / "a", progress=lambda *call: calls.append(call))
    write_shards([1, 2], tmp_path / "b", progress=False)
    assert (calls, capsys.readouterr().err) == ([(1, 2), (2, 2)], "")
    write_shards([1, 2], tmp_path / "c")
    assert " 2/2 " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "no samples"),
        ([{}], {}, "Sample 0 must have fields"),
        ([1, {"x": object()}], {}, "'x.json' of sample 1.*nothing is pickled"),
        ([{"__key__": "a.b", "cls": 1}], {}, "no dot"),
        ([{"__key__": "../a", "cls": 1}], {}, "relative name"),
        ([{"__key__": "a", "cls": 1}] * 2, {}, "would merge"),
        ([{"cls": 1, "CLS": 2}], {}, "letter case"),
        ([(1, 2)], {"fields": ["cls"]}, "2 items"),
        ([1.5], {"fields": ["cls"]}, "'cls' of sample 0"),
        ([torch.rand(3, 2, 2)], {"fields": ["jpg"]}, "uint8"),
        (iter([1]), {"shuffle": True}, "map-style"),
    ],
)
def test_what_cannot_be_stored_is_named(tmp_path, samples, options, message):
    with pytest.raises(ValueError, match=message):
        write_shards(samples, tmp_path, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_webdataset_reads_our_shards_and_we_read_its(tmp_path, suffix):
    webdataset = pytest.importorskip("webdataset")
    samples = [
        {"__key__": f"k{n}", "png": noise(n), "cls": n, "txt": "é", "json": [n], "npy": np.full(1, n)}
        for n in range(5)
    ]
    with webdataset.ShardWriter(str(tmp_path / f"theirs-%d{suffix}"), maxcount=2, verbose=0) as writer:
        for sample in samples:
            writer.write(sample)
    ours = write_shards(samples, tmp_path / f"ours-%d{suffix}", max_samples=2)

    def plain(stream):
        return [{key: np.asarray(sample[key]).tolist() for key in samples[0]} for sample in stream]

    assert plain(TarShards(tmp_path / f"theirs-{{0..2}}{suffix}")) == plain(samples)
    assert plain(webdataset.WebDataset(ours, shardshuffle=False).decode("pil")) == plain(samples)
