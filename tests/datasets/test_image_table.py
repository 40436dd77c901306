import csv
import os

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import default_collate

from stoker import transforms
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
        assert path_of(dataset, index).endswith(f"/{dataset.classes[label]}/{index + 1}.png")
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
        ("id\n007\n", "no column of targets"),
    ],
)
def test_a_bad_table_is_named_with_row_and_column(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"labels\.csv.*{message}"):
        table(tmp_path, text)


def test_an_id_that_fits_two_files_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"test/1\.png or train/1\.png"):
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
