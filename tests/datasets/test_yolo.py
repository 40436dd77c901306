import numpy as np
import pytest
import torch
from PIL import Image

import stoker
from stoker import collate
from stoker.datasets import YoloDetection
from stoker.transforms import v2

pytest.importorskip("yaml")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LINE = "1 0.25 0.5 0.3 0.4\n"
BOX = [4, 6, 16, 14]


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("RGB", (40, 20)).save(folder / name)
        else:
            (folder / name).write_text(text, encoding="utf-8", newline="")


def one(folder, text, more=(), **options):
    put(folder, {"images/a.jpg": None, "labels/a.txt": text, **dict(more)})
    return YoloDetection(folder, **options)


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        "\ufeff\r\n 1.0\t.25  5e-1 0.3 0.4 \r\n\r\n",
        LINE.replace(".", ","),
        LINE.replace(" ", ","),
        LINE.replace(" ", ", "),
        "1 0.1 0.3 0.4 0.3 0.2 0.7",
    ],
)
def test_every_way_of_writing_an_object_gives_its_box_in_pixels(tmp_path, text):
    _, target = one(tmp_path, text)[0]
    assert target["boxes"].tolist() == [BOX] and target["boxes"].canvas_size == (20, 40)
    torch.testing.assert_close(target["labels"], torch.tensor([1]))


@pytest.mark.parametrize(
    ("name", "text", "classes"),
    [
        ("data.yaml", "nc: 2\nnames: [no, 'red fox']\n", ["no", "red fox"]),
        ("coco.yml", "names:\n  2: 猫\n  0: dog\n", ["dog", "1", "猫"]),
        ("labels/classes.txt", "dog\r\ncat\r\n\r\n", ["dog", "cat"]),
        ("settings.yaml", "epochs: 3", ["0", "1"]),
    ],
)
def test_the_classes_are_those_that_the_folder_names(tmp_path, name, text, classes):
    assert one(tmp_path, LINE, {name: text}).classes == classes
    shifted = YoloDetection(tmp_path, background=True)
    assert shifted.classes[1:] == classes and shifted[0][1]["labels"].tolist() == [2]


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}"])
def test_splits_share_their_classes_and_keep_images_without_objects(tmp_path, layout):
    files = {"data.yaml": "names: [a, b, c]"}
    for split in ("train", "valid"):
        images, labels = (layout.format(kind=kind, split=split) for kind in ("images", "labels"))
        files |= {f"{images}/1.rf.a.jpg": None, f"{images}/2.png": None, f"{labels}/1.rf.a.txt": LINE}
    put(tmp_path, files)
    with pytest.raises(ValueError, match="split="):
        YoloDetection(tmp_path)
    dataset = YoloDetection(tmp_path, split="valid")
    assert [target["boxes"].shape for _, target in dataset] == [(1, 4), (0, 4)]
    assert dataset.classes == ["a", "b", "c"] and all("valid" in path for path in dataset.images)
    if layout.startswith("{split}"):
        assert YoloDetection(tmp_path / "valid").classes == dataset.classes


def test_polygons_give_masks_and_poses_keypoints(tmp_path):
    pytest.importorskip("pycocotools")
    _, target = one(tmp_path, "0 0 0 0.5 0 0.5 1 0 1", masks=True)[0]
    assert np.array_equal(target["masks"][0], np.indices((20, 40))[1] < 20)
    with pytest.raises(ValueError, match="needs a polygon"):
        one(tmp_path, LINE, masks=True)[0]
    for shape, points in ((3, "0.5 0.5 2 0 0 0"), (2, "0.5 0.5 0 0")):
        _, target = one(
            tmp_path, f"{LINE[:-1]} {points}", {"data.yaml": f"names: [a, b]\nkpt_shape: [2, {shape}]"}
        )[0]
        assert target["keypoints"].tolist() == [[[20, 10], [0, 0]]] and target["boxes"].tolist() == [BOX]
        assert target["keypoint_visibility"].tolist() == [[2, 0]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 10 10 12 8", "pixels"),
        ("1 0.5 0.5 nan 0.1", "not shares"),
        ("1 0.5 0.5 -0.1 0.1", "negative"),
        ("2 0.5 0.5 0.1 0.1", "from 0 to 1"),
        ("cat 0.5 0.5 0.1 0.1", "'cat'"),
        ("1 0.5 0.5 0.1", "4 numbers"),
        ("1 0.5 0.5 0.1 0.1 0.93", "6 numbers"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(ValueError, match=rf"a\.txt, line 2 .*: .*{cause}"):
        one(tmp_path, LINE + line, classes=["a", "b"])[0]


def test_what_does_not_fit_the_images_is_named(tmp_path):
    with pytest.warns(UserWarning, match=r"labels with no image.*b\.txt"):
        one(tmp_path, LINE, {"labels/b.txt": LINE})
    (tmp_path / "labels/b.txt").unlink()
    with pytest.raises(ValueError, match=r"data\.yaml.*names must be"):
        one(tmp_path, LINE, {"data.yaml": "names: 3"})
    (tmp_path / "labels/a.txt").unlink()
    with pytest.raises(FileNotFoundError, match="No image in"):
        YoloDetection(tmp_path)


def test_a_phone_photo_is_turned_as_its_labels_expect(tmp_path):
    dataset, exif = one(tmp_path, LINE), Image.Exif()
    exif[274] = 6
    Image.new("RGB", (20, 40)).save(tmp_path / "images/a.jpg", exif=exif)
    image, target = dataset[0]
    assert image.size == (40, 20) and target["boxes"].tolist() == [BOX]


def test_joint_transforms_move_the_boxes(tmp_path):
    steps = v2.Compose(
        [v2.RandomHorizontalFlip(1), v2.Resize((40, 80)), v2.SanitizeBoundingBoxes(), v2.ToImage()]
    )
    dataset = one(tmp_path, LINE, {"images/b.jpg": None}, transforms=steps, classes=["dog", "cat"])
    batch = next(iter(stoker.DataLoader(dataset, 2, collate_fn=collate.Lists())))
    assert [target["boxes"].tolist() for target in batch[1]] == [[[48, 12, 72, 28]], []]
    assert stoker.show(batch, source=dataset).tobytes() != stoker.show(batch).tobytes()
