import copy
import importlib
import inspect
import pickle

import numpy as np
import PIL.Image
import pytest
import torch
import torchvision.transforms as classic
from torchvision.transforms import v2
from transforms.pictures import assert_alike, noise, pillow, tensor

from stoker import transforms as T
from stoker.transforms import functional as F
from stoker.transforms.adoption import adopt
from stoker.transforms.base import is_stock

FIXED = [
    ("Resize", 20),
    ("Resize", (20, 31), PIL.Image.Resampling.BICUBIC),
    ("Resize", 30, classic.InterpolationMode.NEAREST, 33),
    ("CenterCrop", 40),
    ("Pad", (1, 2), (9, 8, 7)),
    ("FiveCrop", 9),
    ("TenCrop", 9),
    ("Grayscale", 3),
    ("GaussianBlur", 5, 1.5),
    ("RandomRotation", (17, 17), 2, True),
    ("RandomAffine", (9, 9), None, (1.5, 1.5), (4, 4), 2),
    ("RandomCrop", (41, 54), (1, 2), False, 5),
    ("RandomCrop", (41, 54), (1, 2), False, 0, "reflect"),
    ("ColorJitter", 0, 0, (0.4, 0.4)),
]
OTHERS = [
    ("RandomResizedCrop", 24),
    ("RandomHorizontalFlip",),
    ("RandomPerspective",),
    ("RandomErasing", 0.7, (0.1, 0.2), (1, 2), "random"),
    ("RandomSolarize", 9),
    ("RandomGrayscale",),
    ("AutoAugment", classic.AutoAugmentPolicy.SVHN),
    ("ToTensor",),
    ("ToPILImage", "RGB"),
    ("Normalize", (0.5,), (0.2,)),
]


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(each.name, each.kind, getattr(each.default, "value", each.default)) for each in found]


def accepts_all_of(ours, theirs):
    """The same names in the same order with the same defaults. 0 and None both stand for nothing."""
    for (name, kind, default), (their_name, their_kind, their_default) in zip(ours, theirs, strict=False):
        assert (name, kind) == (their_name, their_kind)
        assert their_default is inspect.Parameter.empty or (default or 0) == (their_default or 0), name
    assert len(ours) >= len(theirs)


@pytest.mark.parametrize("library", [classic, v2])
def test_classes_take_torchvisions_arguments(library):
    for name in set(T.__all__) & set(dir(library)) - {"Transform", "InterpolationMode", "AutoAugmentPolicy"}:
        ours, theirs = getattr(T, name), getattr(library, name)
        if theirs_too := [each for each in parameters(theirs) if each[0] not in ("args", "kwargs")]:
            accepts_all_of(parameters(ours), theirs_too)
        if hasattr(theirs, "get_params"):
            assert parameters(ours.get_params) == parameters(theirs.get_params)


@pytest.mark.parametrize("library", [classic.functional, v2.functional])
def test_functions_take_torchvisions_arguments(library):
    for name in set(F.__all__) & set(dir(library)) - {"InterpolationMode"}:
        accepts_all_of(parameters(getattr(F, name))[1:], parameters(getattr(library, name))[1:])


def test_v2_is_the_same_implementation():
    second = importlib.import_module("stoker.transforms.v2")
    functions = importlib.import_module("stoker.transforms.v2.functional")
    assert [name for name in T.__all__ if getattr(second, name) is not getattr(T, name)] == ["Lambda"]
    assert second.functional is functions
    assert all(getattr(functions, name) is getattr(F, name) for name in F.__all__)


@pytest.mark.parametrize("call", FIXED, ids=lambda call: call[0])
def test_fixed_transforms_give_torchvisions_values(call):
    name, *arguments = call
    ours, theirs = getattr(T, name)(*arguments), getattr(v2, name)(*arguments)
    assert_alike(ours(pillow()), theirs(pillow()), within=name == "GaussianBlur")
    assert_alike(ours(tensor()), theirs(tensor()), within=1)


@pytest.mark.parametrize("call", FIXED + OTHERS, ids=lambda call: call[0])
def test_reprs_and_attributes_are_the_classic_ones(call):
    name, *arguments = call
    ours, theirs = getattr(T, name)(*arguments), getattr(classic, name)(*arguments)
    assert repr(ours).replace(" ", "") == repr(theirs).replace(" ", "")
    for attribute, value in vars(theirs).items():
        if not attribute.startswith("_"):
            mine = getattr(ours, attribute)
            assert getattr(mine, "value", mine) == getattr(value, "value", value), attribute


