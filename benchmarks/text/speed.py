"""Text through two workers, against what people use today."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from time import perf_counter
from typing import Any

import numpy as np
import torch
import torch.utils.data as torch_data

import stoker
from benchmarks.epochs import SHORTEST_TURN, WrongBatches, shuffled
from benchmarks.job import Job, NotRun, Row, fastest
from benchmarks.turns import take_turns
from stoker import collate
from stoker.datasets import MixedDataset, PackedDataset, RecordDataset, TokenDataset

WORKERS = 2
#: Far less than the data, so that every epoch decodes all of it again, as with data larger than memory.
BUFFER = "64MiB"


def needs(*modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise NotRun(f"{' and '.join(missing)} must be installed")


def race(
    loaders: Mapping[str, Callable[[], Any]], mark: Callable[[Any], Any], expected: Any, rounds: int
) -> dict[str, list[float]]:
    """Samples a second. `mark` gives a batch's samples as numbers, and an epoch must shuffle `expected`."""

    def side(build: Callable[[], Any]) -> Callable[[], float]:
        loader = build()

        def measure() -> float:
            samples, seconds = 0, 0.0
            while seconds < SHORTEST_TURN:
                started = perf_counter()
                marks = [np.array(mark(batch)) for batch in loader]
                seconds += perf_counter() - started
                seen = np.concatenate(marks)
                if not np.array_equal(np.sort(seen), np.sort(expected)) or np.array_equal(seen, expected):
                    raise WrongBatches("The epoch has lost or repeated samples, or is not shuffled.")
                samples += len(seen)
            return samples / seconds

        return measure

    return take_turns({name: partial(side, build) for name, build in loaders.items()}, rounds)


def padded(job: Job) -> Iterator[Row]:
    """A tokenised Hugging Face dataset of short texts, batch 32: Pad against DataCollatorWithPadding."""
    needs("datasets", "transformers")
    import datasets
    import pyarrow as pa
    import tokenizers
    import transformers

    from benchmarks.text import corpus

    texts = corpus.documents(count := job.size(20_480, 128), 64, seed=0, longest=512)
    mask = texts._replace(tokens=np.ones(len(texts.tokens), np.int8))
    columns = {"input_ids": texts.as_arrow(), "attention_mask": mask.as_arrow(), "labels": np.arange(count)}
    datasets.disable_progress_bars()
    datasets.Dataset(pa.table(columns)).save_to_disk(str(job.scratch / "tokenised"))
    dataset = datasets.load_from_disk(str(job.scratch / "tokenised"))
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0}, "<pad>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    usual = transformers.DataCollatorWithPadding(tokenizer)
    loaders = {
        "Stoker": partial(shuffled, stoker, dataset, 32, WORKERS, collate_fn=collate.Pad()),
        "torch": partial(shuffled, torch_data, dataset, 32, WORKERS, collate_fn=usual),
    }
    rates = race(loaders, lambda batch: batch["labels"].numpy(), np.arange(count), job.rounds)
    yield Row("Text, Hugging Face dataset with Pad", *rates.values(), 6, "torch, DataCollatorWithPadding")


class Windows(torch_data.Dataset):
    """The usual Dataset over a file of tokens."""

    def __init__(self, path: Any, length: int) -> None:
        self.tokens, self.length = np.memmap(path, np.uint16, "r"), length

    def __len__(self) -> int:
        return (len(self.tokens) - 1) // self.length

    def __getitem__(self, index: int) -> torch.Tensor:
        start = index * self.length
        return torch.from_numpy(self.tokens[start : start + self.length + 1].astype(np.int64))


def tokens(job: Job) -> Iterator[Row]:
    """Windows of 1,024 tokens and their targets from a uint16 file, batch 32."""
    path, count = job.scratch / "tokens.bin", job.size(49_152, 128)
    (array := np.random.default_rng(0).integers(0, 50_257, count * 1024 + 1, np.uint16)).tofile(path)
    loaders = {
        "Stoker": partial(shuffled, stoker, TokenDataset(path, 1025, "uint16", overlap=1), 32, WORKERS),
        "torch": partial(shuffled, torch_data, Windows(path, 1024), 32, WORKERS),
    }
    rates = race(loaders, lambda batch: batch.numpy()[:, 1024], array[1024::1024], job.rounds)
    yield Row("Text, TokenDataset", *rates.values(), 15, "torch, memory-mapped Dataset")


