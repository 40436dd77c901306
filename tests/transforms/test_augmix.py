"""AugMix against torchvision's: the draws by their distributions, and the pixels given the same draws."""

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2
from transforms.pictures import assert_alike, noise, pillow, tensor
from transforms.test_distributions import assert_same_columns, operations_of, same_distribution

from stoker import transforms as T


@pytest.mark.parametrize(
    "options", [{"severity": 10}, {"all_ops": False, "chain_depth": 2, "mixture_width": 2}]
)
def test_it_draws_torchvisions_operations_and_magnitudes(options):
    torch.manual_seed(0)
    step = T.AugMix(**options)
    ours = [[each for chain in step.make_params([tensor()]).chains for each in chain] for _ in range(600)]
    theirs = operations_of(v2.AugMix(**options), 600)
    assert same_distribution(list(map(len, ours)), list(map(len, theirs)))
    ours, theirs = ([operation for call in calls for operation in call] for calls in (ours, theirs))
    assert {name for name, _ in ours} == {name for name, _ in theirs}
    for wanted in {name for name, _ in theirs}:
        first, second = ([round(m, 3) for name, m in drawn if name == wanted] for drawn in (ours, theirs))
        assert set(first) == set(second) and same_distribution(first, second), wanted


def test_its_weights_follow_torchvisions():
    step, reference = T.AugMix(chain_depth=1, alpha=0.4), v2.AugMix(chain_depth=1, alpha=0.4)
    marks = torch.eye(4).view(4, 1, 2, 2)  # The original and each chain light a pixel of their own.

    def theirs():
        chains = iter(marks[1:])
        reference._apply_image_or_video_transform = lambda *_, **__: next(chains)
        return reference(marks[0]).ravel().tolist()

    assert_same_columns(lambda: step.weights(step.make_params([marks[0]]).seed, 1)[0].tolist(), theirs, 600)


BATCH = torch.stack([tensor(), tensor(seed=1)])
IMAGES = {
    "pillow": pillow(),
    "grey": pillow("L"),
    "uint8": tensor(),
    "float": tensor() / 255,
    "Image": tv_tensors.Image(tensor()),
    "batch": BATCH,
    "Video": tv_tensors.Video(BATCH),
}


@pytest.mark.parametrize("kind", IMAGES)
def test_the_same_draws_give_torchvisions_pixels(kind):
    image, step, reference = (
        IMAGES[kind],
        T.AugMix(9, chain_depth=1, fill=1),
        v2.AugMix(chain_depth=1, fill=1),
    )
    apply = reference._apply_image_or_video_transform
    torch.manual_seed(0)
    for _ in range(12):
        mixture = step.make_params([image])
        weights = step.weights(mixture.seed, 2 if kind == "batch" else 1)
        chains = weights[:, 1:].sum(1, keepdim=True)
        shares = [torch.cat([weights[:, :1], chains], 1), weights[:, 1:] / chains]
        operations = [chain[0] for chain in mixture.chains]
        reference._sample_dirichlet = lambda _, shares=shares: shares.pop(0)
        reference._apply_image_or_video_transform = lambda x, *_, left=operations, **options: apply(
            x, *left.pop(0), **options
        )
        assert_alike(step.transform(image, mixture), reference(image), within=1)


def test_an_array_gives_what_its_pillow_image_gives_and_the_input_is_kept():
    array = noise()
    results = [torch.manual_seed(0) and T.AugMix()(image) for image in (array, pillow())]
    assert (
        np.array_equal(*results) and np.array_equal(array, noise()) and not np.array_equal(results[0], array)
    )


def test_bad_arguments_and_targets_are_refused():
    for options, name in ({"severity": 11}, "severity"), ({"alpha": 0}, "alpha"):
        with pytest.raises(ValueError, match=name):
            T.AugMix(**options)
    with pytest.raises(TypeError, match="no masks"):
        T.AugMix()(tensor(), tv_tensors.Mask(tensor()[0]))
