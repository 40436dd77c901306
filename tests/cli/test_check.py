import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from stoker import datasets
from stoker.cli import examine


def test_the_figures_are_those_of_the_dataset(stoker, put):
    put("d/cat/1.jpg", "d/cat/deep/2.PNG", "d/dog/1.png")
    put("d/cat/grey.png", size=(8, 40), mode="L")
    Image.fromarray(np.full((16, 24), 30000, np.uint16)).save("d/dog/16-bit.png")
    status, found, err = stoker("check", "d", "--json")
    pixels = np.concatenate([np.reshape(image, (-1, 3)) / 255 for image, _ in datasets.ImageFolder("d")])
    assert status == 0 and found["ok"] and " 5/5 " in err
    assert found["mean"] == pytest.approx(pixels.mean(0)) and found["std"] == pytest.approx(pixels.std(0))
    assert found["classes"] == {"cat": 3, "dog": 2}
    assert found["modes"] == {"RGB": 3, "L": 1, "I;16": 1} and found["formats"] == {"PNG": 4, "JPEG": 1}
    assert found["sizes"]["width"] == {"min": 8, "median": 24, "max": 24}
    assert found["sizes"]["commonest"][0] == {"width": 24, "height": 16, "count": 4}
    text = stoker("check", "d")[1]
    assert f"mean=({pixels.mean(0)[0]:.4f}, " in text and "Classes have 2 to 3 images" in text


