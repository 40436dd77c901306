"""Random sequences of calls give in a task what they give with the libraries alone."""

import copy
import io
import os
import pickle
import random
import re
import warnings

import numpy as np
import pytest
import torch
from deferred_helpers import encoded, in_task, picture, summary
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFile, ImageFilter, ImageOps, ImageStat
from torchvision import transforms as classic
from torchvision import tv_tensors
from torchvision.transforms import functional as F
from torchvision.transforms import v2

SEQUENCES = int(os.environ.get("SEQUENCES", 400))
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def any_file(r):
    size = r.choice([(r.randint(65, 150), r.randint(65, 150))] * 5 + [(r.randint(1, 20), r.randint(1, 90))])
    kind = r.choice(["JPEG"] * 6 + ["PNG", "PNG", "WEBP", "BMP"])
    modes = {"JPEG": ["RGB"] * 6 + ["L", "L", "CMYK"], "PNG": ["RGB", "RGB", "L", "P", "RGBA"]}
    image, options = picture(r.randrange(5), size, r.choice(modes.get(kind, ["RGB"]))), {}
    if kind == "JPEG":
        options = {
            "subsampling": r.randrange(3),
            "progressive": r.random() < 0.2,
            "quality": r.randint(30, 98),
        }
    if kind != "BMP" and r.random() < 0.3:
        options["exif"] = exif = Image.Exif()
        exif[0x112] = r.randint(1, 8)
    content = bytearray(encoded(image, kind, **options))
    if (damage := r.random()) < 0.1:
        del content[r.randrange(len(content) // 3, len(content)) :]
    elif damage < 0.2:
        for _ in range(r.randint(1, 4)):
            content[r.randrange(len(content) // 4, len(content))] = r.choice([255, r.randrange(256)])
    return bytes(content)


def open_any(r, folder):
    content, path = any_file(r), folder / "image"
    if r.random() < 0.4:
        return Image.open(io.BytesIO(content))
    path.unlink(missing_ok=True)  # An image that is open already goes on reading the old file.
    path.write_bytes(content)
    if r.random() < 0.4:
        return Image.open(path)
    with Image.open(path) as image:
        return r.choice([lambda: image.convert("RGB"), lambda: (image.load(), image)[1], lambda: image])()


def box(r, image):
    left, top = r.uniform(-9, image.width), r.uniform(-9, image.height)
    edges = left, top, left + r.uniform(-1, 130), top + r.uniform(-1, 130)
    return edges if r.random() < 0.3 else tuple(map(int, edges))


def size(r):
    return r.randint(1, 140), r.randint(1, 140)


def colour(r):
    return r.choice([None, 0, 130, (9, 200, 31), (7,), "red", (1, 2, 300)])


def factor(r):
    return r.choice([0, 1, -0.5, r.uniform(0, 1), r.uniform(1, 3), np.float64(r.random())])


def matrix(r):
    shift = 1, 0, r.choice([r.uniform(-30, 30), r.randint(-30, 30)]), 0, 1, r.uniform(-30, 30)
    scale = r.uniform(-2, 2), 0, r.uniform(0, 50), 0, r.uniform(0.2, 2), 0
    return r.choice([shift, scale, [r.uniform(-1.5, 1.5) * unit for unit in (1, 1, 40, 1, 1, 40)]])


def set_pixel(image):
    image.load()[0, 0] = image.getpixel((image.width - 1, image.height - 1))


ON_IMAGES = [
    *[lambda r, x, _: x.convert("RGB")] * 3,
    lambda r, x, _: x.convert(r.choice(["L", "L", "RGBA", "HSV", "1", "F", None])),
    lambda r, x, _: r.choice([Image.Image.copy, copy.copy, copy.deepcopy])(x),
    lambda r, x, _: pickle.loads(pickle.dumps(x)),
    *[lambda r, x, _: x.crop(box(r, x))] * 2,
    *[lambda r, x, _: x.resize(size(r), r.choice([None, 0, 1, 2, 2, 3, 3, 4, 9]))] * 2,
    lambda r, x, _: x.resize(
        size(r), box=(0, 0, x.width / 2, x.height / 2), reducing_gap=r.choice([None, 2])
    ),
    lambda r, x, _: x.transpose(r.randrange(8)),
    lambda r, x, _: x.rotate(r.choice([90, r.uniform(-200, 200)]), r.choice([0, 2, 3]), r.random() < 0.3),
    lambda r, x, _: x.transform(size(r), Image.AFFINE, matrix(r), r.choice([0, 2, 3]), fillcolor=colour(r)),
    lambda r, x, _: x.point(r.choice([lambda v: v * 1.3, lambda v: 200 - v, list(range(256))[::-1] * 3])),
    lambda r, x, _: x.filter(ImageFilter.GaussianBlur(r.choice([r.uniform(0, 3), r.uniform(0, 20), (2, 0)]))),
    lambda r, x, _: x.filter(r.choice([ImageFilter.SHARPEN, ImageFilter.BoxBlur(1)])),
    lambda r, x, _: ImageOps.expand(x, r.choice([4, (1, 5), (0, 3, 9, 2), -1]), colour(r)),
    lambda r, x, _: getattr(ImageOps, r.choice(["autocontrast", "equalize", "invert", "solarize"]))(x),
    lambda r, x, _: getattr(ImageOps, r.choice(["mirror", "grayscale", "exif_transpose"]))(x),
    lambda r, x, _: r.choice([ImageOps.fit, ImageOps.pad, ImageOps.contain])(x, size(r)),
    lambda r, x, _: ImageOps.posterize(x, r.randint(1, 8)),
    lambda r, x, _: getattr(ImageEnhance, r.choice(["Brightness", "Contrast"]))(x).enhance(factor(r)),
    lambda r, x, _: getattr(ImageEnhance, r.choice(["Color", "Sharpness"]))(x).enhance(factor(r)),
    lambda r, x, y: r.choice([lambda: Image.blend(x, y, 0.3), lambda: ImageChops.difference(x, y)])(),
    # Edits in place, which images that were derived earlier must not see.
    lambda r, x, y: x.paste(y, (r.randint(-9, 40), r.randint(-9, 40))),
    lambda r, x, _: ImageDraw.Draw(x).rectangle((3, 3, 40, 50), fill="white"),
    lambda r, x, _: r.choice([set_pixel, lambda x: x.putalpha(9), lambda x: x.thumbnail((70, 70))])(x),
    lambda r, x, _: ImageOps.exif_transpose(x, in_place=True),
    lambda r, x, _: x.info.update(r.choice([{"note": 1}, {"transparency": 0}])),
    lambda r, x, _: x.draft(r.choice(["RGB", "L"]), (30, 30)),
    lambda r, x, _: r.choice([x.close, x.verify])() if r.random() < 0.3 else None,
    # Questions.
    lambda r, x, _: (x.size, x.mode, x.format, x.readonly, dict(x.getexif()), getattr(x, "fp", None) is None),
    lambda r, x, y: (x == y, x.getbbox(), x.getextrema(), x.histogram(), ImageStat.Stat(x).mean),
    lambda r, x, _: r.choice([np.array, np.asarray, Image.Image.split, lambda x: encoded(x, "PPM")])(x),
    # torchvision.
    *[lambda r, x, _: r.choice([F.to_tensor, F.pil_to_tensor, v2.ToImage(), v2.PILToTensor()])(x)] * 4,
    lambda r, x, _: F.adjust_hue(x, r.uniform(-0.55, 0.55)),
    lambda r, x, _: r.choice([classic, v2]).Grayscale(r.choice([1, 3]))(x),
    lambda r, x, _: r.choice([classic, v2]).Pad(
        r.randint(0, 9), r.choice([0, 77]), r.choice(["constant", "edge"])
    )(x),
]

ON_BOTH = [
    lambda r, x, _: r.choice([classic, v2]).RandomResizedCrop(size(r), interpolation=r.choice([2, 3]))(x),
    lambda r, x, _: r.choice([classic, v2]).Resize(r.choice([70, size(r)]), r.choice([0, 2, 3]))(x),
    lambda r, x, _: r.choice([classic, v2]).CenterCrop(size(r))(x),
    lambda r, x, _: r.choice([classic, v2]).RandomHorizontalFlip(1)(x),
    lambda r, x, _: r.choice([classic, v2]).ColorJitter(0.9, 0.9, 0.9, 0.5)(x),
    lambda r, x, _: r.choice([classic, v2]).TrivialAugmentWide(interpolation=F.InterpolationMode.BILINEAR)(x),
    lambda r, x, _: v2.RandomPhotometricDistort(p=0.7)(x),
    lambda r, x, _: v2.RandomZoomOut((123, 117, 104), (1, 1.5), p=1)(x),
]

ON_TENSORS = [
    lambda r, x, _: r.choice([classic.ConvertImageDtype(torch.float), v2.ToDtype(torch.float, scale=True)])(
        x
    ),
    *[lambda r, x, _: r.choice([classic, v2]).Normalize(MEAN, STD, inplace=r.random() < 0.3)(x)] * 2,
    lambda r, x, _: v2.Normalize([0.5], r.choice([[0.2], [0], [1, 2]]))(x),
    lambda r, x, _: r.choice(
        [x[None], torch.stack([x, x]), x.contiguous(), x[..., ::2], x.mT, tv_tensors.Image(x)]
    ),
    lambda r, x, _: x[..., :9, :].zero_(),
    lambda r, x, _: F.to_pil_image(x),
]


def attempt(call):
    try:
        result = call()
        # Pillow 11.0 raises AttributeError for a closed file, which NumPy takes for "not an array".
        return "closed" if isinstance(result, np.ndarray) and result.dtype == object else result
    except Exception as error:
        if "numpy.object_" in str(error) or "no attribute 'seek'" in str(error):
            return "closed"
        return type(error), re.sub("0x[0-9a-f]+", "", str(error))


def play(seed, folder):
    """Returns what each call gave. Images are looked at only afterwards, since looking renders them."""
    r, results, values = random.Random(seed), [], []
    torch.manual_seed(seed)
    if seed % 3:
        Image.new("L", (96, 96))  # Otherwise deferral starts in the middle, at the first large image.
    ImageFile.LOAD_TRUNCATED_IMAGES = r.random() < 0.15
    for _ in range(r.randint(3, 14)):
        images = [value for value in values if isinstance(value, Image.Image)]
        if not images or r.random() < 0.08:
            result = attempt(lambda: open_any(r, folder))
        else:
            x = values[-1] if r.random() < 0.65 else r.choice(values)
            call = r.choice((ON_IMAGES if isinstance(x, Image.Image) else ON_TENSORS * 2) + ON_BOTH)
            result = attempt(lambda: call(r, x, r.choice(images)))  # noqa: B023 - it is called at once
        results.append(result)
        if isinstance(result, Image.Image | torch.Tensor):
            values.append(result)
    early = [attempt(lambda: summary(one)) for one in r.sample(results, r.randrange(3))]  # noqa: B023
    return [*results, early, torch.rand(1)]


def outcome(results):
    return [attempt(lambda: summary(result)) for result in results]  # noqa: B023 - it is called at once


@pytest.fixture(autouse=True)
def restored_settings(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", False)
    with warnings.catch_warnings(action="ignore"):
        yield


@pytest.mark.parametrize("start", range(4))
def test_code_cannot_tell_a_deferred_image_from_a_loaded_one(start, tmp_path):
    decoded = 0
    for seed in range(start, SEQUENCES, 4):
        expected = outcome(play(seed, tmp_path))
        results, usage = in_task(lambda: play(seed, tmp_path))  # noqa: B023 - it is called at once
        for place, (ours, theirs) in enumerate(zip(outcome(results), expected, strict=True)):
            same = ours == theirs
            assert same, f"Call {place} of sequence {seed}:\n{str(ours)[:300]}\n{str(theirs)[:300]}"
        assert not usage.failures and not usage.mismatches, seed
        decoded += usage.native_images
    assert decoded > SEQUENCES / 4 / 3
