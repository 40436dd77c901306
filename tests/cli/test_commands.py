import itertools
import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

from stoker import datasets
from stoker.cli import check
from stoker.cli.arguments import AUGMENTATIONS
from stoker.cli.bench import recommend
from stoker.cli.contestants import Setting, Work, build, decoders_for, settings

pytestmark = pytest.mark.filterwarnings("ignore:The image decoding and encoding:DeprecationWarning")

FILES = ["d/ant/1.jpg", "d/ant/2.png", "d/bee/1.jpg", "d/bee/2.jpg"]


@pytest.fixture(autouse=True)
def folder(put):
    put(*FILES)


def packed(folder):
    shards = datasets.TarShards(str(folder), fields=("image", "cls"))
    return [(image.tobytes(), label) for image, label in shards]


def test_preview_follows_the_seed_and_the_options(stoker):
    def picture(*options):
        assert stoker("preview", "d", "-o", "grid.png", "--size", 32, *options)[0] == 0
        return Path("grid.png").read_bytes()

    assert picture() == picture("--seed", 0) != picture("--seed", 1)
    assert len({picture("--augment", name) for name in AUGMENTATIONS}) == len(AUGMENTATIONS)
    picture("--count", 1, "--views", 2)
    with Image.open("grid.png") as grid:
        left, right = (np.array(grid.crop((x, 6, x + 96, 102))) for x in (6, 108))
    assert grid.width == 210 and left.std() > 0 and (left != right).any()


def test_preview_passes_over_damaged_files(stoker):
    Path(FILES[0]).write_bytes(b"")
    status, found, _ = stoker("preview", "d", "--json")
    assert status == 0 and sorted(found["files"]) == FILES[1:] and found["damaged"][0]["path"] == FILES[0]
    assert Path(found["output"]).exists()


@pytest.mark.parametrize("command", [["preview"], ["bench"], ["pack", "out", "--skip-damaged"]])
def test_nothing_is_written_if_every_file_is_damaged(stoker, command):
    for name in FILES:
        Path(name).write_bytes(b"")
    status, text, _ = stoker(command[0], "d", *command[1:])
    assert status == 1 and FILES[0] in text and os.listdir() == ["d"]


def test_pack_keeps_samples_labels_and_class_names(stoker):
    expected = [(image.tobytes(), label) for image, label in datasets.ImageFolder("d")]
    status, found, _ = stoker("pack", "d", "out", "--max-samples", 3, "--json")
    assert status == 0 and len(found["splits"][0]["shards"]) == 2
    assert packed("out") != expected and sorted(packed("out")) == sorted(expected)
    assert json.loads(Path("out/classes.json").read_text()) == {"version": 1, "classes": ["ant", "bee"]}
    assert stoker("pack", "d", "out", "--no-shuffle", "--overwrite")[0] == 0
    assert packed("out") == expected


def test_pack_gives_all_splits_one_numbering_and_takes_files_without_labels(stoker, put):
    put("s/train/ant/1.png", "s/train/cat/1.png", "s/val/bee/1.png", "s/val/cat/1.png", "s/test/1.jpg")
    assert stoker("pack", "s", "out", "--no-shuffle", "--json")[1]["classes"] == ["ant", "cat", "bee"]
    assert [[label for _, label in packed(f"out/{name}")] for name in ("train", "val")] == [[0, 1], [2, 1]]
    assert [set(sample) for sample in datasets.TarShards("out/test")] == [{"__key__", "jpg"}]


def test_pack_destroys_nothing_unasked(stoker):
    Path("out").mkdir()
    for name in ("classes.json", "shard-000007.tar"):
        Path("out", name).write_text("mine")
        status, _, err = stoker("pack", "d", "out")
        assert status == 2 and name in err and "--overwrite" in err
        assert [file.read_text() for file in Path("out").iterdir()] == ["mine"]
        Path("out", name).unlink()
    Path("out/notes.txt").touch()
    stoker("pack", "d", "out")
    Path(FILES[0]).write_bytes(b"")
    status, text, _ = stoker("pack", "d", "out", "--overwrite")
    assert status == 1 and FILES[0] in text and len(packed("out")) == 4
    status, text, _ = stoker("pack", "d", "out", "--overwrite", "--skip-damaged")
    assert status == 0 and FILES[0] in text and len(packed("out")) == 3 and Path("out/notes.txt").exists()


