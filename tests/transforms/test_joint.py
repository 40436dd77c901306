import collections
import dataclasses
import json

import numpy as np
import PIL.Image
import pytest
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.transforms import v2
from transforms.pictures import CORNERS, SIZE, assert_alike, assert_same_target, boxes, noise, pillow, tensor
from transforms.test_functional import GEOMETRY, Mode

import stoker
from stoker import transforms as T
from stoker import tv_tensors
from stoker.transforms import functional as F
from stoker.tv_tensors import standalone

MOVES = [
    call for call in GEOMETRY if call[0] not in ("five_crop", "ten_crop") and not isinstance(call[-1], str)
]


#: Here torchvision's boxes part from its pixels.
MISALIGNED = [
    ("center_crop", [44, 57]),
    ("center_crop", [40]),
    ("rotate", 20.0, Mode.NEAREST, True, [5, 9], [1]),
]


@pytest.mark.parametrize("call", [call for call in MOVES if call not in MISALIGNED], ids=lambda call: call[0])
def test_boxes_and_points_move_as_in_torchvision(call):
    name, *arguments = call
    ours, theirs = getattr(F, name), getattr(v2.functional, name)
    targets = [v2.ConvertBoundingBoxFormat(format)(boxes()) for format in ("XYXY", "XYWH", "CXCYWH")]
    targets += [
        boxes(clamping_mode=None),
        tv_tensors.KeyPoints(torch.tensor(CORNERS).view(3, 2, 2).float(), canvas_size=SIZE),
    ]
    for target in targets:
        assert_same_target(ours(target, *arguments), theirs(target, *arguments))
    assert_same_target(
        ours(boxes().to(torch.long), *arguments), theirs(boxes().to(torch.long), *arguments), 1
    )
    assert ours(boxes([]), *arguments).canvas_size == tuple(F.get_size(ours(pillow(), *arguments)))


def test_formats_and_clamping_match_torchvision():
    wild = [[-5, 3, 70, 20], [3, 4, 10, 11]]
    for old in "XYXY", "XYWH", "CXCYWH":
        assert_same_target(
            T.ClampBoundingBoxes()(boxes(wild, old)), v2.ClampBoundingBoxes()(boxes(wild, old))
        )
        for new in "XYXY", "xywh", tv_tensors.BoundingBoxFormat.CXCYWH:
            ours, theirs = (library.ConvertBoundingBoxFormat(new)(boxes(wild, old)) for library in (T, v2))
            assert_same_target(ours, theirs)
            assert torch.equal(F.convert_bounding_box_format(torch.tensor(wild).float(), old, new), theirs)


def test_rotated_boxes_move_as_in_torchvision():
    rotated = tv_tensors.BoundingBoxes([[20.0, 15, 12, 6, 30]], format="CXCYWHR", canvas_size=SIZE)

    def moved(library):
        steps = [
            library.RandomHorizontalFlip(1),
            library.Resize(50),
            library.Pad(3),
            library.RandomRotation((9, 9)),
        ]
        return library.Compose(
            [*steps, library.CenterCrop(48), library.SanitizeBoundingBoxes(labels_getter=None)]
        )(rotated)

    assert_same_target(moved(T), moved(v2))


STEPS = [
    T.RandomResizedCrop(40, (0.6, 1)),
    T.RandomCrop(50, 3, pad_if_needed=True),
    T.RandomHorizontalFlip(),
    T.RandomVerticalFlip(),
    T.Resize(61),
    T.RandomRotation(60, "bilinear", expand=True),
    T.RandomRotation(60, expand=True, center=(20, 15)),
    T.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 10),
    T.RandomPerspective(0.3, 1),
    T.RandomZoomOut(p=1),
    T.ScaleJitter((80, 80), (0.7, 1.5)),
    T.RandomResize(40, 70),
    T.RandomShortestSize((40, 55, 70), 90),
]


