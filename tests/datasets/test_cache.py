import copy
import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from dataset_helpers import assert_same, seeded, write_photos
from hypothesis import given
from hypothesis import strategies as st
from loader_helpers import KILL, KILLED
from PIL import Image
from start_methods import method_or_skip

from stoker import DataLoader, TensorDataset, system
from stoker import transforms as T
from stoker.base.context import TaskContext, current
from stoker.datasets import CachedDataset, DatasetFolder, FileDataset, ImageFolder
from stoker.datasets.cache import parse_budget
from stoker.fastpaths import find_fusion
from stoker.storage.store import Store


@pytest.fixture
def root(tmp_path):
    return write_photos(tmp_path)


def hits_and_misses(dataset):
    before, current.context = current.context, TaskContext()
    try:
        for index in range(len(dataset)):
            dataset[index]
        return current.context.timer.cache_hits, current.context.timer.cache_misses
    finally:
        current.context = before


@pytest.mark.parametrize(
    ("budget", "size"), [("4GB", 4e9), (" 1.5 kib", 1536), ("2M", 2e6), ("10 B", 10), (7, 7), (2e9, 2e9)]
)
def test_budgets_are_read_as_people_write_them(budget, size):
    assert parse_budget(budget) == size


@pytest.mark.parametrize("budget", ["lots", "4 GBs", "-1GB", -1, 0.5, True, [1], float("inf")])
def test_a_budget_that_is_no_size_is_refused(budget):
    with pytest.raises((TypeError, ValueError), match="4GB"):
        parse_budget(budget)


def test_later_epochs_read_no_file_and_are_augmented_afresh(root):
    steps = T.Compose([T.RandomResizedCrop(16), T.ToTensor()])
    cached, plain, everything = ImageFolder(root, steps, cache="1MB"), ImageFolder(root, steps), np.arange(12)
    expected = seeded(lambda: find_fusion(plain).batch(everything))
    assert_same(seeded(lambda: find_fusion(cached).batch(everything)), expected)
    for path, _ in cached.samples:
        os.remove(path)
    assert_same(seeded(lambda: find_fusion(cached).batch(everything)), expected)
    assert not torch.equal(find_fusion(cached).batch(everything)[0], expected[0][0])


def test_a_small_budget_helps_in_proportion_and_is_kept_to(root):
    dataset = ImageFolder(root, cache=37_000)  # Each image takes about 6,000 bytes.
    assert [hits_and_misses(dataset) for _ in range(3)] == [(0, 12), (6, 6), (6, 6)]
    assert_same(list(dataset), list(ImageFolder(root)))
    assert os.fstat(dataset._cache._store._memory.fd).st_size <= 37_000


@pytest.mark.posix
def test_memory_is_committed_only_as_the_cache_fills(root):
    dataset = ImageFolder(root, cache="64GB")
    assert [hits_and_misses(dataset) for _ in range(2)] == [(0, 12), (12, 0)]
    assert os.fstat(dataset._cache._store._memory.fd).st_blocks * 512 < 5e6


@pytest.mark.parametrize(
    ("loader_class", "method"),
    [
        (torch.utils.data.DataLoader, "fork"),
        (DataLoader, "fork"),
        (DataLoader, "spawn"),
        (DataLoader, "forkserver"),
    ],
)
def test_what_a_worker_cached_outlives_it(root, loader_class, method):
    method_or_skip(method)
    dataset = ImageFolder(root, cache="1MB")
    dataset[0]
    first = os.path.join(root, "ant/0.jpg")
    expected = list(ImageFolder(root))
    os.remove(first)
    loader = loader_class(dataset, 12, num_workers=1, collate_fn=len, multiprocessing_context=method)
    assert list(loader) == [12]
    assert hits_and_misses(dataset) == (12, 0)
    assert_same(list(dataset), expected)


def test_copies_share_the_cache_and_a_pickle_starts_empty(root):
    dataset = ImageFolder(root, cache="1MB")
    hits_and_misses(dataset)
    assert hits_and_misses(copy.deepcopy(dataset)) == (12, 0)
    assert hits_and_misses(pickle.loads(pickle.dumps(dataset))) == (0, 12)


def test_no_stale_image_is_served_after_the_dataset_changes(root):
    cached, plain = ImageFolder(root, cache="1MB"), ImageFolder(root)
    hits_and_misses(cached)
    cached.samples.reverse()
    plain.samples.reverse()
    assert_same(list(cached), list(plain))
    for loader in os.path.basename, os.path.getsize:
        cached.loader = plain.loader = loader
        assert list(cached) == list(cached) == list(plain)


