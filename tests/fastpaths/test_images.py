import numpy as np
import pytest
import torch
import torchvision
from dataset_helpers import assert_fused_as_read, assert_same, seeded, write_photos
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Subset, default_collate
from torchvision import transforms as classic
from torchvision.transforms import v2

import stoker
from stoker import datasets
from stoker import transforms as T
from stoker.datasets import CachedDataset, FileDataset, ImageFolder, TransformedDataset
from stoker.fastpaths import find_fusion, path_of
from stoker.fastpaths.layouts import Pictures
from stoker.fastpaths.recognise import layout_of

INDICES = [5, 0, -1, 9, 5, 1]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


def augment(size=16):
    return T.Compose(
        [T.RandomResizedCrop(size), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize([0.4], [2])]
    )


def in_memory(cls, transform):
    """One of the MNIST or CIFAR classes, around random pixels in place of its files."""
    dataset, rng = cls.__new__(cls), np.random.default_rng(0)
    dataset.transform, dataset.target_transform = transform, None
    if "MNIST" in cls.__name__:
        dataset.data = torch.from_numpy(rng.integers(0, 256, (12, 28, 28), np.uint8))
        dataset.targets = torch.arange(12)
    else:
        dataset.data = rng.integers(0, 256, (12, 3, 32, 32), np.uint8).transpose(0, 2, 3, 1)
        dataset.targets = list(range(12))
    return dataset


def maker(cls):
    return lambda root, steps: in_memory(cls, steps)


MAKERS = {
    "ImageFolder": ImageFolder,
    "cached ImageFolder": lambda root, steps: ImageFolder(root, steps, cache="1MB"),
    "FileDataset": lambda root, steps: FileDataset(sorted(root.glob("*/*")), list("abcdefghijkl"), steps),
    "unlabelled FileDataset": lambda root, steps: FileDataset(sorted(root.glob("*/*")), None, steps),
    "torchvision's ImageFolder": torchvision.datasets.ImageFolder,
    **{
        f"{module.__name__} {name}": maker(getattr(module, name))
        for module in (datasets, torchvision.datasets)
        for name in ("MNIST", "FashionMNIST", "CIFAR10", "CIFAR100")
    },
}
NESTINGS = {
    "bare": lambda make: make(augment()),
    "subset": lambda make: Subset(make(augment()), range(11, 0, -1)),
    "concat": lambda make: ConcatDataset([Subset(one := make(augment()), [3, 2, 1]), one]),
    "concat of two pipelines": lambda make: ConcatDataset(
        [Subset(make(augment()), [3, 2, 1]), make(T.Compose([T.RandomCrop(16), T.ToTensor()]))]
    ),
    "transformed": lambda make: Subset(
        TransformedDataset(Subset(make(None), range(12)), augment()), range(11)
    ),
    "transformed twice": lambda make: TransformedDataset(make(T.RandomCrop(24)), augment()),
    "cached": lambda make: CachedDataset(make(None), "1MB", augment()),
}


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("name", MAKERS)
def test_whole_batches_are_the_samples_stacked(root, name, nesting):
    assert_fused_as_read(NESTINGS[nesting](lambda steps: MAKERS[name](root, steps)), INDICES)


def test_joined_datasets_share_a_native_call_while_their_pipelines_are_alike():
    parts = [in_memory(datasets.CIFAR10, augment()) for _ in range(2)]
    dataset = ConcatDataset(parts)
    assert isinstance(layout_of(dataset), Pictures)
    assert_fused_as_read(dataset, [13, 0, 23, 4])
    parts[1].transform.transforms[3].mean[0] = 0.9
    assert not isinstance(layout_of(dataset), Pictures)
    assert_fused_as_read(dataset, [13, 0, 23, 4])


def test_files_and_arrays_share_a_batch(root):
    steps = augment()
    dataset = ConcatDataset([ImageFolder(root, steps), in_memory(torchvision.datasets.CIFAR10, steps)])
    assert_fused_as_read(dataset, [13, 0, 23, 4])


@pytest.mark.parametrize("name", [name for name in MAKERS if "torchvision" in name])
@pytest.mark.parametrize(
    "steps",
    [
        classic.Compose([classic.Resize(20), classic.CenterCrop(16), classic.ToTensor()]),
        v2.Compose([v2.Resize((16, 16)), v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True)]),
    ],
)
def test_torchvisions_own_objects_are_fused_to_within_a_level(root, name, steps):
    dataset = MAKERS[name](root, steps)
    batch = find_fusion(dataset).batch(np.array(INDICES))
    expected = default_collate([dataset[index] for index in INDICES])
    torch.testing.assert_close(batch, expected, rtol=0, atol=1.01 / 255)


@pytest.mark.parametrize("name", ["ImageFolder", "torchvision's ImageFolder", "torchvision.datasets MNIST"])
def test_user_code_sees_real_images_and_leaves_a_path_for_single_samples(root, name):
    seen = []
    dataset = MAKERS[name](root, T.Compose([lambda image: seen.append(image) or image, augment()]))
    for change in {}, {"transform": augment(), "target_transform": str}:
        vars(dataset).update(change)
        fusion = find_fusion(dataset)
        assert fusion.batch is None
        assert fusion.reasons
        assert_same(seeded(lambda: fusion.sample(3)), seeded(lambda: dataset[3]))  # noqa: B023
    assert [isinstance(image, Image.Image) for image in seen] == [True, True]


