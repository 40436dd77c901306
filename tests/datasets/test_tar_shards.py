import gzip
import io
import itertools
import os
import pickle
import re
import shutil
import subprocess
import tarfile
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.utils.data
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from stoker.base.streams import StreamInfo, reading, shard
from stoker.datasets import TarShards
from stoker.datasets.shards.storage import Storage


def pack(path, members, format=tarfile.USTAR_FORMAT):
    with tarfile.open(path, "w:gz" if str(path).endswith("gz") else "w", format=format) as tar:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return str(path)


def numbered(folder, sizes, suffix=".tar"):
    """Shards whose samples count up from 0. Each takes 2048 bytes."""
    numbers = itertools.count()
    return [
        pack(
            folder / f"s-{place:02}{suffix}",
            [(f"{n}.{kind}", b"%d" % n) for n in itertools.islice(numbers, size) for kind in ("txt", "cls")],
        )
        for place, size in enumerate(sizes)
    ]


def labels(samples):
    return [sample["cls"] for sample in samples]


@contextmanager
def placed(rank=0, world_size=1, worker=0, num_workers=1, epoch=0, seed=0):
    """Read as one worker of one rank would, with failures recorded."""
    errors = []
    reading.info = StreamInfo(rank, world_size, worker, num_workers, epoch, seed, lambda *e: errors.append(e))
    try:
        yield errors
    finally:
        reading.info = None


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def picture(format, mode="RGB"):
    return saved(
        lambda file: Image.effect_mandelbrot((40, 30), (-2, -1, 1, 1), 50).convert(mode).save(file, format)
    )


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
            ("RGB", 2, "b", url),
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
    for pattern in ("s-{00..10}.tar", "s-*.tar", ""):
        assert TarShards(tmp_path / pattern).urls == urls
    assert TarShards([urls[3], tmp_path / "s-{1,0}0.tar"]).urls == [urls[3], urls[10], urls[0]]
    assert TarShards("s3://b/{9..11}").urls == ["s3://b/9", "s3://b/10", "s3://b/11"]


