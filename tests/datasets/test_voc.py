import pickle

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torchvision.datasets import voc as their_voc

from stoker import tv_tensors
from stoker.datasets import VOCDetection, VOCSegmentation, voc
from stoker.fastpaths import path_of
from stoker.transforms import v2

BOX = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>11</xmax><ymax>8</ymax></bndbox>"
CAT = f"<object><name>cat</name>{BOX}</object>"


def labelled(folder, body, prologue="", **options):
    Image.new("RGB", (20, 10)).save(folder / "photo.JPG")
    (folder / "photo.xml").write_text(f"{prologue}<annotation>{body}</annotation>")
    return VOCDetection.from_folder(folder, targets="tensors", **options)


def test_checksums_and_addresses_are_torchvisions():
    for key, entry in their_voc.DATASET_YEAR_DICT.items():
        filename, md5 = voc._TRAINVAL.get(key, voc._TEST_2007)
        assert (f"{voc._HOME}/voc{key[:4]}/{filename}", md5) == (entry["url"], entry["md5"])


def test_detection_samples_are_torchvisions(sample_data):
    ours, theirs = (
        cls(sample_data / "voc", image_set="trainval") for cls in (VOCDetection, their_voc.VOCDetection)
    )
    assert (ours.images, ours.annotations) == (theirs.images, theirs.annotations)
    assert len(ours) == 24
    assert list(ours) == list(theirs)
    assert path_of(ours, 3) == ours.images[3]


def test_detection_tensors_are_those_of_torchvisions_wrapper(sample_data):
    ours = VOCDetection(sample_data / "voc", image_set="trainval", targets="tensors", cache="50MB")
    theirs = torchvision.datasets.wrap_dataset_for_transforms_v2(
        their_voc.VOCDetection(sample_data / "voc", "2012", "trainval")
    )
    for (_, target), (_, expected) in zip(pickle.loads(pickle.dumps(ours)), theirs, strict=True):
        assert target["boxes"].dtype == torch.float32
        assert target["boxes"].canvas_size == expected["boxes"].canvas_size
        assert target["boxes"].tolist() == expected["boxes"].tolist()
        assert torch.equal(target["labels"], expected["labels"])


def test_masks_are_torchvisions_and_move_with_the_image(sample_data):
    theirs = their_voc.VOCSegmentation(sample_data / "voc", image_set="trainval")
    raw = VOCSegmentation(sample_data / "voc", image_set="trainval")
    flipped = VOCSegmentation(
        sample_data / "voc", "2012", "trainval", transforms=v2.RandomHorizontalFlip(1), targets="tensors"
    )
    assert raw.masks == theirs.masks
    for index, (image, mask) in enumerate(theirs):
        assert raw[index][1].mode == mask.mode
        assert np.array_equal(raw[index][1], mask)
        assert isinstance(flipped[index][1], tv_tensors.Mask)
        assert np.array_equal(flipped[index][1], np.fliplr(mask))
        assert np.array_equal(flipped[index][0], np.fliplr(image))


@pytest.mark.parametrize("tool", ["cvat", "labelimg", "labelme", "roboflow", "voc2010-sorted-tags"])
def test_the_xml_of_labelling_tools_is_read(data, tmp_path, tool):
    folder = data / "voc-tools" / tool
    parsed = [
        their_voc.VOCDetection.parse_voc_xml(their_voc.ET_parse(p).getroot())
        for p in sorted(folder.iterdir())
    ]
    for path, expected in zip(sorted(folder.iterdir()), parsed, strict=True):
        size = expected["annotation"]["size"]
        Image.new("L", (int(size["width"]), int(size["height"]))).save(tmp_path / f"{path.stem}.png")

    assert [target for _, target in VOCDetection.from_folder(tmp_path, folder)] == parsed
    dataset = VOCDetection.from_folder(tmp_path, folder, targets="tensors")
    for (_, target), expected in zip(dataset, parsed, strict=True):
        objects = expected["annotation"]["object"]
        corners = [[float(o["bndbox"][key]) for key in ("xmin", "ymin", "xmax", "ymax")] for o in objects]
        assert torch.equal(target["boxes"], torch.tensor(corners))
        assert [dataset.classes[label] for label in target["labels"]] == [o["name"] for o in objects]
        assert target["labels"].min() > 0


