"""Images as tensors and arrays: the core's steps on them, and the readers that give them."""

import io

import numpy as np
import pytest
import torch
import torchvision
from deferred_helpers import encoded, in_task, picture, summary
from PIL import Image
from torchvision.transforms import v2

import stoker
from stoker import transforms as T
from stoker import tv_tensors
from stoker.base.context import plain_path
from stoker.transforms import functional as F

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|DEPRECATED)")

STEPS = {
    "brightness": lambda F, x, r: F.adjust_brightness(x, 2 * r),
    "contrast": lambda F, x, r: F.adjust_contrast(x, 2 * r),
    "saturation": lambda F, x, r: F.adjust_saturation(x, 2 * r),
    "hue": lambda F, x, r: F.adjust_hue(x, r - 0.5),
    "bilinear": lambda F, x, r: F.resize(x, [int(2 + 200 * r), 50]),
    "bicubic": lambda F, x, r: F.resize(x, [41, int(2 + 200 * r)], v2.InterpolationMode.BICUBIC),
    "flip": lambda F, x, r: F.horizontal_flip(x),
    "normalize": lambda F, x, r: F.normalize(F.to_dtype(x, scale=True), [r, 0.2, 0.7], [0.3, r + 0.1, 2]),
}


def layouts(rng):
    image = torch.from_numpy(rng.integers(0, 256, (*rng.integers(60, 130, 2), 3), np.uint8)).permute(2, 0, 1)
    batch = torch.stack([image, image.flip(0)])
    interleaved = batch.contiguous(memory_format=torch.channels_last)
    return [
        image,
        image[:, 3:, 1:-2],
        image.contiguous(),
        image[None],
        batch,
        interleaved,
        tv_tensors.Image(image),
    ]


@pytest.mark.parametrize("library", [F, v2.functional], ids=["stoker", "torchvision"])
@pytest.mark.parametrize("name", STEPS)
def test_a_step_has_the_values_and_strides_of_torchs_arithmetic(name, library):
    def results():
        Image.new("L", (96, 96))  # torchvision's steps have stand-ins once a task has met a large image.
        rng = np.random.default_rng(0)
        return summary([STEPS[name](library, x, rng.random()) for _ in range(4) for x in layouts(rng)])

    ours, usage = in_task(results)
    with plain_path():
        same = ours == results()
    assert same and not usage.failures
    # The oldest torchvision resizes some layouts otherwise. Stoker notices, and leaves the step to it.
    assert not usage.mismatches or (torchvision.__version__ < "0.22" and name in ("bilinear", "bicubic"))


@pytest.mark.parametrize("wrap", [lambda x: x, torch.Tensor.contiguous, tv_tensors.Image])
def test_compose_gives_in_one_call_what_its_steps_give_on_a_tensor(wrap, monkeypatch):
    crop = [T.RandomResizedCrop(32), T.RandomHorizontalFlip(), T.RandomCrop(30, 2)]
    steps = T.Compose(
        [*crop, T.ToDtype(torch.float32, scale=True), T.Normalize([0.4], [0.3]), T.RandomErasing()]
    )
    image = wrap(v2.functional.pil_to_tensor(picture()))

    def results():
        torch.manual_seed(0)
        return [steps(image) for _ in range(6)]

    with plain_path():
        expected = results()
    steps(image)
    monkeypatch.setattr(F, "resized_crop", None)
    assert list(map(type, results())) == list(map(type, expected))
    torch.testing.assert_close(results(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["UNCHANGED", "RGB", "GRAY"])
@pytest.mark.parametrize("stored", ["RGB", "L"])
def test_decode_jpeg_gives_torchvisions_tensors(stored, mode):
    content = torch.frombuffer(bytearray(encoded(picture(mode=stored))), dtype=torch.uint8)
    expected = torchvision.io.decode_jpeg([content, content], mode)
    ours, usage = in_task(lambda: stoker.io.decode_jpeg([content, content], mode))
    assert summary(ours) == summary(expected) and torch.equal(
        stoker.io.decode_jpeg(content, mode), expected[0]
    )
    assert usage.native_images == 2 or (stored, mode) == ("RGB", "GRAY")


def test_decode_jpeg_refuses_other_formats():
    with pytest.raises(RuntimeError, match="not a JPEG"):
        stoker.io.decode_jpeg(torch.frombuffer(bytearray(encoded(picture(), "PNG")), dtype=torch.uint8))


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
@pytest.mark.parametrize(
    ("stored", "format"), [("RGB", "JPEG"), ("L", "JPEG"), ("CMYK", "JPEG"), ("P", "PNG")]
)
def test_read_converts_to_a_mode_as_pillow_does(tmp_path, stored, format, mode):
    (path := tmp_path / "image").write_bytes(content := encoded(picture(mode=stored), format))
    pixels, usage = in_task(lambda: stoker.io.read(path, mode=mode))
    assert summary(pixels) == summary(np.array(Image.open(io.BytesIO(content)).convert(mode)))
    assert usage.images == 1 and (usage.native_images == 1 or stored != mode)


def test_read_refuses_a_mode_that_is_none_of_pillows_or_that_the_file_cannot_have(tmp_path):
    np.save(path := tmp_path / "numbers.npy", np.zeros((4, 4)))
    with pytest.raises(ValueError, match="one of Pillow's"):
        stoker.io.read(path, mode="colour")
    with pytest.raises(ValueError, match="Leave mode out"):
        stoker.io.read(path, mode="RGB")


@pytest.mark.parametrize("mix", [v2.MixUp, v2.CutMix])
@pytest.mark.parametrize("shape", [(5, 3, 64, 80), (2, 3, 7, 9), (1, 3, 8, 8), (4, 1, 8, 8)])
def test_mixing_a_batch_gives_torchvisions_numbers_and_leaves_the_batch_alone(mix, shape):
    def results():
        Image.new("L", (96, 96))
        torch.manual_seed(0)
        images = torch.randn(shape)
        return [mix(num_classes=9)(images, torch.arange(len(images))) for _ in range(6)], images

    ours, usage = in_task(results)
    assert summary(ours) == summary(results()) and not usage.mismatches and not usage.failures


def test_normalizing_in_place_is_refused_where_torch_refuses_it():
    normalize = T.Normalize([0.5], [0.2], inplace=True)
    image, weight = torch.ones(3, 70, 70), torch.ones(1, requires_grad=True)
    loss = (image * weight).sum()
    normalize(image)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        image = normalize(torch.ones(3, 70, 70))
    with pytest.raises(RuntimeError, match="inference tensor"):
        normalize(image)