def scribble(image):
    image.paste(0, (0, 0, 9, 9))
    return image


@pytest.mark.parametrize("mode", ["RGB", "L", "P", None])
@pytest.mark.parametrize("steps", [scribble, T.Compose([T.PILToTensor(), torch.Tensor.zero_])])
def test_changing_a_sample_in_place_leaves_the_cache_alone(root, mode, steps):
    paths = [root / "ant/0.jpg"]
    dataset = FileDataset(paths, None, steps, mode=mode, cache="1MB")
    dataset[0], dataset[0]
    dataset.transform = None
    assert hits_and_misses(dataset) == (1, 0)
    assert_same(dataset[0], FileDataset(paths, mode=mode)[0])


def test_a_users_loader_runs_once_for_each_file(root):
    opened = []
    dataset = DatasetFolder(root, lambda path: opened.append(path) or [path], ".png", cache="1MB")
    assert list(dataset) == list(dataset)
    assert len(opened) == 3


@given(st.lists(st.tuples(st.binary(max_size=2), st.binary(max_size=300)), max_size=40), st.integers(1, 5000))
def test_the_store_returns_the_first_value_that_it_accepted(pairs, capacity):
    store, kept = Store(capacity), {}
    for key, value in pairs:
        if store.put(key, [value[:3], value[3:]]):
            kept.setdefault(key, value)
    assert sum(map(len, kept.values())) <= capacity
    for key, _ in pairs:
        found = store.get(key)
        assert (None if found is None else found.tobytes()) == kept.get(key)


def fill(store, numbers):
    for number in numbers:
        store.put(b"%d" % number, [b"%d" % number * 50])


def test_racing_writers_never_mix_their_records():
    store, numbers = Store(10**8), range(3000)
    workers = [multiprocessing.Process(target=fill, args=(store, numbers[start::2])) for start in (0, 1, 0)]
    for worker in workers:
        worker.start()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fill, [store] * 2, [numbers, numbers[::-1]]))
    for worker in workers:
        worker.join()
    found = {number: value for number in numbers if (value := store.get(b"%d" % number)) is not None}
    assert len(found) > len(numbers) / 2
    assert all(value.tobytes() == b"%d" % number * 50 for number, value in found.items())


def test_a_worker_killed_in_mid_write_leaves_the_cache_sound(root):
    dataset = ImageFolder(root, cache="1MB")

    def die_while_writing(dataset):
        write_at = system.write_at

        def write_half(fd, pieces, offset):
            write_at(fd, [b"".join(pieces)[:2000]], offset)
            os.kill(os.getpid(), KILL)

        dataset[0]
        system.write_at = write_half
        dataset[1]

    worker = multiprocessing.Process(target=die_while_writing, args=[dataset])
    worker.start()
    worker.join()
    assert worker.exitcode == KILLED
    assert [hits_and_misses(dataset) for _ in range(2)] == [(1, 11), (12, 0)]
    assert_same(list(dataset), list(ImageFolder(root)))


class Costly:
    reads = 0

    def __len__(self):
        return 3

    def __getitem__(self, index):
        self.reads += 1
        return {
            "tensor": torch.full((2, 3), index).T,
            "half": torch.ones(2, dtype=torch.bfloat16),
            "array": np.arange(index + 1.0),
            "image": Image.new("L", (2, 2), index),
            "text": ("a", index),
        }


def test_cached_dataset_reads_any_sample_once_and_hands_out_copies():
    inner = Costly()
    dataset = CachedDataset(inner, "1MB")
    for _ in range(3):
        for index in 2, np.int64(2), 0:
            sample = dataset[index]
            assert_same(sample, Costly()[int(index)] | {"text": sample["text"]})
            sample["tensor"].add_(1), sample["array"].fill(9), scribble(sample["image"])
    assert inner.reads == 2
    dataset.dataset = ["other"]
    assert dataset[0] == "other"


def test_cached_dataset_keeps_a_row_without_the_tensor_that_it_is_a_view_of():
    dataset = CachedDataset(TensorDataset(torch.zeros(50, 1000), torch.zeros(50, 1000).bfloat16()), "400kB")
    assert [hits_and_misses(dataset) for _ in range(2)] == [(0, 50), (50, 0)]


def test_a_sample_that_cannot_be_kept_says_so():
    with pytest.raises(TypeError, match="picklable"):
        CachedDataset([lambda: 0], "1MB")[0]
