"""Loading from storage that takes 30 ms to answer."""

import io
import itertools
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
import torch.utils.data as torch_data
import torchvision
import urllib3
from PIL import Image

import stoker
from benchmarks import data, photos
from benchmarks.epochs import Work, WrongBatches, race, shuffled
from benchmarks.job import Job, NotRun, Row
from benchmarks.remote.server import LATENCY, Server, object_store
from benchmarks.turns import take_turns
from stoker import datasets, transforms

WORKERS, CONCURRENCY, BATCH, RANKS = 2, 32, 64, 4
_LOCAL_ONLY = {
    "no_proxy": "*",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


class Slow(torch_data.Dataset):
    def __init__(self, size: int) -> None:
        self.values = torch.randn(size, 16, generator=torch.Generator().manual_seed(0))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        time.sleep(LATENCY)
        return self.values[index], index


def _first_batch(**options: Any) -> Callable[[], float]:
    def measure() -> float:
        started = perf_counter()
        with stoker.DataLoader(Slow(BATCH * 64), BATCH, shuffle=True, **options) as loader:
            batches = iter(loader)
            if len(next(batches)[1]) != BATCH:
                raise WrongBatches("The first batch is not whole.")
            return perf_counter() - started

    return measure


def concurrency(job: Job) -> Iterator[Row]:
    """A dataset that waits 30 ms for each sample: the rate of 2 workers with 32 each, and the first batch."""
    size = job.size(4096, 128)
    loader = partial(shuffled, stoker, Slow(size), BATCH, WORKERS, concurrency=CONCURRENCY)
    rates = race({"Stoker": loader}, Work(np.arange(size), (BATCH, 16)), job.rounds)["Stoker"]
    possible = [WORKERS * CONCURRENCY / LATENCY] * job.rounds
    yield Row(
        "Remote, 30 ms a read, 2 workers with 32 each",
        rates,
        possible,
        0.845,
        "the most possible",
        headline=False,
    )

    sides = {
        "Stoker": partial(_first_batch, num_workers=WORKERS, concurrency=CONCURRENCY),
        "threads": partial(_first_batch, num_workers=32, executor="threads"),
    }
    seconds = take_turns(sides, job.rounds, warm_up=False)
    target = round(BATCH * LATENCY / 0.3, 1)  # Within 0.3 s, where a thread needs a batch's reads in a row.
    yield Row("Remote, time to the first batch", *seconds.values(), target, "32 worker threads", "s", False)


class _Downloads(torch_data.Dataset):
    """For torch, with kept connections. With threads, it reads a batch's files side by side."""

    def __init__(self, urls: list[str], labels: list[int]) -> None:
        self.urls, self.labels, self.transform = urls, labels, photos.training(torchvision.transforms)
        self.connections = urllib3.PoolManager(maxsize=CONCURRENCY)

    def __len__(self) -> int:
        return len(self.urls)

    def __getitems__(self, indices: list[int]) -> list[tuple[torch.Tensor, int]]:
        with ThreadPoolExecutor(CONCURRENCY) as threads:
            files = threads.map(lambda index: self.connections.request("GET", self.urls[index]).data, indices)
            images = [self.transform(Image.open(io.BytesIO(file)).convert("RGB")) for file in files]
        return [(image, self.labels[index]) for image, index in zip(images, indices, strict=True)]


def remote_photos(job: Job) -> Iterator[Row]:
    """The training pipeline on photos behind HTTP, from the server and from the cache on disk."""
    root, work = photos.lay_out(job, 768)
    with object_store(root) as server, mock.patch.dict(os.environ, _LOCAL_ONLY):
        urls = [f"{server.url}/{Path(file).relative_to(root).as_posix()}" for file in data.photo_files(root)]
        labels = work.labels.tolist()

        def ours(**options: Any) -> Any:
            dataset = datasets.FileDataset(urls, labels, photos.training(transforms), **options)
            return shuffled(stoker, dataset, work.shape[0], WORKERS)

        loaders = {
            "from the server": ours,
            "from cache_dir": partial(ours, cache_dir=job.scratch / "photo-cache"),
            "torch": lambda: shuffled(torch_data, _Downloads(urls, labels), work.shape[0], WORKERS),
        }
        rates = race(loaders, work, job.rounds)
    theirs = rates.pop("torch")
    for name, ours_rates in rates.items():
        yield Row(
            f"Remote, photos {name}", ours_rates, theirs, peer="torch, 32 threads a worker", headline=False
        )


def _load_as_rank(rank: int, url: str, folder: Path, index_dir: Path | None) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=RANKS)
    dataset = datasets.RecordDataset(
        url,
        storage_options={"headers": {"Rank": str(rank)}},
        cache_dir=folder / f"cache-{rank}",
        index_dir=index_dir or folder / f"index-{rank}",
    )
    loader = stoker.DataLoader(dataset, 16, shuffle=True, seed=0, distributed=True, num_workers=WORKERS)
    np.save(folder / f"{rank}.npy", torch.cat([batch["id"] for batch in loader]))
    dist.barrier()


