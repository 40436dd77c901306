import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import stoker
from stoker import tv_tensors
from stoker.datasets import ImageMaskFolder
from stoker.transforms import v2

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CLASSES = np.kron([[0, 1, 2], [2, 0, 0]], np.ones((16, 16))).astype(np.uint8)
COLOURS = [(0, 0, 0), (128, 0, 0), (0, 200, 9)]


def put(folder, *names, pixels=CLASSES):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".npy"):
            np.save(folder / name, pixels)
        else:
            (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(folder / name)


def indexed():
    image = Image.fromarray(CLASSES).convert("P")
    image.putpalette(np.ravel(COLOURS).tolist())
    return image


@pytest.mark.parametrize(
    ("name", "stored", "values"),
    [
        ("a.png", CLASSES, None),
        ("a.png", indexed(), None),
        ("a.gif", indexed(), None),
        ("a.png", indexed(), COLOURS),
        ("a.png", np.dstack([CLASSES] * 3), None),
        ("a.png", indexed().convert("RGBA"), COLOURS),
        ("a.png", CLASSES * 100, [0, 100, 200]),
        ("a.tif", CLASSES.astype(np.uint16) * 1000, {2000: 2, 1000: 1, 0: 0}),
        ("a.jpg", CLASSES * 100, [0, 100, 200]),
        ("a.npy", CLASSES.astype(float), None),
    ],
)
def test_every_way_of_storing_a_mask_gives_its_classes(tmp_path, name, stored, values):
    put(tmp_path, "images/a.jpg")
    put(tmp_path, f"masks/{name}", pixels=stored)
    image, mask = ImageMaskFolder(tmp_path, values=values)[0]
    assert image.mode == "RGB" and type(mask) is tv_tensors.Mask and not mask.is_floating_point()
    assert np.array_equal(mask, CLASSES)


def test_deep_and_one_bit_masks_keep_their_numbers(tmp_path):
    put(tmp_path, "images/a.png", "images/b.png")
    put(tmp_path, "masks/a.png", pixels=CLASSES.astype(np.uint16) * 30000)
    put(tmp_path, "masks/b.png", pixels=CLASSES > 0)
    assert [mask.unique().tolist() for _, mask in ImageMaskFolder(tmp_path)] == [[0, 30000, 60000], [0, 1]]


def test_masks_whose_values_are_unlikely_classes_name_the_argument(tmp_path):
    put(tmp_path, "images/a.png")
    put(tmp_path, "masks/a.png", "lossy/a.jpg", pixels=(CLASSES > 0) * np.uint8(255))
    put(tmp_path, "colours/a.png", pixels=indexed().convert("RGB"))
    with pytest.warns(UserWarning, match=r"only 0 and 255.*values=\[0, 255\]"):
        assert ImageMaskFolder(tmp_path)[0][1].max() == 255
    with pytest.warns(UserWarning, match="JPEG.*values="):
        ImageMaskFolder(tmp_path, masks="lossy")
    with pytest.raises(ValueError, match=r"a\.png holds .*\(128, 0, 0\).*values="):
        ImageMaskFolder(tmp_path, masks="colours")[0]
    with pytest.raises(ValueError, match=r"pixels of \(0, 200, 9\)"):
        ImageMaskFolder(tmp_path, masks="colours", values=COLOURS[:2])[0]
    with pytest.raises(ValueError, match="values must be"):
        ImageMaskFolder(tmp_path, values=[0, (1, 2, 3)])


@pytest.mark.parametrize(
    ("image", "mask", "options"),
    [
        ("Images/x/a.JPG", "Masks/x/a.png", {}),
        ("imgs/a.jpg", "masks/a_mask.gif", {}),
        ("images/val/a.jpg", "annotations/val/a.png", {"split": "val"}),
        ("val/images/a.jpg", "val/labels/a.png", {"split": "val"}),
        ("photos/a.jpg", "truth/a.jpg.png", {"images": "photos", "masks": "truth"}),
    ],
)
def test_the_usual_layouts_are_found(tmp_path, image, mask, options):
    put(tmp_path, image, mask)
    dataset = ImageMaskFolder(tmp_path, **options)
    assert (dataset.images, dataset.masks) == ([str(tmp_path / image)], [str(tmp_path / mask)])


def test_nothing_is_mixed_or_left_out_without_a_word(tmp_path):
    put(tmp_path, *(f"{kind}/{split}/a.png" for kind in ("images", "masks") for split in ("train", "val")))
    with pytest.raises(ValueError, match=r"\['train', 'val'\].*split="):
        ImageMaskFolder(tmp_path)
    with pytest.raises(FileNotFoundError, match="no folder test/images or images/test"):
        ImageMaskFolder(tmp_path, split="test")
    put(tmp_path, "images/val/b.png", "masks/val/c.png")
    with (
        pytest.warns(UserWarning, match=r"no mask.*b\.png"),
        pytest.warns(UserWarning, match=r"no image.*c\.png"),
    ):
        assert len(ImageMaskFolder(tmp_path, split="val")) == 1
    put(tmp_path, "masks/train/a.png", pixels=CLASSES[:8])
    with pytest.warns(UserWarning, match=r"annotated at \(8, 48\)"):
        ImageMaskFolder(tmp_path, split="train")[0]


def test_joint_transforms_move_the_mask_with_its_image_into_batches(tmp_path):
    put(tmp_path, *(f"{kind}/{n}.png" for kind in ("images", "masks") for n in range(4)))
    steps = v2.Compose([v2.RandomCrop(24), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    dataset = ImageMaskFolder(tmp_path, transforms=steps, classes=["sky", "cat", "dog"], cache="1MB")
    loader = stoker.DataLoader(pickle.loads(pickle.dumps(dataset)), 4, seed=0)
    images, masks = batch = next(iter(loader))
    assert torch.equal(images[:, 0], masks) and len(masks.unique(dim=0)) > 1
    assert stoker.show(batch, source=loader).tobytes() != stoker.show(batch).tobytes()
