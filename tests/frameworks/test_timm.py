import pytest
import torch
from dataset_helpers import write_photos
from loader_helpers import run, seed_everything

import stoker
from stoker.interop.timm import create_loader

timm = pytest.importorskip("timm")


def made(create, root, **options):
    defaults = {"num_workers": 0, "persistent_workers": False, "device": torch.device("cpu")}
    return create(timm.data.ImageDataset(str(root)), (3, 16, 16), 4, **defaults | options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_training": True, "use_prefetcher": False},
        {"is_training": True, "num_workers": 2, "persistent_workers": True, "auto_augment": "rand-m9"},
    ],
)
def test_the_batches_are_timms(tmp_path, options):
    root, epochs = write_photos(tmp_path), []
    for create in (timm.data.create_loader, create_loader):
        seed_everything(0)
        loader = made(create, root, **options)
        epochs.append((len(loader), run(loader), run(loader)))
    assert epochs[0] == epochs[1]
    assert type(getattr(loader, "loader", loader)) is stoker.DataLoader


def test_stokers_arguments_reach_the_loader(tmp_path):
    options = {"seed": 3, "on_error": "skip", "num_workers": 1, "use_multi_epochs_loader": True}
    loader = made(create_loader, write_photos(tmp_path), **options).loader
    assert (loader.seed, loader.on_error, loader.persistent_workers) == (3, "skip", True)
    with pytest.raises(TypeError, match="sead"):
        made(create_loader, tmp_path, sead=3)
