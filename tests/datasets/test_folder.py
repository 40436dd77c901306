import copy
import gc
import multiprocessing
import os
import pickle
import random
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import torchvision
from dataset_helpers import assert_same, seeded, write_photos
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from stoker import datasets
from stoker import transforms as T
from stoker.datasets import DatasetFolder, ImageFolder
from stoker.datasets.packed import Paths, Samples


@pytest.fixture
def root(tmp_path):
    return write_photos(tmp_path / "photos")


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize("spell", [str, Path, lambda root: f"{root}/", os.path.relpath])
@pytest.mark.linux
def test_files_and_labels_come_in_torchvisions_order(root, spell):
    touch(root, "ant/a/z.JPG", "ant/a-b/1.jpg", "ant/a/b/2.webp", "ant/é.png", "Zed/notes.txt", "Zed/0.bmp")
    touch(root, "top.jpg", os.fsdecode(b"bee/\xff.jpg"), "bee/folder.jpg/1.jpg")
    (root / "link").symlink_to(root / "ant")
    ours, theirs = ImageFolder(spell(root)), torchvision.datasets.ImageFolder(spell(root))
    for name in ("samples", "imgs", "targets", "classes", "class_to_idx", "extensions", "root"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert [ours.samples[index] for index in range(len(ours))] == theirs.samples


def test_samples_are_torchvisions(root):
    assert_same(list(ImageFolder(root)), list(torchvision.datasets.ImageFolder(root)))


def test_real_photos_are_torchvisions(sample_data):
    ours, theirs = (
        ImageFolder(sample_data / "photos"),
        torchvision.datasets.ImageFolder(sample_data / "photos"),
    )
    assert ours.samples == theirs.samples
    assert_same(ours[-1], theirs[-1])


def test_torchvisions_random_transforms_keep_their_own_draws_when_indexed(root):
    steps = torchvision.transforms.Compose([torchvision.transforms.RandomResizedCrop(9)])
    ours, theirs = ImageFolder(root, steps, str), torchvision.datasets.ImageFolder(root, steps, str)
    assert_same(seeded(lambda: list(ours)), seeded(lambda: list(theirs)))


def test_what_tools_leave_behind_is_ignored(root):
    clean = ImageFolder(root)
    touch(root, ".DS_Store", "ant/._0.jpg", ".ipynb_checkpoints/0.jpg", "ant/.ipynb_checkpoints/0.jpg")
    touch(root, "__MACOSX/ant/0.jpg", "bee/@eaDir/0.jpg/thumb.jpg", "cat/Thumbs.db")
    for dataset in ImageFolder(root), ImageFolder(root, is_valid_file=os.path.isfile):
        assert (dataset.classes, dataset.samples) == (clean.classes, clean.samples)


def test_a_link_that_leads_back_up_repeats_nothing(root):
    clean = ImageFolder(root)
    (root / "ant/self").symlink_to(root / "ant")
    (root / "bee/up").symlink_to(root)
    assert ImageFolder(root).samples == clean.samples


def test_classes_keeps_the_labels_of_a_folder_that_lacks_one(root):
    train = ImageFolder(root)
    shutil.rmtree(root / "bee")
    for classes in train.classes, train.class_to_idx:
        val = ImageFolder(root, classes=classes)
        assert (val.classes, val.class_to_idx) == (train.classes, train.class_to_idx)
        assert val.targets == [0] * 4 + [2] * 4
    assert ImageFolder(root, classes=["cat", "ant"])[0][1] == 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"classes": ["ant", "cat"]}, ValueError, "lacks: bee"),
        ({"classes": ["ant", "bee", "cat", "ant"]}, ValueError, "'ant' more than once"),
        ({"classes": {"ant", "bee", "cat"}}, TypeError, "list of folder names"),
        ({"classes": ["ant", "bee", "cat"], "is_valid_file": str.isupper}, FileNotFoundError, "No class"),
        ({"is_valid_file": lambda path: "bee" not in path}, FileNotFoundError, "classes bee passes"),
        ({"exif": True, "loader": Image.open}, ValueError, "default loader"),
        ({"transform": str, "transforms": max}, ValueError, "one or the other"),
    ],
)
def test_mistakes_are_named(root, options, error, message):
    with pytest.raises(error, match=message):
        ImageFolder(root, **options)


def test_a_folder_without_classes_or_a_class_without_files_is_refused(root):
    with pytest.raises(FileNotFoundError, match="holds no folders"):
        ImageFolder(root / "ant")
    (root / "dog").mkdir()
    with pytest.raises(FileNotFoundError, match="dog"):
        ImageFolder(root)
    assert ImageFolder(root, allow_empty=True).classes[-1] == "dog"