@pytest.mark.posix
def test_each_damaged_file_is_named_with_its_cause(stoker, put, monkeypatch):
    put("d/a/good.jpg", "d/a/half.jpg", "d/a/half.png", size=(64, 64))
    put("d/a/vast.png", size=(200, 200))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)
    for half in Path("d/a").glob("half.*"):
        half.write_bytes(half.read_bytes()[: half.stat().st_size // 2])
    Path("d/a/empty.jpg").touch()
    Path("d/a/page.jpg").write_text("<html>Not found</html>")
    Path("d/a/link.jpg").symlink_to("gone.jpg")
    os.mkfifo("d/a/pipe.jpg")
    status, found, _ = stoker("check", "d", "--json")
    causes = {"empty.jpg": "empty", "half.jpg": "truncated", "half.png": "truncated", "link.jpg": "link"}
    causes |= {"page.jpg": "no known image format", "pipe.jpg": "regular", "vast.png": "exceeds"}
    assert (status, found["ok"], found["images"]) == (1, False, 1)
    assert [file["path"] for file in found["damaged"]] == [f"d/a/{name}" for name in causes]
    assert all(cause in file["error"] for cause, file in zip(causes.values(), found["damaged"], strict=True))
    status, text, _ = stoker("check", "d")
    assert status == 1 and "  d/a/empty.jpg: it is empty\n" in text and "Damaged: 7 of 8 files." in text


def test_a_folder_with_nothing_sound(stoker):
    Path("1.jpg").touch()
    assert stoker("check", ".")[0] == 1
    assert stoker("check", ".", "--json")[1]["mean"] is None


def test_duplicates_are_found_by_their_pixels_and_are_no_failure(stoker, put):
    put("d/a/1.png", "d/a/2.png", "d/b/3.png")
    shutil.copy("d/a/1.png", "d/a/1 copy.png")
    Image.open("d/a/2.png").save("d/b/2.bmp")
    Image.new("RGB", (2, 8)).save("d/b/tall.png")
    Image.new("RGB", (8, 2)).save("d/b/wide.png")
    status, found, _ = stoker("check", "d", "--json")
    assert status == 0
    assert found["duplicates"] == [["d/a/1 copy.png", "d/a/1.png"], ["d/a/2.png", "d/b/2.bmp"]]
    assert "d/a/2.png, d/b/2.bmp (in different classes)" in stoker("check", "d")[1]


@pytest.mark.parametrize("folders", [["d"], ["d/train", "d/val"]])
def test_training_and_validation_are_compared(stoker, put, folders):
    put("d/train/ant/1.png", "d/train/bee/1.png", "d/val/bee/1.png", "d/val/cat/1.png")
    shutil.copy("d/train/bee/1.png", "d/val/bee/leak.png")
    status, found, _ = stoker("check", *folders, "--json")
    (val,) = found["validation"]
    assert status == 0 and found["images"] == 2 and val["labels_differ"]
    assert (val["classes_only_in_train"], val["classes_only_here"]) == (["ant"], ["cat"])
    assert val["in_both"] == [{"train": ["d/train/bee/1.png"], "here": ["d/val/bee/leak.png"]}]
    text = stoker("check", *folders)[1]
    assert "Classes only in d/val: cat" in text and "d/train/bee/1.png = d/val/bee/leak.png" in text
    Path("d/val/cat/bad.png").touch()
    assert stoker("check", *folders)[0] == 1


def test_layouts(stoker, put):
    put("vehicles/train/1.png", "vehicles/bus/1.png", "flat/1.png", "flat/2.gif")
    put("contest/Train/a/1.png", "contest/test/1.png")
    Path("flat/labels").mkdir()
    assert stoker("check", "vehicles", "--json")[1]["classes"] == {"bus": 1, "train": 1}
    flat = stoker("check", "flat/", "--json")[1]
    assert (flat["images"], flat["classes"]) == (2, {})
    (test,) = stoker("check", "contest", "--json")[1]["validation"]
    assert (test["images"], test["classes_only_in_train"]) == (1, [])


def test_what_a_dataset_would_not_load_is_told_apart(stoker, put):
    put("d/a/1.png", "d/a/2.gif", "d/loose.png", "d/.cache/1.png")
    for name in ("a/._1.png", "a/Thumbs.db", "a/notes.txt"):
        Path("d", name).write_text("text")
    Path("d/empty").mkdir()
    Path("d/a/up").symlink_to("..")
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (4, 4)).save("d/a/phone.jpg", exif=exif)
    status, found, _ = stoker("check", "d", "--json")
    assert (status, found["classes"]) == (0, {"a": 2, "empty": 0})
    assert (found["left_out"], found["other_files"]) == (["d/a/2.gif", "d/loose.png"], {".txt": 1})
    assert found["turned_by_exif"] == ["d/a/phone.jpg"]


@pytest.mark.posix
def test_odd_names_stay_text(stoker, put):
    name = os.fsdecode(b"d/\x1b[2J\n\xff")
    put(f"{name}/1.png", "d/猫/1.png")
    Path(name, "\r.png").touch()
    text = stoker("check", "d")[1]
    assert all(line.isprintable() for line in text.split("\n"))
    assert r"d/\x1b[2J\n\udcff/\r.png" in text and "猫" in text
    assert stoker("check", "d", "--json")[1]["damaged"][0]["path"] == f"{name}/\r.png"


def test_only_a_few_files_are_under_way(monkeypatch):
    begun = []
    monkeypatch.setattr(examine, "_examine", lambda path: begun.append(path) or path)
    for place, result in enumerate(examine.examine(range(200), workers=2)):
        assert result == place and len(begun) <= place + 8


def test_real_files_of_every_kind_agree_with_the_dataset(stoker, sample_data):
    status, found, _ = stoker("check", sample_data / "images", "--json")
    assert status == 0 and found["images"] == len(datasets.ImageFolder(sample_data / "images"))


def test_another_folder_beside_the_splits_is_no_class_and_no_leak(stoker, put):
    put("d/train/ant/1.png", "d/train/bee/1.png", "d/val/ant/1.png", "d/extra_train/ant/1.png")
    shutil.copytree("d/val", "d/originals")
    found = stoker("check", "d", "--json")[1]
    assert (found["folder"], found["classes"]) == ("d/train", {"ant": 1, "bee": 1})
    assert found["left_out"] == ["d/originals/ant/1.png"]
    assert [other["in_both"] for other in found["validation"]] == [[], []]


def test_a_folder_one_level_too_high_is_pointed_out(stoker, put):
    put("d/images/ant/1.png", "d/images/bee/1.png")
    assert "The only class is images" in stoker("check", "d")[1]


def test_images_that_turn_nearly_black_are_listed(stoker, put):
    put("d/a/good.png")
    Image.fromarray(np.full((4, 4), 4000, np.uint16)).save("d/a/12-bit.png")
    status, text, _ = stoker("check", "d")
    assert status == 0 and "d/a/12-bit.png holds values from 4000 to 4000, so it is nearly black" in text
    assert [file["path"] for file in stoker("check", "d", "--json")[1]["lost_at_8_bits"]] == [
        "d/a/12-bit.png"
    ]