@pytest.mark.parametrize(
    ("urls", "options", "error", "message"),
    [
        ("nowhere-{0..3}.tar", {}, FileNotFoundError, "nowhere-0.tar"),
        ("nowhere-*.tar", {}, FileNotFoundError, "no shards"),
        ("s-{0{0..9},10}.tar", {}, ValueError, "braces inside braces"),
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


@pytest.fixture(scope="module")
def even(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("even"), [24] * 7)


@given(
    st.integers(1, 7), st.integers(1, 4), st.integers(1, 3), st.sampled_from([0, 5]), st.none() | st.just(3)
)
def test_readers_get_equal_shares_of_every_sample_once(even, count, ranks, workers, shuffle, seed):
    shares = []
    for rank, worker in itertools.product(range(ranks), range(workers)):
        torch.manual_seed(rank)
        with placed(rank, ranks, worker, workers, epoch=2, seed=seed):
            shares.append(labels(TarShards(even[:count], shuffle)))
    assert sorted(itertools.chain(*shares)) == list(range(24 * count))
    if 24 % (ranks * workers) == 0:
        assert len(set(map(len, shares))) == 1


def test_the_order_follows_from_seed_and_epoch_alone(even):
    def order(seed, epoch, shuffle=30):
        with placed(seed=seed, epoch=epoch):
            return labels(TarShards(even, shuffle))

    before = torch.get_rng_state()
    assert order(1, 0, shuffle=0) == list(range(168))
    assert order(1, 0) == order(1, 0)
    assert len({tuple(order(seed, epoch)) for seed in (0, 1) for epoch in (0, 1)}) == 4
    assert len({order(1, epoch, shuffle=1)[0] for epoch in range(12)}) > 3
    assert (np.diff(order(1, 0)) == 1).mean() < 0.15
    assert torch.equal(torch.get_rng_state(), before)


def test_a_buffer_that_holds_everything_shuffles_evenly(tmp_path):
    shards, counts = TarShards(numbered(tmp_path, [3]), 10), {}
    for epoch in range(600):
        with placed(epoch=epoch):
            order = tuple(labels(shards))
        counts[order] = counts.get(order, 0) + 1
    assert len(counts) == 6
    assert all(65 < count < 135 for count in counts.values())


@pytest.mark.parametrize("workers", [0, 2])
def test_torchs_loader_gets_each_sample_once_in_a_new_order_each_epoch(even, workers):
    loader = torch.utils.data.DataLoader(TarShards(even[:3], 9), None, num_workers=workers)
    torch.manual_seed(0)
    first, second = labels(loader), labels(loader)
    torch.manual_seed(0)
    assert labels(loader) == first != second
    assert sorted(first) == sorted(second) == list(range(72))


def test_a_copy_sent_to_a_spawned_worker_remembers_its_rank(even, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("stoker.datasets.shards.dataset.rank_and_world_size", lambda: (1, 2))
        sent = pickle.loads(pickle.dumps(TarShards(even[:2])))
    assert labels(torch.utils.data.DataLoader(sent, None, num_workers=1)) == list(range(24, 48))


@settings(max_examples=25)
@given(
    st.lists(st.integers(0, 5), min_size=1, max_size=4),
    st.sampled_from([0, 1, 4, 50]),
    st.sampled_from([".tar", ".tar.gz"]),
    st.integers(1, 3),
    st.none() | st.just(1),
)
def test_a_stream_resumes_exactly_from_every_step(tmp_path_factory, sizes, shuffle, suffix, workers, seed):
    urls = numbered(tmp_path_factory.mktemp("resume"), sizes, suffix)
    with placed(worker=workers - 1, num_workers=workers, seed=seed):
        shards = TarShards(urls, shuffle)
        stream = iter(shards)
        states, order = [shards.state_dict()], []
        for sample in stream:
            order.append(sample["cls"])
            states.append(shards.state_dict())
        for step, state in enumerate(states):
            resumed = TarShards(urls, shuffle)
            resumed.load_state_dict(through_a_file(state))
            assert resumed.state_dict() == state
            rest = [(sample["cls"], resumed.state_dict()) for sample in resumed]
            assert rest == list(zip(order[step:], states[step + 1 :], strict=True))
        assert len(list(resumed)) == len(order) or shuffle


@pytest.mark.parametrize("shuffle", [0, 4])
def test_resuming_opens_no_finished_shard(tmp_path, monkeypatch, shuffle):
    urls = numbered(tmp_path, [6] * 4)
    opened, really_open = [], Storage.open
    monkeypatch.setattr(
        Storage, "open", lambda *args, **more: opened.append(args[1]) or really_open(*args, **more)
    )
    shards = TarShards(urls, shuffle)
    for state in [shards.state_dict() for _ in shards]:
        opened.clear()
        shards.load_state_dict(state)
        assert {urls[label // 6] for label in labels(shards)} == set(opened)


def test_a_checkpoint_of_another_stream_is_refused(even):
    shards = TarShards(even, 5)
    next(iter(shards))
    state = shards.state_dict()
    for other, message in [
        (TarShards(even[1:], 5), "number of shards is 7, and here it is 6"),
        (TarShards(even[::-1], 5), "names"),
        (TarShards(even, 6), "shuffle is 5"),
    ]:
        with pytest.raises(ValueError, match=message):
            other.load_state_dict(state)
    with pytest.raises(ValueError, match="version is 2"):
        shards.load_state_dict(state | {"version": 2})
    shards.load_state_dict(state)
    with placed(num_workers=2), pytest.raises(ValueError, match="number of readers is 1"):
        iter(shards)


def test_a_shard_rewritten_since_the_checkpoint_is_reported(tmp_path):
    shards = TarShards(numbered(tmp_path, [9]), 20)
    next(iter(shards))
    shards.load_state_dict(shards.state_dict())
    pack(shards.urls[0], [(f"{n}.bin", bytes([1]) * 3000) for n in range(9)])
    with pytest.raises(OSError, match=r"s-00\.tar.*shuffle buffer"):
        list(shards)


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


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_memory_is_bounded_by_the_buffer(tmp_path, suffix):
    url = pack(tmp_path / f"a{suffix}", ((f"{n}.bin", b"x" * 50_000) for n in range(400)))
    shards = TarShards(url, 10)
    tracemalloc.start()
    try:
        assert max(len(pickle.dumps(shards.state_dict())) for _ in shards) < 600
        assert tracemalloc.get_traced_memory()[1] < 1_500_000
    finally:
        tracemalloc.stop()


def test_an_abandoned_stream_closes_its_shard(even):
    before = len(os.listdir("/dev/fd"))
    shards = TarShards(even, 3)
    stream = iter(shards)
    next(stream)
    assert len(os.listdir("/dev/fd")) == before + 1
    del stream
    assert len(os.listdir("/dev/fd")) == before


def test_shard_splits_any_iterable_over_ranks_and_workers():
    shares = []
    for worker, rank in itertools.product(range(2), range(3)):
        with placed(rank, 3, worker, 2):
            shares.append(list(shard(iter(range(8)))))
    assert shares == [[0, 6], [1, 7], [2], [3], [4], [5]]
    assert list(shard("abc")) == ["a", "b", "c"]
