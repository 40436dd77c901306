"""The commands on images beside masks or YOLO labels."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import stoker as package

MASK = np.kron([[0, 255, 255, 255]], np.ones((16, 6))).astype(np.uint8)


def run_printed(text):
    return eval(text.partition("Read them with:\n")[2].splitlines()[0], {"stoker": package})


@pytest.fixture
def masked(put):
    def masked(*stems, pixels=MASK):
        for stem in stems:
            put(f"d/{stem.format('images')}.jpg")
            Path(f"d/{stem.format('masks')}").parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"d/{stem.format('masks')}.png")

    return masked


@pytest.fixture
def boxed(put):
    put("d/images/a.jpg", "d/images/b.jpg", "d/images/c.jpg")
    Path("d/labels").mkdir()
    Path("d/labels/a.txt").write_text("1 .5 .5 .9 .9\n1 .5 .5 .5 .5\n")
    Path("d/labels/b.txt").write_text("0 .5 .5 .9 .9\n")
    Path("d/classes.txt").write_text("ant\nbee\ncow\n")


def test_masks_are_no_class_and_no_part_of_the_mean(stoker, masked, put):
    masked("{}/a", "{}/b")
    masked("{}/small", pixels=MASK[:8])
    put("d/images/bare.jpg", "d/masks/lost.png")
    status, found, _ = stoker("check", "d", "--json")
    pixels = np.concatenate(
        [np.reshape(Image.open(f"d/images/{n}.jpg"), (-1, 3)) for n in ("a", "b", "small")]
    )
    assert (status, found["images"], found["classes"]) == (0, 3, {})
    assert found["mean"] == pytest.approx(pixels.mean(0) / 255)
    masks = found["annotations"]
    assert masks["pixels"] == {"255": 720, "0": 240} and masks["of_another_size"] == ["d/masks/small.png"]
    assert (found["left_out"], masks["without_image"]) == (["d/images/bare.jpg"], ["d/masks/lost.png"])
    with pytest.warns(UserWarning, match="Left out"):
        assert run_printed(stoker("check", "d")[1])[0][1].unique().tolist() == [0, 1]
    Path("d/masks/b.png").write_bytes(b"")
    status, text, _ = stoker("check", "d")
    assert status == 1 and "d/masks/b.png: it is empty" in text


@pytest.mark.parametrize("layout", ["{{}}/{}/a", "{}/{{}}/a"])
def test_splits_of_masks_are_checked_and_packed_apart(stoker, masked, put, layout):
    masked(layout.format("train"), layout.format("val"))
    put(f"d/{layout.format('test').format('images')}.jpg")
    found = stoker("check", "d", "--json")[1]
    parts = [found, *found["validation"]]
    assert [(part["images"], part["classes"], bool(part["annotations"])) for part in parts] == [
        (1, {}, True),
        (1, {}, False),
        (1, {}, True),
    ]
    assert len(run_printed(stoker("check", "d")[1])) == 1
    ((image, mask),) = run_printed(stoker("pack", "d", "out")[1])
    assert image.size == (24, 16) and np.array_equal(mask, MASK)
    assert sorted(os.listdir("out")) == ["classes.json", "test", "train", "val"]


def test_yolo_labels_are_counted_checked_and_packed(stoker, boxed):
    status, found, _ = stoker("check", "d", "--json")
    labels = found["annotations"]
    assert (status, found["images"], found["classes"], found["other_files"]) == (0, 3, {}, {".txt": 1})
    assert (labels["objects"], labels["images_without_objects"]) == ({"ant": 1, "bee": 2, "cow": 0}, 1)
    assert run_printed(stoker("check", "d")[1])[0][1]["labels"].tolist() == [1, 1]
    packed = run_printed(stoker("pack", "d", "out")[1])
    assert sorted(len(text.splitlines()) for _, text in packed) == [0, 1, 2]
    Path("d/labels/b.txt").write_text("0 12 8 20 10")
    for command in (["check", "d"], ["pack", "d", "other"]):
        status, text, _ = stoker(*command)
        assert status == 1 and "d/labels/b.txt: line 1" in text and "pixels" in text


@pytest.mark.parametrize("kind", ["masks", "boxes"])
def test_preview_draws_the_annotations(stoker, masked, request, kind):
    masked("{}/a", "{}/b") if kind == "masks" else request.getfixturevalue("boxed")
    assert stoker("preview", "d", "--size", 32, "--views", 2, "--augment", "jitter")[0] == 0
    stoker("preview", "d", "--size", 32, "-o", "before.png")
    if kind == "masks":
        Image.fromarray(255 - MASK).save("d/masks/a.png")
    else:
        Path("d/labels/b.txt").write_text("2 .5 .5 .9 .9\n")
    stoker("preview", "d", "--size", 32, "-o", "after.png")
    assert Path("before.png").read_bytes() != Path("after.png").read_bytes()
    status, _, err = stoker("preview", "d", "--augment", "rand")
    assert status == 2 and "cannot move" in err


def test_masks_under_other_names_are_a_mistake_and_no_class(stoker, put):
    put("d/images/a.jpg", "d/masks/0001.png")
    status, _, err = stoker("check", "d")
    assert status == 2 and "No image in d/images has a file of its name" in err
