import numpy as np
import PIL.Image
import pytest
import torch
import torchvision.transforms.functional as classic
import torchvision.transforms.v2.functional as v2
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.transforms import InterpolationMode as Mode
from transforms.pictures import assert_alike, levels, noise, pillow, tensor

from stoker.transforms import functional as F

CORNERS = [[0, 0], [51, 0], [51, 36], [0, 36]], [[3, 5], [44, 2], [49, 30], [8, 33]]
GEOMETRY = [
    ("hflip",),
    ("vflip",),
    ("crop", 3, 4, 20, 11),
    ("crop", -3, 40, 20, 21),
    ("center_crop", [20, 21]),
    ("center_crop", [44, 57]),
    ("center_crop", [40]),
    ("five_crop", [9, 12]),
    ("ten_crop", [9, 12], True),
    ("resize", [20]),
    ("resize", [30], Mode.BILINEAR, 35),
    ("resize", [61, 19], Mode.NEAREST),
    ("resize", [61, 19], Mode.NEAREST_EXACT),
    ("resize", [25, 70], Mode.BICUBIC),
    ("resize", [25, 70], Mode.LANCZOS),
    ("resized_crop", 2, 3, 30, 20, [16, 24]),
    ("pad", 3),
    ("pad", [1, 2, 3, 4], 1),
    ("pad", [-1, 2, 3, -4]),
    ("pad", [2, 5], 0, "edge"),
    ("pad", [2, 5], 0, "reflect"),
    ("pad", [2, -1, 0, 5], 0, "symmetric"),
    ("rotate", 33.0),
    ("rotate", 90, Mode.NEAREST, True),
    ("rotate", 180),
    ("rotate", -71.0, Mode.BILINEAR, True),
    ("rotate", 20.0, Mode.BILINEAR, False, [5, 9], [1]),
    ("rotate", 20.0, Mode.NEAREST, True, [5, 9], [1]),
    ("affine", 12.0, [3, -2], 1.2, [5.0, -8.0]),
    ("affine", -40.0, [0, 4], 0.7, [10.0], Mode.BILINEAR, [1], [4, 30]),
    ("perspective", *CORNERS),
    ("perspective", *CORNERS, Mode.NEAREST, [1]),
]
COLOUR = [
    *[
        (f"adjust_{what}", f)
        for what in ("brightness", "contrast", "saturation", "sharpness")
        for f in (0.3, 1.7)
    ],
    ("adjust_hue", 0.21),
    ("adjust_hue", -0.5),
    ("adjust_gamma", 0.6, 1.1),
    ("rgb_to_grayscale",),
    ("rgb_to_grayscale", 3),
    ("invert",),
    ("posterize", 3),
    ("solarize", 0.7),
    ("autocontrast",),
    ("equalize",),
    ("gaussian_blur", [5, 3], [1.5, 0.6]),
    ("gaussian_blur", [7, 7]),
]
V2_ONLY = [("grayscale_to_rgb",), ("permute_channels", [2, 0, 1]), ("erase", 2, 3, 9, 8, torch.ones(1, 1, 1))]
TENSORS = {
    "uint8": tensor(),
    "grey": tensor(channels=1),
    "float": tensor() / 255,
    "double": tensor().double() / 255,
    "int16": tensor().short() * 100,
    "batch": torch.stack([tensor(seed=seed) for seed in range(4)]).view(2, 2, 3, 37, 52),
}


def named(calls):
    return pytest.mark.parametrize("call", calls, ids=lambda call: call[0])


@named(GEOMETRY + COLOUR + V2_ONLY)
def test_pillow_images_of_every_mode_get_torchvisions_pixels(call):
    name, *arguments = call
    compared = 0
    for mode in "RGB", "L", "RGBA", "LA", "CMYK", "P", "1", "I", "F":
        try:
            expected = getattr(v2, name)(pillow(mode), *arguments)
        except (ValueError, TypeError, OSError, NotImplementedError, RuntimeError):
            continue
        result = getattr(F, name)(pillow(mode), *arguments)
        if name in ("gaussian_blur", "erase", "pad") and result.mode != expected.mode:
            assert result.mode == mode  # torchvision loses the mode on the way through an array.
            continue
        assert_alike(result, expected, within=1 if name == "gaussian_blur" else 0)
        compared += 1
    assert compared


@named(GEOMETRY + COLOUR + V2_ONLY)
def test_tensors_stay_within_one_level_of_torchvision(call):
    name, *arguments = call
    for label, image in TENSORS.items():
        if (name, label) != ("permute_channels", "grey"):
            before = image.clone()
            within = 0.01 if image.is_floating_point() else 1
            assert_alike(getattr(F, name)(image, *arguments), getattr(v2, name)(image, *arguments), within)
            assert torch.equal(image, before)


