import json
import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from benchmarks import data, gpu, photos, report, soak
from benchmarks.__main__ import BENCHMARKS, GROUPS
from benchmarks.epochs import Epoch, Work, WrongBatches, check_alike, time_epoch
from benchmarks.job import Job, Row
from benchmarks.turns import SideFailed, take_turns

WORK = Work(np.arange(4), (2, 3))


@pytest.fixture
def folder(tmp_path):
    """A flat folder of photos, with the clutter that real ones have."""
    folder = tmp_path / "my photos"
    folder.mkdir()
    for number in range(4):
        pixels = np.random.default_rng(number).integers(0, 256, (48, 64, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.JPG")
    (folder / "._0.JPG").write_text("metadata")
    (folder / "notes.txt").write_text("notes")
    (folder / "loop").symlink_to(folder)
    return folder


def output_of(*arguments):
    result = subprocess.run([sys.executable, *arguments], cwd=report.ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def batches(*labels, inputs=None):
    return [(torch.ones(2, 3) if inputs is None else inputs, torch.tensor(pair)) for pair in labels]


def test_a_sound_epoch_passes_with_its_statistics():
    assert time_epoch(batches([3, 0], [1, 2]), WORK)[1:] == (1, 0)


@pytest.mark.parametrize(
    ("loader", "complaint"),
    [
        (batches([3, 0]), "1 batches, not 2"),
        (batches([3, 0], [3, 2]), "lost or repeated"),
        (batches([0, 1], [2, 3]), "not shuffled"),
        (batches([3, 0], [1, 2], inputs=torch.ones(2, 4)), r"\(2, 4\)"),
        (batches([3, 0], [1, 2], inputs=torch.ones(2, 3).half()), "float16"),
    ],
)
def test_an_epoch_of_other_work_gets_no_figure(loader, complaint):
    with pytest.raises(WrongBatches, match=complaint):
        time_epoch(loader, WORK)


@pytest.mark.parametrize("moments", [(0.45, 0.27), (0, 0), (float("nan"), 1.2)])
def test_a_side_with_other_values_gets_no_figure(moments):
    check_alike({"close": [Epoch(1, 0.03, 1.17)], "torch": [Epoch(1, 0, 1.2)]})
    with pytest.raises(WrongBatches, match="under lazy"):
        check_alike({"lazy": [Epoch(1, *moments)], "torch": [Epoch(1, 0, 1.2)]})


def test_sides_alternate_while_the_other_is_frozen_and_leave_no_process():
    def side():
        def measure():
            family = psutil.Process().parent().children()
            (other,) = (p for p in family if p.pid != os.getpid() and os.getpgid(p.pid) == p.pid)
            while other.status() != psutil.STATUS_STOPPED:  # A signal takes a moment to arrive.
                time.sleep(0.001)
            return time.monotonic(), os.getpid()

        return measure

    results = take_turns({"a": side, "b": side}, rounds=2)
    turns = sorted((when, name, pid) for name, runs in results.items() for when, pid in runs)
    assert [name for _, name, _ in turns] == list("baab")
    assert not any(psutil.pid_exists(pid) for *_, pid in turns)


@pytest.mark.parametrize(
    ("measure", "cause"), [(lambda: 1 / 0, "ZeroDivision"), (lambda: os._exit(1), "died")]
)
def test_a_side_that_fails_is_named(measure, cause):
    with pytest.raises(SideFailed, match=f"(?s)broken failed.*{cause}"):
        take_turns({"sound": lambda: int, "broken": lambda: measure}, rounds=1)


def test_a_ratio_is_that_of_the_figures_beside_it_and_above_one_when_ahead():
    assert Row("speed", [10, 40, 90], [10, 10, 30]).ratio == 4
    assert Row("time", [1], [4], unit="s").ratio == 4


def test_runs_add_up_in_the_results_the_manual_and_the_chart(tmp_path):
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "docs").mkdir()
    page, groups = tmp_path / "docs" / "benchmarks.md", {"some": ["one", "two"], "more": ["three", "four"]}
    sections = [
        f"{name}\n<!-- figures: {name} -->\n<!-- end of figures -->\n" for name in (*groups, "machine")
    ]
    page.write_text(prose := "".join(sections))
    first = {"two": [Row("Second", [5], [1], 3)], "one": [Row("Stale", [1], [1])]}
    report.publish(first, "", groups, tmp_path)
    report.publish(
        {"one": [Row("First", [2], [1], 3)], "four": [Row("Last", [1], [1])]}, "", groups, tmp_path
    )

    results = json.loads((tmp_path / "benchmarks" / "results.json").read_text())["benchmarks"]
    assert list(results) == ["one", "two", "four"]
    some, more, machine = (" ".join(found[0].split()) for found in report.FIGURES.finditer(page.read_text()))
    assert "| First | 2 samples/s | torch | 1 samples/s | 2.00x | 3x, missed | | Second |" in some
    assert "| 5.00x | 3x |" in some and "Stale" not in some and "Last" not in some
    assert "Last" in more and "`three`: not run" in machine
    assert report.FIGURES.sub(r"\1", page.read_text()) == prose
    assert "5.00x" in (tmp_path / "docs" / "speed.svg").read_text()


def test_the_manual_has_a_table_for_each_group_and_describes_each_benchmark():
    page = (report.ROOT / "docs" / "benchmarks.md").read_text()
    assert [group for _, group in report.FIGURES.findall(page)] == [*GROUPS, "machine"]
    assert [name for name in BENCHMARKS if f"`{name}`" not in report.FIGURES.sub("", page)] == []


def test_photos_are_found_past_clutter_and_a_folder_without_any_is_named(folder):
    assert [photo.name for photo in data.find_photos(folder)] == ["0.JPG", "1.JPG", "2.JPG", "3.JPG"]
    (folder / "empty").mkdir()
    with pytest.raises(SystemExit, match=r"No photos under .*empty"):
        data.find_photos(folder / "empty")
    assert len(data.find_photos(data.shipped_photos())) == 2


def test_a_quick_run_prints_its_rows_and_saves_nothing(folder):
    page = report.ROOT / "docs" / "benchmarks.md"
    before = page.read_text()
    output = output_of("-m", "benchmarks", "--quick", "--data", folder, "shards", "cifar", "files", "resume")
    for workload in ("Photos, tar shards", "CIFAR", "100 files, scan", "Resume amid"):
        assert f"| {workload}" in output
    assert page.read_text() == before


def test_the_demo_explains_the_loader_and_prints_both_speeds(folder):
    shortened = "from benchmarks import demo; demo.STEPS = demo.ROUNDS = 1; demo.main()"
    output = output_of("-c", shortened, folder)
    assert f"4 photos from {folder}" in output and "RandomResizedCrop" in output.split("\n\n")[1]
    assert output.count("photos a second") == 2


def test_the_training_loop_of_the_gpu_benchmark_trains(folder, tmp_path):
    root, work = photos.lay_out(Job(data.find_photos(folder), tmp_path, rounds=1, quick=True))
    model = torch.nn.Sequential(torch.nn.AvgPool2d(photos.SIDE), torch.nn.Flatten(), torch.nn.Linear(3, 16))
    before, cpu = model[-1].weight.clone(), torch.device("cpu")
    assert gpu.trainer(photos.our_loader(root, work, device=cpu), work, model, cpu)() > 0
    assert not torch.equal(model[-1].weight, before)


def test_workers_killed_at_random_moments_change_no_batch():
    for kills in soak.survive_kills(21).values():
        assert kills.landed.total() >= 3 and kills.batches > 3 * soak.SPACING
        assert kills.differing == 0


@pytest.mark.parametrize("persistent", [True, False])
def test_short_epochs_leak_nothing(persistent):
    early, late = soak.run_short_epochs(10, persistent)
    assert soak.is_flat(early, late), (early, late)
    assert not soak.is_flat(late, late._replace(descriptors=late.descriptors + 1))
