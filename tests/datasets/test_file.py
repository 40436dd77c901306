import os

import numpy as np
import pytest
from dataset_helpers import assert_same, write_photos
from PIL import Image

from stoker.datasets import FileDataset
from stoker.fastpaths import find_fusion, path_of
from stoker.io import read


def test_images_and_arrays_are_read_on_demand(tmp_path):
    np.save(tmp_path / "labels.npy", np.array([7, 8]))
    dataset = FileDataset([tmp_path / "ant/1.png", str(tmp_path / "a.npy")], tmp_path / "labels.npy")
    write_photos(tmp_path)
    np.save(tmp_path / "a.npy", np.eye(2))
    image = Image.open(tmp_path / "ant/1.png").convert("RGB")
    assert_same(list(dataset), [(image, np.int64(7)), (np.eye(2), np.int64(8))])
    assert "other than images" in find_fusion(dataset).reasons[0]
    assert path_of(dataset, 1) == dataset.paths[1] == str(tmp_path / "a.npy")


def test_dicom_files_are_arrays(sample_data):
    path = sample_data / "dicom/CT_small.dcm"
    dataset = FileDataset([path], ["ct"], cache="1MB")
    assert_same([dataset[0], dataset[0]], [(read(path), "ct")] * 2)


def test_mode_and_loader_choose_how_an_image_is_opened(tmp_path):
    deep = np.array([[0, 257, 65535]], np.uint16)
    Image.fromarray(deep).save(path := tmp_path / "deep.PNG")
    assert np.asarray(FileDataset([path], mode="L")[0]).tolist() == [[0, 1, 255]]
    assert np.asarray(FileDataset([path], mode=None)[0]).tolist() == deep.tolist()
    assert_same(FileDataset([path], loader=read)[0], deep)
    assert FileDataset([path], [1], str.upper, str, os.path.basename)[0] == ("DEEP.PNG", "1")


def test_labels_are_never_unpickled(tmp_path):
    np.save(tmp_path / "labels.npy", np.array([{}], dtype=object))
    with pytest.raises(ValueError, match=r"labels\.npy"):
        FileDataset(["a.png"], tmp_path / "labels.npy")


@pytest.mark.parametrize(
    ("args", "options", "error", "message"),
    [
        ((["a", "b"], [1]), {}, ValueError, "2 paths but 1 labels"),
        (("photos", [1]), {}, TypeError, "list of files"),
        ((["a", None],), {}, TypeError, r"paths\[1\]"),
        ((["a\0"],), {}, ValueError, "null"),
        ((["a"],), {"target_transform": str}, ValueError, "need `labels`"),
        ((["a"],), {"loader": open, "exif": True}, ValueError, "exclude a `loader`"),
    ],
)
def test_mistakes_are_named(args, options, error, message):
    with pytest.raises(error, match=message):
        FileDataset(*args, **options)
