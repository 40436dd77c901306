"""With `seed=`, a batch is a function of seed, epoch and position."""

import itertools
import random
import threading
import warnings

import numpy as np
import pytest
import torch
from loader_helpers import HOMES, Counting, Noisy, Resumable, indices, next_draws, run, seed_everything
from PIL import Image

import stoker
from stoker import transforms as T
from stoker.compat import generator_memory

WORKERS = [{}, {"num_workers": 1}, {"num_workers": 3}, {"num_workers": 2, "persistent_workers": True}]


class Shuffler:
    """A user's sampler on the global generators, which draws as it goes."""

    def __iter__(self):
        for base in np.random.permutation(5):
            yield from random.sample(range(4 * base, 4 * base + 4), 4)


ORDERS = {
    "shuffle": lambda: {"shuffle": True},
    "generator": lambda: {
        "shuffle": True,
        "generator": torch.Generator().manual_seed(random.getrandbits(30)),
    },
    "weighted": lambda: {"sampler": torch.utils.data.WeightedRandomSampler([1] * 20, 20)},
    "distributed sampler": lambda: {"sampler": torch.utils.data.DistributedSampler(range(20), 1, 0)},
    "user's": lambda: {"sampler": Shuffler()},
}


@pytest.mark.parametrize("order", ORDERS)
def test_one_result_on_any_worker_count_and_another_each_epoch(order):
    results = []
    for unrelated, workers in enumerate(WORKERS):
        seed_everything(unrelated)
        loader = stoker.DataLoader(Noisy(20), 3, seed=5, **ORDERS[order](), **workers)
        results.append([list(loader), list(loader)])
    assert all(run(result) == run(results[0]) for result in results)
    first, second = results[0]
    assert indices(first) != indices(second)
    draws = torch.cat([column for batch in first + second for column in batch[1:]])
    assert len(draws.unique()) == 2 * 20 * 3


def test_another_seed_gives_other_batches():
    assert run(stoker.DataLoader(Noisy(8), 4, seed=1)) != run(stoker.DataLoader(Noisy(8), 4, seed=2))


@pytest.mark.parametrize("workers", WORKERS[:2])
@pytest.mark.parametrize("order", ["shuffle", "weighted", "user's"])
def test_the_trainers_generators_are_left_alone(order, workers):
    seed_everything(0)
    expected = [next_draws() for _ in range(5)]
    seed_everything(0)
    assert [
        next_draws() for _ in stoker.DataLoader(Noisy(20), 4, seed=1, **ORDERS[order](), **workers)
    ] == expected


class Paired(Noisy):
    steps = T.Compose([T.RandomCrop(4), T.RandomHorizontalFlip(), T.PILToTensor()])
    image = Image.fromarray(np.arange(64, dtype=np.uint8).reshape(8, 8))

    def __getitem__(self, index):
        seed = np.random.randint(2**31)
        torch.manual_seed(seed)
        image = self.steps(self.image)
        torch.manual_seed(seed)
        return image, self.steps(self.image)


@pytest.mark.parametrize("workers", WORKERS[:2])
@pytest.mark.parametrize("seed", [None, 3])
def test_reseeding_torch_still_pairs_an_image_with_its_mask(seed, workers):
    ((images, masks),) = stoker.DataLoader(Paired(16), 16, seed=seed, **workers)
    assert torch.equal(images, masks)
    assert len(images.unique(dim=0)) > 4


def test_reseeding_in_threads_is_not_silent():
    with pytest.warns(UserWarning, match="reseeded"):
        list(stoker.DataLoader(Paired(4), **HOMES["threads"]))


def test_our_transforms_repeat_under_every_executor():
    class Augmented(Paired):
        def __getitem__(self, index):
            return self.steps(self.image)

    results = [run(stoker.DataLoader(Augmented(24), 4, seed=2, **workers)) for workers in HOMES.values()]
    assert results[0] == results[1] == results[2]
    assert results[0][0] != results[0][1]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_repeats_on_the_same_worker_count(workers):
    def epochs(persistent):
        loader = stoker.DataLoader(
            Counting(13), 2, num_workers=workers, persistent_workers=persistent, seed=1
        )
        return run(loader), run(loader)

    first, second = epochs(False)
    assert (first, second) == epochs(workers > 0)
    assert first != second


def test_each_iterator_that_delivers_uses_up_one_epoch():
    def make():
        return stoker.DataLoader(Noisy(9), 3, shuffle=True, seed=0, num_workers=1, persistent_workers=True)

    reference = make()
    epochs = [run(reference) for _ in range(6)]
    loader = make()
    iter(loader)
    one, two = iter(loader), iter(loader)
    assert (run(one), run(two)) == (epochs[0], epochs[1])
    late = iter(loader)
    loader.set_epoch(4)
    assert (run(late), run(loader)) == (epochs[4], epochs[5])


@pytest.mark.parametrize("executor", ["threads", "processes"])
@pytest.mark.parametrize("dataset", [range(12), Resumable(12)])
def test_live_iterators_on_persistent_workers_are_independent(dataset, executor):
    loader = stoker.DataLoader(dataset, 2, num_workers=2, persistent_workers=True, executor=executor)
    next(iter(loader))
    for one in zip(*zip(loader, loader, strict=True), strict=True):
        assert sorted(indices(one)) == list(range(12))