@pytest.mark.parametrize("types", [tv_tensors, standalone])
@pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step).__name__)
def test_one_draw_moves_the_image_and_all_its_targets(step, types):
    drawn = np.zeros(SIZE, np.uint8)
    drawn[13:24, 20:33] = 255
    for seed, image in enumerate([PIL.Image.fromarray(drawn), types.Image(drawn), drawn] * 2):
        torch.manual_seed(seed)
        target = {"mask": types.Mask(drawn), "boxes": boxes([20, 13, 33, 24], types=types)}
        image, moved = step(image, {"nested": [target], "label": 3})
        mask, box = moved["nested"][0].values()
        assert (type(mask), type(box), moved["label"]) == (types.Mask, types.BoundingBoxes, 3)
        assert mask.unique().tolist() == [0, 255]
        assert (((F.to_image(image)[0] > 127) != (mask > 0)).sum() / (mask > 0).sum()) < 0.1
        rows, columns = mask.nonzero().T
        around = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        assert (box[0] - around).abs().max() <= 2
        assert box.canvas_size == mask.shape


@settings(max_examples=60)
@given(*[st.integers(1, 90)] * 4)
def test_masks_of_every_type_pick_the_same_pixels(height, width, new_height, new_width):
    labels = noise(height, width, 1)[..., 0]
    step = T.Resize((new_height, new_width), T.InterpolationMode.NEAREST)
    expected = np.asarray(step(PIL.Image.fromarray(labels)))
    image, mask = step(torch.from_numpy(labels)[None], tv_tensors.Mask(labels))
    blending = T.Resize((new_height, new_width))
    _, array, palette = blending(
        pillow(height=height, width=width), labels, PIL.Image.fromarray(labels).convert("P")
    )
    for result in (
        image[0],
        mask,
        array,
        palette,
        blending(tv_tensors.Mask(labels)),
        step(labels.astype(np.int64)),
    ):
        assert np.array_equal(np.asarray(result), expected)


def test_boxes_follow_a_centre_crop_that_pads():
    drawn = torch.zeros(SIZE)
    drawn[6:22, 4:30] = 1
    mask, box = T.CenterCrop((44, 57))(tv_tensors.Mask(drawn), boxes(CORNERS[0]))
    left, top, right, bottom = box[0].int().tolist()
    assert mask[top:bottom, left:right].sum() == drawn.sum()


def test_large_labels_and_empty_stacks_of_masks_survive():
    labels = tv_tensors.Mask(torch.full(SIZE, 2**40 + 1))
    step = T.Compose(
        [
            T.RandomRotation((10, 10), "bilinear"),
            T.Resize(20),
            T.Pad(2, padding_mode="edge"),
            T.CenterCrop(30),
        ]
    )
    assert step(labels).unique().tolist() == [0, 2**40 + 1]
    assert step(tv_tensors.Mask(torch.zeros(0, *SIZE, dtype=torch.bool))).shape == (0, 30, 30)


def test_colour_transforms_leave_targets_alone():
    targets = [tv_tensors.Mask(noise()[..., 0]), boxes(), pillow("P"), noise()[..., 0], torch.ones(3)]
    step = T.Compose(
        [T.ColorJitter(1, 1), T.RandomPhotometricDistort(p=1), T.GaussianBlur(3), T.RandomErasing(1)]
    )
    image, after = step(pillow(), targets)
    assert after is targets
    assert not np.array_equal(image, noise())


def test_each_type_may_have_its_own_fill_and_dtype():
    step = T.Pad(1, fill={tv_tensors.Mask: 255, PIL.Image.Image: (1, 2, 3)})
    image, mask, array = step(pillow(), standalone.Mask(noise()[..., 0]), noise()[..., 0])
    assert (image.getpixel((0, 0)), mask[0, 0], array[0, 0]) == ((1, 2, 3), 255, 255)
    dtypes = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
    sample = F.to_image(tensor()), tv_tensors.Mask(tensor()), boxes()
    assert_alike(T.ToDtype(dtypes, scale=True)(*sample), v2.ToDtype(dtypes, scale=True)(*sample))
    assert [type(leaf) for leaf in T.ToPureTensor()(*sample)] == [torch.Tensor] * 3
    with pytest.raises(ValueError, match="no entry for Mask"):
        T.ToDtype({tv_tensors.Image: torch.float32})(*sample)


