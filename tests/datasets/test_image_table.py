import csv
import os

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import default_collate

from stoker import DataLoader, transforms
from stoker.datasets import ImageTable
from stoker.fastpaths import find_fusion, path_of

pytest.importorskip("pyarrow")


def table(folder, text, files=("train/007.jpg", "train/b.2.PNG"), root="train", **options):
    for number, name in enumerate(files):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (60 * number, 0, 0)).save(folder / name)
    (folder / "labels.csv").write_text(text)
    return ImageTable(folder / "labels.csv", root and folder / root, **options)


def test_kaggles_cifar_ids_find_their_photos_in_class_folders(data, tmp_path):
    lines = (data / "tables/cifar10_trainLabels.csv").read_text().splitlines(keepends=True)
    (tmp_path / "labels.csv").write_text("".join(lines[:201]))
    dataset = ImageTable(tmp_path / "labels.csv", data / "cifar/imagefolder")
    assert len(dataset) == 200
    for index, (_, label) in enumerate(dataset):
        assert (
            path_of(dataset, index).replace("\\", "/").endswith(f"/{dataset.classes[label]}/{index + 1}.png")
        )
    with pytest.raises(ValueError, match=r"row 202, column 'id': '201' names no image.*4800 of 5000"):
        ImageTable(data / "tables/cifar10_trainLabels.csv", data / "cifar/imagefolder")


@pytest.mark.parametrize(
    ("name", "suffix"),
    [("dog_breed_labels", ".jpg"), ("retinopathy_trainLabels", ".jpeg"), ("roboflow_multilabel_classes", "")],
)
def test_real_label_tables(data, tmp_path, name, suffix):
    path = data / f"tables/{name}.csv"
    header, *rows = csv.reader(path.read_text().splitlines(), skipinitialspace=True)
    for row in rows:
        (tmp_path / (row[0] + suffix)).touch()
    dataset = ImageTable(path, tmp_path)
    assert list(dataset.images) == [str(tmp_path / (row[0] + suffix)) for row in rows]
    if len(header) == 2:
        assert [dataset.classes[label] for label in dataset.targets] == [row[1] for row in rows]
    else:
        assert dataset.classes == header[1:]
        torch.testing.assert_close(dataset.targets, torch.tensor([list(map(float, row[1:])) for row in rows]))


@pytest.mark.parametrize("root", ["train", None])
@pytest.mark.parametrize(
    "text",
    [
        "id,pet\n007,dog\nb.2,cat\n",
        "pet,file\ndog,007.jpg\ncat,B.2.png\n",
        "\ufeffMy pets;\n;\nfile;pet\ntrain\\007.jpg;dog\n\n./train/b.2.PNG;cat\n;\n",
        ",id,pet\n0,007,dog\n1,b.2,cat\n",
    ],
)
@pytest.mark.linux
def test_every_way_of_naming_a_file_finds_it(tmp_path, text, root):
    dataset = table(tmp_path, text, root=root)
    assert [os.path.basename(path) for path in dataset.images] == ["007.jpg", "b.2.PNG"]
    assert (dataset.targets.tolist(), dataset.classes) == ([1, 0], ["cat", "dog"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,pet\nb.2,cat\n7,dog\n", "row 3, column 'id': '7' names no image.*leading zeros"),
        ("id,pet\nb.2,cat\n,dog\n", "row 3, column 'id': an empty cell"),
        ("id,pet\nother/007.jpg,dog\n", "names no image"),
        ("id,pet\n007,dog\nb.2,\n", "row 3, column 'pet': an empty cell"),
        ("id,pet,age\n007,dog,3\n", "column 'pet'.*target="),
        ("007,dog\nb.2,cat\n", "header=None"),
        ("b.2,cat\n007,dog\n", "header=None"),
        ("gone.jpg,cat\n007.jpg,dog\n", "header=None"),
        ("id\n007\n", "no column of targets"),
    ],
)
def test_a_bad_table_is_named_with_row_and_column(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"labels\.csv.*{message}"):
        table(tmp_path, text)


def test_an_id_that_fits_two_files_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"test.1\.png or train.1\.png"):
        table(tmp_path, "id,pet\n1,dog\n", ["train/1.png", "test/1.png"], root=None)


def test_numeric_labels_are_not_taken_for_numeric_ids(tmp_path):
    dataset = table(tmp_path, "label,id\n1,0.0\n0,1.0\n1,2.0\n", [f"train/{n}.png" for n in range(3)])
    assert dataset.targets.tolist() == [1, 0, 1]


