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


def _row(job: Job, workload: str, ours: Callable[[], Any], theirs: Callable[[], Any], peer: str) -> Row:
    seconds = take_turns({"Stoker": partial(_timer, ours), peer: partial(_timer, theirs)}, job.rounds)
    return Row(workload, *seconds.values(), 1.0, peer, "CPU s", headline=False)


def csv(job: Job) -> Iterator[Row]:
    """A CSV of 2 million rows as tensors, against pandas.read_csv alone."""
    pandas, arrow, writer = _needed("pandas"), _needed("pyarrow"), _needed("pyarrow.csv")
    rng, count, path = np.random.default_rng(0), job.size(2_000_000, 500), job.scratch / "table.csv"
    measurements = rng.normal(size=(8, count))
    tables = {
        "short decimals and counts": [*measurements[:6].round(4), *rng.integers(0, 10**5, (2, count))],
        "floats of 17 digits": measurements,
    }
    for name, features in tables.items():
        labels = rng.integers(0, 3, count)
        columns = {f"x{place}": values for place, values in enumerate(features)}
        content = arrow.table(columns | {"species": np.array(["ash", "elm", "oak"])[labels]})
        writer.write_csv(content, path, writer.WriteOptions(quoting_style="none"))
        ours = partial(datasets.TableDataset, path, "species")
        table = ours()
        if not np.array_equal(table.data.T, np.float32(features)) or not np.array_equal(
            table.targets, labels
        ):
            raise RuntimeError("TableDataset does not give the values that were written.")
        del table
        yield _row(job, f"Reading a CSV, {name}", ours, partial(pandas.read_csv, path), "pandas")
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
    yield _row(job, "Reading DICOM slices", ours, theirs, "pydicom")
