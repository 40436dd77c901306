import warnings

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torchvision import transforms as classic
from torchvision.transforms import v2

from stoker.io.images import Encoded
from stoker.transforms.plan import decode_pixels, plan_for

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def readable_images(data):
    for path in [*sorted(data.glob("images/*/*")), *sorted(data.glob("photos/*/*"))]:
        if not path.name.startswith("LICENSE") and not (image := Image.open(path)).mode.startswith("I"):
            with warnings.catch_warnings(action="ignore"):
                yield path, image.convert("RGB")


@pytest.mark.filterwarnings("ignore:Palette images")
def test_every_real_file_gets_torchvisions_pixels(data):
    rng, count = np.random.default_rng(0), 0
    for path, image in readable_images(data):
        mode = classic.InterpolationMode(rng.choice(["bilinear", "bicubic", "nearest"]))
        sides = [int(rng.integers(side // 3, side) + 1) for side in (image.height, image.width)]
        crop_first = [classic.CenterCrop(sides), classic.Resize((56, 64), mode)]
        resize_first = [classic.Resize(72, mode), classic.CenterCrop(64)]
        for steps in crop_first, resize_first:
            theirs = classic.Compose([*steps, classic.PILToTensor()])
            assert torch.equal(plan_for(theirs).fill([Encoded(str(path))])[0], theirs(image)), path
        count += 1
    assert count > 400


@pytest.mark.parametrize(
    "theirs",
    [
        classic.Compose(
            [classic.Resize(256), classic.CenterCrop(224), classic.ToTensor(), classic.Normalize(MEAN, STD)]
        ),
        v2.Compose(
            [
                v2.Resize(256),
                v2.CenterCrop(224),
                v2.ToImage(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize(MEAN, STD),
            ]
        ),
        v2.Compose(
            [
                v2.ToImage(),
                v2.Resize(256),
                v2.CenterCrop(224),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize(MEAN, STD),
                v2.ToPureTensor(),
            ]
        ),
    ],
    ids=["classic", "v2", "v2 on tensors"],
)
def test_torchvisions_validation_pipelines_are_one_call_with_their_values(sample_data, theirs):
    paths = sorted(sample_data.glob("photos/*/*"))[::25]
    plan = plan_for(theirs)
    assert plan.whole
    assert (len(plan.fused), plan.reasons) == (1, ())
    expected = torch.stack([theirs(Image.open(path).convert("RGB")) for path in paths])
    # On AVX-512, the oldest torchvision resizes tensors as floats, which may round to the next level.
    is_coarse = torchvision.__version__ < "0.22" and isinstance(theirs.transforms[0], v2.ToImage)
    got = plan.fill([Encoded(str(path)) for path in paths])
    torch.testing.assert_close(got, expected, rtol=0, atol=is_coarse * 1.01 / 255 / min(STD))


def test_an_unfused_step_of_torchvisions_still_draws_from_keys_in_a_whole_plan():
    image = Image.effect_noise((30, 30), 50).convert("RGB")
    theirs = v2.Compose([v2.RandomApply([v2.GaussianBlur(5)], p=1), v2.PILToTensor()])
    torch.manual_seed(0)
    plan_for(theirs).fill([image])
    state = torch.get_rng_state()
    torch.manual_seed(0)
    torch.randint(2**63 - 1, (2,))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("mode", ["RGB", "L", None])
@pytest.mark.parametrize("exif", [False, True])
def test_decoded_pixels_are_pillows(sample_data, mode, exif):
    for pattern in "pillow/hopper*.jpg", "pillow/*cmyk.jpg", "pillow/*.mpo", "pillow/hopper.png":
        for path in sample_data.glob(f"images/{pattern}"):
            image = Encoded(str(path), mode, exif)
            np.testing.assert_array_equal(decode_pixels(image), np.asarray(image.decode()), strict=True)
