"""Servers on loopback that fail on request."""

import email.utils
import hashlib
import http.server
import logging
import threading
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import pytest


class Request(NamedTuple):
    method: str
    name: str
    start: int
    headers: Any


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, name = self.server, unquote(self.path[1:].partition("?")[0])
        first, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
        server.requests.append(Request(self.command, name, int(first) * server.ranges, self.headers))
        server.on_request(name)
        fault, path = next(server.faults, None), server.folder / name
        if name == "moved":
            return self.answer(302, {"Location": "/s-0.tar"})
        if fault == "busy":
            return self.answer(503, {"Retry-After": server.retry_after})
        if not path.exists() or (self.command == "HEAD" and not server.allows_head):
            return self.answer(403 if path.exists() else 404)
        if fault == "stall":
            return server.finished.wait(10)
        if path.is_dir():
            links = (f'<a href="{quote(entry.name)}{"/" * entry.is_dir()}">.</a>' for entry in path.iterdir())
            return self.answer(200, {"Content-Type": "text/html"}, "".join(links).encode())
        data = path.read_bytes()
        headers = self.validators(path, data)
        is_stale = server.heeds_if_range and self.headers["If-Range"] not in (None, *headers.values())
        if is_stale or not server.ranges or "Range" not in self.headers:
            return self.answer(200, headers, data, fault)
        if int(first) >= len(data):
            return self.answer(416, {"Content-Range": f"bytes */{len(data)}"})
        start = int(first) - int(first) % server.alignment
        part = data[start : int(last or len(data)) + 1][: server.largest_part]
        headers["Content-Range"] = (
            f"bytes {start}-{start + len(part) - 1}/{len(data) if server.tells_size else '*'}"
        )
        self.answer(206, headers, part, fault)

    do_HEAD = do_GET

    def validators(self, path, data):
        tag = f'"{hashlib.md5(data).hexdigest()}"'
        date = email.utils.formatdate(path.stat().st_mtime, usegmt=True)
        kinds = {
            "ETag": {"ETag": tag},
            "weak": {"ETag": f"W/{tag}"},
            "Last-Modified": {"Last-Modified": date},
        }
        return kinds.get(self.server.validator, {})

    def answer(self, status, headers=None, body=b"", cut_at=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.server.sent.append(len(body[:cut_at]))
            self.wfile.write(body[:cut_at])
        self.close_connection = cut_at is not None

    def log_message(self, *_):
        pass


class WebServer(http.server.ThreadingHTTPServer):
    """`faults` says what happens to each request in turn: a number is the bytes sent before hanging up."""

    request_queue_size = 256
    ranges = tells_size = heeds_if_range = allows_head = True
    validator, retry_after, largest_part, alignment = "ETag", "0", None, 1

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.faults, self.requests, self.sent = folder, iter(()), [], []
        self.url, self.finished = f"http://127.0.0.1:{self.server_port}", threading.Event()

    def on_request(self, name):
        pass

    def handle_error(self, *_):
        """Readers hang up on what they do not need."""

    def gets(self):
        """The files whose data was asked for since the last call."""
        names, self.requests = [request.name for request in self.requests if request.method == "GET"], []
        return names


@contextmanager
def web_server(folder):
    with WebServer(folder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.finished.set()
            server.shutdown()


@contextmanager
def ftp_server(folder):
    """Gives the folder's URL, which has a password in it."""
    pytest.importorskip("pyftpdlib")
    from pyftpdlib import authorizers, handlers, ioloop, servers

    logger = logging.getLogger("pyftpdlib")
    logger.addHandler(logging.NullHandler())
    logger.setLevel(logging.CRITICAL)
    authorizer = authorizers.DummyAuthorizer()
    authorizer.add_user("ali", "sesame", str(folder))
    handler = type("Handler", (handlers.FTPHandler,), {"authorizer": authorizer})
    server, finished = servers.FTPServer(("127.0.0.1", 0), handler, ioloop.IOLoop()), threading.Event()

    def serve():
        while not finished.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield f"ftp://ali:sesame@127.0.0.1:{server.address[1]}"
    finally:
        finished.set()
        thread.join()
