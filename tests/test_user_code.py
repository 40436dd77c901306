"""The workloads of the user code benchmarks, which stand for the code that people bring."""

import numpy as np
import pytest
import torch
import torch.utils.data as torch_data
from PIL import Image
from torch.utils._pytree import tree_flatten

import stoker
from benchmarks.epochs import WrongBatches
from benchmarks.job import Job
from benchmarks.photos import STD
from benchmarks.user_code import WORKLOADS, Files, timing
from benchmarks.user_code.workloads import Workload

SWAPPED = [name for name, workload in WORKLOADS.items() if workload.swaps_imports]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    kinds = [((120, 90), "RGB", 2), ((75, 131), "RGB", 0), ((97, 64), "L", 0), ((300, 260), "RGB", 1)]
    for number, (size, mode, subsampling) in enumerate(kinds):
        image = Image.fromarray(rng.integers(0, 256, (9, 12, 3), np.uint8)).resize(size).convert(mode)
        image.save(folder / f"{number}.jpg", subsampling=subsampling)
    return Files(tmp_path_factory.mktemp("scratch"), sorted(folder.iterdir()), 8, annotated=folder)


def epoch(name, library, files, **options):
    for package in WORKLOADS[name].needs:
        pytest.importorskip(package)
    timing.seed_everything(0)
    loader = WORKLOADS[name].loader(library, files, batch_size=4, **options)
    if name == "timm":  # Its flip is torchvision's in a recognised dataset, where Stoker makes the draws.
        loader.dataset.transform.transforms[1].p = 1
    return tree_flatten(list(loader))


def assert_batches(ours, theirs, within=0):
    assert ours[1] == theirs[1] and ours[1].num_children == 2
    assert list(map(type, ours[0])) == list(map(type, theirs[0]))
    torch.testing.assert_close(ours[0], theirs[0], rtol=0, atol=within)


@pytest.mark.filterwarnings("error:.*fast path")
@pytest.mark.parametrize("name", [name for name in WORKLOADS if name not in SWAPPED])
def test_changing_the_loader_gives_torchs_batches_bit_for_bit(name, files):
    assert_batches(epoch(name, stoker, files), epoch(name, torch_data, files))


@pytest.mark.parametrize("name", ["own", "stream", "multicrop", "segmentation"])
def test_workers_give_torchs_batches_too(name, files):
    assert_batches(epoch(name, stoker, files, num_workers=2), epoch(name, torch_data, files, num_workers=2))


@pytest.mark.parametrize("name", SWAPPED)
def test_stokers_own_draws_give_the_unfused_batches_within_a_level(name, files):
    fused, plain = (epoch(name, stoker, files, fuse=fuse) for fuse in (True, False))
    assert_batches(fused, plain, within=1.001 / 255 / min(STD))


def test_real_masks_fit_their_photos_and_real_scenes_hold_objects(sample_data, tmp_path):
    files = Files(tmp_path, [], 30, annotated=sample_data)
    assert all(Image.open(photo).size == Image.open(mask).size for photo, mask in files.photos_with_masks())
    dataset = WORKLOADS["detection"].build(files)["dataset"]
    assert len(dataset) == 30 and all(dataset.coco.getAnnIds(id) for id in dataset.ids)


def test_a_workload_gets_a_row_for_cpu_time_and_one_for_speed(files):
    cpu, speed = timing.USER_CODE["segmentation"](Job(files.photos, files.scratch, rounds=1, quick=True))
    assert (cpu.unit, speed.unit) == ("ms/sample", "samples/s") and cpu.target == speed.target == 2.5


@pytest.mark.parametrize(
    ("ours", "complaint"),
    [(torch.rand(3, 3, 9, 9), "numbers of images"), (torch.zeros(4, 3, 9, 9), "Mean and deviation")],
)
def test_other_work_than_torchs_gets_no_figure(ours, complaint, files):
    def build(files, package):
        return {"dataset": torch_data.TensorDataset(ours if package is stoker else torch.rand(4, 3, 9, 9))}

    workload = Workload(build, "lazy", None, swaps_imports=True, batch_size=2)
    with pytest.raises(WrongBatches, match=complaint):
        timing.race(workload, Job(files.photos, files.scratch, rounds=1, quick=True), workers=0)
