import platform

import numpy as np
import pytest
from native import core
from PIL import Image, ImageEnhance, ImageOps

from stoker import _native

pytestmark = pytest.mark.usefixtures("each_kernel_set")
either_depth = pytest.mark.parametrize("channels", [1, 3])
FILTERS = [Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC]


def test_this_processor_has_vector_kernels():
    expected = {"x86_64": "avx2", "aarch64": "neon", "arm64": "neon"}.get(platform.machine())
    if expected == "avx2" and not np._core._multiarray_umath.__cpu_features__["AVX2"]:
        pytest.skip("this processor has no AVX2")
    assert (expected or "portable") in _native.available_kernels()


@either_depth
@pytest.mark.parametrize("filter", range(3))
def test_any_part_of_a_resize_is_pillows(rng, channels, filter):
    for _ in range(100):
        pixels = core.noise(rng, channels, most=150)
        height, width = (int(side) for side in rng.integers(1, rng.choice([8, 100]), 2))
        # One pass at a time, because the order of the two depends on Pillow's version.
        image = Image.fromarray(pixels).resize((width, len(pixels)), FILTERS[filter])
        resized = np.asarray(image.resize((width, height), FILTERS[filter]))
        top, left, h, w = box = core.some_box(rng, height, width)
        expected = resized[top : top + h, left : left + w]
        result = core.run(pixels, expected.shape, (core.RESIZE, height, width, filter), (core.WINDOW, *box))
        np.testing.assert_array_equal(result, expected)


@either_depth
@pytest.mark.parametrize(("border", "mode"), list(enumerate(["constant", "edge", "reflect", "symmetric"])))
def test_padding_flipping_and_cropping_are_numpys(rng, channels, border, mode):
    for _ in range(100):
        pixels = core.noise(rng, channels, most=25)
        top, bottom, left, right = rng.integers(0, 30, 4)
        across, down = rng.integers(0, 2, 2)
        padded = np.pad(pixels, [(top, bottom), (left, right), (0, 0)][: pixels.ndim], mode)
        y, x, h, w = box = core.some_box(rng, *padded.shape[:2])
        expected = padded[:: 1 - 2 * down, :: 1 - 2 * across][y : y + h, x : x + w]
        pad = (core.WINDOW, -top, -left, *padded.shape[:2], border)
        result = core.run(pixels, expected.shape, pad, (core.FLIP, across, down), (core.WINDOW, *box))
        np.testing.assert_array_equal(result, expected)


def enhancer(kind):
    return lambda image, factor: kind(image).enhance(factor)


@either_depth
@pytest.mark.parametrize(
    ("op", "pillows", "arguments"),
    [
        (core.BRIGHTNESS, enhancer(ImageEnhance.Brightness), [0, 0.3, 0.77, 1, 1.4, 9]),
        (core.CONTRAST, enhancer(ImageEnhance.Contrast), [0, 0.3, 0.77, 1, 1.4, 9]),
        (core.SATURATION, enhancer(ImageEnhance.Color), [0, 0.3, 0.77, 1, 1.4, 9]),
        (core.SHARPNESS, enhancer(ImageEnhance.Sharpness), [0, 0.3, 0.77, 1, 1.4, 9]),
        (core.POSTERIZE, ImageOps.posterize, range(1, 9)),
        (core.SOLARIZE, ImageOps.solarize, [-1, 0, 17.5, 128, 255, 255.5]),
        (core.AUTOCONTRAST, lambda image, _: ImageOps.autocontrast(image), range(6)),
        (core.EQUALIZE, lambda image, _: ImageOps.equalize(image), range(6)),
        (core.GREY, lambda image, count: image.convert("L").convert("L" if count == 1 else "RGB"), [1, 3]),
    ],
)
def test_colour_operations_are_pillows(rng, channels, op, pillows, arguments):
    for argument in [*arguments] * 5:
        pixels = core.noise(rng, channels) // rng.choice(np.uint8([1, 2, 3, 100, 255]))
        y, x, h, w = box = core.some_box(rng, *pixels.shape[:2])
        expected = np.asarray(pillows(Image.fromarray(pixels), argument))[y : y + h, x : x + w]
        result = core.run(pixels, expected.shape, (op, argument), (core.WINDOW, *box))
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("shift", [0, 37, -101])
def test_hue_is_pillows(rng, shift):
    pixels = rng.integers(0, 256, (600, 600, 3), np.uint8)
    hsv = np.array(Image.fromarray(pixels).convert("HSV"))
    hsv[..., 0] += np.uint8(shift % 256)
    expected = Image.frombytes("HSV", (600, 600), hsv.tobytes()).convert("RGB")
    np.testing.assert_array_equal(core.run(pixels, pixels.shape, (core.HUE, shift)), expected)


