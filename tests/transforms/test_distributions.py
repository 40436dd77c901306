"""Random transforms against torchvision's, by two-sample Kolmogorov-Smirnov tests."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import tv_tensors
from torchvision.transforms import v2
from transforms.pictures import assert_alike, pillow, tensor

from stoker import transforms as T
from stoker.base.context import draw_keys
from stoker.transforms.rng import BatchRng, Rng

COUNT = 1200
IMAGE = tensor()
BOXES = tv_tensors.BoundingBoxes([[5.0, 5, 30, 30], [35, 2, 50, 12]], format="XYXY", canvas_size=(37, 52))
FACTORS = "brightness", "contrast", "saturation", "hue"


def same_distribution(first, second):
    """False for about one pair in 20,000 that do share their distribution."""
    first, second = (np.sort(np.asarray(values, float).round(4)) for values in (first, second))
    both = np.concatenate([first, second])
    gap = np.searchsorted(first, both, "right") / len(first) - np.searchsorted(second, both, "right") / len(
        second
    )
    return np.abs(gap).max() < 2.3 * np.sqrt(1 / len(first) + 1 / len(second))


def assert_same_columns(ours, theirs, count=COUNT):
    torch.manual_seed(0)
    first, second = (np.array([draw() for _ in range(count)], float) for draw in (ours, theirs))
    assert [i for i in range(first.shape[1]) if not same_distribution(first[:, i], second[:, i])] == []


def test_the_comparison_tells_close_distributions_apart():
    rng = np.random.default_rng(0)
    assert same_distribution(rng.uniform(0, 1, COUNT), rng.uniform(0, 1, COUNT))
    assert not same_distribution(rng.uniform(0, 1, COUNT), rng.uniform(0, 1.15, COUNT))


def window(params):
    return [params[key] for key in ("top", "left", "height", "width")]


def place_of(name, adjustments):
    return [key for key, _ in adjustments].index(name)


DRAWS = [
    (
        "RandomResizedCrop",
        (8,),
        lambda p: [*p, p.width / p.height],
        lambda p: [*window(p), p["width"] / p["height"]],
    ),
    ("RandomResizedCrop", (8, (0.9, 1), (0.5, 1)), list, window),
    (
        "RandomCrop",
        ((45, 30), (1, 2), True),
        lambda p: [*p.window, *p.padding],
        lambda p: window(p) + p["padding"],
    ),
    ("RandomRotation", ((-10, 50),), lambda p: [p], lambda p: [p["angle"]]),
    (
        "RandomAffine",
        (20, (0.1, 0.3), (0.5, 2), (-5, 5, 10, 20)),
        lambda p: [p.angle, *p.translate, p.scale, *p.shear],
        lambda p: [p["angle"], *p["translate"], p["scale"], *p["shear"]],
    ),
    (
        "ColorJitter",
        (0.4, (0.2, 0.9), 1.5, 0.1),
        lambda p: [dict(p)[name] for name in FACTORS] + [place_of(name, p) for name in FACTORS],
        lambda p: [p[f"{name}_factor"] for name in FACTORS] + p["fn_idx"].argsort().tolist(),
    ),
    (
        "RandomPhotometricDistort",
        (),
        lambda p: [dict(p.adjustments).get(name, 9) for name in FACTORS] + [p.shuffle is None],
        lambda p: [p[f"{name}_factor"] or 9 for name in FACTORS] + [p["channel_permutation"] is None],
    ),
    ("GaussianBlur", (3,), lambda p: [p], lambda p: p["sigma"][:1]),
    ("RandomErasing", (1, (0.1, 0.5)), lambda p: list(p.window), lambda p: [p[key] for key in "ijhw"]),
    ("ScaleJitter", ((90, 40),), list, lambda p: p["size"]),
    ("RandomResize", (20, 24), lambda p: [p], lambda p: p["size"]),
    ("RandomShortestSize", ((20, 31, 45), 50), list, lambda p: p["size"]),
    ("RandomZoomOut", (0, (1, 3), 1), list, lambda p: p["padding"]),
    ("MixUp", {"alpha": 0.3}, lambda p: [p.share], lambda p: [p["lam"]]),
    (
        "CutMix",
        {"alpha": 2.0},
        lambda p: [p.share, p.window.left, p.window.top],
        lambda p: [p["lam_adjusted"], *p["box"][:2]],
    ),
]


@pytest.mark.parametrize(
    ("name", "arguments", "read_ours", "read_theirs"), DRAWS, ids=[row[0] for row in DRAWS]
)
def test_parameters_follow_torchvisions_distributions(name, arguments, read_ours, read_theirs):
    positional, named = ((), arguments) if isinstance(arguments, dict) else (arguments, {})
    ours, theirs = (getattr(library, name)(*positional, **named) for library in (T, v2))
    assert_same_columns(
        lambda: read_ours(ours.make_params([IMAGE])), lambda: read_theirs(theirs.make_params([IMAGE]))
    )


def test_perspective_corners_follow_torchvisions():
    ours, theirs = T.RandomPerspective, v2.RandomPerspective
    assert_same_columns(
        lambda: np.ravel(ours.get_params(52, 37, 0.4)), lambda: np.ravel(theirs.get_params(52, 37, 0.4))
    )


def test_iou_crops_follow_torchvisions():
    def ours():
        crop = T.RandomIoUCrop().make_params([IMAGE, BOXES])
        return [*crop.window, *crop.inside] if crop else [-1] * 6

    def theirs():
        crop = v2.RandomIoUCrop().make_params([IMAGE, BOXES])
        return [*window(crop), *crop["is_within_crop_area"].tolist()] if crop else [-1] * 6

    assert_same_columns(ours, theirs, count=300)


def operations_of(step, count):
    """What torchvision's transform would run, call by call."""
    calls = []
    step._apply_image_or_video_transform = lambda image, *operation, **_: calls[-1].append(operation) or image
    for _ in range(count):
        calls.append([])
        step(IMAGE)
    return calls


