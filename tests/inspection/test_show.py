import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision.transforms.v2
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from stoker import DataLoader, Subset, collate, datasets, show, transforms, tv_tensors
from stoker.inspection.colours import IMAGENET_MEAN, IMAGENET_STD, NOT_FINITE
from stoker.inspection.drawing import GAP, PAPER, colour_of
from stoker.inspection.samples import split
from stoker.inspection.scenes import scene_of
from stoker.tv_tensors import standalone

SIDE = 64
NAMES = {0: "ant", 1: "bee", 2: "cat"}
BOX = [10.0, 30.0, 50.0, 60.0]


def photos(count=2):
    return torch.randint(256, (count, 3, SIDE, SIDE), generator=torch.Generator().manual_seed(0)).byte()


def drawn(batch, count=1, **options):
    """The pixels of the first tiles, at their own size, as NCHW."""
    sheet = torch.tensor(np.array(show(batch, size=SIDE, columns=count, **options))).permute(2, 0, 1)
    lefts = range(GAP, GAP + count * (SIDE + GAP), SIDE + GAP)
    return torch.stack([sheet[:, GAP : GAP + SIDE, left : left + SIDE] for left in lefts])


def scenes(batch, classes=NAMES):
    return [scene_of(sample, classes, "XYXY") for sample in split(batch, 64)[0]]


def black(*shape):
    return torch.zeros(*shape, 3, SIDE, SIDE)


def pixel(tiles, x, y, place=0):
    return tuple(tiles[place, :, y, x].tolist())


@dataclasses.dataclass
class Batch:
    label: object
    picture: object


