"""Inputs and comparisons that the tests of the transforms share."""

import numpy as np
import PIL.Image
import torch

from stoker import tv_tensors

SIZE = 37, 52
CORNERS = [[4, 6, 30, 22], [40, 1, 52, 37], [0, 30, 6, 36]]


def noise(height=37, width=52, channels=3, seed=0):
    """Every pixel differs from its neighbours, so a pixel out of place shows."""
    return np.random.default_rng(seed).integers(10, 240, (height, width, channels), dtype=np.uint8)


def pillow(mode="RGB", **options):
    return PIL.Image.fromarray(noise(**options)).convert(mode)


def tensor(**options):
    return torch.from_numpy(noise(**options)).permute(2, 0, 1).contiguous()


def levels(image):
    """The values on a scale of 255."""
    if isinstance(image, PIL.Image.Image):
        return np.asarray(image).astype(float)
    if isinstance(image, np.ndarray):
        image = torch.from_numpy(image)
    scale = 255 if image.is_floating_point() else 255 / 32767 if image.dtype == torch.int16 else 1
    return image.detach().double().numpy() * scale


def assert_alike(ours, theirs, within=0.0):
    assert type(ours) is type(theirs)
    if isinstance(ours, tuple):
        for mine, other in zip(ours, theirs, strict=True):
            assert_alike(mine, other, within)
        return
    if isinstance(ours, PIL.Image.Image):
        assert (ours.mode, ours.size, ours.getpalette()) == (theirs.mode, theirs.size, theirs.getpalette())
    else:
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert np.abs(levels(ours) - levels(theirs)).max(initial=0) <= within


def boxes(corners=CORNERS, format="XYXY", types=tv_tensors, **options):
    corners = torch.tensor(corners, dtype=torch.float32).view(-1, 4)
    return types.BoundingBoxes(corners, format=format, canvas_size=SIZE, **options)


def assert_same_target(ours, theirs, within=1e-3):
    assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape)
    assert {**vars(ours), "canvas_size": tuple(ours.canvas_size)} == {
        **vars(theirs),
        "canvas_size": tuple(theirs.canvas_size),
    }
    assert torch.allclose(ours.double(), theirs.double(), atol=within, rtol=0)
