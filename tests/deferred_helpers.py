import io

import numpy as np
import torch
from PIL import Image

import stoker


class Calling(torch.utils.data.Dataset):
    def __init__(self, function, count=1):
        self.function, self.count = function, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.function()


def in_task(function, **options):
    """What the function returns when a loader calls it, and which fast paths ran."""
    loader = stoker.DataLoader(Calling(function), collate_fn=list, **options)
    ((result,),) = loader
    return result, loader.stats().usage


def picture(seed=0, size=(120, 90), mode="RGB"):
    """Smooth with some noise, as photos are."""
    rng = np.random.default_rng(seed)
    smooth = Image.fromarray(rng.integers(0, 256, (7, 9, 3), np.uint8)).resize(size, Image.BICUBIC)
    noisy = np.asarray(smooth) + rng.integers(-12, 13, (*size[::-1], 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).convert(mode)


def encoded(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def summary(value):
    """All that code can see of a result."""
    if isinstance(value, Image.Image):
        palette = value.getpalette() if value.mode == "P" else None
        return type(value), value.mode, value.size, value.format, dict(value.info), palette, value.tobytes()
    if isinstance(value, torch.Tensor):
        strides = [stride for stride, side in zip(value.stride(), value.shape, strict=True) if side > 1]
        return type(value), value.dtype, value.shape, strides, value.numpy().tobytes()
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.strides, value.flags.writeable, value.tobytes()
    if isinstance(value, list | tuple):
        return [summary(part) for part in value]
    return value


JPEG = encoded(picture(size=(320, 240)))


def photo():
    return Image.open(io.BytesIO(JPEG)).convert("RGB")