def test_a_pipeline_prints_as_torchvisions_does():
    def build(library):
        return library.Compose([library.Resize(3), library.ToTensor(), library.Lambda(abs)])

    assert repr(build(T)) == repr(build(classic))


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
@pytest.mark.parametrize("library", [classic, v2])
@pytest.mark.parametrize("call", FIXED + OTHERS, ids=lambda call: call[0])
def test_adopted_copied_and_pickled_transforms_act_like_the_original(call, library):
    name, *arguments = call
    ours = getattr(T, name)(*arguments)
    image = {"Normalize": tensor() / 255, "ToPILImage": tensor()}.get(name, pillow())
    results = []
    for step in (
        ours,
        adopt(getattr(library, name)(*arguments)),
        copy.deepcopy(ours),
        pickle.loads(pickle.dumps(ours)),
    ):
        torch.manual_seed(1)
        results.append(step(image))
        assert_alike(results[-1], results[0])


def test_only_untouched_transforms_are_adopted_or_stock(monkeypatch):
    for library, known in (classic, adopt), (v2, adopt), (T, is_stock):
        hooked, patched = library.Resize(3), library.Resize(3)
        hooked.register_forward_hook(lambda *_: None)
        patched.forward = abs
        assert known(library.Resize(3))
        assert not any(map(known, [hooked, patched, type("Resize", (library.Resize,), {})(3), abs]))
        monkeypatch.setattr(library.Resize, "forward", lambda self, image: image, raising=False)
        assert not known(library.Resize(3))
    assert adopt(classic.Lambda(abs)) is None
    pipeline = v2.Compose([abs])
    assert adopt(pipeline).transforms is pipeline.transforms


@pytest.mark.parametrize("step", [v2.AugMix(), v2.RandomResize(20, 30), v2.RandomShortestSize((20, 30))])
def test_torchvisions_objects_that_give_torchs_batches_are_not_adopted(step):
    assert adopt(step) is None


@pytest.mark.parametrize(
    "call",
    [("RandomResize", 20, 21), ("RandomShortestSize", 45), ("RandomShortestSize", [45], 50, "bicubic")],
)
def test_random_sizes_give_torchvisions_values(call):
    name, *arguments = call
    ours, theirs = getattr(T, name)(*arguments), getattr(v2, name)(*arguments)
    assert_alike(ours(pillow()), theirs(pillow()))
    assert_alike(ours(tensor()), theirs(tensor()), within=1)


def test_random_resize_takes_images_of_two_sizes():
    pair = pillow(), pillow(height=50, width=30)
    assert_alike(T.RandomResize(20, 21)(pair), v2.RandomResize(20, 21)(pair))


def test_compose_runs_any_callable_and_sees_changes_to_its_list():
    steps = [str.split, len]
    pipeline = T.Compose(steps)
    assert pipeline("a b c") == 3
    steps.append(float)
    assert repr(pipeline("a b c")) == "3.0"
    assert T.Compose([])(steps) is steps
    assert T.Compose([lambda a, b: (b, a), lambda a, b: (a - b, b)])(1, 5) == (4, 1)


def test_compose_gives_what_its_steps_give_one_by_one():
    steps = [
        T.RandomResizedCrop(16),
        T.RandomHorizontalFlip(),
        T.ColorJitter(0.4),
        T.ToTensor(),
        T.Normalize([0.5], [0.2]),
    ]
    for seed in range(5):
        torch.manual_seed(seed)
        composed = T.Compose(steps)(pillow())
        torch.manual_seed(seed)
        assert torch.equal(composed, torch.nn.Sequential(*steps)(pillow()))


def test_compose_decodes_a_path_or_bytes_only_for_an_image_step(tmp_path):
    path = tmp_path / "noise.png"
    pillow().save(path)
    pipeline = T.Compose([T.Compose([T.Resize(9)]), T.ToTensor()])
    for source in path, str(path), path.read_bytes():
        assert torch.equal(pipeline(source), pipeline(pillow()))
    assert T.Compose([T.Lambda(str.upper)])("noise.png") == "NOISE.PNG"
    assert T.Compose([PIL.Image.open, T.Resize((4, 5))])(path).size == (5, 4)


def test_a_subclass_of_compose_need_not_initialise_its_base():
    class Pipeline(T.Compose):
        def __init__(self):
            self.transforms = [T.Resize((4, 5)), T.ToTensor()]

    assert T.Compose([Pipeline()])(pillow()).shape == (3, 4, 5)


