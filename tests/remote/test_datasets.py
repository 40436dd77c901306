"""Datasets of URLs give what their local copies give."""

import ftplib
import gzip
import io
import itertools
import json
import os
import pickle
import threading
import traceback
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from rank_helpers import forked_ranks
from remote_helpers import ftp_server, web_server

import stoker
from stoker import transforms as T
from stoker.base import ranks
from stoker.datasets import FileDataset, ImageFolder, RecordDataset, TokenDataset, write_shards
from stoker.datasets.indexed import shared_scans

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

TRAINING = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip(), T.ToTensor()])
ROWS = 800


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("served"), np.random.default_rng(0)
    for number in range(12):
        path = folder / "photos" / ["cat", "cat/kitten", "cat-x", "grey dög"][number % 4] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (40, 50, 3), np.uint8)).save(path)
    (folder / "photos/cat/.hidden.jpg").write_text("litter")
    (folder / "photos/cat/notes.txt").write_text("no image")
    np.save(folder / "array.npy", np.arange(5))
    (folder / "tokens").mkdir()
    np.save(folder / "tokens/a.npy", rng.integers(0, 50_000, 100_000).astype(np.uint16))
    rng.integers(0, 50_000, 40_001).astype(np.uint16).tofile(folder / "tokens/b.bin")
    rows = [{"id": n, "text": rng.bytes(800).hex()} for n in range(ROWS)]
    for part in range(4):
        some = rows[part * ROWS // 4 : (part + 1) * ROWS // 4]
        table, lines = pa.Table.from_pylist(some), "".join(f"{json.dumps(row)}\n" for row in some).encode()
        for kind in ("parquet", "arrow", "arrows", "feather", "jsonl", "jsonl.gz"):
            (folder / kind).mkdir(exist_ok=True)
        pq.write_table(table, folder / f"parquet/{part}.parquet", row_group_size=25)
        coded = table.set_column(1, "text", table["text"].dictionary_encode())
        for kind, open_, data in (
            ("arrow", pa.ipc.new_file, table),
            ("arrows", pa.ipc.new_stream, table),
            ("feather", pa.ipc.new_file, coded),
        ):
            with open_(folder / f"{kind}/{part}.{kind}", data.schema) as writer:
                writer.write_table(data, 25)
        (folder / f"jsonl/{part}.jsonl").write_bytes(lines)
        (folder / f"jsonl.gz/{part}.jsonl.gz").write_bytes(gzip.compress(lines, 1))
    samples = [{"id": row["id"], "txt": row["text"]} for row in rows]
    write_shards(samples, folder / "tar/%d.tar", max_samples=ROWS // 4, progress=False)
    return folder


@pytest.fixture
def web(folder):
    with web_server(folder) as server:
        yield server


@pytest.fixture(scope="module")
def s3(folder, s3_server):
    for name in ("photos", "parquet", "tokens"):
        s3_server.upload(folder / name, name)
    return s3_server


def epoch(dataset, batch_size=4, **options):
    return list(stoker.DataLoader(dataset, batch_size, shuffle=True, seed=1, **options))


def photo_urls(web, folder):
    return [
        f"{web.url}/{os.path.relpath(path, folder)}" for path, _ in ImageFolder(folder / "photos").samples
    ]


def check_folder(folder, url, **options):
    local, remote = ImageFolder(folder / "photos", TRAINING), ImageFolder(url, TRAINING, **options)
    assert (remote.classes, remote.targets) == (local.classes, local.targets)
    assert stoker.DataLoader(remote).concurrency == 32
    torch.testing.assert_close(epoch(remote), epoch(local), rtol=0, atol=0)
    return remote


def test_an_image_folder_on_s3_in_forked_workers_and_from_its_cache(s3, folder, tmp_path):
    options = {"storage_options": s3.options, "cache_dir": tmp_path}
    expected = epoch(ImageFolder(folder / "photos", TRAINING))
    dataset = ImageFolder("s3://photos", TRAINING, **options)
    torch.testing.assert_close(epoch(dataset, num_workers=2), expected, rtol=0, atol=0)
    assert len(s3.gets) >= 12
    s3.gets.clear()
    check_folder(folder, "s3://photos/", **options)
    assert s3.gets == []


def test_an_image_folder_on_a_web_server_in_a_zip_file_and_on_ftp(web, folder, tmp_path):
    check_folder(folder, f"{web.url}/photos/")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for file in (folder / "photos").rglob("*.jpg"):
            archive.write(file, file.relative_to(folder))
    check_folder(folder, f"zip://photos::file://{tmp_path}/all.zip")
    with ftp_server(folder) as url:
        dataset = check_folder(folder, f"{url}/photos", cache_dir=tmp_path)
        loader = stoker.DataLoader(FileDataset([f"{url}/none.jpg"]), on_error="skip")
        assert list(loader) == []
        texts = (
            repr(dataset)
            + repr(loader.errors)
            + "".join(traceback.format_exception(loader.errors[0].exception))
        )
    assert "none.jpg" in texts and "sesame" not in texts


def test_a_batch_of_urls_is_fetched_side_by_side_and_stays_fused(web, folder):
    together = threading.Barrier(12)
    web.on_request = lambda name: together.wait(30)
    loader = stoker.DataLoader(FileDataset(photo_urls(web, folder), transform=TRAINING), 12, retries=0)
    assert next(iter(loader)).shape == (12, 3, 16, 16)
    assert loader.stats().stages["collate"] == 0 < loader.stats().stages["read"]


@pytest.mark.parametrize("retries", [0, 2])
def test_a_busy_server_is_asked_as_often_as_the_loader_says(web, folder, retries):
    dataset = FileDataset(photo_urls(web, folder)[:1], transform=TRAINING)
    web.faults = itertools.repeat("busy")
    loader = stoker.DataLoader(dataset, retries=retries, on_error="skip")
    assert list(loader) == []
    assert (len(web.requests), loader.stats().retries) == (retries + 1, retries)
    assert isinstance(loader.errors[0].exception, ConnectionError)


def test_dropped_connections_cost_no_sample_and_a_missing_file_no_second_download(web, folder):
    urls, web.faults = photo_urls(web, folder), iter([100, "busy", 0])
    loader = stoker.DataLoader(
        FileDataset([*urls, f"{web.url}/none.jpg"], None, TRAINING), 13, on_error="skip"
    )
    assert len(next(iter(loader))) == 12
    assert len(web.requests) == 13 + loader.stats().retries
    assert isinstance(loader.errors[0].exception, FileNotFoundError)


@pytest.mark.parametrize("allows_head", [True, False])
def test_the_cache_spares_all_requests_of_a_second_epoch_and_notices_a_change(tmp_path, allows_head):
    def dataset():
        return FileDataset([f"{web.url}/a.npy?signed=1"], cache_dir=tmp_path / "cache")

    with web_server(tmp_path) as web:
        web.allows_head = allows_head
        np.save(tmp_path / "a.npy", [1])
        first = dataset()
        assert epoch(first, num_workers=1)[0].item() == 1
        web.requests.clear()
        assert epoch(first, num_workers=1)[0].item() == 1
        assert web.requests == []
        np.save(tmp_path / "a.npy", [2])
        assert dataset()[0].item() == pickle.loads(pickle.dumps(first))[0].item() == 2


def test_a_later_run_does_not_trust_a_file_that_has_no_validator(tmp_path):
    with web_server(tmp_path) as web:
        web.validator = None
        for value in (1, 2):
            np.save(tmp_path / "a.npy", [value])
            dataset = FileDataset([f"{web.url}/a.npy"], cache_dir=tmp_path / "cache")
            assert dataset[0].item() == dataset[0].item() == value
            assert web.gets() == ["a.npy"]


def test_the_memory_cache_spares_the_download(web, folder):
    dataset = FileDataset(photo_urls(web, folder), transform=TRAINING, cache="1MB")
    torch.testing.assert_close(epoch(dataset), epoch(dataset))
    assert len(web.gets()) == 12


def test_a_loader_of_the_users_gets_the_url_or_a_copy_from_the_cache(web, tmp_path):
    url = f"{web.url}/array.npy"
    assert FileDataset([url], loader=str)[0] == url
    assert stoker.DataLoader(FileDataset([url], loader=str)).concurrency == 1
    assert FileDataset([url], loader=np.load, cache_dir=tmp_path)[0].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["parquet", "arrow", "arrows", "feather", "jsonl", "jsonl.gz", "tar"])
def test_records_equal_the_local_ones_and_come_from_the_cache_in_a_later_run(web, folder, tmp_path, kind):
    def remote():
        return RecordDataset(f"{web.url}/{kind}/{{0..3}}.{kind}", cache_dir=tmp_path)

    def read(dataset):
        return list(stoker.DataLoader(dataset, 400, collate_fn=list))

    expected = read(RecordDataset(folder / kind))
    assert read(remote()) == expected
    assert web.gets()
    assert read(remote()) == expected
    assert web.gets() == []


@pytest.mark.parametrize("kind", ["parquet", "arrow", "jsonl", "tar"])
def test_each_of_four_ranks_fetches_little_more_than_its_share(web, folder, tmp_path, monkeypatch, kind):
    url, seen = f"{web.url}/{kind}/{{0..3}}.{kind}", []
    share = sum(file.stat().st_size for file in (folder / kind).iterdir()) / 4
    if has_no_index := kind in ("jsonl", "tar"):
        RecordDataset(url)  # These formats have no index of their own, so it takes one scan to make one.
    for rank in range(4):
        web.sent.clear()
        index_dir = None if has_no_index else tmp_path / f"index {rank}"
        dataset = RecordDataset(url, cache_dir=tmp_path / str(rank), index_dir=index_dir)
        with monkeypatch.context() as patch:
            patch.setattr(ranks.Ranks, "of", lambda group, rank=rank: ranks.Ranks(rank, 4))
            patch.setattr(ranks.Ranks, "gather", lambda self, value: [value] * 4)
            seen += [int(n) for batch in epoch(dataset, 16, distributed=True) for n in batch["id"]]
        assert 0.9 * share < sum(web.sent) <= 1.5 * share
    assert sorted(seen) == list(range(ROWS))


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("options", [{}, {"compression": "zstd"}, {"use_legacy_format": True}])
@pytest.mark.parametrize("dictionaries", ["one", "changing"])
def test_arrow_is_indexed_by_its_headers_and_a_row_costs_one_batch(
    tmp_path, is_stream, options, dictionaries
):
    rng, batches = np.random.default_rng(0), []
    for number, rows in enumerate([40, 0, 41, 42, 43, 44]):
        # In a file a dictionary can only grow. A stream replaces it.
        first, stop = (0, 6) if dictionaries == "one" else (number * is_stream, number + 1)
        kinds = pa.DictionaryArray.from_arrays(np.full(rows, number - first), list("abcdef"[first:stop]))
        texts = pa.array([rng.bytes(2000).hex() for _ in range(rows)], pa.string())
        batches.append(pa.record_batch({"kind": kinds, "text": texts}))
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True, **options)
    open_, path = pa.ipc.new_stream if is_stream else pa.ipc.new_file, tmp_path / "a.arrow"
    with open_(path, batches[0].schema, options=options) as writer:
        for batch in batches:
            writer.write_batch(batch)
    expected, size = pa.Table.from_batches(batches).to_pylist(), path.stat().st_size
    (tmp_path / "cut.arrow").write_bytes(path.read_bytes()[: size // 2])
    with web_server(tmp_path) as web:
        dataset = RecordDataset(f"{web.url}/a.arrow")
        assert sum(web.sent) < size / 50
        assert dataset[209] == expected[209] and sum(web.sent) < size / 4
        assert [dataset[index] for index in range(len(dataset))] == expected
        assert dataset._rows.files[0].index.table[:, 1].sum() == pytest.approx(210 * 4000, rel=0.1)
        with pytest.raises(ValueError, match=r"Cannot read .*cut\.arrow as Arrow"):
            RecordDataset(f"{web.url}/cut.arrow")


def test_single_files_on_ftp_and_a_wrong_password_is_tried_once(folder, monkeypatch):
    with ftp_server(folder) as url:
        for name in ("jsonl/0.jsonl", "arrow/0.arrow"):
            assert RecordDataset(f"{url}/{name}")[7] == RecordDataset(folder / name)[7]
        remote, local = (TokenDataset(f"{root}/tokens/a.npy", 8)[3] for root in (url, folder))
        torch.testing.assert_close(remote, local)

        def refuse(*_):
            logins.append(1)
            raise ftplib.error_perm("530 Login incorrect.")

        logins = []
        monkeypatch.setattr(ftplib.FTP, "login", refuse)
        wrong = url.replace("sesame", "barley")
        with pytest.raises(PermissionError, match=r"ali:\*\*\*@.*0\.jsonl: 530"):
            RecordDataset(f"{wrong}/jsonl/0.jsonl")
        with pytest.raises(PermissionError, match="530"):
            FileDataset([f"{wrong}/photos/cat/0.jpg"])[0]
        assert len(logins) == 2


@pytest.mark.parametrize("kind", ["jsonl", "tar"])
def test_four_ranks_together_scan_each_file_once(web, folder, tmp_path, monkeypatch, kind):
    def index():
        own = tmp_path / str(torch.distributed.get_rank())
        dataset = RecordDataset(f"{web.url}/{kind}/{{0..3}}.{kind}", index_dir=own)
        return [file.index.table.tolist() for file in dataset._rows.files]

    monkeypatch.setattr(shared_scans, "_ROWS_A_VALUE", 64)
    expected = [file.index.table.tolist() for file in RecordDataset(folder / kind)._rows.files]
    assert forked_ranks(4, index) == [expected] * 4
    assert sum(web.sent) <= sum(file.stat().st_size for file in (folder / kind).iterdir())


def test_a_rank_scans_for_itself_if_another_has_failed_or_gone_silent(web, tmp_path, monkeypatch):
    failed, silent = (f"{web.url}/jsonl/{number}.jsonl" for number in (0, 1))
    store = torch.distributed.HashStore()
    monkeypatch.setattr(shared_scans, "job_store", lambda: store)
    monkeypatch.setattr(shared_scans, "rank_and_world_size", lambda: (0, 2))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(shared_scans, "_publish", lambda *_: 1 / 0)
        RecordDataset(failed, index_dir=tmp_path / "first")
    assert len(RecordDataset(failed, index_dir=tmp_path / "second")) == ROWS // 4

    monkeypatch.setattr(shared_scans, "_PATIENCE_SECONDS", 0.1)
    store = SimpleNamespace(add=lambda *_: 2, check=lambda keys: False)  # All is claimed, and nothing comes.
    assert len(RecordDataset(silent, index_dir=tmp_path / "second")) == ROWS // 4


def test_parquet_on_s3_gives_only_the_columns_that_are_asked_for(s3):
    dataset = RecordDataset("s3://parquet", columns=["id"], storage_options=s3.options)
    assert [dataset[n] for n in (0, 777, -1)] == [{"id": 0}, {"id": 777}, {"id": ROWS - 1}]


def test_records_with_images_a_replaced_file_and_a_server_that_recovers(tmp_path):
    def write(shade):
        Image.new("L", (4, 4), shade).save(image := io.BytesIO(), "PNG")
        for name in "ab":
            pq.write_table(pa.table({"image": [image.getvalue()] * 2}), tmp_path / f"{name}.parquet", 1)

    write(1)
    with web_server(tmp_path) as web:
        dataset = RecordDataset(f"{web.url}/{{a,b}}.parquet")
        web.faults = iter(["busy"] * 9)
        with pytest.raises(ConnectionError, match=r"b\.parquet"):
            dataset[2]
        assert dataset[2]["image"].getpixel((0, 0)) == 1
        write(2)
        with pytest.raises(OSError, match=r"b\.parquet was replaced"):
            dataset[3]


@pytest.mark.parametrize("cached", [False, True])
def test_tokens_equal_the_local_ones(web, s3, folder, tmp_path, cached):
    options = {"dtype": "uint16", "overlap": 1, "cache_dir": tmp_path if cached else None}
    expected = epoch(TokenDataset(folder / "tokens", 20_000, "uint16", overlap=1))
    over_http = TokenDataset([f"{web.url}/tokens/a.npy", f"{web.url}/tokens/b.bin"], 20_000, **options)
    for dataset in (over_http, TokenDataset("s3://tokens/*", 20_000, storage_options=s3.options, **options)):
        torch.testing.assert_close(epoch(dataset), expected)
    web.gets()
    epoch(over_http)
    assert len(web.gets()) == (0 if cached else len(over_http))


def test_arguments_that_make_no_sense_are_refused(web):
    with pytest.raises(ValueError, match="needs a cache_dir"):
        FileDataset([], cache_limit="1GB")
    with pytest.raises(ValueError, match="not a URL"):
        FileDataset([], cache_dir="s3://bucket")
    with pytest.raises(ValueError, match="For HTTP, storage_options takes"):
        FileDataset([f"{web.url}/a.jpg"], storage_options={"anon": True})
    with pytest.raises(FileNotFoundError, match="no folder memory://none"):
        ImageFolder("memory://none")
    with pytest.raises(FileNotFoundError, match=r"none\.parquet"):
        RecordDataset(f"{web.url}/none.parquet")