def test_exif_turns_a_phone_photo_upright_only_on_request(root):
    image, tags = Image.open(root / "ant/0.jpg"), Image.Exif()
    tags[0x0112] = 6
    image.save(root / "ant/0.jpg", exif=tags)
    upright = T.PILToTensor()(ImageOps.exif_transpose(Image.open(root / "ant/0.jpg")))
    assert ImageFolder(root)[0][0].size == (48, 40)
    assert_same(ImageFolder(root, T.PILToTensor(), exif=True)[0][0], upright)


def test_sixteen_bit_grey_is_scaled_not_clipped(root):
    Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)).save(root / "ant/0.0.png")
    assert np.asarray(ImageFolder(root)[0][0])[0, :, 0].tolist() == [0, 100, 255]


def test_a_cut_file_is_named(root):
    path = root / "ant/0.jpg"
    path.write_bytes(path.read_bytes()[:-200])
    for transform in None, T.Compose([T.Resize(8), T.ToTensor()]):
        with pytest.raises(OSError, match=r"ant.0\.jpg"):
            ImageFolder(root, transform)[0]


def test_dataset_folder_reads_with_the_users_loader(root):
    ours = DatasetFolder(root, os.path.getsize, (".png",), str)
    assert list(ours) == list(torchvision.datasets.DatasetFolder(root, os.path.getsize, (".png",), str))
    with pytest.raises(ValueError, match="exactly one"):
        DatasetFolder(root, os.path.getsize)


def test_subclasses_choose_classes_and_files(root):
    class Chosen(ImageFolder):
        def find_classes(self, directory):
            return ["bee", "cat"], {"cat": 5, "bee": 7}

        @staticmethod
        def make_dataset(*args, **kwargs):
            return ImageFolder.make_dataset(*args, **kwargs)[::4]

    assert [label for _, label in Chosen(root)] == Chosen(root).targets == [7, 5]


def test_transforms_and_samples_may_be_changed_later(root):
    dataset = ImageFolder(root)
    dataset.transforms = lambda image, label: (image.size, -label)
    dataset.samples[0] = (root / "bee/3.jpg", 9)
    assert dataset[0] == ((51, 40), -9)
    assert dataset.imgs[0][1] == 9
    dataset.samples = dataset.samples[:2]
    assert len(dataset) == 2
    dataset.target_transform = str
    with pytest.raises(ValueError, match="one or the other"):
        dataset[0]


LIST_ACTIONS = [
    lambda s: (s[-1], s[1:], s[::-2], s[np.int64(0)], s[torch.tensor(0)], len(s), list(reversed(s))),
    lambda s: (s + s, [1] + s, s * 2, s.copy(), s.index(s[-1]), s[0] in s, repr(s)),  # noqa: RUF005
    lambda s: (random.Random(0).sample(s, 1), np.array(s).tolist(), dict(s)),
    lambda s: (pickle.loads(pickle.dumps(s)) == s, copy.deepcopy(s) == s, copy.copy(s).clear()),
    lambda s: s.append(("new", 9)),
    lambda s: s.extend(s[:2]),
    lambda s: s.sort(reverse=True),
    lambda s: s.insert(1, s.pop()),
    lambda s: s.reverse(),
    lambda s: s.__delitem__(slice(1, 3)),
    lambda s: random.Random(0).shuffle(s),
]
NAMES = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=4)


@given(st.lists(NAMES, min_size=1, max_size=6), st.lists(st.sampled_from(LIST_ACTIONS), max_size=4))
def test_packed_samples_behave_as_a_list(names, actions):
    packed = Samples(Paths(names, "root/"), list(range(len(names))))
    plain = [(f"root/{name}", label) for label, name in enumerate(names)]
    for action in actions:
        assert action(packed) == action(plain)
    assert plain == packed
    with pytest.raises(IndexError):
        packed[len(plain)]


def growth_of_a_forked_reader(samples):
    def read(pipe):
        gc.disable()
        before = psutil.Process().memory_full_info().uss
        for index in range(len(samples)):
            samples[index][0].lower()
        pipe.send(psutil.Process().memory_full_info().uss - before)

    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=read, args=(theirs,))
    child.start()
    child.join()
    return ours.recv()


@pytest.mark.fork
def test_a_forked_worker_does_not_copy_the_paths():
    count = 100_000
    packed = Samples(Paths(f"class/image_{number:07}.jpg" for number in range(count)), [0] * count)
    assert growth_of_a_forked_reader(packed) < 2e6
    assert growth_of_a_forked_reader(list(packed)) > 8e6


def test_every_exported_name_exists():
    assert all(getattr(datasets, name).__name__ == name for name in datasets.__all__)