LAYOUTS = {
    "bare": lambda x, y: x,
    "pair": lambda x, y: [x, y],
    "labels first": lambda x, y: (y, x),
    "dict": lambda x, y: {"input_ids": torch.ones(len(x), 9).long(), "pixel_values": x, "labels": y},
    "nested": lambda x, y: {"inputs": {"rgb": x}, "paths": ["a"] * len(x)},
    "dataclass": lambda x, y: Batch(y, x),
    "lists": lambda x, y: [list(x), y.tolist()],
    "zipped": lambda x, y: (tuple(x), tuple(y)),
    "samples": lambda x, y: list(zip(x, y, strict=True)),
    "dict samples": lambda x, y: [{"image": image, "label": 1} for image in x],
    "PIL": lambda x, y: [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in x],
    "NumPy": lambda x, y: (x.permute(0, 2, 3, 1).numpy(), y.numpy()),
    "NumPy, channels first": lambda x, y: x.numpy(),
    "NHWC tensor": lambda x, y: x.permute(0, 2, 3, 1),
    "channels last": lambda x, y: x.to(memory_format=torch.channels_last),
    "typed": lambda x, y: tv_tensors.Image(x),
    "floats": lambda x, y: (x / 255).requires_grad_(),
    "float16": lambda x, y: (x / 255).half(),
    "bfloat16 up to 255": lambda x, y: x.bfloat16(),
    "int64": lambda x, y: x.long(),
    "from -1 to 1": lambda x, y: x / 127.5 - 1,
    "ImageNet": lambda x, y: transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)(x / 255),
    "alpha": lambda x, y: torch.cat([x, x[:, :1]], 1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_pixels_back_untold(layout):
    for count in (1, 2, 3, 5):
        images = photos(count)
        assert torch.equal(drawn(LAYOUTS[layout](images, torch.arange(count)), count), images)


def test_single_images_and_grey_batches():
    image = photos()[0]
    for single in (image, (image, 1), image.permute(1, 2, 0).numpy(), transforms.ToPILImage()(image)):
        assert torch.equal(drawn(single)[0], image)
    grey = photos(5)[:, :1]
    for batch, count in ((grey, 5), (grey[:, 0], 5), ((grey[:3, 0], torch.arange(3)), 3), (grey[0, 0], 1)):
        assert torch.equal(drawn(batch, count), grey[:count].expand(-1, 3, -1, -1))


@pytest.mark.parametrize("library", [transforms, torchvision.transforms, torchvision.transforms.v2])
def test_the_source_gives_normalisation_and_classes(library, tmp_path):
    for name, image in zip(("ant", "bee"), photos(), strict=True):
        (tmp_path / name).mkdir()
        transforms.ToPILImage()(image).save(tmp_path / name / "0.png")
    mean, std = (0.1, 0.5, 0.9), (2, 0.1, 0.5)
    steps = library.Compose(
        [library.PILToTensor(), library.ConvertImageDtype(torch.float), library.Normalize(mean, std)]
    )
    loader = DataLoader(Subset(datasets.ImageFolder(tmp_path, steps), [0, 1]), 2)
    batch = next(iter(loader))
    kept = batch[0].clone()
    assert torch.equal(drawn(batch, 2, source=loader), photos())
    assert show(batch, source=loader) == show(batch, mean=mean, std=std, classes=["ant", "bee"])
    assert show(batch, source=loader) != show(batch, source=steps)
    assert torch.equal(batch[0], kept)


def test_scans_are_stretched_and_values_that_are_not_finite_stand_out():
    scan = torch.linspace(-1000, 3000, SIDE).repeat(SIDE, 1)
    scan[5, 5], scan[6, 6] = torch.nan, torch.inf
    tiles = drawn(scan)
    assert (pixel(tiles, 0, 0), pixel(tiles, SIDE - 1, 0)) == ((0, 0, 0), (255, 255, 255))
    assert pixel(tiles, 5, 5) == pixel(tiles, 6, 6) == NOT_FINITE
    deep = Image.fromarray(np.tile(np.linspace(300, 4000, SIDE).astype(np.uint16), (SIDE, 1)))
    assert drawn(deep)[0, 0, 0].tolist() == pytest.approx(np.linspace(0, 255, SIDE), abs=1)


@pytest.mark.parametrize(
    ("labels", "captions"),
    [
        (torch.tensor([2, 7]), ["cat", "7"]),
        (["left", "right"], ["left", "right"]),
        (torch.tensor([0.5, 12.0]), ["0.5", "12"]),
        (torch.tensor([[0.25, 0, 0.75], [0, 1, 0]]), ["cat (75%), ant (25%)", "bee"]),
        (torch.tensor([[1, 0, 1], [0, 1, 0]]), ["ant, cat", "bee"]),
        ([[2, 0], [2]], ["cat, ant", "cat"]),
    ],
)
def test_captions(labels, captions):
    assert [scene.captions for scene in scenes([black(2), labels])] == [[caption] for caption in captions]


def test_the_label_leads_the_caption_and_only_it_is_a_class():
    batch = {"index": torch.tensor([1]), "image": black(1), "label": torch.tensor([2]), "num_boxes": [3]}
    assert scenes(batch)[0].captions == ["cat", "index: 1"]
    assert scenes([black(1), torch.tensor([2]), torch.tensor([1])])[0].captions == ["cat", "1"]
    assert scenes((black(), 0), {0: "猫"})[0].captions == ["0: 猫"]


def typed(module, box, format):
    return module.BoundingBoxes(torch.tensor([box]), format=format, canvas_size=(SIDE, SIDE))


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ({"boxes": torch.tensor([BOX])}, {}),
        ({"bboxes": [BOX]}, {}),
        (torch.tensor([BOX]), {}),
        ({"boxes": torch.tensor([BOX, [0, 0, 0, 0]]) / SIDE}, {}),
        ({"boxes": np.array([[10, 30, 40, 30]])}, {"box_format": "xywh"}),
        ({"anything": typed(standalone, [30, 45, 40, 30], "CXCYWH")}, {}),
        (typed(torchvision.tv_tensors, [10, 30, 40, 30], "XYWH"), {}),
        (typed(torchvision.tv_tensors, [30.0, 45, 40, 30, 0], "CXCYWHR"), {}),
        ([{"bbox": [10, 30, 40, 30], "category_id": 1}], {}),
        ({"object": [{"name": "", "bndbox": {"xmin": "10", "ymin": "30", "xmax": "50", "ymax": "60"}}]}, {}),
    ],
)
def test_boxes_lie_where_they_are(target, options):
    for batch in ((black(), target), collate.Lists()([(black(), target)] * 2)):
        tiles = drawn(batch, **options)
        assert {pixel(tiles, *point) for point in ((10, 45), (50, 45), (40, 30), (30, 60))} == {colour_of(0)}
        assert {pixel(tiles, *point) for point in ((30, 45), (7, 45), (53, 45), (0, 0))} == {(0, 0, 0)}