def caught(action):
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        action()
    return [str(warning.message) for warning in found if warning.category is UserWarning]


class Owner(Noisy):
    def __init__(self, draws):
        super().__init__(6)
        self.rng, self.draws = np.random.default_rng(0), draws

    def __getitem__(self, index):
        return self.rng.random() if self.draws else 0.0


def test_a_dataset_that_owns_a_generator_gets_one_warning():
    def reseed(worker):
        stoker.get_worker_info().dataset.dataset.rng = np.random.default_rng()

    def warnings_of(dataset, **arguments):
        loader = stoker.DataLoader(stoker.Subset(dataset, range(6)), num_workers=2, **arguments)
        return caught(lambda: list(itertools.chain(loader, loader)))

    (message,) = warnings_of(Owner(draws=True))
    assert "dataset.dataset.rng" in message
    assert warnings_of(Owner(draws=False)) == warnings_of(Owner(draws=True), worker_init_fn=reseed) == []


def test_a_stream_that_never_asks_gets_torchs_batches_and_one_warning():
    class Unaware(stoker.IterableDataset):
        def __iter__(self):
            return iter(range(3))

    loader, seen = stoker.DataLoader(Unaware(), num_workers=2), []
    (message,) = caught(lambda: seen.extend(indices(itertools.chain(loader, loader))))
    assert "stoker.shard" in message
    assert seen == [0, 0, 1, 1, 2, 2] * 2
    assert caught(lambda: list(stoker.DataLoader(Counting(9), num_workers=2))) == []


def test_a_distributed_sampler_without_set_epoch_warns():
    sampler = torch.utils.data.DistributedSampler(range(8), 2, 0)
    loader = stoker.DataLoader(range(8), sampler=sampler)
    assert caught(lambda: [(sampler.set_epoch(epoch), list(loader)) for epoch in range(3)]) == []
    (message,) = caught(lambda: list(loader))
    assert "set_epoch" in message


def test_the_loops_own_set_epoch_on_the_sampler_wins():
    sampler = stoker.DistributedSampler(range(20), 2, 0)
    loader = stoker.DataLoader(range(20), sampler=sampler, seed=0)
    for epoch in (5, 6, 2):
        sampler.set_epoch(epoch)
        expected = list(sampler)
        assert indices(loader) == expected


def test_a_normal_number_that_the_trainer_has_in_reserve_is_left_alone():
    def draws(between):
        found = []
        for count in (2, 1, 3, 1):  # An odd count leaves one in reserve, at the same place in the generator.
            seed_everything(0)
            found += [*np.random.randn(count), *(random.gauss() for _ in range(count))]
            between()
            found += [np.random.randn(), random.gauss()]
        return found

    assert draws(iter(stoker.DataLoader(Noisy(9), seed=0)).__next__) == draws(lambda: None)


@pytest.mark.parametrize("is_plain", [True, False])
def test_quick_seeding_gives_what_the_generators_own_methods_give(is_plain, monkeypatch):
    assert generator_memory._IS_PLAIN
    monkeypatch.setattr(generator_memory, "_IS_PLAIN", is_plain)
    chance = random.Random(0)
    for seed in [0, 1, 2**32, 2**63 - 1, *(chance.getrandbits(63) for _ in range(40))]:
        before, expected = generator_memory.python_state(), random.getstate()
        generator_memory.seed_python_and_numpy(seed)
        theirs = np.random.RandomState([seed >> 32, seed & 0xFFFFFFFF, 1])
        count = chance.randrange(3)  # One leaves a normal number in reserve.
        assert [np.random.rand(), *np.random.randn(count)] == [theirs.rand(), *theirs.randn(count)]
        assert random.gauss() == random.Random(seed).gauss()
        generator_memory.set_python_state(before)
        assert random.getstate() == expected


@pytest.mark.parametrize("normals", [0, 1, 2])
def test_numpy_is_put_back_whatever_a_sample_leaves_in_reserve(normals):
    def collate(_):
        return np.random.randn(normals)

    np.random.seed(3)
    theirs = np.random.RandomState(3)
    for _ in stoker.DataLoader(range(6), collate_fn=collate, seed=0):
        assert [np.random.rand(), np.random.randn()] == [theirs.rand(), theirs.randn()]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("borrower", ["sampler", "inline loader"])
def test_the_loaders_own_seeding_is_not_taken_for_reseeding_in_a_thread(borrower):
    is_seeded, has_started, is_restored = (threading.Event() for _ in range(3))

    class Waiting(Noisy):
        def __getitem__(self, index):
            has_started.set()
            return is_restored.wait(60)

    def while_seeded(*_):
        is_seeded.set()
        assert has_started.wait(60)

    def sampler():
        yield from range(2)
        if borrower == "sampler":
            while_seeded()

    options = {"num_workers": 1, "executor": "threads", "worker_init_fn": lambda _: is_seeded.wait(60)}
    batches = iter(stoker.DataLoader(Waiting(2), 1, sampler=sampler(), seed=0, prefetch_factor=3, **options))
    list(stoker.DataLoader([0], collate_fn=while_seeded, seed=1))
    is_restored.set()
    assert list(batches) == [True, True]
