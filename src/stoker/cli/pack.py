"""`stoker pack`: a folder of images as tar shards."""

import json
import os
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from stoker.cli.annotations import Annotations
from stoker.cli.examine import Damaged, damage_listing, examine
from stoker.cli.folders import Folder, read_splits
from stoker.cli.outcome import Outcome, UsageError, listing, megabytes
from stoker.cli.staging import staged
from stoker.datasets.shards.compression import SHARD_SUFFIXES
from stoker.datasets.shards.fields import suffix_for
from stoker.datasets.shards.urls import is_local
from stoker.datasets.shards.writer import write_shards
from stoker.datasets.side_by_side import splits_in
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
    targets = [output / folder.split for folder in folders]
    earlier = _check_output(source, output, targets, options.overwrite)

    files = examine([path for folder in folders for path in folder.samples])
    damaged = [file for file in files if isinstance(file, Damaged)]
    bad = {file.path for file in damaged}
    for annotations in filter(None, (folder.annotations for folder in folders)):
        for image, file in annotations.examine(list(annotations.pairs.matched)).items():
            if isinstance(file, Damaged):
                damaged.append(file)
                bad.add(image)
    # One numbering for all the splits, which begins with the training set's.
    classes = list(dict.fromkeys(name for folder in folders for name in folder.classes))
    if folders[0].annotations:
        classes = folders[0].annotations.description.classes or []
    _check_other_splits(output, targets, classes)
    strays = [path for folder in folders for path in folder.strays]
    strays += [
        path for folder in folders if folder.annotations for path in folder.annotations.pairs.lone_annotations
    ]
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
    with staged(list(dict.fromkeys([*targets, output])), earlier) as scratch:
        splits = [
            _write(folder, scratch[target], target, labels, bad, options)
            for folder, target in zip(folders, targets, strict=True)
        ]
        content = {"version": _CLASSES_VERSION, "classes": classes}
        (scratch[output] / _CLASSES_FILE).write_text(json.dumps(content, indent=2) + "\n")
    pattern = str(targets[0] / "shard-*.tar")
    lines = [
        *(
            f"{split['output']}: {counted(split['samples'], 'sample')} in "
            f"{counted(len(split['shards']), 'shard')}, {megabytes(split['bytes'])}"
            for split in splits
        ),
        f"{output / _CLASSES_FILE}: {counted(len(classes), 'class name')}",
        *listing("Left out, as the folder's dataset would leave them:", strays),
        *damage_listing("Damaged, and left out:", damaged),
        "",
        "Read them with:",
        f"  stoker.datasets.TarShards({pattern!r}, shuffle=1000, fields={_fields(folders[0])!r})",
    ]
    return Outcome(data | {"splits": splits}, lines)


def _check_output(source: Path, output: Path, targets: list[Path], overwrite: bool) -> list[Path]:
    """The files that the new ones replace."""
    if output.resolve().is_relative_to(source.resolve()):
        raise UsageError(
            f"{output} is inside {source}, where it would be taken for a class. Write elsewhere."
        )
    if output.name.endswith(SHARD_SUFFIXES) or any(p.exists() and not p.is_dir() for p in (output, *targets)):
        raise UsageError(f"OUT must be a folder, which gets shard-000000.tar and so on, but is {output}.")
    earlier = [shard for target in targets for shard in _shards_in(target)]
    earlier += output.glob(_CLASSES_FILE)
    if earlier and not overwrite:
        raise UsageError(f"{earlier[0]} exists already. Write elsewhere, or pass --overwrite.")
    return earlier


def _shards_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("shard-*.tar") if file.stem.removeprefix("shard-").isdigit())


def _check_other_splits(output: Path, targets: list[Path], classes: list[str]) -> None:
    """Shards that stay must not be left with a list of classes that is not theirs."""
    listed = output / _CLASSES_FILE
    if not listed.is_file():
        return
    others = [
        output,
        *(output / name for name in splits_in(str(output)) if not (output / name / _CLASSES_FILE).exists()),
    ]
    if not (staying := [folder for folder in others if folder not in targets and _shards_in(folder)]):
        return
    with suppress(ValueError, LookupError, TypeError):
        earlier = json.loads(listed.read_bytes())["classes"]
        if classes[: len(earlier)] == earlier:
            return
    raise UsageError(
        f"{staying[0]} has shards of an earlier run, whose classes were numbered differently, and this run "
        "would not replace them. Remove them, or write elsewhere."
    )


def _fields(folder: Folder) -> tuple[str, ...]:
    if folder.annotations is None:
        return ("image", "cls") if folder.classes else ("image",)
    return "image", ";".join(sorted({_annotation(folder.annotations, image)[0] for image in folder.samples}))


def _annotation(annotations: Annotations, image: str) -> tuple[str, Any]:
    """The suffix and the content of its field."""
    path = annotations.pairs.matched.get(image)
    if annotations.kind == "boxes":
        return "txt", "" if path is None else Path(path)
    return f"mask.{suffix_for(Path(str(path)))}", Path(str(path))


def _sample(folder: Folder, path: str, labels: dict[str, int]) -> Any:
    image, name = Encoded(path), folder.samples[path]
    if folder.annotations is not None:
        return dict([(suffix_for(image), image), _annotation(folder.annotations, path)])
    return (image,) if name is None else (image, labels[name])


def _write(
    folder: Folder, scratch: Path, target: Path, labels: dict[str, int], bad: set[str], options: Namespace
) -> dict[str, Any]:
    samples = [_sample(folder, path, labels) for path in folder.samples if path not in bad]
    shards = write_shards(
        samples,
        scratch / "shard-%06d.tar",
        max_samples=options.max_samples,
        max_bytes=options.max_megabytes * 10**6,
        shuffle=not options.no_shuffle,
        seed=options.seed,
    )
    return {
        "folder": folder.root,
        "output": str(target),
        "samples": len(samples),
        "shards": [str(target / os.path.basename(shard)) for shard in shards],
        "bytes": sum(map(os.path.getsize, shards)),
    }
