import json

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from stoker.datasets import CocoCaptions, CocoDetection
from stoker.fastpaths import path_of
from stoker.io.coco import decode_mask
from stoker.transforms import v2

their_masks = pytest.importorskip("pycocotools.mask")
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

OBJECT = {
    "id": 1,
    "image_id": 7,
    "category_id": 3,
    "bbox": [1, 2, 4, 3],
    "segmentation": [[1, 2, 5, 2, 5, 5]],
}


def real(data, kind, split="val2017"):
    return data / "coco" / split, data / f"coco/annotations/{kind}_{split}.json"


def small(folder, *annotations, cls=CocoDetection, **options):
    Image.new("RGB", (20, 10)).save(folder / "a.png")
    images = [{"id": id, "file_name": "a.png", "width": 20, "height": 10} for id in (9, 7)]
    (folder / "coco.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    return cls(folder, folder / "coco.json", **options)


@pytest.mark.parametrize(("cls", "kind"), [(CocoDetection, "instances"), (CocoCaptions, "captions")])
def test_samples_are_torchvisions(sample_data, cls, kind):
    ours, theirs = (c(*real(sample_data, kind)) for c in (cls, getattr(torchvision.datasets, cls.__name__)))
    assert ours.ids == theirs.ids
    assert list(ours) == list(theirs)
    assert ours.coco.dataset == theirs.coco.dataset
    assert ours[np.int64(2)] == theirs[2]
    assert path_of(ours, 2).endswith(f"{ours.ids[2]}.jpg")


@pytest.mark.parametrize("split", ["train2017", "val2017"])
def test_tensors_are_those_of_pycocotools(sample_data, split):
    dataset = CocoDetection(*real(sample_data, "instances", split), targets="tensors")
    targets = [target for _, target in dataset]
    for target in targets:
        objects = dataset.coco.imgToAnns[target["image_id"]]
        corners = [[x, y, x + w, y + h] for x, y, w, h in (o["bbox"] for o in objects)]
        assert np.allclose(target["boxes"], np.reshape(corners, (-1, 4)))
        assert target["labels"].tolist() == [o["category_id"] for o in objects]
        assert target["iscrowd"].tolist() == [o["iscrowd"] for o in objects]
        assert np.allclose(target["area"], [o["area"] for o in objects])
        for mask, annotation in zip(target["masks"], objects, strict=True):
            assert np.array_equal(mask, dataset.coco.annToMask(annotation))


@settings(max_examples=50)
@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=60), elements=st.integers(0, 1)))
def test_both_kinds_of_run_lengths_give_back_the_mask(mask):
    compressed = their_masks.encode(np.asfortranarray(mask))
    flat = mask.ravel("F")
    runs = np.diff([0, *np.flatnonzero(np.diff(flat, prepend=0)), flat.size]).tolist()
    for counts in (compressed["counts"].decode(), runs):
        assert np.array_equal(decode_mask({"size": list(mask.shape), "counts": counts}, *mask.shape), mask)


def test_an_image_with_no_objects_has_every_key(tmp_path):
    full, empty = (t for _, t in small(tmp_path, OBJECT | {"keypoints": [1, 2, 2] * 5}, targets="tensors"))
    assert (full.pop("image_id"), empty.pop("image_id")) == (7, 9)
    assert len(full) == 7
    for key, value in full.items():
        assert (type(empty[key]), empty[key].dtype) == (type(value), value.dtype)
        assert empty[key].shape == (0, *value.shape[1:])


def test_a_crop_moves_and_filters_every_field_together(sample_data):
    crop = v2.Compose([v2.CenterCrop(120), v2.SanitizeBoundingBoxes()])
    whole = CocoDetection(*real(sample_data, "person_keypoints"), targets="tensors")
    cropped = CocoDetection(*real(sample_data, "person_keypoints"), transforms=crop, targets="tensors")
    dropped = 0
    for (_, before), (_, after) in zip(whole, cropped, strict=True):
        assert {len(value) for key, value in after.items() if key != "image_id"} == {len(after["boxes"])}
        assert after["masks"].shape[1:] == after["keypoints"].canvas_size == (120, 120)
        dropped += len(before["boxes"]) - len(after["boxes"])
    assert dropped


def test_keypoints_and_visibility_make_up_the_files_triples(sample_data):
    dataset = CocoDetection(*real(sample_data, "person_keypoints"), targets="tensors", masks=False)
    for _, target in dataset:
        triples = torch.cat([target["keypoints"], target["keypoint_visibility"][..., None]], dim=2)
        assert triples.flatten(1).tolist() == [
            o["keypoints"] for o in dataset.coco.imgToAnns[target["image_id"]]
        ]
        assert "masks" not in target


def test_what_tools_leave_out_is_filled_in(tmp_path):
    sparse = {"image_id": 7, "category_id": 1, "bbox": [0, 0, 2, 3], "segmentation": [[1, 1, 9, 9]]}
    _, target = small(tmp_path, sparse, targets="tensors")[0]
    assert (target["area"].tolist(), target["iscrowd"].tolist(), target["masks"].sum()) == ([6], [0], 0)