def _most_fetched(server: Server, url: str, rows: int, scratch: Path, index_dir: Path | None) -> float:
    """Megabytes, by the rank that fetches most in one epoch from empty caches."""
    folder, server.sent[:] = Path(tempfile.mkdtemp(dir=scratch)), [0] * len(server.sent)
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=_load_as_rank, args=(n, url, folder, index_dir)) for n in range(RANKS)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    seen = np.concatenate([np.load(folder / f"{rank}.npy") for rank in range(RANKS)])
    if not np.array_equal(np.sort(seen), np.arange(rows)):
        raise WrongBatches("The ranks together did not load each row once.")
    return max(server.sent) / 1e6


def share(job: Job) -> Iterator[Row]:
    """What each of four ranks with caches of their own fetches of a RecordDataset, against its share."""
    if not find_spec("pyarrow"):
        raise NotRun("pyarrow is not installed")
    import pyarrow as pa
    import pyarrow.parquet as pq

    (root := job.scratch / "records").mkdir()
    files, rows, rng = 8, job.size(2048, 128), np.random.default_rng(0)
    for part in range(files):
        records = [{"id": part * rows + n, "text": rng.bytes(1000).hex()} for n in range(rows)]
        pq.write_table(table := pa.Table.from_pylist(records), root / f"{part}.parquet", rows // 16)
        with pa.ipc.new_stream(root / f"{part}.arrow", table.schema) as writer:
            writer.write_table(table, rows // 16)
        (root / f"{part}.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    with object_store(root) as server, mock.patch.dict(os.environ, _LOCAL_ONLY):
        for name, suffix, index_dir in (
            ("Parquet", "parquet", None),
            ("Arrow", "arrow", None),
            ("JSON Lines, with the scan", "jsonl", None),
            ("JSON Lines, once indexed", "jsonl", job.scratch / "records-index"),
        ):
            url = f"{server.url}/{{0..{files - 1}}}.{suffix}"
            if index_dir:
                datasets.RecordDataset(url, index_dir=index_dir)
            fetched = _most_fetched(server, url, files * rows, job.scratch, index_dir)
            due = sum(file.stat().st_size for file in root.glob(f"*.{suffix}")) / RANKS / 1e6
            yield Row(
                f"Remote, fetched by one of 4 ranks: {name}", [fetched], [due], 0.67, "its share", "MB", False
            )


def s3_resume(job: Job) -> Iterator[Row]:
    """Time to the first sample of TarShards(shuffle=500) on S3: from a checkpoint, and from the start."""
    if not find_spec("s3fs"):
        raise NotRun("s3fs is not installed")
    count, buffer = job.size(3072, 96), job.size(500, 20)
    root, labels = data.photo_folder(job.scratch, job.photos, count)
    names = [Path(shard).name for shard in data.photo_shards(root, labels, 4)]
    with object_store(job.scratch.parent) as server, mock.patch.dict(os.environ, _LOCAL_ONLY):
        options = {"key": "dummy", "secret": "dummy", "endpoint_url": server.url}
        options["client_kwargs"] = {"region_name": "eu-west-1"}
        urls = [f"s3://{job.scratch.name}/{name}" for name in names]

        def side(skipped: int) -> Callable[[], float]:
            shards = datasets.TarShards(urls, shuffle=buffer, fields=["jpg"], storage_options=options)
            stream = iter(shards)
            for _ in itertools.islice(stream, skipped):
                pass
            state, expected = stream.state_dict(), next(stream)[0].tobytes()

            def measure() -> float:
                started = perf_counter()
                shards.load_state_dict(state)
                (image,) = next(iter(shards))
                seconds = perf_counter() - started
                if image.tobytes() != expected:
                    raise WrongBatches("The stream went on with another sample.")
                return seconds

            return measure

        seconds = take_turns(
            {"resumed": partial(side, count * 2 // 3), "fresh": partial(side, 0)}, job.rounds
        )
    yield Row(
        "Remote, resuming shuffled shards from S3", *seconds.values(), 0.33, "a fresh start", "s", False
    )
