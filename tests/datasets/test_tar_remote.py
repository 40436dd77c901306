"""Shards over HTTP and S3, from servers on loopback that fail on request."""

import http.server
import itertools
import logging
import socket
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch.utils.data

from stoker.datasets import TarShards, write_shards
from stoker.datasets.shards import storage

COUNT = 30


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote")
    rng = np.random.default_rng(0)
    samples = [{"bin": rng.bytes(20_000), "cls": n} for n in range(COUNT)]
    for suffix in (".tar", ".tar.gz"):
        write_shards(samples, folder / f"s-%d{suffix}", max_samples=10, progress=False)
    return folder


@pytest.fixture(autouse=True)
def no_pauses_and_no_proxy(monkeypatch):
    monkeypatch.setattr(storage, "_FIRST_PAUSE", 0)
    monkeypatch.setenv("no_proxy", "*")


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers["Range"][6:-1]) if server.ranges else 0
        name = self.path[1:].partition("?")[0]
        server.requests.append((name, start, self.headers["Authorization"]))
        fault = next(server.faults, None)
        if name == "moved":
            self.send_response(302)
            self.send_header("Location", "/s-0.tar")
            return self.end_headers()
        if fault == "busy" or not (server.folder / name).exists():
            return self.send_error(503 if fault else 404)
        if fault == "stall":
            return server.finished.wait(10)
        data = (server.folder / name).read_bytes()[start:]
        if not data:
            return self.send_error(416)
        self.send_response(206 if server.ranges else 200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[:fault])

    def log_message(self, *_):
        pass


@pytest.fixture
def web(folder):
    """`faults` says what happens to each request in turn: a number is the bytes sent before hanging up."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.ranges, server.faults, server.requests = folder, True, iter(()), []
        server.url, server.finished = f"http://127.0.0.1:{server.server_port}", threading.Event()
        server.handle_error = lambda *_: None  # Readers hang up on what they do not need.
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.finished.set()
        server.shutdown()


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_a_dropped_connection_goes_on_from_its_offset(web, folder, suffix):
    web.faults = itertools.repeat(7001)
    assert list(TarShards(f"{web.url}/s-0{suffix}", retries=1)) == list(TarShards(folder / f"s-0{suffix}"))
    steps = np.diff([start for _, start, _ in web.requests])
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
    with pytest.raises(OSError, match=r"s-9\.tar.*404"):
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
    assert web.requests == [("moved", 0, "Bearer dummy"), ("s-0.tar", 0, None)]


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
    monkeypatch.setattr(storage, "_WORTH_A_REQUEST", 1000)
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


@pytest.fixture(scope="module")
def s3(folder):
    """moto's S3 server. It hangs up halfway through the responses for which `faults` yields True."""
    s3fs = pytest.importorskip("s3fs")
    moto = pytest.importorskip("moto.server")
    from werkzeug.serving import make_server

    backend = moto.DomainDispatcherApplication(moto.create_backend_app)

    def application(environ, start_response):
        body = backend(environ, start_response)
        if "HTTP_RANGE" not in environ:
            yield from body
            return
        server.starts.append(int(environ["HTTP_RANGE"][6:].partition("-")[0]))
        data = b"".join(body)
        fault = next(server.faults, False)
        yield data[: len(data) // 2] if fault else data
        if fault:
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)

    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "*")
        patch.delenv("AWS_PROFILE", raising=False)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, str(folder / "none"))
        server = make_server("127.0.0.1", 0, application, threaded=True)
        server.faults, server.starts = iter(()), []
        server.options = {
            "key": "dummy",
            "secret": "dummy",
            "endpoint_url": f"http://127.0.0.1:{server.server_port}",
            "client_kwargs": {"region_name": "eu-west-1"},
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            system = s3fs.S3FileSystem(**server.options)
            system.mkdir("shards")
            for file in Path(folder).glob("s-*"):
                system.pipe(f"shards/{file.name}", file.read_bytes())
            yield server
        finally:
            server.shutdown()


def test_s3_is_read_by_forked_workers_after_the_parent_has_used_it(s3):
    shards = TarShards("s3://shards/s-*.tar", 5, fields=["cls"], storage_options=s3.options)
    loader = torch.utils.data.DataLoader(shards, None, num_workers=2, timeout=120)
    assert sorted(label for (label,) in loader) == list(range(COUNT))


def test_s3_goes_on_from_its_offset_when_its_client_gives_up(s3, folder, monkeypatch):
    monkeypatch.setattr(storage, "_LARGE_READ", 100_000)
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