@either_depth
@pytest.mark.parametrize("filter", range(2))
def test_warps_are_pillows(rng, channels, filter):
    for trial in range(90):
        pixels = core.noise(rng, channels)
        matrix = np.array([1, 0, 0, 0, 1, 0]) + rng.normal(size=6) * [0.4, 0.4, 9, 0.4, 0.4, 9]
        if trial % 3 == 1:
            matrix[[1, 3]] = 0
        if trial % 9 == 2:
            matrix[1] = 5000
        image = Image.fromarray(pixels)
        fill = (9, 99, 199)[:channels]
        expected = image.transform(image.size, Image.AFFINE, list(matrix), FILTERS[filter], fillcolor=fill)
        result = core.run(pixels, pixels.shape, (core.WARP, *matrix, filter, 9, 99, 199))
        np.testing.assert_array_equal(result, expected)


@either_depth
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("honest_hint", [False, True])
def test_the_output_is_its_table(rng, channels, channels_last, dtype, honest_hint):
    mean, std = rng.uniform(0.1, 0.6, (2, channels, 1)).astype(np.float32)
    table = np.tile(np.arange(256, dtype=np.float32), (channels, 1))
    if dtype != np.uint8:
        table = (table / np.float32(255) - mean) / std
    table = table.astype(dtype) if honest_hint else table[:, ::-1].astype(dtype)
    output = _native.Output(table.tobytes(), table.itemsize, channels_last, mean[:, 0], std[:, 0])
    assert output.uses_arithmetic == (honest_hint and dtype == np.float32)
    for _ in range(20):
        pixels = np.atleast_3d(core.noise(rng, channels, most=40))[:, rng.integers(-9, 1) :]
        expected = table[np.arange(channels), pixels]
        expected = expected if channels_last else expected.transpose(2, 0, 1)
        out = np.empty((1, *expected.shape), dtype)
        _native.render((pixels,), core.programs(), output, out)
        np.testing.assert_array_equal(out[0], expected)


@pytest.mark.parametrize(("width", "offset"), [(224, 0), (224, 8), (216, 0), (221, 0), (224, 1)])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_batch_too_large_for_the_cache_is_its_table_too(rng, width, offset, mirrored):
    """Such a batch is written past the cache, in the widest stores that its rows and its address allow."""
    mean, std = rng.uniform(0.1, 0.6, (2, 3, 1)).astype(np.float32)
    table = (np.arange(256, dtype=np.float32) / np.float32(255) - mean) / std
    output = _native.Output(table.tobytes(), 4, False, mean[:, 0], std[:, 0])
    pixels = rng.integers(0, 256, (199, 230, 3), np.uint8)[:, :width]
    expected = table[np.arange(3), pixels[:, ::-1] if mirrored else pixels].transpose(2, 0, 1)
    memory = np.zeros(9 * expected.size + 32, np.float32)
    out = memory[-memory.ctypes.data % 64 // 4 + offset :][: 9 * expected.size].reshape(9, *expected.shape)
    _native.render((pixels,) * 9, core.programs((core.FLIP, mirrored, 0), count=9), output, out)
    assert output.uses_arithmetic and (out == expected).all()
    assert np.count_nonzero(memory) == np.count_nonzero(out)


@pytest.mark.parametrize(
    "layout",
    [
        lambda a: a[::-1, ::-1, ::-1],
        lambda a: a[::2, ::3],
        lambda a: a[..., 1],
        lambda a: a.transpose(1, 0, 2),
        lambda a: np.ascontiguousarray(a.transpose(2, 0, 1)).transpose(1, 2, 0),
        lambda a: np.dstack([a, a[..., 0]])[..., :3],
        lambda a: np.dstack([a, a[..., 0]])[..., 1:],
        lambda a: np.broadcast_to(a[:1], a.shape),
        lambda a: np.broadcast_to(a[..., :1], a.shape),
    ],
)
def test_arrays_may_have_any_strides(rng, layout):
    for _ in range(30):
        pixels = layout(core.noise(rng, most=90))
        y, x, h, w = box = core.some_box(rng, *pixels.shape[:2])
        expected = pixels[y : y + h, x : x + w]
        np.testing.assert_array_equal(core.run(pixels, expected.shape, (core.WINDOW, *box)), expected)