def test_an_image_with_no_objects_has_every_key(tmp_path):
    _, target = labelled(tmp_path, "")[0]
    assert {key: value.shape for key, value in target.items()} == {
        "boxes": (0, 4),
        "labels": (0,),
        "difficult": (0,),
    }


def test_corners_in_any_order_and_a_byte_order_mark_are_read(tmp_path):
    swapped = CAT.replace("xmin", "_").replace("xmax", "xmin").replace("_", "xmax")
    assert labelled(tmp_path, swapped, "\ufeff")[0][1]["boxes"].tolist() == [[1, 2, 11, 8]]


def test_a_photo_annotated_upright_warns_until_exif_is_applied(tmp_path, recwarn):
    dataset = labelled(tmp_path, f"<size><width>10</width><height>20</height></size>{CAT}")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (20, 10)).save(tmp_path / "photo.JPG", exif=exif)
    with pytest.warns(UserWarning, match="exif=True"):
        dataset[0]
    image, target = VOCDetection.from_folder(tmp_path, targets="tensors", exif=True)[0]
    assert image.size[::-1] == target["boxes"].canvas_size == (20, 10)
    assert not recwarn


BOMB = (
    '<!DOCTYPE a [<!ENTITY e0 "ha">'
    + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    + "]>"
)


@pytest.mark.parametrize(
    ("body", "prologue", "cause"),
    [
        ("&e9;", BOMB, "entities"),
        ("<a>" * 5000 + "</a>" * 5000, "", "nest deeper"),
        ("<object>", "", "mismatched tag"),
        (CAT + CAT.replace(">11<", ">1,5<"), "", "object 2 .*xmax.*'1,5'"),
        (CAT.replace(">11<", ">nan<"), "", "not a number"),
        (CAT.replace(BOX, ""), "", "xmin.*missing"),
        (CAT.replace("cat", ""), "", "no <name>"),
        (CAT.replace("cat", "yak"), "", "'yak'.*classes="),
    ],
    ids=range(8),
)
def test_bad_xml_is_named_with_the_cause(tmp_path, body, prologue, cause):
    with pytest.raises(ValueError, match=rf"photo\.xml.*{cause}"):
        labelled(tmp_path, body, prologue, classes=["cat"])[0]


def test_unpaired_files_do_not_go_unnoticed(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "bare.png")
    with pytest.warns(UserWarning, match=r"bare\.png"):
        labelled(tmp_path, CAT)
    (tmp_path / "lost.xml").touch()
    with pytest.raises(ValueError, match=r"lost\.xml needs one image"):
        VOCDetection.from_folder(tmp_path)


def test_wrong_arguments_say_what_is_right(tmp_path):
    with pytest.raises(RuntimeError, match="download=True"):
        VOCDetection(tmp_path)
    for name, value in {"year": "2013", "image_set": "test", "targets": "tensor"}.items():
        with pytest.raises(ValueError, match=f"{name} must be"):
            VOCDetection(tmp_path, **{name: value})


def test_joint_transforms_never_blend_a_grey_mask(sample_data):
    stored = VOCSegmentation(sample_data / "voc", image_set="trainval")
    assert {mask.mode for _, mask in stored} == {"L", "P"}
    steps = v2.Compose([v2.Resize((99, 99)), v2.ToImage()])
    resized = VOCSegmentation(sample_data / "voc", image_set="trainval", transforms=steps)
    for (_, before), (_, after) in zip(stored, resized, strict=True):
        assert type(after) is tv_tensors.Mask
        assert np.array_equal(np.unique(after), np.unique(before))


def export(folder, *names, body=CAT):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("xml"):
            (folder / name).write_text(f"<annotation>{body}</annotation>")
        else:
            Image.new("RGB", (20, 10)).save(folder / name)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "pairs",
    [
        {"a.jpg": "a.xml", "day1/a.jpg": "day1/a.xml", "day2/x/a.gif": "day2/x/a.xml"},
        {"JPEGImages/a.jpg": "Annotations/a.xml", "JPEGImages/b.jpg": "Annotations/B.jpg.xml"},
        {"train/images/1.jpg": "train/labels/1.xml", "val/images/1.jpg": "val/labels/1.xml"},
        {"day1/a.jpg": "xml/a.xml", "day2/b.jpg": "xml/b.xml"},
    ],
)
def test_subfolders_are_paired(tmp_path, pairs):
    export(tmp_path, *pairs, *pairs.values())
    dataset = VOCDetection.from_folder(tmp_path)
    expected = {str(tmp_path / image): str(tmp_path / xml) for image, xml in pairs.items()}
    assert dict(zip(dataset.images, dataset.annotations, strict=True)) == expected


