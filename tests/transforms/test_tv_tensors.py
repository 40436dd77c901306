import copy
import pickle
import subprocess
import sys

import pytest
import torch
import torchvision
from torchvision.transforms import v2
from transforms.pictures import SIZE, assert_alike, assert_same_target, boxes, pillow, tensor

import stoker
from stoker import transforms as T
from stoker import tv_tensors
from stoker.transforms import functional as F
from stoker.tv_tensors import standalone


def test_the_types_are_torchvisions_where_it_is_installed():
    assert all(
        getattr(tv_tensors, name) is getattr(torchvision.tv_tensors, name) for name in tv_tensors.__all__
    )


def test_the_standalone_types_behave_as_torchvisions():
    for types in standalone, torchvision.tv_tensors:
        target = boxes(format="xywh", types=types)
        twins = (
            target.clone(),
            target.to(torch.int32),
            copy.deepcopy(target),
            pickle.loads(pickle.dumps(target)),
        )
        for twin in *twins, types.wrap(target + 0, like=target):
            assert (type(twin), twin.format.name, twin.canvas_size) == (types.BoundingBoxes, "XYWH", SIZE)
        assert {type(target + 1), type(target[0]), type(torch.cat([target, target]))} == {torch.Tensor}
        assert types.Image(pillow("L")).shape == types.Mask(pillow("P")).shape == (1, *SIZE)
    assert repr(boxes(types=standalone)) == repr(boxes())


def test_torchvision_is_neither_imported_nor_needed():
    program = """
import sys
from stoker import transforms as T, tv_tensors
from stoker.transforms.v2 import functional
assert "torchvision" not in sys.modules
sys.modules["torchvision"] = None
import numpy as np
boxes = tv_tensors.BoundingBoxes([0, 0, 2, 2], format="XYXY", canvas_size=(4, 6))
image, boxes = T.Compose([T.ToImage(), T.RandomHorizontalFlip(1)])(np.zeros((4, 6, 3)), boxes)
print(type(image).__module__, boxes.tolist())
"""
    printed = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert printed.strip() == "stoker.tv_tensors.standalone [[4, 0, 6, 2]]"


def test_videos_and_a_users_own_type_behave_as_under_torchvision():
    class Heading(tv_tensors.TVTensor):
        pass

    v2.functional.register_kernel("hflip", Heading)(lambda heading: tv_tensors.wrap(-heading, like=heading))
    sample = torchvision.tv_tensors.Video(torch.stack([tensor(), tensor(seed=1)])), Heading([30.0])

    def run(library):
        steps = [library.RandomHorizontalFlip(1), library.Resize(20), library.CenterCrop(9), library.Pad(1)]
        return library.Compose(
            [*steps, library.RandomResizedCrop(11, (1, 1), (1, 1)), library.RandomInvert(1)]
        )(*sample)

    assert_alike(run(T), run(v2))


@pytest.mark.parametrize("loader", [stoker.DataLoader, torch.utils.data.DataLoader])
def test_types_and_their_metadata_cross_from_workers(loader):
    def flipped(samples):
        return T.RandomHorizontalFlip(1)(samples[0])

    sample = {
        "image": F.to_image(tensor()),
        "boxes": boxes(format="CXCYWH"),
        "mask": standalone.Mask(tensor()),
    }
    [arrived] = loader([sample], num_workers=1, collate_fn=flipped)
    assert [type(leaf) for leaf in arrived.values()] == [type(leaf) for leaf in sample.values()]
    assert_same_target(arrived["boxes"], F.hflip(sample["boxes"]))
