"""Shards over HTTP, FTP and S3, from servers on loopback that fail on request."""

import email.utils
import itertools
import os
import sys
import traceback
import types
import zipfile

import numpy as np
import pytest
import torch.utils.data
from remote_helpers import ftp_server, web_server

from stoker.base import retries
from stoker.datasets import TarShards, write_shards
from stoker.datasets.shards import storage
from stoker.storage.remote import client, filesystems, http
from stoker.storage.remote.client import Client

COUNT = 30


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote")
    rng = np.random.default_rng(0)
    samples = [{"bin": rng.bytes(20_000), "cls": n} for n in range(COUNT)]
    for suffix in (".tar", ".tar.gz"):
        write_shards(samples, folder / f"s-%d{suffix}", max_samples=10, progress=False)
    return folder


@pytest.fixture
def web(folder):
    with web_server(folder) as server:
        yield server


@pytest.fixture(scope="module")
def s3(folder, s3_server):
    s3_server.upload(folder, "shards")
    return s3_server


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_a_dropped_connection_goes_on_from_its_offset(web, folder, suffix):
    web.faults = itertools.repeat(7001)
    assert list(TarShards(f"{web.url}/s-0{suffix}", retries=1)) == list(TarShards(folder / f"s-0{suffix}"))
    steps = np.diff([request.start for request in web.requests])
    assert len(steps) > 25
    assert ((steps >= 7001) & (steps < 7001 + 512)).all()  # The padding of a member is not asked for.


@pytest.mark.parametrize("ranges", [True, False])
def test_busy_stalled_and_dropping_servers_cost_no_sample(web, folder, ranges):
    web.ranges, web.faults = ranges, iter(["busy", 50_000, "stall", 0, "busy", 90_000, None, 100])
    shards = TarShards(f"{web.url}/s-{{0..2}}.tar", storage_options={"timeout": 0.5})
    assert list(shards) == list(TarShards(folder / "s-{0..2}.tar"))


def test_a_server_that_keeps_failing_is_given_up_on_without_showing_the_signature(web):
    web.faults = itertools.chain([30_000], itertools.repeat("busy"))
    with pytest.raises(ConnectionError, match=r"s-0\.tar: reading at byte 30000 failed 3 times") as caught:
        list(TarShards(f"{web.url}/s-0.tar?signature=secret", retries=2))
    assert "secret" not in str(caught.value)


def test_a_missing_shard_is_not_asked_for_again(web):
    with pytest.raises(FileNotFoundError, match=r"s-9\.tar: it does not exist"):
        list(TarShards(f"{web.url}/s-9.tar"))
    assert len(web.requests) == 1


@pytest.mark.parametrize("size", [0, 30_000])
def test_a_shard_that_is_cut_on_the_server_is_named(web, folder, size):
    (folder / "cut").write_bytes((folder / "s-0.tar").read_bytes()[:size])
    with pytest.raises(OSError, match="cut: it is cut short"):
        list(TarShards(f"{web.url}/cut"))


def test_headers_are_sent_but_do_not_follow_a_redirect(web):
    shards = TarShards(f"{web.url}/moved", storage_options={"headers": {"Authorization": "Bearer dummy"}})
    assert len(list(shards)) == 10
    sent = [(request.name, request.headers["Authorization"]) for request in web.requests]
    assert sent == [("moved", "Bearer dummy"), ("s-0.tar", None)]


def check_resume(shards):
    stream = iter(shards)
    for _ in range(14):
        next(stream)
    state = shards.state_dict()
    rest = list(stream)
    shards.load_state_dict(state)
    assert len(rest) == COUNT - 14
    assert list(shards) == rest


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_a_remote_stream_resumes(web, monkeypatch, ranges, suffix):
    monkeypatch.setattr(http, "WORTH_A_REQUEST", 1000)
    monkeypatch.setattr(storage, "WORTH_A_REQUEST", 1000)
    web.ranges, web.faults = ranges, itertools.cycle([25_000, None])
    check_resume(TarShards(f"{web.url}/s-{{0..2}}{suffix}", shuffle=4))


