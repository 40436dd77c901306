"""`stoker bench`: how much quicker, and with which settings?"""

import itertools
import math
import os
import statistics
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import asdict
from time import perf_counter
from typing import Any

from stoker import system
from stoker.base.cpus import usable_cpus
from stoker.base.extras import require
from stoker.base.progress import progress_bar
from stoker.cli.contestants import Setting, Work, build, decoders_for, settings
from stoker.cli.examine import choose, damage_listing
from stoker.cli.folders import Folder, read_splits
from stoker.cli.outcome import Outcome, UsageError, megabytes
from stoker.cli.pipelines import augmentation_code
from stoker.datasets.folder import IMG_EXTENSIONS
from stoker.inspection.colours import IMAGENET_MEAN, IMAGENET_STD
from stoker.inspection.text import counted
from stoker.loader import DataLoader

_MOST_WORKERS = 32
_BATCHES_A_WORKER = 4
#: A setting that costs more workers or memory has to be this much quicker.
_WORTHWHILE = 1.1


def run(options: Namespace) -> Outcome:
    folder = read_splits(options.folder)[0]
    torchvision = require("torchvision", "demo")
    cpus = usable_cpus()
    most = min(cpus, _MOST_WORKERS)
    workers = sorted(set(options.workers or (most // 2, most)))
    count = options.samples or options.batch_size * _BATCHES_A_WORKER * max(*workers, 1)
    memory = system.physical_memory()
    # Each worker has two batches of floats under way.
    if (needed := 2 * max(*workers, 1) * min(options.batch_size, count) * 12 * options.size**2) > memory / 2:
        raise UsageError(
            f"The batches would take {megabytes(needed)}: lower --batch-size, --size or --workers."
        )

    sound, damaged = choose(list(folder.samples), count, options.seed)
    data: dict[str, Any] = {"folder": folder.root, "damaged": [file._asdict() for file in damaged]}
    skipped = damage_listing("Damaged, and left out:", damaged)
    if not sound:
        return Outcome(data, [f"No image in {folder.root} can be decoded.", *skipped], 1)
    files, decoded = list(sound), 3 * sum(sound.values())
    whole = decoded * len(folder.samples) // len(sound)
    paths = list(itertools.islice(itertools.cycle(files), count))
    work = Work(paths, options.batch_size, options.augment, options.size, 2 * decoded + 2**24)

    entered = settings(workers, decoders_for(files, torchvision), cache=whole <= memory / 4)
    rates = _race(entered, work, options.rounds, torchvision)
    medians = {setting: statistics.median(values) for setting, values in rates.items()}
    best = {
        library: max(
            rate for setting, rate in medians.items() if setting.library == library and not setting.cache
        )
        for library in ("stoker", "torch")
    }
    data |= {
        "cpus": cpus,
        "files": len(files),
        "samples": count,
        **{name: getattr(options, name) for name in ("batch_size", "size", "augment", "rounds")},
        "results": [
            {**asdict(setting), "samples_per_second": medians[setting], "rounds": values}
            for setting, values in rates.items()
        ],
        "speedup": best["stoker"] / best["torch"],
        "recommended": recommend(medians, whole),
    }
    return Outcome(data, [*_report(data, folder), *skipped])


def _race(entered: list[Setting], work: Work, rounds: int, torchvision: Any) -> dict[Setting, list[float]]:
    """Samples a second. Whole passes are timed, so that no loader works ahead in another's turn."""
    rates: dict[Setting, list[float]] = {setting: [] for setting in entered}
    with ExitStack() as stack:
        bar = stack.enter_context(progress_bar("Timing", (rounds + 1) * len(entered), "passes"))
        turns = [(setting, build(setting, work, torchvision)) for setting in entered]
        for _, loader in turns:
            if isinstance(loader, DataLoader):
                stack.enter_context(loader)
        for _ in range(rounds + 1):
            for setting, loader in turns:
                start = perf_counter()
                delivered = sum(len(images) for images, _ in loader)
                rates[setting].append(delivered / (perf_counter() - start))
                bar.update()
            turns.reverse()
    # The first pass starts the workers and fills the caches.
    return {setting: values[1:] for setting, values in rates.items()}


def recommend(rates: dict[Setting, float], decoded_bytes: int) -> dict[str, dict[str, Any]]:
    """The plainest of Stoker's settings that no other clearly beats, as arguments."""
    ours = {setting: rate for setting, rate in rates.items() if setting.library == "stoker"}
    good = [setting for setting, rate in ours.items() if rate * _WORTHWHILE >= max(ours.values())]
    chosen = min(good, key=lambda setting: (setting.cache, setting.num_workers, setting.variant != "auto"))
    loader: dict[str, Any] = {"num_workers": chosen.num_workers}
    if chosen.num_workers:
        loader["persistent_workers"] = True
    if chosen.variant != "auto":
        loader["executor"] = chosen.variant
    budget = math.ceil(decoded_bytes * 1.2 / 1e6)
    cache = f"{budget}MB" if budget < 10_000 else f"{math.ceil(budget / 1e3)}GB"
    return {"loader": loader, "dataset": {"cache": cache} if chosen.cache else {}}


def _report(data: dict[str, Any], folder: Folder) -> list[str]:
    lines = [
        f"{data['folder']}: {data['samples']:,} samples a pass from {counted(data['files'], 'file')}, "
        f"{data['size']} x {data['size']}, batches of {data['batch_size']}, {counted(data['cpus'], 'CPU')}",
        "",
        f"  {'':<34}{'workers':>7}{'samples/s':>11}  range of {counted(data['rounds'], 'round')}",
    ]
    for result in data["results"]:
        name = {
            "Pillow": "torch, Pillow",
            "torchvision": "torch, decode_image and v2",
            "processes": 'Stoker, executor="processes"',
            "auto": "Stoker, cached" if result["cache"] else "Stoker",
        }[result["variant"]]
        spread = f"{min(result['rounds']):,.0f} to {max(result['rounds']):,.0f}"
        lines.append(
            f"  {name:<34}{result['num_workers']:>7}{result['samples_per_second']:>11,.0f}  {spread}"
        )
    return [
        *lines,
        "",
        f"Without a cache, Stoker's best is {data['speedup']:.1f} times as fast as torch's best.",
        "Recommended:",
        *(f"  {line}" for line in _program(data, folder)),
        "The files were in the system's cache, and no model ran. In training, ask loader.stats().",
    ]


def _program(data: dict[str, Any], folder: Folder) -> list[str]:
    """Code that makes the recommended loader."""
    loader, dataset = (
        "".join(f", {name}={value!r}" for name, value in data["recommended"][part].items())
        for part in ("loader", "dataset")
    )
    steps = [*augmentation_code(data["augment"], data["size"]), "T.ToTensor()"]
    steps.append(f"T.Normalize({IMAGENET_MEAN}, {IMAGENET_STD})")
    lines = [
        "import stoker, stoker.transforms as T",
        f"folder = {folder.annotations.images if folder.annotations else folder.root!r}",
        "transform = T.Compose([",
        *(f"    {step}," for step in steps),
        "])",
    ]
    if folder.classes and all(path.lower().endswith(IMG_EXTENSIONS) for path in folder.samples):
        empty = ", allow_empty=True" * (len(set(folder.samples.values())) < len(folder.classes))
        lines.append(f"dataset = stoker.datasets.ImageFolder(folder, transform{dataset}{empty})")
    else:
        suffixes = sorted({os.path.splitext(path)[1] for path in folder.samples})
        lines[0] = "import pathlib, stoker, stoker.transforms as T"
        lines += [
            f"paths = sorted(p for p in pathlib.Path(folder).rglob('[!.]*') if p.suffix in {suffixes})",
            "labels = None  # Or one for each path.",
            f"dataset = stoker.datasets.FileDataset(paths, labels, transform{dataset})",
        ]
    return [
        *lines,
        f"loader = stoker.DataLoader(dataset, batch_size={data['batch_size']}, shuffle=True{loader})",
    ]