def test_containers_keep_their_types_and_the_input_is_not_changed():
    @dataclasses.dataclass(frozen=True)
    class Sample:
        image: object
        pair: object

    pair = collections.namedtuple("Pair", "boxes name")(boxes(), "cat")
    sample = Sample(pillow(), collections.OrderedDict(pair=pair))
    flipped = T.RandomHorizontalFlip(1)(sample)
    assert (type(flipped), type(flipped.pair), type(flipped.pair["pair"])) == (
        Sample,
        collections.OrderedDict,
        type(pair),
    )
    assert flipped.pair["pair"].boxes[0].tolist() == [22, 6, 48, 22]
    assert sample.pair["pair"].boxes.tolist() == CORNERS


def test_a_plain_tensor_that_looks_like_a_mask_draws_a_warning():
    with pytest.warns(UserWarning, match="tv_tensors.Mask"):
        T.Resize(9)(tensor(), torch.zeros(SIZE))


def test_steps_that_cannot_move_targets_refuse_them():
    for step in T.RandAugment(), T.FiveCrop(9):
        with pytest.raises(TypeError, match=type(step).__name__):
            step(pillow(), boxes())


def test_sanitizing_filters_every_field_of_the_objects():
    rows = torch.arange(3)
    target = {
        "boxes": boxes([[1, 1, 9, 9], [5, 5, 5, 9], [2, 2, 20, 20]]),
        "labels": rows,
        "area": rows.float(),
        "iscrowd": rows.numpy(),
        "names": ["a", "b", "c"],
        "masks": tv_tensors.Mask(rows.view(3, 1, 1).expand(3, *SIZE)),
        "keypoints": tv_tensors.KeyPoints(rows.view(3, 1, 1).expand(3, 17, 2), canvas_size=SIZE),
    }
    whole = {
        "image": tensor(),
        "image_id": rows.clone(),
        "semantic": tv_tensors.Mask(torch.zeros(SIZE)),
        "file": "abc",
        "meta": {"mean": [1, 2, 3]},
    }
    kept = T.SanitizeBoundingBoxes()(whole | target)
    assert all(kept[key] is whole[key] for key in whole)
    assert [type(kept[key]) for key in target] == [type(field) for field in target.values()]
    assert (kept["names"], len(kept["boxes"])) == (["a", "c"], 2)
    for key in "labels", "area", "iscrowd", "masks", "keypoints":
        assert np.unique(np.asarray(kept[key])).tolist() == [0, 2]
    chosen = T.SanitizeBoundingBoxes(labels_getter=lambda sample: [sample["area"]])(target)
    assert [len(chosen[key]) for key in ("area", "masks", "labels")] == [2, 2, 3]
    views, _, labels, more = T.SanitizeBoundingBoxes()([tensor()] * 3, target["boxes"], rows, {"pose": rows})
    assert (len(views), len(views[0]), labels.tolist(), len(more["pose"])) == (3, 3, [0, 2], 2)
    with pytest.raises(ValueError, match="3 boxes, but the labels have 2"):
        T.SanitizeBoundingBoxes()(target | {"labels": rows[:2]})


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.integers(-3, 55), min_size=4, max_size=4), max_size=6),
    st.sampled_from(["XYXY", "XYWH"]),
)
def test_sanitizing_keeps_the_boxes_that_torchvision_keeps(corners, format):
    sample = {"boxes": boxes(corners, format), "labels": torch.arange(len(corners))}
    ours, theirs = (library.SanitizeBoundingBoxes(2, 9)(sample) for library in (T, v2))
    assert torch.equal(ours["labels"], theirs["labels"])


