"""`stoker check`: is the data sound?"""

import math
from argparse import Namespace
from typing import Any

from stoker.cli.examine import Damaged, damage_listing
from stoker.cli.folders import read_folder, read_splits
from stoker.cli.outcome import Outcome, listing, megabytes, some
from stoker.cli.survey import compare, survey
from stoker.inspection.text import counted, shortened

_MOST_CLASSES = 20
_BAR_WIDTH = 30


def run(options: Namespace) -> Outcome:
    if options.validation is None:
        train, *others = read_splits(options.folder)
    else:
        train, others = read_folder(options.folder), [read_folder(options.validation)]
    found, train_copies = survey(train, options.workers)
    lines, held_out = _report(found, is_training=True), []
    for folder in others:
        figures, copies = survey(folder, options.workers)
        held_out.append(figures | compare(train, folder, train_copies, copies))
        lines += ["", *_report(figures, is_training=False), *_comparison(held_out[-1], train.root)]

    damaged = sum(len(figures["damaged"]) for figures in (found, *held_out))
    files = counted(sum(figures["files"] for figures in (found, *held_out)), "file")
    lines += ["", f"Damaged: {damaged:,} of {files}." if damaged else f"No damage in {files}."]
    return Outcome({"ok": not damaged, **found, "validation": held_out}, lines, int(damaged > 0))


def _report(found: dict[str, Any], is_training: bool) -> list[str]:
    classes = f" in {counted(len(found['classes']), 'class', 'classes')}" if found["classes"] else ""
    lines = [
        f"{found['folder']}: {counted(found['images'], 'sound image')}{classes}, {megabytes(found['bytes'])}"
    ]
    rows = {"Formats": _tally(found["formats"]), "Colour modes": _tally(found["modes"])}
    if found["images"]:
        rows |= _sizes(found["sizes"])
    if found["images"] and is_training:
        rows["Normalize"] = _normalize(found["mean"], found["std"])
    annotations = found["annotations"]
    # YoloDetection turns photos by itself.
    if (turned := found["turned_by_exif"]) and not (annotations and annotations["kind"] == "boxes"):
        rows["Not upright"] = f"{counted(len(turned), 'image')}, such as {turned[0]}: pass exif=True"
    rows["Not images"] = _tally(found["other_files"])
    lines += [f"  {name:<14}{text}" for name, text in rows.items() if text]

    across = {paths[0] for paths in found["duplicates_across_classes"]}
    duplicates = sorted(found["duplicates"], key=lambda paths: paths[0] not in across)
    return [
        *lines,
        *_balance(found["classes"]),
        *(_annotations(annotations) if annotations else ()),
        *listing(
            "Images that are left out, for their place or for lack of a mask:"
            if annotations
            else "Images that ImageFolder leaves out, for their suffix or place:",
            found["left_out"],
        ),
        *listing(
            "Images that lose values as 8-bit RGB, which stoker.io.read would keep:",
            ["{path} {loss}".format(**file) for file in found["lost_at_8_bits"]],
        ),
        *listing(
            f"Duplicates, {counted(len(duplicates), 'group')} with the same pixels:",
            [some(paths) + " (in different classes)" * (paths[0] in across) for paths in duplicates],
        ),
        *damage_listing("Damaged:", (Damaged(**file) for file in found["damaged"])),
    ]


def _annotations(found: dict[str, Any]) -> list[str]:
    is_masks = found["kind"] == "masks"
    lines = ["", f"{found['folder']}: {counted(found['files'], 'mask' if is_masks else 'label file')}"]
    if is_masks:
        total = sum(found["pixels"].values())
        shares = (f"{value} ({count / total:.1%})" for value, count in found["pixels"].items())
        lines.append(f"  {'Values':<14}{some(shares, most=_MOST_CLASSES)}")
    else:
        lines.append(f"  {'Objects':<14}{sum(found['objects'].values()):,}")
        lines.append(f"  {'Without any':<14}{counted(found['images_without_objects'], 'image')}")
        lines += _bars(found["objects"]) if any(found["objects"].values()) else []
    return [
        *lines,
        *listing("Masks of another size than their image:", found.get("of_another_size", ())),
        *listing("Left out, as no image has their name:", found["without_image"]),
        "",
        "Read them with:",
        f"  {found['dataset']}",
    ]


def _tally(counts: dict[str, int]) -> str:
    return some((f"{count:,} {name}" for name, count in counts.items()), most=8)


def _sizes(sizes: dict[str, Any]) -> dict[str, str]:
    commonest = [f"{size['width']} x {size['height']} ({size['count']:,})" for size in sizes["commonest"]]
    if sizes["distinct"] == 1:
        return {"Size": commonest[0]}
    rows = {
        side.title(): "{min} to {max}, median {median}".format(**sizes[side]) for side in ("width", "height")
    }
    return rows | {"Commonest": ", ".join(commonest[:3])}


def _normalize(mean: list[float], std: list[float]) -> str:
    mean_text, std_text = (", ".join(f"{number:.4f}" for number in numbers) for numbers in (mean, std))
    warning = " (a channel never varies: use 1 for its std)" if min(std) < 5e-5 else ""
    return f"mean=({mean_text}), std=({std_text}){warning}"


def _balance(classes: dict[str, int]) -> list[str]:
    if not any(classes.values()):
        return []
    ranked = sorted(classes.items(), key=lambda pair: -pair[1])
    most, fewest = ranked[0][1], ranked[-1][1]
    if len(ranked) == 1:
        return ["", f"The only class is {ranked[0][0]}. If the classes lie inside it, check that folder."]
    if most == fewest:
        return ["", f"Each class has {counted(most, 'image')}: {some(classes, most=10)}"]
    lines = _bars(classes)
    if empty := [name for name, count in ranked if not count]:
        lines.append(f"  Without a sound image, which ImageFolder may refuse: {some(empty)}")
    return ["", f"Classes have {fewest:,} to {counted(most, 'image')}:", *lines]


def _bars(counts: dict[str, int]) -> list[str]:
    ranked = sorted(counts.items(), key=lambda pair: -pair[1])
    half, most = _MOST_CLASSES // 2, ranked[0][1]
    shown = ranked if len(ranked) <= _MOST_CLASSES else ranked[:half] + ranked[-half:]
    width = max(len(shortened(name, 40)) for name, _ in shown)
    lines, digits = [], len(f"{most:,}")
    for name, count in shown:
        bar = "#" * math.ceil(count * _BAR_WIDTH / most)
        lines.append(f"  {shortened(name, 40):<{width}}  {count:>{digits},}  {bar}".rstrip())
    if len(shown) < len(ranked):
        lines.insert(half, f"  ... and {len(ranked) - len(shown):,} between")
    return lines


def _comparison(found: dict[str, Any], train: str) -> list[str]:
    lines = []
    for key, where in (("classes_only_in_train", train), ("classes_only_here", found["folder"])):
        if found[key]:
            lines.append(f"Classes only in {where}: {some(found[key], most=10)}")
    if found["labels_differ"]:
        lines.append("The two would number their classes differently: give both datasets the same classes=.")
    both = [f"{some(pair['train'])} = {some(pair['here'])}" for pair in found["in_both"]]
    overlap = listing(f"{counted(len(both), 'image')} in both {train} and {found['folder']}:", both)
    return [*([""] if lines else []), *lines, *(overlap or ["", f"No image is also in {train}."])]
