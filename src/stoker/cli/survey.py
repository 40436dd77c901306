"""The figures of `stoker check`, as plain data."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from stoker.cli.annotations import MOST_VALUES, Annotations
from stoker.cli.examine import Damaged, examine
from stoker.cli.folders import Folder

#: The paths that have each digest.
Copies = dict[bytes, list[str]]


def survey(folder: Folder, workers: int | None) -> tuple[dict[str, Any], Copies]:
    """Every image is decoded, but all other figures are those of the sound samples alone."""
    damaged, turned, losses, size_of = [], [], [], {}
    copies: Copies = defaultdict(list)
    classes = dict.fromkeys(folder.classes, 0)
    modes, formats = Counter[str](), Counter[str]()
    sizes = Counter[tuple[int, int]]()
    histogram, stored = np.zeros((3, 256), np.int64), 0
    for file in examine([*folder.samples, *folder.strays], workers):
        if isinstance(file, Damaged):
            damaged.append(file._asdict())
            continue
        if file.path not in folder.samples:
            continue
        copies[file.digest].append(file.path)
        if (name := folder.samples[file.path]) is not None:
            classes[name] += 1
        modes[file.mode] += 1
        formats[file.format] += 1
        sizes[file.size] += 1
        histogram += file.histogram
        stored += file.file_size
        if file.turned:
            turned.append(file.path)
        if file.loss:
            losses.append({"path": file.path, "loss": file.loss})
        size_of[file.path] = file.size
    annotations = None
    if folder.annotations is not None:
        annotations, bad = _survey_annotations(folder.annotations, size_of, workers)
        damaged += [file._asdict() for file in bad]
    duplicates = [paths for paths in copies.values() if len(paths) > 1]
    return {
        "folder": folder.root,
        "files": len(folder.samples) + len(folder.strays) + (annotations["files"] if annotations else 0),
        "images": sizes.total(),
        "bytes": stored,
        "damaged": damaged,
        "duplicates": duplicates,
        "duplicates_across_classes": [
            paths for paths in duplicates if len({folder.samples[path] for path in paths}) > 1
        ],
        "classes": classes,
        "sizes": _sizes(sizes) if sizes else None,
        "modes": dict(modes.most_common()),
        "formats": dict(formats.most_common()),
        **_moments(histogram),
        "turned_by_exif": turned,
        "lost_at_8_bits": losses,
        "annotations": annotations,
        "left_out": folder.strays,
        "other_files": dict(folder.others.most_common()),
    }, copies


def _survey_annotations(
    annotations: Annotations, size_of: dict[str, tuple[int, int]], workers: int | None
) -> tuple[dict[str, Any], list[Damaged]]:
    """Those of the sound images."""
    found = annotations.examine(list(size_of), workers)
    sound = {image: file for image, file in found.items() if not isinstance(file, Damaged)}
    counts = Counter[Any]()
    for file in sound.values():
        counts.update(file.counts)
    arguments = "".join(f", {name}={value!r}" for name, value in annotations.arguments(counts).items())
    figures = {
        "kind": annotations.kind,
        "folder": annotations.folder,
        "files": len(found),
        "without_image": annotations.pairs.lone_annotations,
        "dataset": f"stoker.datasets.{annotations.dataset.__name__}({annotations.root!r}{arguments})",
    }
    if annotations.kind == "masks":
        figures["pixels"] = {str(value): count for value, count in counts.most_common(MOST_VALUES)}
        figures["of_another_size"] = [
            file.path for image, file in sound.items() if file.size != size_of[image]
        ]
    else:
        names = annotations.description.classes or list(map(str, range(max(counts, default=-1) + 1)))
        figures["objects"] = objects = dict.fromkeys(names, 0)
        for label, count in counts.items():
            objects[names[label]] += count
        figures["images_without_objects"] = (
            len(size_of) - len(found) + sum(not file.counts for file in sound.values())
        )
    return figures, [file for file in found.values() if isinstance(file, Damaged)]


def compare(train: Folder, other: Folder, train_copies: Copies, other_copies: Copies) -> dict[str, Any]:
    """Classes are compared only where both have some: a test set often has no labels."""
    ours, theirs = (train.classes, other.classes) if train.classes and other.classes else ([], [])
    labels = {name: label for label, name in enumerate(ours)}
    return {
        "classes_only_in_train": sorted(set(ours) - set(theirs)),
        "classes_only_here": sorted(set(theirs) - set(ours)),
        "labels_differ": any(labels.get(name) != label for label, name in enumerate(theirs)),
        "in_both": [
            {"train": train_copies[digest], "here": paths}
            for digest, paths in other_copies.items()
            if digest in train_copies
        ],
    }


def _sizes(sizes: Counter[tuple[int, int]]) -> dict[str, Any]:
    sides = np.repeat(list(sizes), list(sizes.values()), axis=0).T
    spread = [{"min": int(s.min()), "median": int(np.median(s)), "max": int(s.max())} for s in sides]
    commonest = [{"width": w, "height": h, "count": count} for (w, h), count in sizes.most_common(5)]
    return {"width": spread[0], "height": spread[1], "distinct": len(sizes), "commonest": commonest}


def _moments(histogram: Any) -> dict[str, Any]:
    if not histogram.any():
        return {"mean": None, "std": None}
    levels, shares = np.arange(256) / 255, histogram / histogram[0].sum()
    mean = shares @ levels
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    return {"mean": mean.tolist(), "std": std.tolist()}