def test_lambda_takes_the_whole_input_and_in_v2_each_leaf():
    crops = T.Compose([T.FiveCrop(8), T.Lambda(lambda crops: torch.stack(crops))])(tensor())
    assert crops.shape == (5, 3, 8, 8)
    assert T.v2.Lambda(abs)([-1, {"a": -2.5}]) == [1, {"a": 2.5}]
    assert T.v2.Lambda(abs, int)(-1, -2.5) == (1, -2.5)


def test_transforms_stand_in_a_model():
    model = torch.nn.Sequential(T.Resize(8), T.RandomApply(torch.nn.ModuleList([T.Normalize([0], [2])]), 1))
    seen = []
    model.apply(seen.append).eval()
    assert len(seen) == 5
    image = torch.rand(2, 3, 16, 16, requires_grad=True)
    model(image).sum().backward()
    assert image.grad.sum() == pytest.approx(2 * 3 * 64 / 2)


def test_a_subclass_may_override_forward_or_call():
    class Paired(T.RandomCrop):
        def forward(self, image, mask):
            window = self.get_params(image, self.size)
            return F.crop(image, *window), F.crop(mask, *window)

    class Doubled(T.ToTensor):
        def __call__(self, image):
            return 2 * super().__call__(image)

    assert torch.equal(*Paired(9)(tensor(), tensor()))
    assert torch.equal(T.Compose([Doubled()])(pillow()), 2 * F.to_tensor(pillow()))


@pytest.mark.parametrize(
    ("name", "arguments", "params"),
    [
        ("RandomResizedCrop", (8,), (1, 2, 20, 10)),
        ("RandomCrop", (8, 2), (1, 2, 8, 8)),
        ("RandomRotation", (90,), 12.0),
        ("RandomAffine", (90,), (12.0, (1, 2), 1.1, (3.0, 0.0))),
        ("RandomPerspective", (0.5, 1), ([[0, 0], [9, 0], [9, 9], [0, 9]], [[1, 0], [9, 1], [8, 9], [0, 8]])),
        ("ColorJitter", (1, 1), ([1, 0, 2, 3], 1.4, 0.5, None, None)),
        ("GaussianBlur", (5,), 0.9),
        ("RandomErasing", (1,), (1, 2, 3, 4, torch.tensor(7))),
    ],
)
def test_a_subclass_may_override_get_params(name, arguments, params):
    members = {"get_params": staticmethod(lambda *_, **__: params)}
    ours, theirs = (type(name, (getattr(library, name),), members)(*arguments) for library in (T, classic))
    assert_alike(ours(tensor()), theirs(tensor()), within=1)


def test_a_custom_transform_in_the_style_of_v2_draws_once_for_all_leaves():
    class Shift(T.v2.Transform):
        def make_params(self, flat_inputs):
            return {"by": len(flat_inputs)}

        def transform(self, inpt, params):
            return inpt + params["by"]

    image = F.to_image(torch.zeros(1, 2, 2))
    first, (second, label) = Shift()(image, [image, "cat"])
    assert (first.max(), second.max(), label) == (2, 2, "cat")


def test_an_array_is_resized_not_passed_through():
    assert T.Resize((5, 6))(noise()).shape == (5, 6, 3)
    assert T.v2.Resize((5, 6))(noise()[..., 0].astype(np.float64)).shape == (5, 6)


def test_torchvisions_v2_accepts_our_interpolation_mode():
    assert_alike(v2.Resize(9, T.InterpolationMode.BICUBIC)(pillow()), T.Resize(9, "bicubic")(pillow()))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: T.Resize(2.5), TypeError, "size"),
        (lambda: T.Resize((1, 2, 3)), ValueError, "size"),
        (lambda: T.Resize(9)(None), TypeError, "NoneType"),
        (lambda: T.RandomCrop(99)(pillow()), ValueError, "pad_if_needed"),
        (lambda: T.RandomCrop(9)(pillow(), pillow(height=20)), ValueError, "share one"),
        (lambda: T.RandomHorizontalFlip(2), ValueError, "between 0 and 1"),
        (lambda: T.RandomRotation(-3), ValueError, "degrees"),
        (lambda: T.ColorJitter(hue=0.7), ValueError, "hue"),
        (lambda: T.ColorJitter(-1), ValueError, "brightness"),
        (lambda: T.GaussianBlur(4), ValueError, "odd"),
        (lambda: T.Pad(1, padding_mode="wrap"), ValueError, "reflect"),
        (lambda: T.RandomChoice([abs], [1, 2]), ValueError, "1 steps"),
        (lambda: T.Compose(abs), TypeError, "list of callables"),
        (lambda: T.RandAugment(magnitude=31), ValueError, "between 0 and 30"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