def test_bench_reports_what_it_measured(stoker):
    Path("d/bee/bad.jpg").touch()
    options = "--size", 16, "--batch-size", 4, "--samples", 10
    status, found, _ = stoker("bench", "d", *options, "--workers", 1, "--json")
    assert (status, found["files"], found["samples"], len(found["damaged"])) == (0, 4, 10, 1)
    best = {"torch": 0, "stoker": 0}
    for result in found["results"]:
        assert len(result["rounds"]) == 3 and result["samples_per_second"] == sorted(result["rounds"])[1]
        if not result["cache"]:
            best[result["library"]] = max(best[result["library"]], result["samples_per_second"])
    assert found["speedup"] == best["stoker"] / best["torch"]
    assert "num_workers=0" in stoker("bench", "d", *options, "--workers", 0, "--rounds", 1)[1]


def test_all_contestants_do_the_same_work():
    work = Work(FILES, 4, "none", 14, 2**24)
    batches = []
    for setting in settings([0], decoders_for(FILES, torchvision), cache=True):
        ((images, places),) = build(setting, work, torchvision)
        batches.append(images[places.argsort()])
    assert len(batches) == 4 and batches[0].shape == (4, 3, 14, 14)
    for images in batches[1:]:
        torch.testing.assert_close(images, batches[0], atol=0.04, rtol=0)


def test_torchvision_decodes_only_if_it_takes_every_file(put):
    put("1.bmp")
    assert decoders_for([*FILES, "1.bmp"], torchvision) == ["Pillow"]


@pytest.mark.parametrize(
    ("rates", "loader", "dataset"),
    [
        ((100, 105, 104, 108, 109), {"num_workers": 0}, {}),
        ((100, 390, 400, 410, 420), {"num_workers": 4, "persistent_workers": True}, {}),
        (
            (100, 300, 400, 600, 420),
            {"num_workers": 8, "persistent_workers": True, "executor": "processes"},
            {},
        ),
        ((100, 300, 400, 400, 900), {"num_workers": 8, "persistent_workers": True}, {"cache": "120MB"}),
    ],
)
def test_the_advice_follows_from_the_rates(rates, loader, dataset):
    ours = [(0, "auto"), (4, "auto"), (8, "auto"), (8, "processes"), (8, "auto", True)]
    measured = {Setting("stoker", *setting): rate for setting, rate in zip(ours, rates, strict=True)}
    measured[Setting("torch", 8, "Pillow")] = 10_000
    assert recommend(measured, 10**8) == {"loader": loader, "dataset": dataset}


def test_bench_without_torchvision_names_the_extra(stoker, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    status, _, err = stoker("bench", "d")
    assert status == 2 and "stoker[demo]" in err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required"),
        ("check nowhere --json", "no folder nowhere"),
        ("check d nowhere", "no folder nowhere"),
        ("check d/ant/1.jpg", "not a folder"),
        ("check texts", "no images, only other files (1 .txt)"),
        ("check d --workers 0", "not between"),
        ("preview d --count many", "invalid integer"),
        ("preview d -o grid", "must end in .png"),
        ("preview d -o nowhere/grid.png", "no folder nowhere"),
        ("preview d -o d/ant/2.png", "one of the images"),
        ("preview d --count 256 --size 2048", "lower --count"),
        ("bench d --size 2048 --batch-size 4096 --workers 256", "lower --batch-size"),
        ("pack d d/shards", "inside"),
        ("pack d texts/a.txt", "must be a folder"),
        ("pack d all.tar", "must be a folder"),
        pytest.param("pack d texts/a.txt/out", "Not a directory", marks=pytest.mark.posix),
        ("pack d s3://shards", "local folder"),
    ],
)
def test_mistakes_get_a_message_and_status_2(stoker, command, message):
    Path("texts").mkdir()
    Path("texts/a.txt").touch()
    status, out, err = stoker(*command.split())
    assert (status, out) == (2, "") and message in err and "Traceback" not in err


@pytest.mark.parametrize("command", ["check", "preview", "bench", "pack"])
def test_help(stoker, command):
    assert command in stoker("--help")[1]
    status, text, _ = stoker(command, "--help")
    assert status == 0 and "--json" in text


@pytest.mark.parametrize(("error", "status", "says"), [(KeyboardInterrupt, 130, False), (KeyError, 3, True)])
def test_neither_an_interruption_nor_a_crash_looks_like_damage(stoker, monkeypatch, error, status, says):
    def survey(*_):
        raise error

    monkeypatch.setattr(check, "survey", survey)
    found, _, err = stoker("check", "d")
    assert (found, bool(err)) == (status, says)


