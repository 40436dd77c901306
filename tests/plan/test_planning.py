import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
import torchvision.transforms
from PIL import Image
from torchvision.transforms import v2

from stoker import transforms as T
from stoker import tv_tensors
from stoker.base.context import TaskContext, current
from stoker.base.fusion import Unscaled
from stoker.io.images import Decoded, Encoded, Rows
from stoker.transforms.plan import plan_for

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "photo.jpg")
    return path


@pytest.fixture
def context(monkeypatch):
    monkeypatch.setattr(current, "context", TaskContext())
    return current.context


def test_runs_on_both_sides_of_a_users_step_are_fused_and_it_sees_a_real_image(photo):
    seen = []

    def look(image):
        seen.append(image)
        return image

    plan = plan_for(T.Compose([T.Resize(10), T.CenterCrop(8), look, T.Pad(1), T.ToTensor()]))
    assert plan.fused == ("Resize + CenterCrop", "Pad + ToTensor")
    assert [reason.split()[0] for reason in plan.reasons] == ["look"]
    assert not plan.whole
    assert plan.apply(Encoded(str(photo))).shape == (3, 10, 10)
    expected = T.CenterCrop(8)(T.Resize(10)(Image.open(photo)))
    assert (seen[0].mode, seen[0].tobytes()) == ("RGB", expected.tobytes())


@pytest.mark.parametrize("transform", [None, T.Compose([]), T.Identity(), lambda image: image])
def test_a_placeholder_never_comes_out_and_shares_no_memory(transform):
    grey = PIXELS[..., 0].copy()
    image = plan_for(transform).apply(Decoded(grey))
    grey[:] = 0
    np.testing.assert_array_equal(image, PIXELS[..., 0])


class Subclass(T.ToTensor):
    pass


@pytest.mark.parametrize(
    "steps",
    [
        [T.Resize(8)],
        [Subclass()],
        [T.ToTensor(), T.Lambda(abs)],
        [T.RandomApply([lambda image: image]), T.ToTensor()],
        [T.RandomApply([T.ToTensor()])],
        [T.ToTensor(), T.ToPILImage()],
        [T.ToTensor(), T.FiveCrop(4)],
    ],
)
def test_a_plan_that_is_not_whole_says_why_and_fills_nothing(steps):
    plan = plan_for(T.Compose(steps))
    assert plan.reasons
    with pytest.raises(ValueError, match="whole"):
        plan.fill([Decoded(PIXELS)])


@pytest.mark.parametrize("library", [T, torchvision.transforms])
@pytest.mark.parametrize(
    "change",
    [
        lambda steps: steps.pop(),
        lambda steps: steps.__setitem__(0, T.Resize(5)),
        lambda steps: setattr(steps[0].transforms[0], "size", 7),
        lambda steps: steps[0].transforms.append(T.Pad(1)),
        lambda steps: steps[2].mean.__setitem__(1, 0.9),
        lambda steps: steps[2].std.mul_(2),
        lambda steps: setattr(steps[2], "mean", np.array([0.1, 0.2, 0.3])),
        lambda steps: steps[2].register_forward_hook(lambda step, inputs, result: -result),
        lambda steps: setattr(steps[2], "forward", abs),
    ],
)
def test_a_plan_is_kept_until_the_pipeline_changes(library, change):
    normalize = library.Normalize([0.5] * 3, torch.ones(3))
    pipeline = library.Compose([library.Compose([library.Resize(9)]), library.ToTensor(), normalize])
    before = plan_for(pipeline).apply(Decoded(PIXELS))
    assert plan_for(pipeline) is plan_for(pipeline)
    change(pipeline.transforms)
    expected = Image.fromarray(PIXELS)
    for step in pipeline.transforms:
        expected = step(expected)
    assert not torch.equal(expected, before)
    assert torch.equal(plan_for(pipeline).apply(Decoded(PIXELS)), expected)


@pytest.mark.parametrize("make", [T.ToTensor, lambda: T.Compose([T.ToTensor(), T.Lambda(abs)])])
def test_a_planned_transform_can_be_pickled_and_freed(make):
    transform = make()
    plan = weakref.ref(plan_for(transform))
    plan().apply(Decoded(PIXELS))
    pickle.dumps(transform)
    del transform
    gc.collect()
    assert plan() is None


def test_compose_reads_a_path_or_bytes_unless_the_first_step_is_the_users(photo):
    steps = T.Compose([T.Resize(10), T.ToTensor()])
    expected = T.ToTensor()(T.Resize(10)(Image.open(photo)))
    for source in photo, str(photo), photo.read_bytes(), Image.open(photo):
        assert torch.equal(steps(source), expected)
    assert torch.equal(T.Compose([Image.open, steps])(photo), expected)
    assert T.Compose([str.upper])("text") == "TEXT"


@pytest.mark.parametrize("as_one_argument", [False, True])
def test_compose_decodes_a_path_that_comes_with_a_mask(photo, as_one_argument):
    steps, image = T.Compose([T.CenterCrop(6), T.ToImage()]), Image.open(photo)
    mask = tv_tensors.Mask(torch.arange(image.height * image.width).view(image.height, image.width))
    result = steps((photo, mask)) if as_one_argument else steps(str(photo), mask)
    torch.testing.assert_close(result, v2.Compose([v2.CenterCrop(6), v2.ToImage()])(image, mask))


@pytest.mark.parametrize("step", [T.Identity(), T.GaussianBlur(3)])
def test_images_of_two_sizes_are_refused_with_a_remedy(step):
    with pytest.raises(RuntimeError, match=r"\(3, 20, 30\) and number 1 is \(3, 9, 30\).*collate.Pad"):
        plan_for(T.Compose([step, T.ToTensor()])).fill([Decoded(PIXELS), Decoded(PIXELS[:9])])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_scaling_is_left_to_the_device_on_request(context, dtype):
    plan = plan_for(T.Compose([T.ToTensor(), T.Normalize([0.4, 0.5, 0.6], [0.3]), T.ToDtype(dtype)]))
    images = Rows(PIXELS[None], np.zeros(2, np.int64))
    expected = plan.fill(images)
    context.defer_scaling = True
    deferred = plan.fill(images)
    assert isinstance(deferred, Unscaled)
    assert deferred.pixels.dtype == torch.uint8
    assert torch.equal(deferred.scale(deferred.pixels), expected)
    assert torch.equal(plan.apply(images[0]), expected[0])


@pytest.mark.parametrize("last", [T.RandomErasing(), T.ToChannelsLast(), T.ToDtype(torch.uint8, scale=True)])
def test_scaling_is_not_deferred_past_other_steps(context, last):
    context.defer_scaling = True
    assert isinstance(plan_for(T.Compose([T.ToTensor(), last])).fill([Decoded(PIXELS)]), torch.Tensor)


def test_a_batch_lies_in_the_workspaces_memory_and_is_metered(context, photo):
    memory = torch.empty(2, 3, 20, 30)
    context.allocate = lambda shape, dtype: memory
    assert plan_for(T.ToTensor()).fill([Encoded(str(photo))] * 2) is memory
    assert set(context.timer.seconds) == {"decode", "transform", "read"}
    assert sorted(place for _, place in context.timer.slowest) == [0, 1]