def test_an_iou_crop_ends_when_no_window_can_satisfy_it():
    for step, target in (
        (T.RandomIoUCrop(sampler_options=[0.0]), boxes([])),
        (T.RandomIoUCrop(sampler_options=[0.99], trials=2), boxes([0, 0, 1, 1])),
    ):
        assert step(tensor(), target)[0].shape == (3, *SIZE)


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_mixed_labels_say_how_much_of_each_image_is_shown(name):
    images, labels = torch.eye(4).view(4, 4, 1, 1).repeat(1, 1, 20, 30), torch.arange(4)
    step = getattr(T, name)(num_classes=4)
    torch.manual_seed(1)
    for mixed, chances in (
        step(images, labels),
        step([images, torch.eye(4)]),
        step({"x": images, "label": labels}).values(),
    ):
        assert torch.allclose(mixed.mean((2, 3)), chances, atol=1e-5)
        assert chances[1, 0] > 0 and torch.allclose(chances[1, :2].sum(), torch.tensor(1.0))
    assert step(images.byte(), labels)[0].dtype == torch.uint8
    with pytest.raises(ValueError, match="after collation"):
        step(images[0], labels)
    with pytest.raises(ValueError, match="num_classes"):
        getattr(T, name)()(images, labels)


def test_coco_objects_survive_a_pipeline_that_mixes_both_libraries(sample_data):
    coco = json.loads((sample_data / "coco/annotations/instances_val2017.json").read_text())
    steps = [
        T.RandomPhotometricDistort(),
        v2.RandomHorizontalFlip(),
        T.RandomZoomOut(side_range=(1, 1.5)),
        T.RandomIoUCrop(),
    ]
    pipeline = v2.Compose(
        [
            *steps,
            T.Resize(200),
            T.SanitizeBoundingBoxes(4),
            T.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
        ]
    )
    torch.manual_seed(0)
    dropped = 0
    for entry in coco["images"][:10]:
        photo = PIL.Image.open(sample_data / "coco/val2017" / entry["file_name"]).convert("RGB")
        found = torch.tensor(
            [each["bbox"] for each in coco["annotations"] if each["image_id"] == entry["id"]]
        ).view(-1, 4)
        masks = torch.zeros(len(found), photo.height, photo.width, dtype=torch.uint8)
        for number, (x, y, width, height) in enumerate(found.round().int().tolist()):
            masks[number, y : y + height, x : x + width] = number + 1
        found = tv_tensors.BoundingBoxes(found, format="XYWH", canvas_size=photo.size[::-1])
        image, kept = pipeline(
            photo, {"boxes": found, "masks": tv_tensors.Mask(masks), "number": torch.arange(len(found)) + 1}
        )
        dropped += len(found) - len(kept["boxes"])
        assert image.shape[1:] == kept["boxes"].canvas_size == kept["masks"].shape[1:]
        assert torch.equal(kept["masks"].amax((1, 2)).long(), kept["number"])
        corners = F.convert_bounding_box_format(kept["boxes"], new_format="XYXY")
        assert torch.allclose(torchvision.ops.masks_to_boxes(kept["masks"]), corners, atol=2.5)
    assert dropped


def test_voc_masks_keep_their_classes_as_pillow_images_and_as_tensors(sample_data):
    root = sample_data / "voc/VOCdevkit/VOC2012"
    step = T.Compose([T.RandomResizedCrop(96), T.RandomHorizontalFlip(), T.ColorJitter(0.4, 0.4)])
    paths = sorted((root / "SegmentationClass").glob("*.png"))[:6]
    assert paths
    for path in paths:
        photo, mask = (
            PIL.Image.open(root / "JPEGImages" / f"{path.stem}.jpg"),
            PIL.Image.open(path).convert("P"),
        )
        _, as_pillow, as_tensor = step(photo, mask, tv_tensors.Mask(mask))
        assert np.array_equal(as_pillow, as_tensor[0])
        assert set(np.unique(as_pillow)) <= set(np.unique(mask))


def test_mixing_works_inside_a_collate_function():
    collate = stoker.collate.Compose(
        stoker.default_collate, T.RandomChoice([T.MixUp(num_classes=2), T.CutMix(num_classes=2)])
    )
    samples = [(torch.full((1, 8, 8), float(index % 2)), index % 2) for index in range(12)]
    for images, chances in stoker.DataLoader(samples, batch_size=2, collate_fn=collate, seed=0):
        assert torch.allclose(images.mean((1, 2, 3)), chances[:, 1], atol=1e-6)