def test_the_module_runs_and_is_quiet_when_its_reader_has_gone():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "stoker", "check", "d"]
    ended = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert ended.returncode == 141
    assert ended.stderr.splitlines()[-1].startswith("Decoding: 100%")


def test_preview_tells_apart_classes_that_the_font_cannot_spell(stoker, put):
    put("e/猫/1.png")
    stoker("preview", "e", "-o", "alone.png")
    Path("e/犬").mkdir()
    stoker("preview", "e", "-o", "second.png")
    assert Path("alone.png").read_bytes() != Path("second.png").read_bytes()


def test_bench_recommends_a_dataset_that_reads_the_folder(stoker, monkeypatch):
    monkeypatch.setattr(
        "stoker.cli.bench._race", lambda entered, *_: {setting: [1 + setting.cache] for setting in entered}
    )
    assert "ImageFolder(folder, transform, cache=" in stoker("bench", "d")[1]
    assert "FileDataset(paths, labels, transform, cache=" in stoker("bench", "d/ant")[1]


def test_preview_turns_photos_on_request(stoker):
    exif = Image.Exif()
    exif[274] = 6
    for folder, tags in (("phone", exif), ("upright", Image.Exif())):
        os.mkdir(folder)
        image = Image.open(FILES[1])
        (image if tags else image.transpose(Image.Transpose.ROTATE_270)).save(f"{folder}/a.png", exif=tags)

    def picture(*arguments):
        stoker("preview", *arguments)
        return Path("preview.png").read_bytes()

    assert picture("phone", "--exif") == picture("upright") != picture("phone")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize(("call", "failing"), [("fsync", 2), ("rename", 2), ("rename", 6)])
def test_a_failed_pack_changes_nothing(stoker, put, monkeypatch, call, failing, error):
    put("s/train/cat/1.png", "s/val/cat/1.png")
    stoker("pack", "s", "out")
    put("s/train/ant/1.png", "s/test/ant/1.png")
    before, real, calls = contents("."), getattr(os, call), itertools.count(1)

    def failing_once(*arguments):
        if next(calls) == failing:
            raise error
        return real(*arguments)

    monkeypatch.setattr(os, call, failing_once)
    assert stoker("pack", "s", "out", "--overwrite")[0] in (2, 130)
    assert contents(".") == before


def test_pack_leaves_no_split_with_another_numbering(stoker, put):
    put("s/train/cat/1.png", "s/val/cat/1.png")
    stoker("pack", "s", "out")
    shutil.rmtree("s/val")
    assert stoker("pack", "s", "out", "--overwrite")[0] == 0
    put("s/train/ant/1.png")
    status, _, err = stoker("pack", "s", "out", "--overwrite")
    assert status == 2 and "out/val has shards of an earlier run" in err


@pytest.mark.parametrize("name", ["out [v2]", "{a,b}", 'it\'s "*" 100%d', "\x1b[2J\n猫"])
@pytest.mark.posix
def test_printed_code_runs_whatever_the_names(stoker, put, monkeypatch, name):
    monkeypatch.setattr("stoker.cli.bench._race", lambda entered, *_: {setting: [1] for setting in entered})
    shutil.copytree("d", f"in {name}")
    line = stoker("pack", f"in {name}", name)[1].splitlines()[-1]
    assert len(list(eval(line, {"stoker": sys.modules["stoker"]}))) == 4
    for folder, count in ((f"in {name}", 4), (f"in {name}/ant", 2)):
        text = stoker("bench", folder, "--size", 8, "--augment", "jitter")[1]
        exec(textwrap.dedent(text.partition("Recommended:\n")[2].partition("The files were")[0]), names := {})
        batch = next(iter(names["loader"]))
        assert (batch[0] if count == 4 else batch).shape == (count, 3, 8, 8)


@pytest.mark.parametrize(
    "command", ["check a b {}", "{}", "check {}", "check d --workers {}", "check d --{}", "check d"]
)
@pytest.mark.posix
def test_names_stay_text_in_every_message(stoker, monkeypatch, command):
    def survey(*_):
        raise RuntimeError("\x1b[2J")

    monkeypatch.setattr(check, "survey", survey)
    status, _, err = stoker(*command.format("\x1b[2J").split())
    assert status in (2, 3) and "\x1b" not in err and r"\x1b[2J" in err