@named([call for call in GEOMETRY + COLOUR if Mode.BICUBIC not in call and Mode.LANCZOS not in call])
def test_tensors_stay_within_one_level_of_the_classic_functions_too(call):
    name, *arguments = call
    if call == ("rotate", 90, Mode.NEAREST, True):
        arguments[0] = 89  # At a right angle the classic function adds a row and a column.
    assert_alike(getattr(F, name)(tensor(), *arguments), getattr(classic, name)(tensor(), *arguments), 1)


@named([call for call in GEOMETRY + COLOUR + V2_ONLY if call[0] not in ("five_crop", "ten_crop")])
def test_arrays_come_back_as_arrays_with_channels_last(call):
    name, *arguments = call
    function = getattr(F, name)
    expected = np.atleast_3d(function(pillow(), *arguments))
    assert np.array_equal(function(noise(), *arguments), expected)
    floats = function(noise().astype(np.float32) / 255, *arguments)
    assert floats.dtype == np.float32
    picks_as_pillow = name == "resize" and Mode.NEAREST in call
    from_tensor = expected / 255 if picks_as_pillow else function(tensor() / 255, *arguments).permute(1, 2, 0)
    assert np.allclose(floats, from_tensor, atol=1e-5)
    if name != "permute_channels":
        deep = function(noise()[::-1, :, 0].astype(">u2") * 257, *arguments)
        assert deep.dtype == np.uint16
        assert deep.shape[:2] == expected.shape[:2]


@named([c for c in GEOMETRY + COLOUR if c[0] not in ("five_crop", "ten_crop", "equalize", "posterize")])
def test_gradients_flow_as_in_torchvision(call):
    name, *arguments = call
    image = (tensor() / 255).requires_grad_()
    [ours] = torch.autograd.grad(getattr(F, name)(image, *arguments).square().sum(), image)
    if name in ("adjust_hue", "autocontrast", "adjust_sharpness") or Mode.LANCZOS in call:
        assert ours.isfinite().all() and ours.any()  # torchvision's own backward pass fails or ties here.
    else:
        [theirs] = torch.autograd.grad(
            getattr(classic if [1] in call else v2, name)(image, *arguments).square().sum(), image
        )
        assert torch.allclose(ours, theirs, atol=1e-3)


@named([call for call in GEOMETRY + COLOUR if call[0] not in ("five_crop", "ten_crop")])
def test_results_stay_on_the_device_of_the_input(call):
    name, *arguments = call
    assert getattr(F, name)(torch.empty(2, 3, 37, 52, device="meta"), *arguments).is_meta


@pytest.mark.parametrize("mode", [Mode.BOX, Mode.HAMMING, Mode.LANCZOS, Mode.BICUBIC, Mode.BILINEAR])
def test_every_filter_works_on_tensors_as_on_pillow_images(mode):
    expected = F.pil_to_tensor(F.resize(pillow(), [20, 30], mode))
    assert_alike(F.resize(tensor(), [20, 30], mode), expected, within=2)


@settings(max_examples=60)
@given(
    st.lists(st.integers(1, 70), min_size=4, max_size=4),
    st.sampled_from([m for m in Mode if m.name not in ("BOX", "HAMMING")]),
)
def test_resizing_bytes_between_any_sizes_stays_within_one_level(sides, mode):
    image = tensor(height=sides[0], width=sides[1])
    assert_alike(F.resize(image, sides[2:], mode), v2.resize(image, sides[2:], mode), within=1)


@settings(max_examples=60)
@given(st.integers(2, 40), st.integers(2, 40), st.integers(-3600, 3600), st.booleans())
def test_a_turned_tensor_has_the_size_of_a_turned_pillow_image(height, width, tenths, off_centre):
    angle = tenths / 10
    options = {"expand": True, "center": (1, 2) if off_centre else None}
    turned = F.rotate(pillow(height=height, width=width), angle, **options)
    assert F.get_size(F.rotate(tensor(height=height, width=width), angle, **options)) == F.get_size(turned)