AUGMENTERS = [("RandAugment", (3, 17)), ("TrivialAugmentWide", ())]
AUGMENTERS += [("AutoAugment", (policy,)) for policy in v2.AutoAugmentPolicy]


@pytest.mark.parametrize(("name", "arguments"), AUGMENTERS)
def test_auto_augmentation_draws_torchvisions_operations_and_magnitudes(name, arguments):
    torch.manual_seed(0)
    step = getattr(T, name)(*arguments)
    ours = [step.make_params([IMAGE]) for _ in range(2500)]
    theirs = operations_of(getattr(v2, name)(*arguments), 2500)
    assert same_distribution([len(call) for call in ours], [len(call) for call in theirs])
    ours, theirs = ([operation for call in calls for operation in call] for calls in (ours, theirs))
    names = sorted({name for name, _ in theirs})
    assert sorted({name for name, _ in ours}) == names
    assert same_distribution(*([names.index(name) for name, _ in drawn] for drawn in (ours, theirs)))
    for wanted in names:
        assert same_distribution(*([m for name, m in drawn if name == wanted] for drawn in (ours, theirs))), (
            wanted
        )


@pytest.mark.parametrize("image", [pillow(), IMAGE, IMAGE / 255], ids=["pillow", "uint8", "float"])
def test_each_auto_augment_operation_gives_torchvisions_pixels(image):
    ours, theirs = T.TrivialAugmentWide(fill=1), v2.TrivialAugmentWide(fill=1)
    torch.manual_seed(0)
    for name, magnitude in [("Invert", 0)] + [ours.make_params([image])[0] for _ in range(80)]:
        expected = theirs._apply_image_or_video_transform(image, name, magnitude, "nearest", {"others": 1})
        assert_alike(ours.operate(image, name, magnitude), expected, within=1)