def test_edits_and_overrides_written_for_torchvision_take_effect(tmp_path):
    class Counting(CocoDetection):
        def _load_image(self, id):
            return super()._load_image(id).convert("L")

        def _load_target(self, id):
            return len(super()._load_target(id))

    assert [(image.mode, count) for image, count in small(tmp_path, OBJECT, cls=Counting)] == [
        ("L", 1),
        ("L", 0),
    ]
    dataset = small(tmp_path, OBJECT)
    dataset.ids = dataset.ids[:1]
    dataset.coco.anns[1]["category_id"] = 50
    assert [target[0]["category_id"] for _, target in dataset] == [50]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"segmentation": {"size": [10**6, 10**6], "counts": [10**12]}}, "has the size"),
        ({"segmentation": {"size": [10, 20], "counts": [0, 10**12]}}, "add up"),
        ({"segmentation": {"size": [10, 20], "counts": [10**12, 200 - 10**12]}}, "add up"),
        ({"segmentation": {"size": [10, 20], "counts": "o" * 10**5}}, "compressed form"),
        ({"segmentation": [[0, 0, 10**9, 0, 5, 5]]}, "limit"),
        ({"segmentation": [[0, 0, float("nan"), 0, 5, 5]]}, "not finite"),
        ({"bbox": [1, 2, 3]}, "not 4 numbers"),
        ({"bbox": [1, 2, 3, None]}, "finite"),
    ],
)
def test_a_bad_annotation_is_named_with_its_image(tmp_path, fields, cause):
    with pytest.raises(ValueError, match=rf"coco\.json, image 7 .*{cause}"):
        small(tmp_path, OBJECT | fields, targets="tensors")[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"images": [', "as JSON"),
        ("[" * 10**5, "as JSON"),
        ("[]", "no 'images'"),
        ('{"images": [{"id": 1}]}', r"images\[0\] has no 'file_name'"),
        ('{"images": [{"id": 1, "file_name": "a"}, {"id": 1, "file_name": "b"}]}', "two images"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(ValueError, match=rf"bad\.json.*{cause}"):
        CocoDetection(tmp_path, tmp_path / "bad.json")


def test_annotations_of_no_image_do_not_go_unnoticed(tmp_path):
    with pytest.warns(UserWarning, match="1 annotations are left out.*'8'"):
        small(tmp_path, OBJECT | {"image_id": "8"})


def saved(folder, content, root=".", **options):
    (folder / "coco.json").write_text(json.dumps(content))
    return CocoDetection(folder / root, folder / "coco.json", **options)


@pytest.mark.parametrize("id", [{"id": 0}, {"id": None}])
def test_annotations_that_share_an_id_stay_with_their_images(tmp_path, id):
    dataset = small(tmp_path, OBJECT | id, OBJECT | id | {"image_id": 9, "bbox": [0, 0, 1, 1]})
    with pytest.warns(UserWarning, match="numbered from 1"):
        assert len(dataset.coco.anns) == 2
    assert [[each["bbox"] for each in target] for _, target in dataset] == [[[1, 2, 4, 3]], [[0, 0, 1, 1]]]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("listed", "used", "label"), [("7", "7", 7), ("7", 7, 7), (7, "7", 7), ("n021", "n021", 3)]
)
def test_ids_may_be_text(tmp_path, listed, used, label):
    Image.new("RGB", (20, 10)).save(tmp_path / "a.png")
    content = {
        "images": [{"id": listed, "file_name": "a.png"}],
        "categories": [{"id": listed, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [OBJECT | {"id": "x", "image_id": used, "category_id": used}],
    }
    dataset = saved(tmp_path, content, targets="tensors")
    assert dataset.categories == {label: "cat", 2: "dog"}
    assert dataset[0][1]["labels"].tolist() == [label]
    assert len(dataset.coco.anns) == 1 and dataset[0][1]["labels"].tolist() == [label]
    assert saved(tmp_path, content).categories[listed] == "cat"


@pytest.mark.parametrize(
    ("categories", "message"),
    [
        ([{"id": 1}], r"ids \[3\] are used"),
        ([{"id": 3, "name": "a"}, {"id": "3", "name": "b"}], "one category id"),
    ],
)
def test_categories_that_are_lacking_or_merged_do_not_go_unnoticed(tmp_path, categories, message):
    with pytest.warns(UserWarning, match=message):
        saved(
            tmp_path,
            {"images": [{"id": 7, "file_name": "a"}], "annotations": [OBJECT], "categories": categories},
        )


@pytest.mark.parametrize("root", [".", "train2017", "val2017"])
@pytest.mark.parametrize("old_name", [{}, {"file_name": "COCO_val2014_a.png"}])
def test_lvis_finds_its_images_among_those_of_coco(tmp_path, root, old_name):
    for split in ("train2017", "val2017"):
        (tmp_path / split).mkdir()
    Image.new("RGB", (20, 10)).save(tmp_path / "train2017/a.png")
    image = {"id": 7, "coco_url": "http://coco.invalid/train2017/a.png", "neg_category_ids": [1]} | old_name
    picture, target = saved(tmp_path, {"images": [image], "annotations": [OBJECT]}, root, targets="tensors")[
        0
    ]
    assert picture.size == (20, 10) and target["masks"].any()