def parquet(job: Job) -> Iterator[Row]:
    """Shuffled Parquet files of 1 KB texts, batch 64, against streaming `datasets`."""
    needs("datasets")
    import datasets
    import pyarrow as pa

    from benchmarks.text import corpus

    count = job.size(160_000, 1024)
    table = pa.table({"id": np.arange(count), "text": corpus.texts(count, seed=0)})
    folder = corpus.write_parquet(job.scratch / "texts", table, files=8)
    del table

    def ours() -> Any:
        return shuffled(stoker, RecordDataset(folder, buffer_size=BUFFER, index_dir=job.scratch), 64, WORKERS)

    def theirs(shards: int) -> Any:
        datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0  # It would sleep for five seconds in each epoch.
        files = sorted(map(str, folder.iterdir()))
        stream = datasets.load_dataset(
            "parquet", data_files=files, split="train", streaming=True, cache_dir=str(job.scratch)
        )
        return torch_data.DataLoader(
            stream.shuffle(seed=0, max_buffer_input_shards=shards),
            64,
            num_workers=WORKERS,
            persistent_workers=True,
        )

    # With its default of mixing ten files, all eight would go to one worker.
    peers = {f"streaming datasets, {shards} files at a time": partial(theirs, shards) for shards in (1, 4)}
    rates = race({"Stoker": ours, **peers}, lambda batch: batch["id"].numpy(), np.arange(count), job.rounds)
    best = fastest({name: rates[name] for name in peers})
    yield Row("Text, shuffled Parquet", rates["Stoker"], rates[best], 5, "torch, streaming datasets")


def _full_rows(build: Callable[[], Any], steps: int, shape: tuple[int, int]) -> Callable[[], float]:
    """Rows a second in full flow. Padding does not count."""
    loader = build()
    batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def measure() -> float:
        for _ in range(16):  # These were made before the clock started.
            next(batches)
        started = perf_counter()
        for step, batch in enumerate(itertools.islice(batches, steps)):
            if step == 0:
                fill = int(np.count_nonzero(batch["input_ids"])) / batch["input_ids"].shape[0] / shape[1]
                positions, labels = np.asarray(batch["position_ids"]), np.asarray(batch["labels"])
                if (
                    labels.shape[1] != shape[1]
                    or (labels[positions == 0] != -100).any()
                    or not positions.any()
                ):
                    raise WrongBatches("The rows are not packed documents with their positions and labels.")
        return steps * shape[0] * fill / (perf_counter() - started)

    return measure


def packed(job: Job) -> Iterator[Row]:
    """Two sources of tokenised documents, shuffled, packed into rows of 1,024 and mixed, batch 32."""
    needs("pyarrow")
    import pyarrow as pa

    from benchmarks.text import corpus, peers

    installed = {name: peer for name, (module, peer) in peers.PEERS.items() if find_spec(module)}
    if not installed:
        raise NotRun("grain, litdata or mosaicml-streaming must be installed")
    sources = [
        corpus.documents(job.size(count, 2000), 270, seed) for seed, count in enumerate((112_000, 48_000))
    ]
    folders = [
        corpus.write_parquet(job.scratch / f"source{number}", pa.table({"input_ids": source.as_arrow()}), 4)
        for number, source in enumerate(sources)
    ]

    def ours() -> Any:
        records = [RecordDataset(folder, buffer_size=BUFFER, index_dir=job.scratch) for folder in folders]
        rows = [PackedDataset(source, peers.LENGTH, index_dir=job.scratch) for source in records]
        return shuffled(stoker, MixedDataset(rows, peers.WEIGHTS), peers.BATCH, WORKERS, seed=0)

    for folder, source in zip(folders, sources, strict=True):
        source.tokens.astype(np.uint16).tofile(folder.with_suffix(".bin"))

    def ours_cut() -> Any:
        """The work that LitData and Mosaic Streaming do: rows that are cut from the joined documents."""
        files = [folder.with_suffix(".bin") for folder in folders]
        rows = [TokenDataset(file, peers.LENGTH, "uint16", eos_token_id=corpus.END) for file in files]
        return shuffled(stoker, MixedDataset(rows, peers.WEIGHTS), peers.BATCH, WORKERS, seed=0)

    loaders = {"Stoker": ours, "Stoker, cut rows": ours_cut}
    for name, peer in installed.items():
        (job.scratch / name).mkdir()
        loaders[name] = peer(job.scratch / name, sources)
    # About an epoch, over which the decoding of blocks averages out.
    steps = sum(len(source.tokens) for source in sources) // (peers.BATCH * peers.LENGTH)
    del sources
    sides = {
        name: partial(
            _full_rows, build, steps // 3 if name in installed else steps, (peers.BATCH, peers.LENGTH)
        )
        for name, build in loaders.items()
    }
    before = set(peers.mosaic_memory())
    try:
        rates = take_turns(sides, job.rounds)
    finally:
        for name in set(peers.mosaic_memory()) - before:
            os.remove(name)
    best = fastest({name: rates[name] for name in installed})
    for name in installed:
        target = 2 if name == best else None
        yield Row(
            "Text, shuffled, packed and mixed",
            rates["Stoker"],
            rates[name],
            target,
            name,
            headline=name == best,
        )
    if cutting := {name: rates[name] for name in installed if name != "Grain"}:
        best = fastest(cutting)
        yield Row(
            "Text, mixed token files", rates["Stoker, cut rows"], rates[best], None, best, headline=False
        )