@pytest.mark.parametrize("format", ["XYWHR", "CXCYWHR"])
def test_rotated_boxes_turn_as_in_torchvision(format):
    boxes = typed(torchvision.tv_tensors, [30.0, 30, 20, 10, 35], format)
    corners = torchvision.transforms.v2.ConvertBoundingBoxFormat("XYXYXYXY")(boxes)
    ours, theirs = (scenes((black(), form))[0].outlines[0] for form in (boxes, corners))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize("collate_fn", [collate.Lists(), collate.Pad(), list])
def test_each_image_gets_its_own_objects(collate_fn):
    def sample(count):
        masks = torch.zeros(count, SIDE, SIDE, dtype=torch.uint8)
        masks[:, 40:44, 20:24] = 1
        points = torch.tensor([[40.0, 50, 2], [30, 50, 0]]).repeat(count, 1, 1)
        target = {"boxes": torch.tensor(BOX).repeat(count, 1), "labels": torch.full((count,), 2)}
        return black(), target | {"masks": masks, "keypoints": points}

    batch = collate_fn([sample(0), sample(1)])
    tiles = drawn(batch, 2)
    assert not tiles[0].any()
    assert pixel(tiles, 10, 45, 1) == pixel(tiles, 40, 50, 1) == colour_of(0)
    assert pixel(tiles, 30, 50, 1) == pixel(tiles, 24, 42, 1) == (0, 0, 0) != pixel(tiles, 23, 42, 1)
    assert scenes(batch)[1].labels == [2]
    assert show(batch, classes=NAMES) != show(batch)


def test_keypoints_without_a_name():
    assert pixel(drawn((black(2), torch.full((2, 5, 2), 20.0)), 2), 20, 20, 1) == colour_of(0)


def test_typed_keypoints_follow_their_visibility():
    points = tv_tensors.KeyPoints([[[20, 20], [40, 40]]], canvas_size=(SIDE, SIDE))
    tiles = drawn((black(), {"keypoints": points, "keypoint_visibility": torch.tensor([[0, 2]])}))
    assert (pixel(tiles, 20, 20), pixel(tiles, 40, 40)) == ((0, 0, 0), colour_of(0))


def test_segmentation_masks_of_any_type():
    masks = torch.zeros(2, SIDE, SIDE, dtype=torch.uint8)
    masks[:, 40:, :20], masks[:, 40:, 20:40], masks[0, 40:, 40:] = 2, 15, 255
    expected = drawn([black(2), masks], 2)
    assert pixel(expected, 50, 35) == pixel(expected, 50, 50, 1) == (0, 0, 0)
    assert len({pixel(expected, x, 50) for x in (10, 30, 50)} - {(0, 0, 0)}) == 3
    assert pixel(expected, 10, 50) == pixel(expected, 10, 50, 1)
    pictures = [Image.fromarray(mask.numpy()).convert("P") for mask in masks]
    for batch in (
        [black(2), tv_tensors.Mask(masks)],
        [black(2), masks[:, None].float()],
        {"labels": masks.long(), "pixel_values": black(2)},
        [list(black(2)), pictures],
        list(zip(black(2), pictures, strict=True)),
        tv_tensors.Mask(masks),
    ):
        assert torch.equal(drawn(batch, 2), expected)
    assert torch.equal(drawn((black(), masks[0]))[0], expected[0])
    assert torch.equal(drawn(tv_tensors.Mask(masks[[0, 1, 1]]), 3), expected[[0, 1, 1]])


def test_views_of_a_sample_lie_side_by_side():
    first, second = photos(4).chunk(2)
    expected = torch.stack([first[0], second[0], first[1], second[1]])
    labels = torch.arange(2)
    for batch in ([[first, second], labels], [first, second], [torch.stack([first, second], 1), labels]):
        assert torch.equal(drawn(batch, 4), expected)


def test_what_is_no_mask_is_drawn_beside_the_image():
    image, painted = photos()
    depth = torch.linspace(0, 1, SIDE).repeat(SIDE, 1)
    for mask in (painted, transforms.ToPILImage()(painted)):
        assert torch.equal(drawn({"mask": mask, "image": image}, 2), photos())
    assert [len(scene.views) for scene in scenes([(image, painted)] * 3)] == [2, 2, 2]
    assert [len(scenes({"image": image, "other": other})[0].views) for other in (depth, depth[:9])] == [2, 1]