@pytest.mark.parametrize("cls", [ImageFolder, torchvision.datasets.ImageFolder])
def test_a_loader_of_the_users_ends_the_fast_path(root, cls):
    fusion = find_fusion(cls(root, augment(), loader=Image.open))
    assert (fusion.batch, fusion.sample) == (None, None)
    assert "`loader`" in fusion.reasons[0]


def test_a_patched_torchvision_loader_ends_the_fast_path(root, monkeypatch):
    monkeypatch.setattr(torchvision.datasets.folder, "pil_loader", Image.open)
    assert find_fusion(torchvision.datasets.ImageFolder(root, augment())).batch is None


@pytest.mark.parametrize("cls", [ImageFolder, torchvision.datasets.ImageFolder])
def test_changes_to_a_folder_show_in_the_next_batch(root, cls):
    dataset = cls(root, augment())
    assert_fused_as_read(dataset, INDICES)
    dataset.transform.transforms[0] = T.Resize((5, 7))
    dataset.samples[0] = (root / "cat/0.jpg", 9)
    dataset.targets[5] = 99  # Not read, as in torchvision.
    images, labels = find_fusion(dataset).batch(np.array([0, 5]))
    assert (images.shape, labels.tolist()) == ((2, 3, 5, 7), [9, 1])


@pytest.mark.parametrize("cls", [torchvision.datasets.MNIST, torchvision.datasets.CIFAR10])
@pytest.mark.parametrize("targets", [[0.5] * 12, np.arange(12, dtype=np.int16), torch.arange(12.0)])
def test_replaced_targets_keep_the_dtype_that_they_would_have(cls, targets):
    dataset = in_memory(cls, T.ToTensor())
    dataset.targets = targets
    assert_fused_as_read(dataset, INDICES)


def test_data_that_is_no_longer_uint8_ends_the_fast_path():
    dataset = in_memory(torchvision.datasets.MNIST, T.ToTensor())
    dataset.data = dataset.data.float()
    assert find_fusion(dataset).batch is None


@pytest.mark.parametrize("name", ["ImageFolder", "torchvision.datasets MNIST", "stoker.datasets CIFAR10"])
def test_an_index_outside_the_dataset_raises(root, name):
    with pytest.raises(IndexError):
        find_fusion(MAKERS[name](root, augment())).batch(np.array([0, 12]))


def test_path_of_finds_the_file_through_any_nesting(root):
    class Own(torchvision.datasets.ImageFolder):
        def __getitem__(self, index):
            return super().__getitem__(index)[0]

    dataset = TransformedDataset(Subset(ConcatDataset([ImageFolder(root), Own(root)]), [4, 23]))
    assert [path_of(dataset, index) for index in (0, 1, 2, "x")] == [
        f"{root}/bee/0.jpg",
        f"{root}/cat/3.jpg",
        None,
        None,
    ]


@pytest.mark.parametrize("name", ["ImageFolder", "stoker.datasets MNIST", "stoker.datasets CIFAR10"])
def test_torchs_own_loader_gets_the_same_samples(root, name):
    dataset = Subset(MAKERS[name](root, augment()), range(12))
    loader = DataLoader(dataset, batch_sampler=[INDICES], generator=torch.Generator())
    assert_same(
        seeded(lambda: list(loader)), seeded(lambda: [default_collate([dataset[i] for i in INDICES])])
    )


@pytest.mark.parametrize("loader", [DataLoader, stoker.DataLoader])
def test_no_loader_skips_a_subclass_or_a_wrapper(loader):
    class Sub(datasets.MNIST):
        def __getitem__(self, index):
            return -super().__getitem__(index)[1]

    class Wrapper:
        inner = in_memory(datasets.MNIST, T.ToTensor())

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def __getitem__(self, index):
            return -self.inner[index][1]

    Sub.__name__ = "MNIST"
    for dataset in in_memory(Sub, T.ToTensor()), Wrapper():
        assert next(iter(loader(dataset, batch_sampler=[[1, 2, 3]]))).tolist() == [-1, -2, -3]


def test_torchs_own_loader_gets_images_of_different_sizes():
    dataset = in_memory(datasets.MNIST, T.Compose([T.RandomRotation(45, expand=True), T.ToTensor()]))
    torch.manual_seed(0)
    (samples,) = DataLoader(dataset, batch_sampler=[range(8)], collate_fn=list)
    assert [label for _, label in samples] == list(range(8))
    assert len({image.shape for image, _ in samples}) > 1


@pytest.mark.parametrize("shape", [(12, 28, 28), (12, 20, 24, 3)])
def test_an_array_of_images_is_fused_where_no_other_code_sees_its_rows(shape):
    arrays = np.random.default_rng(0).integers(0, 256, shape, np.uint8), range(12), list("abcdefghijkl")
    plain = datasets.ArrayDataset(*arrays)
    assert_fused_as_read(datasets.ArrayDataset(*arrays, transform=augment()), INDICES)
    assert_fused_as_read(
        TransformedDataset(ConcatDataset([Subset(plain, [1, 2]), plain]), augment()), INDICES
    )
    assert find_fusion(TransformedDataset(plain, T.Compose([np.flipud, augment()]))).batch is None


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1}, {"num_workers": 1, "executor": "processes"}])
@pytest.mark.parametrize(
    "name", ["cached ImageFolder", "unlabelled FileDataset", "torchvision.datasets MNIST"]
)
def test_the_loader_gives_the_same_batches_fused_or_not(root, name, workers):
    dataset = MAKERS[name](root, augment())
    fused, unfused = (stoker.DataLoader(dataset, 5, True, seed=1, fuse=f, **workers) for f in (True, False))
    assert fused.explain().fused
    assert_same(list(fused), list(unfused))
