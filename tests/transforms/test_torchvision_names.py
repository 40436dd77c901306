"""Names that Stoker hands on from torchvision, and enums that both libraries take."""

import copy
import importlib
import json
import pickle
import subprocess
import sys

import pytest
import torch
import torchvision
from torchvision import transforms as classic
from torchvision.transforms import v2
from transforms.pictures import assert_alike, pillow, tensor

import stoker
from stoker import transforms as T

MODULES = ["transforms", "transforms.functional", "transforms.v2", "transforms.v2.functional"]
MODULES += ["datasets", "io", "tv_tensors"]
MODULES += [f"datasets.{name}" for name in ("folder", "mnist", "cifar", "coco", "voc", "vision")]


@pytest.mark.parametrize("module", MODULES)
def test_every_name_of_torchvisions_is_stokers_own_or_handed_on(module):
    ours, theirs = (importlib.import_module(f"{package}.{module}") for package in ("stoker", "torchvision"))
    for name in dir(theirs):
        if name.startswith("__"):
            continue
        found = getattr(ours, name)
        if name not in vars(ours).get("__all__", ()) and name not in vars(ours):
            assert found is getattr(theirs, name), name
    with pytest.raises(AttributeError, match=f"no attribute 'Resise', and nor has 'torchvision.{module}'"):
        _ = ours.Resise


def test_the_classic_name_comes_first_and_v2s_second():
    assert T.ElasticTransform is classic.ElasticTransform and T.v2.ElasticTransform is v2.ElasticTransform
    assert T.JPEG is v2.JPEG and T.functional.resize_image is v2.functional.resize_image


def test_modules_are_handed_on_too():
    from stoker.datasets.utils import download_url
    from stoker.transforms.v2._utils import query_size

    from stoker.datasets.vision import StandardTransform, VisionDataset

    assert download_url is torchvision.datasets.utils.download_url and query_size is v2.query_size
    assert StandardTransform is torchvision.datasets.vision.StandardTransform
    assert VisionDataset is stoker.datasets.VisionDataset
    with pytest.raises(ModuleNotFoundError, match=r"stoker\.datasets\.nothing"):
        import stoker.datasets.nothing as _  # noqa: F401


WITHOUT_TORCHVISION = """
import inspect, pickle, sys, pytest
from stoker.datasets import VisionDataset, coco, folder, mnist, wrap_dataset_for_transforms_v2
from stoker import io, tv_tensors
from stoker.transforms import *
from stoker.transforms import v2

assert mnist.__name__ == "stoker.datasets.mnist" and inspect.unwrap(v2) is v2
assert type(pickle.loads(pickle.dumps(Resize(3))).interpolation) is InterpolationMode
assert not isinstance(InterpolationMode.BOX, int) and "torchvision" not in sys.modules

sys.modules["torchvision"] = None
for module, name in (v2, "JPEG"), (v2.functional, "elastic"), (io, "write_png"), (tv_tensors, "Video"):
    with pytest.raises(AttributeError, match=f"no {module.__name__}.{name} of its own.*install torchvision"):
        getattr(module, name)
with pytest.raises(ImportError, match="no stoker.datasets.SVHN of its own.*install torchvision"):
    from stoker.datasets import SVHN
"""


def test_stokers_own_names_need_no_torchvision_and_the_others_say_that_they_do():
    result = subprocess.run([sys.executable, "-c", WITHOUT_TORCHVISION], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


CORNERS = [[0, 0], [51, 0], [51, 36], [0, 36]], [[3, 2], [45, 4], [50, 30], [1, 33]]
USES = {
    "Resize": lambda M, mode: M.Resize(20, mode),
    "RandomResizedCrop": lambda M, mode: M.RandomResizedCrop(20, interpolation=mode),
    "RandomRotation": lambda M, mode: M.RandomRotation(30, mode),
    "RandomAffine": lambda M, mode: M.RandomAffine(30, interpolation=mode),
    "RandomPerspective": lambda M, mode: M.RandomPerspective(p=1, interpolation=mode),
    "ElasticTransform": lambda M, mode: M.ElasticTransform(5.0, 2.0, mode),
    "RandAugment": lambda M, mode: M.RandAugment(8, interpolation=mode),
    "resize": lambda M, mode: lambda x: M.functional.resize(x, [20, 30], mode),
    "rotate": lambda M, mode: lambda x: M.functional.rotate(x, 20, mode),
    "affine": lambda M, mode: lambda x: M.functional.affine(x, 20, [1, 2], 1.0, [0.0, 5.0], mode),
    "perspective": lambda M, mode: lambda x: M.functional.perspective(x, *CORNERS, mode),
}


@pytest.mark.parametrize("library", [classic, v2], ids=["classic", "v2"])
@pytest.mark.parametrize("use", USES)
def test_torchvision_takes_stokers_interpolation_modes(use, library):
    names = (
        [mode.name for mode in T.InterpolationMode] if use.lower() == "resize" else ["NEAREST", "BILINEAR"]
    )
    for name, image in [*((name, pillow()) for name in names), ("NEAREST", tensor()), ("BILINEAR", tensor())]:
        results = []
        for modes in T.InterpolationMode, classic.InterpolationMode:
            torch.manual_seed(0)
            results.append(USES[use](library, modes[name])(image))
        assert_alike(*results)


def test_an_interpolation_mode_is_still_a_string_and_keeps_its_type_in_copies():
    mode, theirs = T.InterpolationMode.BICUBIC, classic.InterpolationMode
    assert mode == theirs.BICUBIC and theirs.BICUBIC == mode and (mode != theirs.BICUBIC) is False  # noqa: SIM300
    assert mode != theirs.BOX and mode != "box" and mode != 3
    assert {"bicubic": 1}[mode] and f"{mode}" == "bicubic" and json.dumps(mode) == '"bicubic"'
    assert (
        pickle.loads(pickle.dumps(mode)) is copy.deepcopy(mode) is T.Resize(3, theirs.BICUBIC).interpolation
    )
    assert b"torchvision" not in pickle.dumps(mode)


@pytest.mark.parametrize("library", [classic, v2], ids=["classic", "v2"])
def test_torchvision_takes_stokers_policies(library):
    results = []
    for policies in T.AutoAugmentPolicy, classic.AutoAugmentPolicy:
        torch.manual_seed(0)
        results.append(library.AutoAugment(policies.SVHN)(pillow()))
    assert_alike(*results)
    assert T.AutoAugmentPolicy.SVHN not in (classic.AutoAugmentPolicy.CIFAR10, T.AutoAugmentPolicy.CIFAR10)
