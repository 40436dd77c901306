"""Reading a table and DICOM scans, against the usual libraries, in the CPU time of all threads."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from time import process_time
from typing import Any

import numpy as np

import stoker.io
from benchmarks.job import Job, NotRun, Row
from benchmarks.turns import take_turns
from stoker import datasets


def _needed(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise NotRun(f"{error.name} is not installed") from None


def _timer(work: Callable[[], Any]) -> Callable[[], float]:
    def measure() -> float:
        started = process_time()
        work()
        return process_time() - started

    return measure


def _rows(job: Job, workload: str, ours: Callable[[], Any], **peers: Callable[[], Any]) -> Iterator[Row]:
    """The first peer is the one to match."""
    sides = {name: partial(_timer, work) for name, work in {"Stoker": ours, **peers}.items()}
    seconds = take_turns(sides, job.rounds)
    for place, peer in enumerate(peers):
        title, target = (f"{workload}, against {peer}", None) if place else (workload, 1.0)
        yield Row(title, seconds["Stoker"], seconds[peer], target, peer, "CPU s", headline=False)


def csv(job: Job) -> Iterator[Row]:
    """A CSV of 2 million rows as tensors, against the read_csv of pandas and of pyarrow alone."""
    pandas, arrow, parser = _needed("pandas"), _needed("pyarrow"), _needed("pyarrow.csv")
    rng, count, path = np.random.default_rng(0), job.size(2_000_000, 500), job.scratch / "table.csv"
    measurements = rng.normal(size=(8, count))
    tables = {
        "short decimals and counts": [*measurements[:6].round(4), *rng.integers(0, 10**5, (2, count))],
        "floats of 17 digits": measurements,
        "blanks and categories": [
            *np.where(rng.random((5, count)) < 0.1, np.nan, measurements[:5].round(2)),
            *(np.char.add("kind", rng.integers(0, kinds, count).astype(str)) for kinds in (5, 40, 1000)),
        ],
    }
    for name, features in tables.items():
        labels = rng.integers(0, 3, count)
        columns = {f"x{place}": values for place, values in enumerate(features)}
        cells = {title: arrow.array(values, from_pandas=True) for title, values in columns.items()}
        content = arrow.table(cells | {"species": np.array(["ash", "elm", "oak"])[labels]})
        parser.write_csv(content, path, parser.WriteOptions(quoting_style="none"))
        texts = [title for title, values in columns.items() if values.dtype.kind == "U"]
        ours = partial(datasets.TableDataset, path, "species", categorical=texts, missing=0)
        table = ours()
        expected = [
            np.unique(values, return_inverse=True)[1] if title in texts else np.nan_to_num(values)
            for title, values in columns.items()
        ]
        if not (np.array_equal(table.data.T, np.float32(expected)) and np.array_equal(table.targets, labels)):
            raise RuntimeError("TableDataset does not give the values that were written.")
        del table, expected
        # Told the types and kept to one thread, pyarrow needs the least CPU time.
        options = (
            parser.ReadOptions(use_threads=False),
            None,
            parser.ConvertOptions(column_types=content.schema),
        )
        yield from _rows(
            job,
            f"Reading a CSV, {name}",
            ours,
            pandas=partial(pandas.read_csv, path),
            pyarrow=partial(parser.read_csv, path, *options),
        )
    path.unlink()


def dicom(job: Job) -> Iterator[Row]:
    """CT slices in Hounsfield units, against pydicom's stored values alone."""
    pydicom = _needed("pydicom")
    rng, side = np.random.default_rng(0), job.size(512, 16)
    paths = [job.scratch / f"slice-{number}.dcm" for number in range(job.size(300, 3))]
    record = pydicom.Dataset()
    record.SOPClassUID, record.RescaleSlope, record.RescaleIntercept = pydicom.uid.CTImageStorage, 1, -1024
    for number in range(100):  # A scanner writes about as many tags, which both sides have to pass.
        record.private_block(0x0019, "scanner", create=True).add_new(number, "LO", f"setting {number}")
    for path in paths:
        record.set_pixel_data(rng.integers(0, 4096, (side, side), np.uint16), "MONOCHROME2", 12)
        record.save_as(path, enforce_file_format=True)
    if not np.array_equal(stoker.io.read(paths[-1]) + 1024, record.pixel_array):
        raise RuntimeError("stoker.io.read does not give the values that were written.")

    def each(read: Callable[[Any], Any]) -> None:
        for path in paths:
            read(path)

    ours, theirs = (
        partial(each, stoker.io.read),
        partial(each, lambda path: pydicom.dcmread(path).pixel_array),
    )
    yield from _rows(job, "Reading DICOM slices", ours, pydicom=theirs)