def test_files_of_different_folders_are_not_paired_by_chance(tmp_path):
    export(tmp_path, "a.jpg", "a.xml", "day1/b.jpg", "day2/b.xml")
    with pytest.warns(UserWarning, match=r"day2/b\.xml"), pytest.warns(UserWarning, match=r"day1/b\.jpg"):
        assert len(VOCDetection.from_folder(tmp_path)) == 1
    export(tmp_path, "a.png")
    with pytest.raises(ValueError, match="unclear which belong together"):
        VOCDetection.from_folder(tmp_path)


@pytest.mark.parametrize(
    ("declared", "used", "name"),
    [
        ("utf8", "utf-8", "猫"),
        ("GB2312", "gbk", "貓"),
        ("Shift_JIS", "cp932", "猫①"),
        ("euc-kr", "euc-kr", "고양이"),
        ("windows-1251", "cp1251", "кот"),
        ("utf-16", "utf-16", "猫"),
        ("utf-16", "utf-16-be", "猫"),
        ("utf-16", "utf-8", "猫"),
        ("gbk", "utf-8-sig", "猫"),
    ],
)
def test_any_declared_encoding_is_read(tmp_path, declared, used, name):
    export(tmp_path, "a.jpg")
    text = f"<?xml version='1.0' encoding='{declared}'?><annotation>{CAT.replace('cat', name)}</annotation>"
    (tmp_path / "a.xml").write_text(text, used)
    assert VOCDetection.from_folder(tmp_path).classes[1:] == [name]


def test_spellings_of_one_class_are_merged_with_a_warning(tmp_path):
    names = ["Tabby cat", "tabby cat", "tabby\u00a0cat", "tabby cat", "a", "A"]
    body = "".join(CAT.replace("cat", name) for name in names)
    with pytest.warns(UserWarning, match="count as one class.*classes="):
        dataset = labelled(tmp_path, body)
    assert dataset.classes[1:] == ["A", "a", "tabby cat"]
    assert dataset[0][1]["labels"].tolist() == [3, 3, 3, 3, 2, 1]
    assert labelled(tmp_path, body, classes=dict.fromkeys(names))[0][1]["labels"].tolist() == [
        1,
        2,
        3,
        2,
        4,
        5,
    ]


def test_no_object_is_passed_over(tmp_path):
    body = f"<objects>{CAT}</objects>" + CAT.replace("object", "Object")
    assert len(labelled(tmp_path, body)[0][1]["boxes"]) == 2
    with pytest.raises(ValueError, match="several <bndbox>"):
        labelled(tmp_path, CAT.replace(BOX, BOX * 2))


def test_the_list_of_a_class_gives_the_images_that_show_it(tmp_path):
    year = tmp_path / "VOCdevkit/VOC2012"
    export(year, "JPEGImages/a.jpg", "Annotations/a.xml", "ImageSets/Main/x.xml")
    (year / "ImageSets/Main/cat_train.txt").write_text("a  1\nb -1\nc  0\n")
    with pytest.warns(UserWarning, match="1 of its 3 images.*image_set='train'"):
        dataset = VOCDetection(tmp_path, image_set="cat_train", targets="tensors")
    assert dataset.images == [f"{year}/JPEGImages/{name}.jpg" for name in "ac"]
    assert dataset.classes[dataset[0][1]["labels"]] == "cat"


def test_a_name_is_the_same_with_and_without_its_spaces(tmp_path):
    body = "".join(CAT.replace("cat", name) for name in ["potted plant", "pottedplant", "1 23", "12 3"])
    with pytest.warns(UserWarning, match="count as one class"):
        assert labelled(tmp_path, body).classes[1:] == ["1 23", "12 3", "potted plant"]
    dataset = labelled(tmp_path, body, classes=["PottedPlant", "1 23", "12 3"])
    assert dataset[0][1]["labels"].tolist() == [1, 1, 2, 3]
