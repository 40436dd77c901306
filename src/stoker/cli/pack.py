"""`stoker pack`: a folder of images as tar shards."""

import json
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from stoker.cli.examine import Damaged, damage_listing, examine
from stoker.cli.folders import Folder, read_splits
from stoker.cli.outcome import Outcome, UsageError, listing, megabytes
from stoker.datasets.shards.compression import SHARD_SUFFIXES
from stoker.datasets.shards.urls import is_local
from stoker.datasets.shards.writer import write_shards
from stoker.inspection.text import counted
from stoker.io.images import Encoded

_CLASSES_FILE = "classes.json"
_CLASSES_VERSION = 1


def run(options: Namespace) -> Outcome:
    folders = [folder for folder in read_splits(options.folder) if folder.samples]
    if not is_local(options.output):
        raise UsageError(
            f"Shards are written to a local folder, not to {options.output}. Upload them afterwards."
        )
    source, output = Path(options.folder).expanduser(), Path(options.output).expanduser()
    targets = [output / Path(folder.root).relative_to(source) for folder in folders]
    _check_output(source, output, targets, options.overwrite)

    files = examine([path for folder in folders for path in folder.samples])
    damaged = [file for file in files if isinstance(file, Damaged)]
    bad = {file.path for file in damaged}
    # One numbering for all the splits, which begins with the training set's.
    classes = list(dict.fromkeys(name for folder in folders for name in folder.classes))
    strays = [path for folder in folders for path in folder.strays]
    data = {
        "classes": classes,
        "splits": [],
        "damaged": [file._asdict() for file in damaged],
        "left_out": strays,
    }
    if any(bad.issuperset(folder.samples) for folder in folders):
        return Outcome(
            data,
            ["Nothing was written: a folder has no sound image.", *damage_listing("Damaged:", damaged)],
            1,
        )
    if damaged and not options.skip_damaged:
        advice = "Nothing was written. Mend the damaged files, or pass --skip-damaged."
        return Outcome(data, [advice, *damage_listing("Damaged:", damaged)], 1)

    labels = {name: label for label, name in enumerate(classes)}
    splits = [
        _write(folder, target, labels, bad, options) for folder, target in zip(folders, targets, strict=True)
    ]
    content = {"version": _CLASSES_VERSION, "classes": classes}
    (output / _CLASSES_FILE).write_text(json.dumps(content, indent=2) + "\n")
    pattern = str(targets[0] / "shard-*.tar")
    fields = ("image", "cls") if folders[0].classes else ("image",)
    lines = [
        *(
            f"{split['output']}: {counted(split['samples'], 'sample')} in "
            f"{counted(len(split['shards']), 'shard')}, {megabytes(split['bytes'])}"
            for split in splits
        ),
        f"{output / _CLASSES_FILE}: {counted(len(classes), 'class name')}",
        *listing("Left out, as ImageFolder would for their suffix or place:", strays),
        *damage_listing("Damaged, and left out:", damaged),
        "",
        "Read them with:",
        f"  stoker.datasets.TarShards({pattern!r}, shuffle=1000, fields={fields!r}, transform=...)",
    ]
    return Outcome(data | {"splits": splits}, lines)


def _check_output(source: Path, output: Path, targets: list[Path], overwrite: bool) -> None:
    if output.resolve().is_relative_to(source.resolve()):
        raise UsageError(
            f"{output} is inside {source}, where it would be taken for a class. Write elsewhere."
        )
    if output.name.endswith(SHARD_SUFFIXES) or any(p.exists() and not p.is_dir() for p in (output, *targets)):
        raise UsageError(f"OUT must be a folder, which gets shard-000000.tar and so on, but is {output}.")
    earlier = [shard for target in targets for shard in sorted(target.glob("shard-*.tar"))]
    earlier += output.glob(_CLASSES_FILE)
    if earlier and not overwrite:
        raise UsageError(f"{earlier[0]} exists already. Write elsewhere, or pass --overwrite.")


def _write(
    folder: Folder, target: Path, labels: dict[str, int], bad: set[str], options: Namespace
) -> dict[str, Any]:
    samples = [
        (Encoded(path),) if name is None else (Encoded(path), labels[name])
        for path, name in folder.samples.items()
        if path not in bad
    ]
    shards = write_shards(
        samples,
        target / "shard-%06d.tar",
        max_samples=options.max_samples,
        max_bytes=options.max_megabytes * 10**6,
        shuffle=not options.no_shuffle,
        seed=options.seed,
        overwrite=options.overwrite,
    )
    size = sum(map(os.path.getsize, shards))
    return {
        "folder": folder.root,
        "output": str(target),
        "samples": len(samples),
        "shards": shards,
        "bytes": size,
    }
