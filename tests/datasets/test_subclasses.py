"""Subclasses and idioms written for torchvision's datasets give the same on Stoker's."""

import json

import pytest
import torchvision
from dataset_helpers import assert_same, write_photos

from stoker import datasets


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    root = write_photos(tmp_path_factory.mktemp("photos"), each=1)
    (root / "coco.json").write_text(json.dumps({"images": [{"id": 1, "file_name": "ant/0.jpg"}]}))
    return {"ImageFolder": [root], "CocoDetection": [root, root / "coco.json"]}


def both(name):
    if name == "CocoDetection":
        pytest.importorskip("pycocotools")
    return getattr(datasets, name), getattr(torchvision.datasets, name)


def halve(image):
    return image.reduce(2)


@pytest.mark.parametrize("name", ["ImageFolder", "CocoDetection"])
def test_transforms_joins_the_separate_ones(arguments, name):
    ours, theirs = (cls(*arguments[name]) for cls in both(name))
    assert ours.transforms is theirs.transforms is None
    image = ours[0][0]
    ours, theirs = (cls(*arguments[name], halve, str) for cls in both(name))
    assert_same(ours.transforms(image, 7), theirs.transforms(image, 7))


@pytest.mark.parametrize(
    ("name", "attribute"), [("ImageFolder", "transforms"), ("CocoDetection", "transform")]
)
def test_a_transform_that_a_subclass_keeps_and_applies_runs_once(arguments, name, attribute):
    def sample(base):
        class Own(base):
            def __getitem__(self, index):
                return getattr(self, attribute)(super().__getitem__(index)[0])

        dataset = Own(*arguments[name], target_transform=str)
        setattr(dataset, attribute, halve)
        return dataset[0]

    assert_same(*map(sample, both(name)))


@pytest.mark.parametrize("name", ["ImageFolder", "CocoDetection"])
@pytest.mark.parametrize("given", [{"transform": halve}, {"transforms": lambda x, y: (halve(x), y)}])
def test_a_subclass_still_gets_what_the_constructor_was_given(arguments, name, given):
    class Own(getattr(datasets, name)):
        def __getitem__(self, index):
            return super().__getitem__(index)[0]

    assert Own(*arguments[name], **given)[0].size == (24, 20)


def test_the_folder_module_is_reached_as_an_attribute(monkeypatch):
    monkeypatch.delitem(vars(datasets), "folder", raising=False)
    assert datasets.folder.IMG_EXTENSIONS == torchvision.datasets.folder.IMG_EXTENSIONS