def test_it_is_saved_and_a_notebook_shows_it(tmp_path):
    picture = show(photos(), tmp_path / "batch.png")
    with Image.open(tmp_path / "batch.png") as saved:
        assert saved.format == "PNG" and saved.tobytes() == picture.tobytes()
    assert picture._repr_png_().startswith(b"\x89PNG")


def test_a_huge_batch_is_cut_and_says_so():
    picture = show(torch.zeros(1, 3, 8, 8).expand(10**7, -1, -1, -1), limit=2, size=SIDE)
    whole = show(torch.zeros(2, 3, 8, 8), size=SIDE)
    assert picture.width == whole.width
    assert (np.array(picture)[whole.height :] != PAPER).any()


def test_mistakes_are_named():
    cycle = []
    cycle.append(cycle)
    tokens = {"input_ids": torch.ones(8, 9), "attention_mask": torch.ones(8, 9)}
    for batch in ([], None, "a.jpg", cycle, black(0), [torch.ones(8, 9), torch.ones(8)], tokens):
        with pytest.raises(ValueError, match="no image to show"):
            show(batch)
    for options, message in (
        ({"mean": 0.5}, "both mean and std"),
        ({"mean": (1, 2), "std": (1, 2)}, "has 2 values"),
        ({"box_format": "YOLO"}, "box_format"),
        ({"columns": 0}, "columns"),
        ({"size": 10**6}, "lower size"),
    ):
        with pytest.raises(ValueError, match=message):
            show(black(2), **options)
    with pytest.raises(ValueError, match="'boxes' has the shape"):
        show((black(), {"boxes": torch.ones(2, 3)}))
    with pytest.raises(TypeError, match="next"):
        show(DataLoader([1]))
    with pytest.raises(TypeError, match="source="):
        show(black(2), DataLoader([1]))


@settings(max_examples=40)
@given(
    st.integers(1, 40), st.integers(1, 40), st.lists(st.floats(width=32), min_size=4, max_size=4), st.text()
)
def test_any_size_coordinates_and_text_can_be_drawn(height, width, box, text):
    target = {"boxes": torch.tensor([box]), "labels": torch.tensor([0]), "caption": text}
    target["keypoints"] = torch.tensor(box).view(2, 2)
    picture = show((torch.zeros(3, height, width), target), classes=[text], size=SIDE)
    assert picture.width == 2 * GAP + max(round(width * SIDE / max(height, width)), 1)


def test_real_detection_batches_get_their_category_names(sample_data):
    annotations = sample_data / "coco/annotations/instances_train2017.json"
    coco = datasets.CocoDetection(sample_data / "coco/train2017", annotations, targets="tensors")
    loader = DataLoader(coco, 2, collate_fn=collate.Lists())
    batch = next(iter(loader))
    for scene, target in zip(scenes(batch), batch[1], strict=True):
        assert len(scene.outlines) == len(scene.masks) == len(scene.labels) == len(target["boxes"])
    assert show(batch, source=loader) == show(batch, classes=coco.categories) != show(batch)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_batch_on_a_gpu():
    batch = photos(), {"boxes": torch.tensor([[BOX]] * 2)}
    assert show((batch[0].cuda(), {"boxes": batch[1]["boxes"].cuda()})) == show(batch)


@pytest.mark.parametrize(
    "source",
    [
        SimpleNamespace(coco=SimpleNamespace(cats={1: {"id": 1, "name": "tench"}})),
        SimpleNamespace(class_to_idx={"tench": 1, "Tinca tinca": 1}),
        SimpleNamespace(classes=[("carp",), ("tench", "Tinca tinca")]),
    ],
)
def test_names_come_from_torchvisions_coco_and_imagenet(source):
    assert show((black(), 1), source=source) == show((black(), "tench")) != show((black(), 1))


def test_an_accent_does_not_cost_the_letter():
    assert show((black(), "crème brûlée")) == show((black(), "creme brulee"))


def test_a_path_without_a_suffix_gets_a_png(tmp_path):
    show(black(), tmp_path / "grid")
    assert (tmp_path / "grid").read_bytes().startswith(b"\x89PNG")