SOMETIMES = [
    ("RandomHorizontalFlip",),
    ("RandomVerticalFlip",),
    ("RandomGrayscale",),
    ("RandomInvert",),
    ("RandomEqualize",),
    ("RandomAutocontrast",),
    ("RandomPosterize", 2),
    ("RandomSolarize", 100),
    ("RandomAdjustSharpness", 3),
]


@pytest.mark.parametrize("call", SOMETIMES, ids=lambda call: call[0])
def test_fixed_operations_with_a_probability_match_torchvision(call):
    name, *arguments = call
    for p in 0, 1:
        assert_alike(
            getattr(T, name)(*arguments, p=p)(pillow()), getattr(v2, name)(*arguments, p=p)(pillow())
        )


@pytest.mark.parametrize(
    "step",
    [
        T.RandomInvert(0.3),
        T.RandomErasing(0.3),
        T.RandomZoomOut(p=0.3),
        T.RandomPerspective(p=0.3),
        T.RandomApply([torch.neg], 0.3),
    ],
    ids=lambda step: type(step).__name__,
)
def test_p_is_the_probability_of_a_change(step):
    torch.manual_seed(0)
    assert np.mean([step(IMAGE) is not IMAGE for _ in range(800)]) == pytest.approx(0.3, abs=0.06)


def test_choices_and_orders_follow_torchvisions():
    steps = [lambda seen, digit=digit: seen * 10 + digit for digit in (1, 2, 3)]
    for name, arguments in (
        ("RandomChoice", (steps, [1, 0, 3])),
        ("RandomChoice", (steps,)),
        ("RandomOrder", (steps,)),
    ):
        ours, theirs = getattr(T, name)(*arguments), getattr(v2, name)(*arguments)
        assert_same_columns(lambda step=ours: [step(0)], lambda step=theirs: [step(0)])


@pytest.mark.parametrize("image", [IMAGE, IMAGE / 255])
def test_noise_follows_torchvisions(image):
    torch.manual_seed(0)
    ours, theirs = (library.GaussianNoise(0.05, 0.2)(image) for library in (T, v2))
    assert ours.dtype == image.dtype
    assert same_distribution((ours.float() - image).flatten(), (theirs.float() - image).flatten())


def test_random_erasing_writes_standard_normal_noise():
    torch.manual_seed(0)
    erased = T.RandomErasing(1, (0.3, 0.3), value="random")(torch.full((3, 60, 60), 99.0))
    assert same_distribution(erased[erased != 99], torch.randn(3000))


@given(st.lists(st.integers(0, 2**63 - 2), min_size=1, max_size=5))
def test_a_batch_of_keys_draws_what_each_key_draws(keys):
    for step in T.RandomCrop(30, padding=4), T.RandomHorizontalFlip(), T.RandomRotation(9):
        together = step.draw(BatchRng(np.array(keys)), (32, 32))
        alone = [step.draw(Rng(key), (32, 32)) for key in keys]
        if isinstance(step, T.RandomCrop):
            together, alone = np.stack(together.window[:2], 1), [list(one.window[:2]) for one in alone]
        assert together.tolist() == alone


def test_the_generator_is_splitmix64():
    rng = Rng(0)
    assert [rng.bits(), rng.bits()] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@pytest.mark.parametrize(
    "step",
    [
        T.RandomResizedCrop(8),
        T.ColorJitter(1),
        T.RandAugment(),
        T.GaussianNoise(),
        T.RandomErasing(0),
        T.RandomErasing(1, value="random"),
        T.Resize(8),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_call_takes_one_key_if_it_is_random_and_touches_nothing_else(step):
    torch.manual_seed(3)
    first = step(IMAGE / 255)
    after = torch.get_rng_state()
    torch.manual_seed(3)
    draw_keys(int(step.random))
    assert torch.equal(torch.get_rng_state(), after)
    torch.manual_seed(3)
    assert torch.equal(step(IMAGE / 255), first)
