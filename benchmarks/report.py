"""Results as a table, a file that runs add to, a section of the manual and a chart."""

import json
import os
import platform
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.job import Row

ROOT = Path(__file__).resolve().parents[1]
FORMAT_VERSION = 1
FIGURES = re.compile(r"(<!-- figures: (\w+) -->\n).*?(?=<!-- end of figures -->)", re.DOTALL)
PACKAGES = (
    "torch torchvision pillow numpy webdataset timm datasets transformers albumentations "
    "nvidia-dali-cuda130 grain opencv-python-headless mlx-data spdl ffcv pyarrow litdata mosaicml-streaming "
    "pandas pydicom ray s3fs"
)


def hardware() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gpus = [
        re.search(r"Model:\s*(.*)", card.read_text())[1]
        for card in Path("/proc/driver/nvidia/gpus").glob("*/information")
    ]
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return ", ".join(
        [cpu[1] if cpu else platform.machine(), f"{cores} cores", f"{memory:.0f} GiB", *gpus[:1]]
    )


def versions() -> dict[str, str]:
    installed = {
        name: found.version for name in PACKAGES.split() for found in metadata.distributions(name=name)
    }
    return {"Python": platform.python_version(), **installed}


def _figure(values: list[float], unit: str) -> str:
    value = median(values)
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 1}f}x"


def table(rows: list[Row]) -> str:
    """Markdown, with its columns lined up for a terminal."""
    lines = [["Workload", "Stoker", "Peer", "Peer's figure", "Ratio", "Target"]]
    for row in rows:
        target = "" if row.target is None else f"{row.target:g}x{', missed' * (row.ratio < row.target)}"
        ours, theirs = _figure(row.ours, row.unit), _figure(row.theirs, row.unit)
        lines.append([row.workload, ours, row.peer, theirs, _times(row.ratio), target])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def publish(
    measured: dict[str, list[Row]], photos: str, groups: Mapping[str, Collection[str]], root: Path = ROOT
) -> None:
    """Merge a run into the results, and rebuild the manual's figures and chart from all of them."""
    file, page = root / "benchmarks" / "results.json", root / "docs" / "benchmarks.md"
    results = json.loads(file.read_text())["benchmarks"] if file.exists() else {}
    setting = {"hardware": hardware(), "versions": versions(), "photos": photos}
    results |= {name: {**setting, "rows": [asdict(row) for row in rows]} for name, rows in measured.items()}
    names = [name for group in groups.values() for name in group]
    results = {name: results[name] for name in names if name in results}
    file.write_text(json.dumps({"version": FORMAT_VERSION, "benchmarks": results}, indent=1) + "\n")

    def rows_of(names: Collection[str]) -> list[Row]:
        return [Row(**row) for name in names if name in results for row in results[name]["rows"]]

    draw_chart(rows_of(names), setting["hardware"], root / "docs" / "speed.svg")
    sections = {group: table(rows_of(names)) for group, names in groups.items()}
    sections["machine"] = _settings(results, names)
    page.write_text(FIGURES.sub(lambda found: f"{found[1]}\n{sections[found[2]]}\n", page.read_text()))


def _settings(results: dict[str, Any], names: list[str]) -> str:
    groups: dict[str, list[str]] = {}
    for name, result in results.items():
        software = ", ".join(map(" ".join, result["versions"].items()))
        groups.setdefault(f"{result['hardware']}; {result['photos']}; {software}", []).append(name)
    labels = {setting: f"`{'`, `'.join(group)}`" for setting, group in groups.items()}
    labels[max(groups, key=lambda setting: len(groups[setting]))] = "Unless listed below"
    if missing := [name for name in names if name not in results]:
        labels["not run"] = f"`{'`, `'.join(missing)}`"
    lines = [f"- {label}: {setting}.\n" for setting, label in labels.items()]
    return "".join(sorted(lines))


def draw_chart(rows: list[Row], machine: str, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    photos = [row for row in rows if row.headline and row.workload.startswith(("Photos", "ResNet"))]
    user_code = [row for row in rows if row.headline and row.workload.startswith("User code")]
    text = [row for row in rows if row.headline and row.workload.startswith("Text")]
    panels = {
        "Photos: times as fast as torch": [(row.workload.removeprefix("Photos, "), row) for row in photos],
        "User code: times as fast as torch": [
            (row.workload.removeprefix("User code, "), row) for row in user_code
        ],
        "Photos, training: times as fast as other loaders": [
            (row.peer, row) for row in rows if row.workload.startswith("Photos, against")
        ],
        "Text: times as fast as the usual loader": [
            (row.workload.removeprefix("Text, "), row) for row in text
        ],
        "Data in memory: times as fast as torch": [
            (row.workload, row) for row in rows if row.headline and row not in photos + user_code + text
        ],
    }
    panels = {title: bars for title, bars in panels.items() if bars}
    if not panels:
        return
    heights = [len(bars) + 0.5 for bars in panels.values()]
    figure = Figure((8, 0.5 + 0.4 * len(heights) + 0.24 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, bars) in zip(grid, panels.items(), strict=True):
        labels = [f"{label} (webdataset)" if row.peer == "webdataset" else label for label, row in bars]
        ratios = [row.ratio for _, row in bars]
        axes.bar_label(axes.barh(labels, ratios, 0.7, color="#d9480f"), list(map(_times, ratios)), padding=3)
        axes.axvline(1, color="#212529", linewidth=0.8, linestyle=":")
        axes.set(xticks=[], xlim=(0, 1.12 * max(1, *ratios)), ylim=(len(bars) - 0.5, -0.5))
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.tick_params(left=False)
        axes.spines[:].set_visible(False)
    figure.supxlabel(f"{machine}. The dotted line is the other loader.", fontsize=9, color="#495057")
    with rc_context({"svg.hashsalt": "stoker"}):  # The same results give the same file.
        figure.savefig(path, metadata={"Date": None})
