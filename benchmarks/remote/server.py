"""A stand-in for an object store on loopback. It is slow to answer, and takes little CPU from the loaders."""

import asyncio
import multiprocessing
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

LATENCY = 0.030
_MOST_RANKS = 8


class Server(NamedTuple):
    url: str
    #: The bytes sent to each rank, which names itself in the header `Rank`.
    sent: Any


async def _answer(
    folder: Path, sent: Any, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """GET and HEAD, with ranges, which is also all that an S3 client needs to read a file."""
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            method, target, _ = first.split()
            headers = dict(line.lower().split(": ", 1) for line in lines)
            await asyncio.sleep(LATENCY)
            path = folder / unquote(target[1:])
            size = path.stat().st_size
            start, _, last = headers.get("range", "bytes=0-").removeprefix("bytes=").partition("-")
            start, stop = int(start), min(int(last or size) + 1, size)
            part = f"206 Partial Content\r\nContent-Range: bytes {start}-{stop - 1}/{size}"
            status = part if "range" in headers else "200 OK"
            writer.write(f'HTTP/1.1 {status}\r\nETag: "1"\r\nContent-Length: {stop - start}\r\n\r\n'.encode())
            with path.open("rb") as file:
                file.seek(start)
                while method == "GET" and (data := file.read(min(stop - file.tell(), 1 << 18))):
                    sent[int(headers.get("rank", 0))] += len(data)
                    writer.write(data)
                    await writer.drain()
    writer.close()


def _serve(listener: socket.socket, folder: Path, sent: Any) -> None:
    async def run() -> None:
        server = await asyncio.start_server(
            lambda *ends: _answer(folder, sent, *ends), sock=listener, backlog=512
        )
        await server.serve_forever()

    asyncio.run(run())


@contextmanager
def object_store(folder: Path) -> Iterator[Server]:
    context = multiprocessing.get_context("fork")
    sent = context.RawArray("q", _MOST_RANKS)
    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        process = context.Process(target=_serve, args=(listener, folder, sent), daemon=True)
        process.start()
        try:
            yield Server(f"http://127.0.0.1:{listener.getsockname()[1]}", sent)
        finally:
            process.kill()
            process.join()
