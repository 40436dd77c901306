"""Feed photos through a training pipeline with Stoker and with torch, and print both speeds."""

import argparse
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

from PIL import Image

from benchmarks import data, photos
from benchmarks.epochs import Work, race
from benchmarks.job import Row
from benchmarks.turns import SideFailed

ROUNDS = 3
STEPS = 16
#: The decoding that an epoch may hold, in seconds on one core. Larger photos come in smaller batches.
DECODING_BUDGET = 6.0


def batch_size_for(found: list[Path]) -> int:
    few = found[:: max(1, len(found) // 8)]
    started = perf_counter()
    for photo in few:
        try:
            Image.open(photo).convert("RGB")
        except OSError as error:
            raise SystemExit(f"Cannot read {photo} ({error}). `stoker check` lists damaged files.") from None
    seconds_a_photo = (perf_counter() - started) / len(few)
    fitting = DECODING_BUDGET / STEPS / seconds_a_photo
    return next((size for size in (64, 32, 16, 8, 4, 2) if size <= fitting), 1)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.demo", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="your photos (default: scikit-learn's samples)")
    folder = (parser.parse_args().folder or data.shipped_photos()).expanduser()
    found = data.find_photos(folder)
    batch_size = batch_size_for(found)
    count = STEPS * batch_size
    found = found[:: max(1, len(found) // count)][:count]
    print(f"{len(found)} photos from {folder}, {count} to an epoch, in batches of {batch_size}.")
    print("RandomResizedCrop(224), RandomHorizontalFlip, ToTensor and Normalize, on two workers.\n")

    with tempfile.TemporaryDirectory(prefix="stoker-demo-") as scratch:
        root, labels = data.photo_folder(Path(scratch), found, count)
        work = Work(labels, (batch_size, 3, photos.SIDE, photos.SIDE))
        print(photos.our_loader(root, work).explain())
        print(f"\nTiming {ROUNDS} epochs of each loader, after one to warm up...\n", flush=True)
        loaders = {
            "Stoker": lambda: photos.our_loader(root, work),
            "torch": lambda: photos.torch_loader(root, work),
        }
        try:
            rates = race(loaders, work, ROUNDS)
        except SideFailed as error:
            raise SystemExit(str(error)) from None
    for name, values in rates.items():
        print(f"{name:8}{median(values):7,.0f} photos a second")
    print(f"\nStoker is {Row('demo', *rates.values()).ratio:.1f} times as fast.")


if __name__ == "__main__":
    main()
