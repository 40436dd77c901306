"""A batch, single samples and the plain loop over the steps all give the same bits."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from stoker import transforms as T
from stoker.base.context import plain_path
from stoker.io.images import Decoded, Encoded, Rows
from stoker.transforms.plan import plan_for

FIT, TENSOR, FLIP = T.Resize((20, 26)), T.ToTensor(), T.RandomHorizontalFlip()
NORMALIZE, FLOAT = T.Normalize([0.45], [0.225]), T.ToDtype(torch.float32, scale=True)
JITTER = T.ColorJitter(0.4, 0.4, 0.4, 0.2)

ONE_CALL = {
    "training": [T.RandomResizedCrop(24), FLIP, TENSOR, T.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.25])],
    "validation": [T.Resize(30), T.CenterCrop(25), TENSOR, NORMALIZE],
    "bicubic": [T.RandomVerticalFlip(), T.RandomResizedCrop((9, 50), interpolation="bicubic"), TENSOR],
    "nearest": [T.Resize((31, 17), "nearest"), T.PILToTensor()],
    "two resizes": [T.ScaleJitter((40, 40)), FLIP, T.Resize(19, max_size=30), T.CenterCrop(33), TENSOR],
    "random sizes": [T.RandomResize(20, 60), T.RandomShortestSize((19, 30), 40), T.CenterCrop(25), TENSOR],
    "padded crop": [T.RandomCrop(32, padding=4), FLIP, TENSOR, NORMALIZE],
    "crop if needed": [T.RandomCrop(70, (1, 2), pad_if_needed=True, padding_mode="reflect"), TENSOR],
    "pads": [T.Pad((3, -2, 0, 5), 77), T.Pad(2, padding_mode="edge"), FIT, T.Pad(1, 9.7), TENSOR],
    "colour fill": [T.RGB(), FIT, T.Pad(3, (1, 2, 3)), T.RandomRotation(40, fill=(9, 8, 7)), TENSOR],
    "flip after ToTensor": [FIT, TENSOR, FLIP, NORMALIZE],
    "v2": [T.RandomResizedCrop(24), T.PILToTensor(), FLOAT, NORMALIZE, T.ToPureTensor()],
    "ToImage first": [T.ToImage(), T.ToDtype(torch.uint8, True), T.RandomResizedCrop(24), FLIP, FLOAT],
    "ToImage, bicubic": [T.ToImage(), T.Resize(30, "bicubic"), T.RandomCrop(28, 2, fill=5), FLOAT, NORMALIZE],
    "unscaled floats": [FIT, T.ToImage(), T.ToDtype(torch.float32), T.Normalize([120.0], [60.0])],
    "float16": [FIT, T.PILToTensor(), T.ConvertImageDtype(), NORMALIZE, T.ConvertImageDtype(torch.float16)],
    "bfloat16": [FIT, TENSOR, NORMALIZE, T.ToDtype(torch.bfloat16), T.ToChannelsLast()],
    "channels last": [FIT, TENSOR, NORMALIZE, T.RandomErasing(), T.ToChannelsLast()],
    "jitter and erase": [FIT, JITTER, TENSOR, NORMALIZE, T.RandomErasing(value="random"), T.RandomErasing()],
    "jitter first": [JITTER, T.RandomCrop(16), T.PILToTensor(), T.RandomErasing(value=200)],
    "tones": [
        FIT,
        T.RandomAutocontrast(),
        T.RandomAdjustSharpness(2),
        T.RandomGrayscale(0.3),
        T.RandomEqualize(),
        T.RandomInvert(),
        T.RandomSolarize(99.5),
        T.RandomPosterize(3),
        TENSOR,
    ],
    "grey": [T.Grayscale(), FIT, JITTER, T.Grayscale(3), T.Identity(), TENSOR],
    "affine": [FIT, T.RandomAffine(30, (0.2, 0.1), (0.7, 1.3), (-9, 9, -9, 9), "bilinear", 50), TENSOR],
    "turns": [T.RandomRotation((90, 90)), T.RandomRotation(180, "bilinear", center=(3, 4)), FIT, TENSOR],
    "TrivialAugmentWide": [FIT, *[T.TrivialAugmentWide()] * 4, TENSOR],
    "RandAugment": [T.RandAugment(5, 20, interpolation="bilinear", fill=128), FIT, TENSOR],
    "AutoAugment": [FIT, T.AutoAugment(), T.AutoAugment("svhn"), T.AutoAugment("cifar10"), TENSOR],
    "containers": [
        T.RandomApply([JITTER, FLIP]),
        T.RandomChoice([T.Compose([FLIP, FIT]), FIT]),
        T.RandomOrder([T.RandomInvert(), T.RandomRotation(9)]),
        TENSOR,
        T.RandomErasing(),
    ],
}
SEVERAL_CALLS = {
    "blur": [T.RandomResizedCrop(24), T.GaussianBlur(3), FLIP, TENSOR, NORMALIZE],
    "blur, channels last": [FIT, T.RandomApply([T.GaussianBlur(3)]), TENSOR, T.ToChannelsLast()],
    "lanczos": [FLIP, T.Resize((9, 9), "lanczos"), TENSOR],
    "jitter on a tensor": [T.ToImage(), FIT, JITTER, FLOAT],
    "resize of floats": [TENSOR, FIT],
    "there and back": [FIT, TENSOR, T.ToPILImage(), FLIP, TENSOR],
    "cast after erasing": [FIT, TENSOR, T.RandomErasing(value=0.3), T.ToDtype(torch.float16)],
    "negative reflection": [T.Pad((-2, 3), padding_mode="reflect"), FIT, TENSOR],
}
PIPELINES = ONE_CALL | SEVERAL_CALLS


def picture(rng, height, width, mode):
    coarse = Image.fromarray(rng.integers(20, 230, (6, 6, 3), np.uint8)).resize((width, height))
    return Image.fromarray(coarse + rng.integers(0, 20, (height, width, 3), np.uint8) // 2).convert(mode)


def saved(image, format):
    file = io.BytesIO()
    image.save(file, format)
    return Encoded(file.getvalue(), image.mode)


def mixed_sources(mode):
    rng = np.random.default_rng(1)
    kinds = [lambda x: saved(x, "JPEG"), lambda x: saved(x, "PNG"), lambda x: Decoded(np.asarray(x))] * 4
    return [kind(picture(rng, *rng.integers(33, 90, 2).tolist(), mode)) for kind in kinds]


def rows(mode):
    rng = np.random.default_rng(2)
    return Rows(np.stack([picture(rng, 36, 40, mode) for _ in range(8)]), rng.integers(8, size=12))


def plain_loop(steps, image):
    for step in steps:
        image = step(image)
    return image


def seeded(work):
    torch.manual_seed(3)
    return work(), torch.get_rng_state()


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("make_images", [mixed_sources, rows])
@pytest.mark.parametrize("name", PIPELINES)
def test_fusing_changes_no_bit_and_no_draw(name, make_images, mode):
    steps, images = PIPELINES[name], make_images(mode)
    each = [images[place] for place in range(len(images))]
    plan = plan_for(T.Compose(steps))
    assert plan.whole
    assert bool(plan.reasons) == (name in SEVERAL_CALLS)

    with plain_path():
        expected, state = seeded(lambda: [plain_loop(steps, image.decode()) for image in each])
    batch, state_after_batch = seeded(lambda: plan.fill(images))
    assert type(batch) is torch.Tensor
    torch.testing.assert_close(batch, torch.stack(expected), rtol=0, atol=0)
    layout = torch.channels_last if isinstance(steps[-1], T.ToChannelsLast) else torch.contiguous_format
    assert batch.is_contiguous(memory_format=layout)
    assert torch.equal(state_after_batch, state)

    for inputs in each, [image.decode() for image in each]:
        samples, state_after_samples = seeded(lambda inputs=inputs: list(map(plan.apply, inputs)))
        assert [(type(x), vars(x)) for x in samples] == [(type(x), vars(x)) for x in expected]
        torch.testing.assert_close(torch.stack(samples), batch, rtol=0, atol=0)
        assert torch.equal(state_after_samples, state)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "1", "CMYK", "F"])
def test_other_modes_take_the_plain_steps(mode):
    steps = [T.RandomResizedCrop(24), FLIP, TENSOR]
    images = [Encoded(saved(picture(np.random.default_rng(0), 40, 50, mode), "TIFF").source, None)] * 3
    expected, _ = seeded(lambda: [plain_loop(steps, image.decode()) for image in images])
    batch, _ = seeded(lambda: plan_for(T.Compose(steps)).fill(images))
    assert torch.equal(batch, torch.stack(expected))


def test_a_batch_that_is_opened_in_groups_is_the_same(monkeypatch, tmp_path):
    images = mixed_sources("RGB")
    for place in 0, 1, 3, 6:
        (path := tmp_path / str(place)).write_bytes(images[place].source)
        images[place] = Encoded(str(path))
    plan = plan_for(T.Compose(PIPELINES["jitter and erase"]))
    expected, _ = seeded(lambda: plan.fill(images))
    monkeypatch.setattr("stoker.core.sources.GROUP_BYTES", 1)
    assert torch.equal(seeded(lambda: plan.fill(images))[0], expected)