def test_only_other_protocols_need_fsspec(web, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec.core", None)
    assert len(list(TarShards([folder / "s-0.tar", f"{web.url}/s-1.tar"]))) == 20
    with pytest.raises(ModuleNotFoundError, match=r"stoker\[remote\]"):
        list(TarShards((folder / "s-0.tar").as_uri()))


def test_any_fsspec_url_is_read(folder):
    pytest.importorskip("fsspec")
    assert list(TarShards(f"file://{folder}/s-*.tar.gz")) == list(TarShards(folder / "s-*.tar"))


def test_s3_is_read_by_forked_workers_after_the_parent_has_used_it(s3):
    shards = TarShards("s3://shards/s-*.tar", 5, fields=["cls"], storage_options=s3.options)
    loader = torch.utils.data.DataLoader(shards, None, num_workers=2, timeout=120)
    assert sorted(label for (label,) in loader) == list(range(COUNT))


def test_s3_goes_on_from_its_offset_when_its_client_gives_up(s3, folder, monkeypatch):
    monkeypatch.setattr(filesystems.FsspecReader, "chunk_size", 100_000)
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    s3.faults, s3.starts = iter([False, True, True]), []
    shards = TarShards("s3://shards/s-0.tar", storage_options=s3.options)
    assert list(shards) == list(TarShards(folder / "s-0.tar"))
    assert s3.starts[:5] == [0, 100_000, 100_000, 100_000, 200_000]

    s3.faults = iter([False, True])
    with pytest.raises(ConnectionError, match=r"s3://shards/s-0\.tar: reading at byte 100000"):
        list(TarShards("s3://shards/s-0.tar", storage_options=s3.options, retries=0))


def test_s3_resumes_and_names_a_missing_shard(s3):
    check_resume(TarShards("s3://shards/s-{0..2}.tar.gz", 4, storage_options=s3.options))
    with pytest.raises(FileNotFoundError, match=r"s3://shards/s-3\.tar"):
        list(TarShards("s3://shards/s-3.tar", storage_options=s3.options))


@pytest.mark.parametrize("tells_size", [True, False])
def test_a_short_partial_response_is_not_the_end_of_the_file(web, folder, tells_size):
    web.largest_part, web.tells_size = 30_000, tells_size
    assert list(TarShards(f"{web.url}/s-0.tar", retries=0)) == list(TarShards(folder / "s-0.tar"))


def test_a_response_that_starts_before_the_range_is_read_from_the_right_byte(web, folder):
    web.alignment, web.faults = 4096, itertools.repeat(20_001)
    assert list(TarShards(f"{web.url}/s-0.tar")) == list(TarShards(folder / "s-0.tar"))


@pytest.mark.parametrize("validator", ["ETag", "weak", "Last-Modified"])
@pytest.mark.parametrize("heeds_if_range", [True, False])
def test_a_shard_that_is_replaced_during_a_retry_is_never_spliced(tmp_path, validator, heeds_if_range):
    def write(fill):
        write_shards([{"bin": fill * 50_000}] * 3, tmp_path / fill.decode() / "s-%d.tar", progress=False)
        return tmp_path / fill.decode() / "s-0.tar"

    def faults():
        yield 80_000
        os.utime(new, (0, 0))
        new.replace(old)

    old, new, samples = write(b"a"), write(b"b"), []
    with web_server(old.parent) as web:
        web.faults, web.validator, web.heeds_if_range = faults(), validator, heeds_if_range
        with pytest.raises(OSError, match=r"s-0\.tar was replaced"):
            samples.extend(TarShards(f"{web.url}/s-0.tar"))
    assert [sample["bin"] for sample in samples] == [b"a" * 50_000]
    assert ("If-Range" in web.requests[1].headers) == (validator != "weak")


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_heeded(web, monkeypatch, as_date):
    pauses = []
    monkeypatch.setattr(retries, "time", types.SimpleNamespace(sleep=pauses.append, time=lambda: 1000))
    web.faults, web.retry_after = (
        iter(["busy"]),
        email.utils.formatdate(1007, usegmt=True) if as_date else "7",
    )
    assert len(list(TarShards(f"{web.url}/s-0.tar"))) == 10
    assert pauses == [7]


@pytest.mark.parametrize("written", ["été 1.tar", "%C3%A9t%C3%A9%201.tar", "été%201.tar?q=a b"])
def test_spaces_and_accents_in_a_url(web, folder, written):
    (folder / "été 1.tar").write_bytes((folder / "s-0.tar").read_bytes())
    assert len(list(TarShards(f"{web.url}/{written}"))) == 10


def test_a_pattern_keeps_its_host_and_its_chain(folder, tmp_path):
    local = list(TarShards(folder / "s-*.tar"))
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for file in folder.glob("s-*.tar"):
            archive.write(file, f"inner/{file.name}")
    assert list(TarShards(f"zip://inner/s-*.tar::file://{tmp_path}/all.zip")) == local
    assert list(TarShards(f"zip://*/s-*.tar::{tmp_path}/all.zip")) == local
    with ftp_server(folder) as url:
        assert list(TarShards(f"{url}/s-*.tar")) == local
        options = {"simplecache": {"cache_storage": str(tmp_path)}}
        shards = TarShards(f"simplecache::{url}/s-*.tar", storage_options=options)
        assert shards.urls[0] == f"simplecache::{url}/s-0.tar"
        assert list(shards) == local


def story_of(action):
    with pytest.raises((OSError, ValueError)) as caught:
        action()
    return "".join(traceback.format_exception(caught.value))


def test_a_password_is_sent_and_shows_nowhere(web, folder):
    secret = "sesame"
    url = web.url.replace("//", f"//ali:{secret}@")
    shards = TarShards(f"{url}/s-0.tar", fields=["__url__"])
    texts = [repr(shards), repr(list(shards)), repr(shards.state_dict())]
    assert web.requests[0].headers["Authorization"] == "Basic YWxpOnNlc2FtZQ=="
    texts.append(story_of(lambda: list(TarShards(f"{url}/none.tar"))))
    texts.append(story_of(lambda: list(TarShards(f"http://ali:{secret}/x@127.0.0.1:1/s.tar", retries=0))))
    with ftp_server(folder) as url:
        texts.append(repr(TarShards(f"simplecache::{url}/s-*.tar")))
        texts.append(story_of(lambda: TarShards(f"{url}/none-*.tar")))
        texts.append(story_of(lambda: list(TarShards(f"{url}/none.tar"))))
    assert secret in url
    assert [text for text in texts if secret in text] == []


def test_resuming_a_large_buffer_takes_few_requests(tmp_path):
    samples = [{"bin": bytes(2000), "cls": n} for n in range(3000)]
    write_shards(samples, tmp_path / "s-%d.tar", max_samples=1000, progress=False)
    with web_server(tmp_path) as web:
        shards = TarShards(f"{web.url}/s-{{0..2}}.tar", shuffle=500, fields=["cls"])
        torch.manual_seed(0)  # The number of requests depends on the order.
        stream = iter(shards)
        list(itertools.islice(stream, 2200))
        shards.load_state_dict(state := stream.state_dict())
        rest = list(stream)
        web.requests.clear()
        assert list(shards) == rest
    assert len(state["position"]["references"]) > 499 * 19
    assert len(web.requests) <= 8


def test_parts_of_an_s3_object_take_one_look_up_survive_a_drop_and_are_of_one_version(
    s3_server, tmp_path, monkeypatch
):
    def upload(data):
        (tmp_path / "file").write_bytes(data)
        s3_server.upload(tmp_path, "parts")

    upload(data := os.urandom(5000))
    client, url, looks, details = Client(s3_server.options), "s3://parts/file", [], filesystems._details
    version, spans = client.look_up(url), [(start, start + 600) for start in range(0, 5000, 900)]
    monkeypatch.setattr(filesystems, "_details", lambda *where: looks.append(where) or details(*where))
    assert client.read_spans(url, version, spans) == [data[start:stop] for start, stop in spans]
    assert len(looks) == 1
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    s3_server.faults = iter([False, True])
    assert client.read_spans(url, version, spans) == [data[start:stop] for start, stop in spans]
    upload(data[::-1])
    with pytest.raises(OSError, match="was replaced"):
        client.read_spans(url, version, spans)


def test_a_second_epoch_from_the_cache_asks_for_no_data_until_a_shard_changes(tmp_path):
    def write(start):
        write_shards(
            [{"cls": start + n} for n in range(4)], tmp_path / f"{start}" / "s-%d.tar", progress=False
        )
        return tmp_path / f"{start}" / "s-0.tar"

    def epoch():
        web.requests.clear()
        return [n for (n,) in TarShards(f"{web.url}/s-0.tar", fields=["cls"], cache_dir=tmp_path / "cache")]

    with web_server((shard := write(0)).parent) as web:
        assert epoch() == epoch() == [0, 1, 2, 3]
        assert [request.method for request in web.requests] == ["HEAD"]
        write(4).replace(shard)
        assert epoch() == [4, 5, 6, 7]


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_cached_shards_from_s3_resume(s3, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(client, "BLOCK", 70_000)
    shards = TarShards(f"s3://shards/s-*{suffix}", 4, storage_options=s3.options, cache_dir=tmp_path)
    assert len(list(shards)) == COUNT
    s3.starts.clear()
    check_resume(shards)
    assert s3.starts == []
