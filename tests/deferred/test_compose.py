"""torchvision's Compose and RandomResizedCrop give in a task what they give alone."""

import io
import random
from unittest import mock

import pytest
import torch
from deferred_helpers import encoded, in_task, picture, summary
from PIL import Image
from torchvision import transforms as classic
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import stoker
from stoker.transforms.plan.plan import Plan

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
FILES = [encoded(picture(seed, (130, 100), mode)) for seed, mode in enumerate(["RGB"] * 7 + ["L", "RGB"])]


def photos():
    return (Image.open(io.BytesIO(file)) for file in FILES)


def attempt(step, image):
    try:
        return step(image)
    except (RuntimeError, TypeError, ValueError) as error:
        return type(error), str(error)


def assert_alike(function):
    ours, usage = in_task(function)
    assert summary(ours) == summary(function())
    assert not usage.mismatches and not usage.failures


def any_pointwise_step(r):
    T = r.choice([classic, v2])
    mean = r.choice([MEAN, MEAN, [0.5], torch.tensor(MEAN), torch.rand(3, 100, 130), 0.4, [1, 2]])
    dtype = r.choice([torch.float32] * 4 + [torch.float64, torch.float16, torch.uint8])
    return r.choice(
        [
            classic.Normalize(mean, r.choice([STD] * 4 + [[0]]), inplace=r.random() < 0.3),
            v2.Normalize(MEAN, STD),
            T.ConvertImageDtype(dtype),
            v2.ToDtype(dtype, scale=r.random() < 0.7),
            v2.ToPureTensor(),
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_merged_steps_give_the_tensors_of_single_ones(seed):
    def run():
        r, results = random.Random(seed), []
        torch.manual_seed(seed)
        for _ in range(25):
            first = r.choice([classic.ToTensor, classic.PILToTensor, v2.PILToTensor, v2.ToImage])()
            steps = [classic.RandomHorizontalFlip(), first, *(any_pointwise_step(r) for _ in range(3))]
            pipeline = r.choice([classic, v2]).Compose(steps[: r.randint(3, 5)])
            results += [attempt(pipeline, image) for image in photos()]
        return results

    assert_alike(run)


@pytest.mark.parametrize("T", [classic, v2])
def test_the_steps_are_merged(T):
    pipeline = T.Compose([T.PILToTensor(), T.ConvertImageDtype(torch.float), T.Normalize(MEAN, STD)])

    def tensors_made():
        counts = []
        for image in photos():
            with mock.patch("torch.empty_strided", wraps=torch.empty_strided) as made:
                pipeline(image.convert("RGB"))
            counts.append(made.call_count)
        return counts

    counts, _ = in_task(tensors_made)
    assert counts[1] == 3 and counts[-1] == 1


@pytest.mark.parametrize(
    "edit",
    [
        lambda steps: steps[1].mean.reverse(),
        lambda steps: setattr(steps[1], "std", [2.0]),
        lambda steps: steps[1].register_forward_hook(lambda step, inputs, output: output.mT),
        lambda steps: steps.insert(1, torch.sin),
        lambda steps: steps.pop(),
    ],
)
@pytest.mark.parametrize("when", [0, 6])
def test_an_edit_to_merged_steps_counts_at_once(edit, when):
    def run():
        pipeline, results = classic.Compose([classic.ToTensor(), classic.Normalize([*MEAN], STD)]), []
        for place, image in enumerate(photos()):
            if place == when:
                edit(pipeline.transforms)
            results.append(pipeline(image.convert("RGB")))
        return results

    assert_alike(run)


def test_a_step_that_raises_runs_once():
    step = mock.Mock(side_effect=ValueError("no"))
    in_task(lambda: attempt(classic.Compose([step, classic.ToTensor()]), next(photos())))
    assert step.call_count == 1


@pytest.mark.filterwarnings("ignore:Scale and ratio")
@pytest.mark.parametrize("T", [classic, v2])
def test_resized_crops_are_torchvisions_from_the_same_draws(T):
    def run():
        r, windows = random.Random(0), []
        torch.manual_seed(0)
        Image.new("L", (96, 96))  # Starts deferral.
        for _ in range(400):
            image = Image.new("1", [r.choice([1, 3, r.randint(1, 900)]) for _ in "wh"])
            scale = r.choice([(0.08, 1.0), (1, 1), [r.random(), 1.3], (0.9, 0.2)])
            ratio = r.choice([(3 / 4, 4 / 3), (1, 1), (r.random(), 1 + 9 * r.random()), (3, 4), (2, 0.5)])
            crop = T.RandomResizedCrop(8, scale, ratio)
            choose = crop.make_params if T is v2 else lambda images: crop.get_params(*images, scale, ratio)  # noqa: B023
            windows.append(attempt(choose, [image]))
        return windows, torch.rand(1)

    assert_alike(run)


@pytest.mark.parametrize("T", [classic, v2])
def test_stand_ins_for_methods_do_not_outdate_a_plan(T, tmp_path):
    (tmp_path / "a").mkdir()
    for number, file in enumerate(FILES):
        (tmp_path / "a" / f"{number}.jpg").write_bytes(file)
    steps = T.Compose([T.RandomResizedCrop(80), lambda image: image, T.PILToTensor()])
    batches = iter(stoker.DataLoader(ImageFolder(tmp_path, steps), 3))
    next(batches)
    with mock.patch.object(Plan, "__init__", autospec=True, side_effect=Plan.__init__) as planned:
        assert len(list(batches)) == 2
    assert planned.call_count == 0