@pytest.mark.parametrize("target", ["pet", "age", ["age", "tame"]])
def test_whole_batches_are_fused(tmp_path, target):
    text = "id,pet,age,tame\n007,dog,3.5,1\nb.2,cat,2,0\n"
    dataset = table(tmp_path, text, target=target, transform=transforms.ToTensor(), cache="1MB")
    batch = find_fusion(dataset).batch(np.array([1, 0]))
    torch.testing.assert_close(batch, default_collate([dataset[1], dataset[0]]), rtol=0, atol=0)


NUMBERED = [f"train/{n}.png" for n in range(3)]


@pytest.mark.parametrize(
    "text",
    [
        "index,file,pet\n0,2.png,a\n1,0.png,b\n2,1.png,c\n",
        "row,file,pet\n0,2.png,a\n1,0.png,b\n2,1.png,c\n",
        "index,id,pet\n0,2,a\n1,0,b\n2,1,c\n",
        "Unnamed: 0,id,pet\n0,2,a\n1,0,b\n2,1,c\n",
        "id,url,pet\n2,web/x.jpg,a\n0,web/y.jpg,b\n1,web/z.jpg,c\n",
        ",pet\n2.png,a\n0.png,b\n1.png,c\n",
    ],
)
def test_row_numbers_are_not_taken_for_the_images(tmp_path, text):
    dataset = table(tmp_path, text, NUMBERED, target="pet")
    assert [os.path.basename(path) for path in dataset.images] == ["2.png", "0.png", "1.png"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("row,id,pet\n0,2,a\n1,0,b\n2,1,c\n", r"\['row', 'id'\] all name files.*image="),
        ("row,id,pet\n0,2,a\n1,0,b\n2,9,c\n", "image="),
        ("left,right,pet\n0.png,1.png,a\n", "image="),
        ("row,file,pet\n0,2.jpeg,a\n1,0.jpeg,b\n", r"'2\.jpeg' names no image"),
    ],
)
def test_the_column_of_images_is_never_a_guess(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        table(tmp_path, text, NUMBERED, target="pet")


def test_blank_targets_and_lists_of_labels(tmp_path):
    text = "Unnamed: 0,id,a,b\n0,007,1.0,\n1,b.2,,-1.0\n"
    assert table(tmp_path, text, missing=0).targets.tolist() == [[1, 0], [0, -1]]
    kept = table(tmp_path, text + "2,lost,,1\n", target="a", missing="drop")
    assert (list(kept.images), kept.targets.tolist()) == ([str(tmp_path / "train/007.jpg")], [1])
    assert table(
        tmp_path, "007 0|1\nb.2 1\n", header=None, delimiter=" ", kind="labels"
    ).targets.tolist() == [[1, 1], [0, 1]]


def test_a_frame_may_name_dicom_and_npy_files(tmp_path):
    pydicom, pandas = pytest.importorskip("pydicom"), pytest.importorskip("pandas")
    record = pydicom.Dataset()
    record.SOPClassUID, record.SOPInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
    record.set_pixel_data(np.full((2, 2), 900, np.uint16), "MONOCHROME2", 16)
    for name in ("1.2.840.dcm", "IM0001"):
        record.save_as(tmp_path / name, enforce_file_format=True)
    np.save(tmp_path / "b.npy", np.full((2, 2), 0.5, np.float32))
    frame = pandas.DataFrame({"scan": ["1.2.840", "IM0001", "b"], "ill": [1, 0, 1]})
    for source in (frame, frame.set_index("scan")):
        images, labels = next(iter(DataLoader(ImageTable(source, tmp_path, cache="1MB"), 3)))
        assert (images[:, 0, 0].tolist(), labels.tolist()) == ([900, 900, 0.5], [1, 0, 1])
    assert ImageTable(frame, tmp_path, loader=os.path.basename)[2][0] == "b.npy"


@pytest.mark.parametrize("target", [None, "pet"])
@pytest.mark.parametrize(
    "text", ["id,pet\nab,1\ncd,0\nef,1\n", "index,id,pet\n0,ab,7\n1,cd,8\n2,ef,7\n"], ids=["classes", "rows"]
)
def test_under_the_wrong_root_other_numbers_do_not_stand_in_for_the_ids(tmp_path, text, target):
    with pytest.raises(ValueError, match=r"'id'.*names no"):
        table(tmp_path, text, NUMBERED, target=target)
