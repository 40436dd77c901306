import logging
import socket
import threading

import pytest

from stoker.base import retries


@pytest.fixture(autouse=True)
def no_pauses_and_no_proxy(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """moto's S3 server. It hangs up halfway through the responses for which `faults` yields True."""
    s3fs = pytest.importorskip("s3fs")
    moto = pytest.importorskip("moto.server")
    from werkzeug.serving import make_server

    backend = moto.DomainDispatcherApplication(moto.create_backend_app)

    def application(environ, start_response):
        body = backend(environ, start_response)
        if environ["REQUEST_METHOD"] == "GET" and not environ["QUERY_STRING"]:
            server.gets.append(environ["PATH_INFO"])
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
            patch.setenv(name, str(tmp_path_factory.mktemp("aws") / "none"))
        server = make_server("127.0.0.1", 0, application, threaded=True)
        server.faults, server.starts, server.gets = iter(()), [], []
        server.options = {
            "key": "dummy",
            "secret": "dummy",
            "endpoint_url": f"http://127.0.0.1:{server.server_port}",
            "client_kwargs": {"region_name": "eu-west-1"},
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            system = s3fs.S3FileSystem(**server.options)

            def upload(folder, bucket):
                system.makedirs(bucket, exist_ok=True)
                files = [file for file in folder.rglob("*") if file.is_file()]
                system.pipe({f"{bucket}/{file.relative_to(folder)}": file.read_bytes() for file in files})

            server.upload = upload
            yield server
        finally:
            server.shutdown()
