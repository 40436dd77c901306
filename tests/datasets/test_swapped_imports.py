"""Programs in the manner of torchvision's reference scripts, with `torchvision` replaced by `stoker`.

Each program takes the package as `tv`. Run on torchvision, it is its own oracle.
"""

import json
import pickle
import random
from collections import defaultdict

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch.utils._pytree import tree_flatten

import stoker
from stoker.fastpaths import path_of

pytest.importorskip("pycocotools")
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BOX = 20, 12, 44, 40
LEVEL = 1.001 / 255 / min(STD)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A bright box on a dark ground, as an image folder, as COCO and as VOC. The last photo has no object."""
    root = tmp_path_factory.mktemp("scenes")
    voc = root / "VOCdevkit" / "VOC2012"
    for folder in (
        "JPEGImages",
        "Annotations",
        "SegmentationClass",
        "ImageSets/Main",
        "ImageSets/Segmentation",
    ):
        (voc / folder).mkdir(parents=True)
    (root / "train" / "box").mkdir(parents=True)
    left, top, right, bottom = BOX
    images, annotations = [], []
    for id in range(5):
        mask = Image.new("L", (64 + id, 56))
        mask.paste(1, BOX)
        mask.save(voc / f"SegmentationClass/{id}.png")
        photo = mask.point(lambda label: 40 + 180 * label).convert("RGB")
        for path in voc / f"JPEGImages/{id}.jpg", root / f"train/box/{id}.jpg":
            photo.save(path, quality=95)
        corners = f"<xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
        xml = f"<annotation><object><name>cat</name><bndbox>{corners}</bndbox></object></annotation>"
        (voc / f"Annotations/{id}.xml").write_text(xml)
        images.append({"id": id, "file_name": f"{id}.jpg", "width": mask.width, "height": mask.height})
        outline = [[left, top, right, top, right, bottom, left, bottom]]
        box = [float(left), top, right - left, bottom - top]
        fields = {"bbox": box, "segmentation": outline, "category_id": 3, "area": 672.0, "iscrowd": 0}
        annotations.append({"id": id, "image_id": id, **fields})
    for task in "Main", "Segmentation":
        (voc / f"ImageSets/{task}/train.txt").write_text("0\n1\n2\n3\n")
    (root / "coco.json").write_text(json.dumps({"images": images, "annotations": annotations[:4]}))
    return root


def coco(tv, root, transforms=None, cls=None):
    return (cls or tv.datasets.CocoDetection)(
        root / "train" / "box", root / "coco.json", transforms=transforms
    )


def assert_same(ours, theirs, within=0.0):
    (first, structure), (second, expected) = (tree_flatten(in_order(x)) for x in (ours, theirs))
    assert structure == expected
    for one, other in zip(first, second, strict=True):
        if isinstance(other, Image.Image):
            assert np.array_equal(one, other)
        elif isinstance(other, torch.Tensor):
            assert type(one) is type(other) and vars(one) == vars(other)
            torch.testing.assert_close(one, other, rtol=0, atol=within)
        else:
            assert one == other


def in_order(value):
    if isinstance(value, dict):
        return {key: in_order(value[key]) for key in sorted(value)}
    return list(map(in_order, value)) if isinstance(value, list | tuple) else value


def both(program, *arguments):
    """The first batch of a program under each package."""
    batches = []
    for tv, library in (stoker, stoker), (torchvision, torch.utils.data):
        torch.manual_seed(0)
        random.seed(0)
        dataset, collate = program(tv, *arguments)
        batches.append(next(iter(library.DataLoader(dataset, 4, collate_fn=collate))))
    return batches


def unzipped(samples):
    return tuple(zip(*samples, strict=True))


def kinds(batch):
    return [
        (type(x), getattr(x, "dtype", None), getattr(x, "ndim", None))
        for x in tree_flatten(in_order(batch))[0]
    ]


# Classification


def classification(tv, root, use_v2, backend, policy):
    T = tv.transforms.v2 if use_v2 else tv.transforms
    mode = tv.transforms.functional.InterpolationMode("bilinear")
    policies = {
        "ra": lambda: T.RandAugment(interpolation=mode, magnitude=9),
        "ta_wide": lambda: T.TrivialAugmentWide(interpolation=mode),
        "augmix": lambda: T.AugMix(interpolation=mode, severity=3),
        "imagenet": lambda: T.AutoAugment(policy=T.AutoAugmentPolicy("imagenet"), interpolation=mode),
    }
    if policy == "eval":
        steps = [T.Resize(40, interpolation=mode, antialias=True), T.CenterCrop(32)]
    else:
        crop = T.RandomResizedCrop(32, interpolation=mode, antialias=True)
        steps = [crop, T.RandomHorizontalFlip(0.5), policies[policy]()]
    steps.insert(0 if backend == "tensor" else len(steps), T.PILToTensor())
    steps += [T.ToDtype(torch.float, scale=True) if use_v2 else T.ConvertImageDtype(torch.float)]
    steps += [T.Normalize(mean=MEAN, std=STD), T.RandomErasing(p=0 if policy == "eval" else 0.1)]
    pipeline = T.Compose([*steps, T.ToPureTensor()] if use_v2 else steps)
    v2 = tv.transforms.v2
    mix = T.RandomChoice([v2.MixUp(alpha=0.2, num_classes=2), v2.CutMix(alpha=1.0, num_classes=2)])
    collate = None if policy == "eval" else lambda samples: mix(*torch.utils.data.default_collate(samples))
    return tv.datasets.ImageFolder(root / "train", lambda image: pipeline(image)), collate


@pytest.mark.parametrize("policy", ["eval", "ra", "ta_wide", "augmix", "imagenet"])
@pytest.mark.parametrize("backend", ["pil", "tensor"])
@pytest.mark.parametrize("use_v2", [False, True])
def test_classification(root, use_v2, backend, policy):
    ours, theirs = both(classification, root, use_v2, backend, policy)
    assert kinds(ours) == kinds(theirs) and [x.shape for x in ours] == [x.shape for x in theirs]
    if policy == "eval":
        assert_same(ours, theirs, LEVEL)
    else:
        assert torch.allclose(ours[1].sum(1), torch.ones(4)) and ours[0].isfinite().all()


# Detection


def detection(tv, root, policy, backend):
    T, types = tv.transforms.v2, tv.tv_tensors
    fill = defaultdict(lambda: (40, 40, 40), {types.Mask: 0})
    steps = {
        "eval": [],
        "multiscale": [T.RandomShortestSize(min_size=(48, 64, 80), max_size=90), T.RandomHorizontalFlip()],
        "lsj": [T.ScaleJitter(target_size=(96, 96), scale_range=(0.7, 2), antialias=True)],
        "ssd": [T.RandomZoomOut(fill, (1, 2)), T.RandomIoUCrop(), T.RandomHorizontalFlip(p=0.5)],
    }[policy]
    steps.insert(0 if backend == "tv_tensor" else len(steps), T.ToImage())
    steps += [T.ToDtype(torch.float, scale=True), T.ConvertBoundingBoxFormat(types.BoundingBoxFormat.XYXY)]
    dataset = coco(tv, root, T.Compose([*steps, T.SanitizeBoundingBoxes(), T.ToPureTensor()]))
    dataset = tv.datasets.wrap_dataset_for_transforms_v2(dataset, ["boxes", "labels", "image_id", "masks"])
    assert isinstance(dataset, tv.datasets.CocoDetection)
    useful = [index for index, id in enumerate(dataset.ids) if dataset.coco.getAnnIds(imgIds=id)]
    return torch.utils.data.Subset(dataset, useful), unzipped


def bounds(mask):
    return torchvision.ops.masks_to_boxes(mask[None])[0]


@pytest.mark.parametrize("policy", ["eval", "multiscale", "lsj", "ssd"])
@pytest.mark.parametrize("backend", ["pil", "tv_tensor"])
def test_detection(root, policy, backend):
    ours, theirs = both(detection, root, policy, backend)
    assert kinds(ours) == kinds(theirs)
    if policy == "eval":
        assert_same(ours, theirs, 1e-6)
    for image, target in zip(*ours, strict=True):
        for found in image[0] > 0.5, target["masks"][0]:
            assert torch.allclose(bounds(found), target["boxes"][0], atol=2.5)


def classic_detection(tv, root):
    """Without v2, a program derives from the dataset and from the transforms, and moves the boxes itself."""
    T, F = tv.transforms, tv.transforms.functional

    class Flip(T.RandomHorizontalFlip):
        def forward(self, image, boxes):
            if torch.rand(1) >= self.p:
                return image, boxes
            return F.hflip(image), (F.get_dimensions(image)[2] - boxes[:, 0] - boxes[:, 2])

    class Boxes(tv.datasets.CocoDetection):
        def __getitem__(self, index):
            image, objects = super().__getitem__(index)
            image, boxes = Flip(p=0.5)(image, torch.tensor([each["bbox"] for each in objects]))
            image = F.resize(image, [40, 50], interpolation=T.InterpolationMode.BILINEAR, antialias=True)
            return F.convert_image_dtype(
                F.pad(F.pil_to_tensor(image), [0, 0, 3, 4], fill=0), torch.float
            ), boxes

    return coco(tv, root, cls=Boxes), unzipped


def test_classic_detection(root):
    assert_same(*both(classic_detection, root), 1.001 / 255)


# Segmentation


def segmentation(tv, root, backend, training):
    v2, types = tv.transforms.v2, tv.tv_tensors

    class AtLeast(v2.Transform):
        """Written with the helpers that torchvision keeps private, as its own scripts are."""

        fill = v2._utils._setup_fill_arg({types.Mask: 255, "others": 0})

        def make_params(self, leaves):
            _, height, width = v2._utils.query_chw(leaves)
            return {"padding": [0, 0, max(60 - width, 0), max(60 - height, 0)]}

        def transform(self, leaf, params):
            return v2.functional.pad(leaf, **params, fill=v2._utils._get_fill(self.fill, type(leaf)))

    if training:
        steps = [
            v2.RandomResize(min_size=40, max_size=80),
            v2.RandomHorizontalFlip(),
            AtLeast(),
            v2.RandomCrop(60),
        ]
    else:
        steps = [AtLeast(), v2.CenterCrop(60)]
    steps.insert(0 if backend == "tv_tensor" else len(steps), v2.ToImage())
    dtypes = {types.Image: torch.float32, types.Mask: torch.int64, "others": None}
    steps += [v2.ToDtype(dtypes, scale=True), v2.Normalize(mean=MEAN, std=STD), v2.ToPureTensor()]
    dataset = tv.datasets.VOCSegmentation(root, transforms=v2.Compose(steps))
    return tv.datasets.wrap_dataset_for_transforms_v2(dataset), None


@pytest.mark.parametrize("backend", ["pil", "tv_tensor"])
def test_segmentation(root, backend):
    assert_same(*both(segmentation, root, backend, False), 1e-6)
    (images, masks), theirs = both(segmentation, root, backend, True)
    assert kinds([images, masks]) == kinds(theirs) and masks.shape == theirs[1].shape
    assert ((images[:, :1] > 0) == (masks == 1)).float().mean() > 0.98 and (masks == 1).any()


def classic_segmentation(tv, root):
    T, F = tv.transforms, tv.transforms.functional

    def together(image, mask):
        size = random.randint(40, 80)
        image = F.resize(image, size, antialias=True)
        mask = F.resize(mask, size, interpolation=T.InterpolationMode.NEAREST)
        window = T.RandomCrop.get_params(image, F.get_image_size(image)[::-1])
        image = F.convert_image_dtype(F.pil_to_tensor(F.crop(image, *window)), torch.float)
        return F.normalize(image, mean=MEAN, std=STD), torch.as_tensor(np.array(F.crop(mask, *window)))

    return tv.datasets.VOCSegmentation(root, transforms=together), unzipped


def test_classic_segmentation(root):
    assert_same(*both(classic_segmentation, root), LEVEL)


# The wrapper and the base class


class Renumbered(stoker.datasets.CocoDetection):
    def __getitem__(self, index):
        image, objects = super().__getitem__(index)
        return image, [{**each, "category_id": 9} for each in objects]


SETS = {
    "coco": coco,
    "voc": lambda tv, root: tv.datasets.VOCDetection(root),
    "masks": lambda tv, root: tv.datasets.VOCSegmentation(root),
    "folder": lambda tv, root: tv.datasets.ImageFolder(root / "train"),
}
wrap = stoker.datasets.wrap_dataset_for_transforms_v2


@pytest.mark.parametrize(
    ("name", "keys"), [*((name, None) for name in SETS), ("coco", "all"), ("coco", {"area"}), ("voc", "all")]
)
def test_wrapped_samples_are_torchvisions_for_either_librarys_dataset(root, name, keys):
    expected = list(torchvision.datasets.wrap_dataset_for_transforms_v2(SETS[name](torchvision, root), keys))
    for tv in stoker, torchvision:
        assert_same(list(pickle.loads(pickle.dumps(wrap(SETS[name](tv, root), keys)))), expected)


def test_wrapped_real_samples_are_torchvisions(sample_data):
    files = sample_data / "coco/val2017", sample_data / "coco/annotations/instances_val2017.json"
    for name, arguments in (
        ("CocoDetection", files),
        ("VOCDetection", (sample_data / "voc", "2012", "trainval")),
    ):
        ours, theirs = (
            tv.datasets.wrap_dataset_for_transforms_v2(getattr(tv.datasets, name)(*arguments), "all")
            for tv in (stoker, torchvision)
        )
        assert_same([target for _, target in ours], [target for _, target in theirs])


def test_wrapping_keeps_a_subclass_the_original_and_the_names_of_files(root):
    original = coco(stoker, root, lambda image, target: (image.size, target), Renumbered)
    wrapped = wrap(original)
    assert wrapped[0][0] == original[0][0] == (64, 56) and isinstance(original[0][1], list)
    assert wrapped[0][1]["labels"].tolist() == [9] and path_of(wrapped, 2).endswith("2.jpg")
    wrapped.coco.anns[0]["bbox"] = [1, 2, 3, 4]
    wrapped.transforms = lambda image, target: target["boxes"].tolist()
    assert wrapped[0] == [[1, 2, 4, 6]] and wrap(wrapped) is wrapped


@pytest.mark.parametrize(
    ("name", "keys", "complaint"),
    [
        ("coco", ["box"], "some of image_id, boxes"),
        ("voc", "boxes", "a list of"),
        ("masks", ["masks"], "is None"),
        ("folder", "all", "no target_keys"),
    ],
)
def test_wrong_target_keys_are_refused(root, name, keys, complaint):
    with pytest.raises(ValueError, match=complaint):
        wrap(SETS[name](stoker, root), keys)


def squares(tv, **options):
    class Squares(tv.datasets.VisionDataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return self.transforms(index, index**2) if self.transforms is not None else (index, index**2)

    return Squares("~/squares", **options)


@pytest.mark.parametrize("options", [{}, {"transform": str}, {"target_transform": str}, {"transforms": max}])
def test_a_vision_dataset_holds_what_torchvisions_holds(options):
    ours, theirs = (squares(tv, **options) for tv in (stoker, torchvision))
    assert (ours.root, ours.transform, len(ours), ours[2]) == (theirs.root, theirs.transform, 3, theirs[2])
    assert "3 samples" in repr(ours)
    with pytest.raises(TypeError, match="Squares are not known"):
        wrap(ours)
    with pytest.raises(ValueError, match="one or the other"):
        squares(stoker, transform=str, transforms=max)


def test_image_datasets_of_both_libraries_are_vision_datasets(root):
    base = stoker.datasets.VisionDataset
    assert all(isinstance(SETS["folder"](tv, root), base) for tv in (stoker, torchvision))
    assert not isinstance(stoker.TensorDataset(torch.ones(1)), base)
    assert not isinstance(SETS["folder"](stoker, root), type(squares(stoker)))
    assert base[int].__origin__ is base