@settings(max_examples=60)
@given(st.integers(-50, 50), st.integers(-60, 60), st.integers(1, 60), st.integers(1, 60))
def test_a_crop_anywhere_is_the_same_for_every_type(top, left, height, width):
    expected = F.pil_to_tensor(F.crop(pillow(), top, left, height, width))
    assert torch.equal(F.crop(tensor(), top, left, height, width), expected)


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "CMYK", "P", "1", "I", "F"])
def test_conversion_to_tensors_is_exact(mode):
    assert_alike(F.to_tensor(pillow(mode)), classic.to_tensor(pillow(mode)))
    assert_alike(F.pil_to_tensor(pillow(mode)), classic.pil_to_tensor(pillow(mode)))
    assert_alike(F.to_image(pillow(mode)), v2.to_image(pillow(mode)))


def test_arrays_convert_as_in_torchvision_even_when_reversed():
    for array in noise(), noise()[..., 0], noise().astype(np.float32):
        assert_alike(F.to_tensor(array), classic.to_tensor(array))
    assert torch.equal(F.to_tensor(noise()[..., ::-1]), F.to_tensor(noise()).flip(0))


def test_sixteen_bit_values_are_never_wrapped():
    image = PIL.Image.fromarray(np.array([[0, 40000, 65535]], np.uint16))
    assert F.to_tensor(image).flatten().tolist() == [0, 40000, 65535]
    assert F.to_dtype(F.to_image(image), torch.uint8, scale=True).flatten().tolist() == [0, 156, 255]


def test_conversion_to_pillow_is_exact():
    for channels in 1, 2, 3, 4:
        for image in tensor(channels=channels), tensor(channels=channels) / 255, noise(channels=channels):
            assert_alike(F.to_pil_image(image), classic.to_pil_image(image))
    for image, mode in (tensor(), "HSV"), (tensor()[0].float(), "F"), (tensor()[0].int(), None):
        assert_alike(F.to_pil_image(image, mode), classic.to_pil_image(image, mode))


def test_floats_beyond_the_range_are_clamped_not_wrapped():
    image = torch.tensor([[[-0.2, 1.0, 1.2]]])
    assert levels(F.to_pil_image(image)).tolist() == [[0, 255, 255]]
    assert F.to_dtype(image, torch.uint8, scale=True).tolist() == [[[0, 255, 255]]]
    assert F.to_dtype(image, torch.uint16, scale=True).tolist() == [[[0, 65535, 65535]]]


def test_dtypes_scale_as_in_torchvision():
    dtypes = torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.float32, torch.float64
    for old in dtypes:
        image = v2.to_dtype(tensor(), old, scale=True)
        for new in dtypes:
            if (old, new) != (torch.float32, torch.int32):
                assert_alike(F.to_dtype(image, new, scale=True), v2.to_dtype(image, new, scale=True))
    assert_alike(F.convert_image_dtype(tensor()), classic.convert_image_dtype(tensor()))
    with pytest.raises(RuntimeError, match="too coarse"):
        F.to_dtype(tensor() / 255, torch.int32, scale=True)


def test_normalize_is_exact_and_in_place_only_on_request():
    image, mean, std = tensor() / 255, [0.4, 0.5, 0.6], [0.2, 0.3, 0.1]
    expected = classic.normalize(image, mean, std)
    assert torch.equal(F.normalize(image, mean, std), expected)
    assert torch.equal(F.normalize(image, 0.5, 0.5), classic.normalize(image, 0.5, 0.5))
    assert F.normalize(image, mean, std, inplace=True) is image
    assert torch.equal(image, expected)


def test_the_image_may_be_passed_under_either_keyword():
    assert torch.equal(F.hflip(img=tensor()), F.horizontal_flip(inpt=tensor()))
    assert F.normalize(tensor=torch.ones(1, 2, 2), mean=[1], std=[2]).sum() == 0


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: F.resize("cat.jpg", 5), TypeError, "but got str"),
        (lambda: F.resize(tensor(), 5, "cubic"), ValueError, "bicubic"),
        (lambda: F.resize(tensor(), 0), ValueError, "no pixels"),
        (lambda: F.normalize(pillow(), [0], [1]), TypeError, "ToTensor"),
        (lambda: F.normalize(tensor() / 1, [0], [0]), ValueError, "zero"),
        (lambda: F.normalize(tensor(channels=4) / 1, [0] * 3, [1] * 3), RuntimeError, "4 channel"),
        (lambda: F.pad(tensor(), 1, (1, 2)), ValueError, "3 channel"),
        (lambda: F.rotate(tensor(), 3, "box"), ValueError, "resizing only"),
        (lambda: F.adjust_contrast(torch.from_numpy(noise()), 1), TypeError, "C, H, W"),
        (lambda: F.to_pil_image(torch.zeros(2, 3, 4, 4)), ValueError, "one picture"),
        (lambda: F.five_crop(tensor(), 99), ValueError, "do not fit"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
