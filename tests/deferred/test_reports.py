"""What a user is told of deferral: what ran, what failed, and what would gain most."""

import io

import numpy as np
import pytest
import torch
from deferred_helpers import JPEG, Calling, encoded, in_task, photo, picture
from PIL import Image, ImageFilter
from torchvision import transforms as classic

import stoker
from stoker import _native
from stoker import transforms as T
from stoker.core import stand_in
from stoker.deferred import patches, pillow, scope, steps


@pytest.mark.parametrize("library", [classic, T])
def test_a_failing_core_warns_once_and_the_batches_stay_right(library, monkeypatch):
    def fail(*_):
        raise ValueError("a fault in the core")

    pipeline = library.Compose([library.RandomResizedCrop(70), library.ToTensor()])
    loader = stoker.DataLoader(Calling(lambda: pipeline(photo()), 4), 2, seed=0)
    expected = list(loader)
    loader.set_epoch(0)
    monkeypatch.setattr(_native, "render", fail)
    with pytest.warns(UserWarning, match="fast paths failed") as caught:
        torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)
    assert len(caught) == 1 and "a fault in the core" in str(loader.stats())


def test_an_operation_whose_result_differs_is_left_to_its_library(monkeypatch):
    hook = next(hook for _, name, hook in pillow._HOOKS if name == "transpose")
    monkeypatch.setattr(hook, "_wrappers", {})
    monkeypatch.setattr(scope, "_STAND_INS", patches.Patches(scope._stand_ins))
    monkeypatch.setitem(pillow._TURNS, Image.Transpose.ROTATE_90, (1, 1, True))
    loader = stoker.DataLoader(Calling(lambda: np.array(photo().transpose(Image.Transpose.ROTATE_90))))
    assert np.array_equal(next(iter(loader))[0], np.rot90(photo()))
    assert "PIL.Image.Image.transpose: the core's result differs" in str(loader.explain())


def test_a_trial_that_raises_counts_as_a_difference():
    checked = stand_in.StandIn("hue", lambda *_: "plain", steps.turn_hue, lambda function: [1 / 0])
    result, usage = in_task(lambda: checked.call((photo(), 0.1), {}))
    assert result == "plain" and "ZeroDivisionError" in usage.mismatches.pop()


def full_size_array():
    return np.array(photo())[:70, :70]


def median_then_tensor():
    return classic.ToTensor()(photo().resize((70, 70)).filter(ImageFilter.MedianFilter()))


def blur_then_tensor():
    return classic.ToTensor()(classic.GaussianBlur(3)(photo().resize((70, 70))))


def lanczos():
    return np.array(photo().resize((70, 70), Image.Resampling.LANCZOS))


def bitmap():
    return np.array(Image.open(io.BytesIO(encoded(picture(), "BMP"))))


@pytest.mark.parametrize(
    ("sample", "phrases"),
    [
        (full_size_array, ["100% of 4 images", "numpy.array at test_reports.py:", "Crop or resize the PIL"]),
        (median_then_tensor, ["100% of 4 images", "Image.filter at test_reports.py:", "is not deferred"]),
        (blur_then_tensor, ["GaussianBlur at test_reports.py:", "is not deferred"]),
        (lanczos, ["Image.resize at test_reports.py:", "bilinear or bicubic"]),
        (bitmap, ["0% of 4 images, 4 BMP by Pillow", "Save them as"]),
    ],
)
def test_explain_and_stats_say_what_ran_and_what_would_gain_most(sample, phrases):
    loader = stoker.DataLoader(Calling(sample, 4), 2, num_workers=2)
    list(loader)
    assert all(phrase in str(loader.explain()) for phrase in phrases)
    assert all(phrase in str(loader.stats()) for phrase in phrases[:-1])


@pytest.mark.parametrize(
    "sample",
    [
        lambda: classic.ToTensor()(photo().resize((70, 70))),
        lambda: classic.ToTensor()(photo().resize((400, 400))),
        lambda: np.array(Image.open(io.BytesIO(encoded(picture(mode="P"), "PNG")))),
    ],
    ids=["smaller", "larger", "mask"],
)
def test_a_pipeline_that_is_deferred_to_its_end_needs_no_advice(sample):
    _, usage = in_task(sample)
    assert usage.native_share == 1 and usage.advice() is None


def test_small_images_are_left_to_pillow_and_the_report_says_so():
    def sample():
        return vars(Image.open(io.BytesIO(encoded(picture(size=(64, 64))))).convert("RGB")).get("_im")

    memory, usage = in_task(sample)
    assert memory is not None and "too small" in str(usage.rows()) and usage.advice() is None


def test_large_images_are_not_called_small_for_a_small_one_beside_them(tmp_path):
    (path := tmp_path / "photo.jpg").write_bytes(JPEG)
    pipeline = T.Compose([T.Resize((99, 99)), T.ToTensor()])
    _, usage = in_task(lambda: (Image.new("L", (9, 9)), pipeline(path)))
    assert usage.native_images == 1 and "too small" not in str(usage.rows())
