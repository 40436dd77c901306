import io
import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from loader_helpers import Counting, Faulty, Noisy, Resumable, indices, run, seed_everything

import stoker


def stored(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


class Unrepeatable:
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return iter(random.SystemRandom().sample(range(self.size), self.size))

    def __len__(self):
        return self.size


class OwnGenerator:
    def __init__(self, size):
        self.size, self.random = size, random.Random(0)

    def __iter__(self):
        yield from self.random.sample(range(self.size), self.size)


class Stateful:
    def __init__(self, size):
        self.size, self.round, self.done = size, 0, 0

    def __iter__(self):
        for index in random.Random(self.round).sample(range(self.size), self.size)[self.done :]:
            self.done += 1
            yield index
        self.round, self.done = self.round + 1, 0

    def state_dict(self):
        return {"round": self.round, "done": self.done}

    def load_state_dict(self, state):
        self.round, self.done = state["round"], state["done"]


class Ragged:
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        for part in torch.randperm(self.size).tensor_split(min(self.size, 4)):
            yield part.tolist()


ORDERS = {
    "sequential": lambda size: {},
    "shuffle": lambda size: {"shuffle": True},
    "generator": lambda size: {"shuffle": True, "generator": torch.Generator().manual_seed(1)},
    "replacing": lambda size: {"sampler": stoker.RandomSampler(range(size), True, size + 2)},
    "weighted": lambda size: {"sampler": torch.utils.data.WeightedRandomSampler([1] * size, size)},
    "distributed sampler": lambda size: {"sampler": stoker.DistributedSampler(range(size), 2, 1)},
    "distributed": lambda size: {"shuffle": True, "distributed": True},
    "own generator": lambda size: {"sampler": OwnGenerator(size)},
    "stateful": lambda size: {"sampler": Stateful(size)},
    "ragged": lambda size: {"batch_sampler": Ragged(size), "batch_size": 1, "drop_last": False},
    "bucketed": lambda size: {
        "batch_sampler": stoker.samplers.BucketBatchSampler(range(1, size + 1), 2 * size),
        "batch_size": 1,
        "drop_last": False,
    },
}


def checkpoints(loader, epochs):
    """Every batch of some epochs, and a checkpoint at every moment, with the count of batches before it."""
    batches, states = [], [(0, loader.state_dict())]
    for _ in range(epochs):
        iterator = iter(loader)
        states.append((len(batches), loader.state_dict()))
        for batch in iterator:
            batches.append(batch)
            states.append((len(batches), loader.state_dict()))
        states.append((len(batches), loader.state_dict()))
    return run(batches), states


def resume(loader, state, count):
    seed_everything(random.SystemRandom().getrandbits(30))
    loader.load_state_dict(stored(state))
    epochs = (list(loader) or pytest.fail("resumed into an empty epoch") for _ in itertools.count())
    return run(itertools.islice(itertools.chain.from_iterable(epochs), count))


@settings(max_examples=60)
@given(st.sampled_from(sorted(ORDERS)), st.integers(6, 9), st.integers(1, 3), st.booleans())
def test_a_seeded_run_resumes_exactly_from_every_step(order, size, batch_size, drop_last):
    def make():
        arguments = {"batch_size": batch_size, "drop_last": drop_last} | ORDERS[order](size)
        return stoker.DataLoader(Noisy(size), seed=3, **arguments)

    undisturbed = make()
    expected = run(itertools.chain(undisturbed, undisturbed, undisturbed))
    batches, states = checkpoints(make(), 2)
    assert batches == expected[: len(batches)]
    for done, state in states:
        assert resume(make(), state, len(expected) - done) == expected[done:]


@pytest.mark.parametrize("order", ["shuffle", "stateful", "ragged"])
def test_a_resumed_run_resumes_again_on_other_worker_counts(order):
    def make(workers):
        return stoker.DataLoader(
            Noisy(14), **{"batch_size": 2} | ORDERS[order](14), seed=3, num_workers=workers
        )

    expected, _ = checkpoints(make(0), 2)
    state, batches = make(0).state_dict(), []
    for workers, _ in zip(itertools.cycle([2, 0, 1]), expected):
        loader = make(workers)
        loader.load_state_dict(stored(state))
        assert loader.state_dict() == state
        batches.append(next(iter(loader)))
        state = loader.state_dict()
    assert run(batches) == expected


@pytest.mark.parametrize("order", [*ORDERS, "unrepeatable"])
@pytest.mark.parametrize("workers", [0, 2])
def test_without_a_seed_the_epochs_order_resumes(order, workers):
    def make(**more):
        arguments = {"sampler": Unrepeatable(15)} if order == "unrepeatable" else ORDERS[order](15)
        return stoker.DataLoader(range(15), **{"batch_size": 2} | arguments, **more)

    loader = make(num_workers=workers, executor="threads")
    iterator = iter(loader)
    states, batches = [loader.state_dict()], []
    for batch in iterator:
        batches.append(batch)
        states.append(loader.state_dict())
    for done, state in enumerate(states[:-1]):
        resumed = make()
        resumed.load_state_dict(stored(state))
        assert run(resumed) == run(batches[done:])


def test_delivered_samples_are_not_read_again():
    class Logged(Noisy):
        def __getitem__(self, index):
            read.append(index)
            return index

    read = []
    loader = stoker.DataLoader(Logged(20), 4, shuffle=True)
    delivered = indices(itertools.islice(loader, 3))
    resumed, read = stoker.DataLoader(Logged(20), 4, shuffle=True), []
    resumed.load_state_dict(loader.state_dict())
    list(resumed)
    assert sorted(read + delivered) == list(range(20))


@pytest.mark.parametrize("sampler", [None, Unrepeatable(24), Stateful(24)])
def test_batches_that_were_delivered_out_of_order_do_not_come_again(sampler, tmp_path):
    class Gated(Noisy):
        def __getitem__(self, index):
            while stoker.get_worker_info() and stoker.get_worker_info().id == 0 and not gate.exists():
                pass
            return index

    gate = tmp_path / "open"
    loader = stoker.DataLoader(Gated(24), 2, sampler=sampler, num_workers=2, in_order=False)
    iterator = iter(loader)
    delivered = indices(itertools.islice(iterator, 5))
    state = stored(loader.state_dict())
    gate.touch()
    resumed = stoker.DataLoader(Gated(24), 2, sampler=sampler and type(sampler)(24))
    resumed.load_state_dict(state)
    assert sorted(delivered + indices(resumed)) == list(range(24))


def test_an_endless_sampler_resumes_beyond_what_the_checkpoint_lists():
    class Endless:
        def __iter__(self):
            return itertools.count()

    loader = stoker.DataLoader(range(10**9), 40_000, sampler=Endless())
    next(iter(loader))
    resumed = stoker.DataLoader(range(10**9), 40_000, sampler=Endless())
    resumed.load_state_dict(loader.state_dict())
    assert indices(itertools.islice(resumed, 3)) == list(range(40_000, 160_000))


@pytest.mark.parametrize(("seed", "most_bytes"), [(0, 600), (None, 5000)])
def test_the_state_is_small_and_plain(seed, most_bytes):
    loader = stoker.DataLoader(range(10**6), 256, shuffle=True, seed=seed, num_workers=2, executor="threads")
    list(itertools.islice(loader, 20))
    text = json.dumps(loader.state_dict())
    assert len(text) < most_bytes
    assert json.loads(text) == loader.state_dict()


@pytest.mark.filterwarnings("ignore:.*drops the rest")
def test_set_epoch_keeps_the_checkpoints_position_only_for_its_epoch():
    def make():
        return stoker.DataLoader(range(8), 2, shuffle=True, seed=0)

    epochs, states = checkpoints(make(), 3)
    state = next(state for done, state in states if done == 5)
    for epoch, expected in [(1, epochs[5:8]), (2, epochs[8:])]:
        loader = make()
        loader.load_state_dict(state)
        iter(loader)
        loader.set_epoch(epoch)
        assert run(loader) == expected


@pytest.mark.parametrize("dataset", [Resumable(4), Faulty(6, {4, 5})], ids=["stream", "skipped end"])
def test_a_loop_that_sets_its_epochs_gets_none_twice_after_a_last_batch(dataset):
    def loader():
        return stoker.DataLoader(dataset, 2, seed=0, on_error="skip")

    first, second = loader(), loader()
    assert indices(itertools.islice(first, 2)) == [0, 1, 2, 3]
    second.load_state_dict(state := first.state_dict())
    rest = []
    for epoch in range(state["epoch"], 2):
        second.set_epoch(epoch)
        rest += indices(second)
    assert rest == [0, 1, 2, 3]


@pytest.mark.filterwarnings("ignore:Stumbling never asks")
def test_a_stream_keeps_its_state_past_an_error_that_the_loop_survives():
    class Stumbling(Resumable):
        def __iter__(self):
            self.done = self.start
            return self

        def __next__(self):
            self.done += 1
            return 12 // (self.done - 1)

    first, second = (stoker.DataLoader(Stumbling(0), num_workers=2) for _ in range(2))
    batches = iter(first)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            next(batches)
    assert next(batches) == 12
    second.load_state_dict(first.state_dict())
    assert indices(itertools.islice(second, 2)) == [12, 6]


def test_a_batch_that_raised_is_tried_again_after_a_resume():
    loader = stoker.DataLoader({0: 0, 2: 2, 3: 3}, sampler=range(4))
    with pytest.raises(KeyError):
        list(loader)
    mended = stoker.DataLoader({1: 1, 2: 2, 3: 3}, sampler=range(4))
    mended.load_state_dict(loader.state_dict())
    assert indices(mended) == [1, 2, 3]


@pytest.mark.parametrize(
    ("size", "arguments", "named"),
    [
        (11, {}, "dataset size is 11 here and 10"),
        (10, {"batch_size": None}, "batch_size is None here and 2"),
        (10, {"drop_last": True}, "drop_last"),
        (10, {"shuffle": True}, "shuffle"),
    ],
)
def test_another_loaders_checkpoint_is_refused_by_name(size, arguments, named):
    state = stoker.DataLoader(range(10), 2).state_dict()
    with pytest.raises(ValueError, match=named):
        stoker.DataLoader(range(size), **{"batch_size": 2} | arguments).load_state_dict(state)


@pytest.mark.parametrize("state", [None, {}, {"version": 99}, {"version": 1}])
def test_what_is_no_checkpoint_is_refused(state):
    with pytest.raises(ValueError, match="checkpoint"):
        stoker.DataLoader(range(4)).load_state_dict(state)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", [Resumable, Counting])
@pytest.mark.filterwarnings("ignore:.*replay")
def test_a_stream_resumes_from_every_step(kind, workers):
    def make():
        return stoker.DataLoader(kind(7), 2, num_workers=workers, seed=1)

    expected, states = checkpoints(make(), 2)
    for done, state in states:
        if done <= len(expected) // 2:
            assert resume(make(), state, len(expected) - done) == expected[done:]


@pytest.mark.filterwarnings("error:.*replay")
def test_only_a_stream_without_a_state_warns_of_replay():
    def resumed(dataset):
        loader = stoker.DataLoader(dataset)
        next(iter(loader))
        loader.load_state_dict(loader.state_dict())
        return indices(loader)

    assert resumed(Resumable(3)) == [1, 2]
    with pytest.raises(UserWarning, match="replay"):
        resumed(Counting(3))


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize(
    ("calls", "trained"),
    [
        ("iter next announce next next", 2),
        ("iter next announce iter next next", 1),
        ("iter next announce next announce iter next next next", 2),
        ("iter next announce next iter next next", 2),
        ("iter announce next next", 2),
        ("iter next drop announce iter next next", 2),
    ],
)
def test_a_checkpoint_leaves_out_only_a_batch_that_a_framework_has_read_ahead(calls, trained, seed):
    loader, resumed = (stoker.DataLoader(Resumable(5), seed=seed) for _ in range(2))
    for call in calls.split():
        if call == "announce":
            loader.sampler.set_epoch(0)
        elif call in ("iter", "drop"):
            batches = iter(loader) if call == "iter" else None
        else:
            next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert indices(resumed) == list(range(trained, 5))


def test_a_stream_refuses_another_worker_count():
    loader = stoker.DataLoader(Resumable(8), num_workers=2)
    next(iter(loader))
    with pytest.raises(ValueError, match="num_workers is 1 here and 2"):
        stoker.DataLoader(Resumable(8), num_workers=1).load_state_dict(loader.state_dict())


STORED_RUNS = {
    "seeded": lambda: stoker.DataLoader(Noisy(12), 2, shuffle=True, seed=11),
    "unseeded": lambda: stoker.DataLoader(range(12), 2, shuffle=True),
    "listed": lambda: stoker.DataLoader(range(12), 2, sampler=OwnGenerator(12)),
    "stream": lambda: stoker.DataLoader(Resumable(12), 2, seed=11),
}


@pytest.mark.parametrize("name", STORED_RUNS)
def test_checkpoints_of_version_1_still_continue_as_they_did(name):
    saved = json.loads(Path(__file__).with_name("checkpoints_v1.json").read_text())[name]
    loader = STORED_RUNS[name]()
    loader.load_state_dict(saved["state"])
    assert [[column.tolist() for column in batch] for batch in loader] == saved["rest"]


@pytest.mark.parametrize("kind", ["bucketed", "balanced"])
def test_a_numpy_that_draws_otherwise_is_an_error(kind, monkeypatch):
    def make():
        if kind == "balanced":
            return stoker.DataLoader(
                range(200), 4, sampler=stoker.samplers.ClassBalancedSampler([0, 1] * 100)
            )
        return stoker.DataLoader(
            range(200), batch_sampler=stoker.samplers.BucketBatchSampler([3] * 200, 12), seed=0
        )

    loader, resumed = make(), make()
    list(itertools.islice(loader, 10))
    resumed.load_state_dict(loader.state_dict())
    monkeypatch.setattr(np.random, "default_rng", lambda seed: np.random.Generator(np.random.Philox(seed)))
    with pytest.raises(ValueError, match=r"another order.*NumPy"):
        iter(resumed)


@pytest.mark.parametrize("repeats", [True, False])
def test_an_endless_sampler_with_a_length_has_a_small_checkpoint(repeats, recwarn):
    class Endless:
        def __len__(self):
            return 1000

        def __iter__(self):
            draw = random.Random(0 if repeats else None).random
            return (int(1000 * draw()) for _ in itertools.count())

    loader, resumed = (stoker.DataLoader(range(1000), 8, sampler=Endless()) for _ in range(2))
    next(batches := iter(loader))
    resumed.load_state_dict(state := loader.state_dict())
    assert len(json.dumps(state)) < 1000
    is_same = indices(itertools.islice(resumed, 20)) == indices(itertools.islice(batches, 20))
    assert is_same == repeats != any("another order" in str(warning.message) for warning in recwarn)


@pytest.mark.parametrize("mode", [True, "exact"])
def test_a_checkpoint_of_any_step_loads_on_the_same_ranks(mode, monkeypatch):
    def make():
        options = {"drop_last": True, "num_workers": 4, "executor": "threads", "distributed": mode}
        return stoker.DataLoader(range(100), 8, shuffle=True, **options)

    monkeypatch.setattr("stoker.base.ranks.rank_and_world_size", lambda _: (1, 2))
    expected, states = checkpoints(make(), 1)
    for done, state in states[:-2]:
        assert resume(make(), state, len(expected) - done) == expected[done:]
        if state["progress"]:  # As version 0.1.0 wrote it, once the workers had read to the end.
            old = state["progress"] | {"ahead": [96], "order": {"head": 16}}
            assert resume(make(), state | {"progress": old}, len(expected) - done) == expected[done:]


def test_a_checkpoint_before_samples_that_are_all_skipped_is_of_the_next_epoch():
    loader = stoker.DataLoader(Faulty(6, {4, 5}), 2, on_error="skip")
    assert [loader.state_dict()["epoch"] for _ in loader] == [0, 1]
