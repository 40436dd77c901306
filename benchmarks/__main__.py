"""Run the benchmarks, print their table, and update results.json and docs/benchmarks.md with its chart."""

import argparse
import sys
import tempfile
import traceback
from pathlib import Path
from time import perf_counter

from benchmarks import (
    arrays,
    bookkeeping,
    data,
    formats,
    gpu,
    importing,
    overhead,
    photos,
    readers,
    report,
    scale,
)
from benchmarks.job import Benchmark, Job, NotRun, Row
from benchmarks.peers import PEERS
from benchmarks.remote import actors, storage
from benchmarks.text import TEXT
from benchmarks.user_code.timing import USER_CODE


def _by_name(*benchmarks: Benchmark) -> dict[str, Benchmark]:
    return {benchmark.__name__: benchmark for benchmark in benchmarks}


#: Each has a section in docs/benchmarks.md.
GROUPS = {
    "photos": _by_name(
        *(photos.train, photos.evaluate, photos.objects_v2, photos.jitter, photos.trivial, photos.shards),
        *(formats.phone, formats.png, formats.progressive, formats.webp, gpu.resnet),
    ),
    "peers": PEERS,
    "user_code": USER_CODE,
    "arrays": _by_name(arrays.tensors, arrays.rows, arrays.mnist, arrays.cifar, arrays.large, arrays.small),
    "text": TEXT,
    "readers": _by_name(readers.csv, readers.dicom),
    "remote": _by_name(
        *(storage.concurrency, storage.remote_photos, storage.share, storage.s3_resume),
        *(actors.ray_data, actors.ray_cost),
    ),
    "loader": _by_name(
        *(scale.memory, scale.threads, scale.files, scale.resume, bookkeeping.stats, importing.imports),
        *(overhead.single, overhead.stacked, overhead.packer, overhead.growth),
    ),
}
BENCHMARKS = {name: benchmark for group in GROUPS.values() for name, benchmark in group.items()}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:20}{benchmark.__doc__}" for name, benchmark in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "names", nargs="*", help=f"benchmarks from the list below, or {', '.join(GROUPS)} (default: all)"
    )
    parser.add_argument(
        "--quick", action="store_true", help="tiny sizes, to see that it works; saves nothing"
    )
    parser.add_argument("--rounds", type=int, metavar="N", help="timed turns for each side (default: 5)")
    parser.add_argument("--data", type=Path, metavar="DIR", help="a folder of photos to use")
    arguments = parser.parse_args()
    arguments.names = [name for word in arguments.names or GROUPS for name in GROUPS.get(word, [word])]
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(
            f"no benchmark is called {unknown[0]!r}. Choose from {', '.join([*GROUPS, *BENCHMARKS])}."
        )
    if arguments.rounds is None:
        arguments.rounds = 1 if arguments.quick else 5
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1.")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    default = data.SHARED / "photos"
    found = data.find_photos(arguments.data or (default if default.is_dir() else data.shipped_photos()))
    measured: dict[str, list[Row]] = {}
    failed = False
    with tempfile.TemporaryDirectory(prefix="stoker-benchmarks-") as scratch:
        job = Job(found, Path(scratch), arguments.rounds, arguments.quick)
        for name in dict.fromkeys(arguments.names):
            started = perf_counter()
            try:
                measured[name] = list(BENCHMARKS[name](job))
                ratios = ", ".join(f"{row.ratio:.2f}x" for row in measured[name])
                print(f"{name}: {ratios} ({perf_counter() - started:.0f} s)", flush=True)
            except NotRun as reason:
                print(f"{name}: not run, {reason}", flush=True)
            except Exception:
                print(f"{name}: FAILED\n{traceback.format_exc()}", flush=True)
                failed = True
    if measured:
        print(f"\n{report.table([row for rows in measured.values() for row in rows])}")
    if arguments.quick:
        print("A quick run: its figures mean nothing, and were not saved.")
    elif measured:
        kilobytes = sum(photo.stat().st_size for photo in found) / len(found) / 1000
        report.publish(measured, f"{len(found)} photos of {kilobytes:.0f} KB on average", GROUPS)
    return failed


if __name__ == "__main__":
    sys.exit(main())
