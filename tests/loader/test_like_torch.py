"""With no new argument, the loader does what torch's does."""

import collections
import copy
import inspect
import itertools
import pickle
import random
import time

import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from hypothesis import given, settings
from hypothesis import strategies as st
from loader_helpers import (
    HOMES,
    Counting,
    Noisy,
    Pictures,
    as_lists,
    indices,
    next_draws,
    run,
    seed_everything,
)
from start_methods import method_or_skip

import stoker

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Eager:
    """Draws when `iter` is called, so it shows how often and when that is."""

    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter([self.items[place] for place in torch.randperm(len(self.items))])

    def __len__(self):
        return len(self.items)


SAMPLERS = {
    "random": lambda lib, size, g: lib.RandomSampler(range(size), generator=g),
    "longer": lambda lib, size, g: lib.RandomSampler(range(size), num_samples=2 * size + 3, generator=g),
    "replacing": lambda lib, size, g: lib.RandomSampler(range(size), True, 70, generator=g),
    "sequential": lambda lib, size, g: lib.SequentialSampler(range(size)),
    "subset": lambda lib, size, g: lib.SubsetRandomSampler(list(range(0, size, 2)), generator=g),
    "weighted": lambda lib, size, g: lib.WeightedRandomSampler(range(1, size + 1), 9, generator=g),
    "distributed": lambda lib, size, g: lib.DistributedSampler(range(size), 3, 1, seed=4),
    "list": lambda lib, size, g: list(reversed(range(size))),
    "range": lambda lib, size, g: range(1, size, 2),
    "eager": lambda lib, size, g: Eager(range(size)),
}


@st.composite
def programs(draw, workers):
    def sometimes(strategy):
        return draw(strategy) if draw(st.integers(0, 5)) == 0 else None

    arguments = {
        "batch_size": draw(st.sampled_from([1, 1, 2, 3, 5, 40, None])),
        "num_workers": draw(workers),
        "shuffle": sometimes(st.booleans()),
        "drop_last": bool(sometimes(st.just(True))),
    }
    if arguments["num_workers"]:
        arguments |= {
            "persistent_workers": draw(st.booleans()),
            "prefetch_factor": sometimes(st.integers(1, 3)),
        }
    return {
        "arguments": arguments,
        "size": draw(st.integers(0, 14)),
        "stream": draw(st.integers(0, 4)) == 0,
        "sampler": draw(st.none() | st.sampled_from(sorted(SAMPLERS))),
        "batch_sampler": sometimes(st.sampled_from(["plain", "eager"])),
        "generator": draw(st.booleans()),
        "stop_after": sometimes(st.integers(0, 3)),
    }


def outcome(loader_library, sampler_library, program):
    seed_everything(7)
    generator = torch.Generator().manual_seed(3) if program["generator"] else None
    size, arguments = program["size"], dict(program["arguments"], generator=generator)
    try:
        if program["sampler"] and not (program["stream"] and size % 4):
            arguments["sampler"] = SAMPLERS[program["sampler"]](sampler_library, size, generator)
        if program["batch_sampler"]:
            batches = sampler_library.BatchSampler(arguments.pop("sampler", range(size)), 3, size % 2 == 0)
            arguments["batch_sampler"] = (
                batches if program["batch_sampler"] == "plain" else Eager(list(batches))
            )
            arguments["batch_size"] = 1 if size % 5 else 2
        loader = loader_library.DataLoader(Counting(size) if program["stream"] else Noisy(size), **arguments)
        # Whether torch's persistent workers finish an abandoned stream's prefetch is a race.
        stop = None if program["stream"] and loader.persistent_workers else program["stop_after"]
        epochs = [run(itertools.islice(loader, stop)), run(loader)]
        length = None if program["stream"] else len(loader)
    except Exception as error:
        return type(error)
    return epochs, length, next_draws(), generator and torch.rand((), generator=generator).item()


@settings(max_examples=400)
@given(programs(st.just(0)), st.sampled_from([stoker, theirs]))
def test_inline_batches_errors_and_generators_are_torchs(program, sampler_library):
    assert outcome(stoker, sampler_library, program) == outcome(theirs, theirs, program)


@settings(max_examples=40)
@given(programs(st.integers(1, 3)), st.sampled_from([stoker, theirs]))
def test_workers_batches_errors_and_generators_are_torchs(program, sampler_library):
    assert outcome(stoker, sampler_library, program) == outcome(theirs, theirs, program)


@pytest.mark.parametrize("name", sorted(SAMPLERS))
@pytest.mark.parametrize("own_generator", [False, True])
def test_samplers_alone_give_torchs_order(name, own_generator):
    def order(library):
        torch.manual_seed(0)
        sampler = SAMPLERS[name](library, 11, torch.Generator().manual_seed(1) if own_generator else None)
        return (
            list(sampler),
            list(library.BatchSampler(sampler, 4, own_generator)),
            len(sampler),
            torch.rand(()),
        )

    assert order(stoker) == order(theirs)


@pytest.mark.parametrize(
    "arguments",
    [
        {"num_workers": -1},
        {"timeout": -1},
        {"timeout": 1},
        {"batch_size": 0},
        {"batch_size": 2.0},
        {"prefetch_factor": 2},
        {"num_workers": 1, "prefetch_factor": 0},
        {"persistent_workers": True},
        {"multiprocessing_context": "spawn"},
        {"num_workers": 1, "multiprocessing_context": "knife"},
        {"num_workers": 1, "multiprocessing_context": 3},
    ],
)
def test_bad_arguments_raise_what_torch_raises(arguments):
    with pytest.raises(Exception) as expected:
        list(theirs.DataLoader(range(4), **arguments))
    with pytest.raises(expected.type):
        list(stoker.DataLoader(range(4), **arguments))


@pytest.mark.parametrize(
    "arguments",
    [
        {"executor": "fibres"},
        {"on_error": "ignore"},
        {"distributed": "yes"},
        {"max_errors": -1},
        {"seed": 1.5},
    ],
)
def test_bad_new_arguments_are_named(arguments):
    with pytest.raises((ValueError, TypeError), match=next(iter(arguments))):
        stoker.DataLoader(range(4), **arguments)


def test_the_signature_begins_with_torchs():
    def parameters(loader):
        return [(p.name, p.default, p.kind) for p in inspect.signature(loader.__init__).parameters.values()]

    expected = parameters(theirs.DataLoader)
    assert parameters(stoker.DataLoader)[: len(expected)] == expected


def test_every_name_of_torch_but_datapipes_is_there():
    pipes = {name for name in theirs.__all__ if "datapipes" in getattr(theirs, name).__module__}
    assert set(theirs.__all__) - pipes - {"_DatasetKind"} <= set(stoker.__all__)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_every_start_method_gives_torchs_batches(method):
    dataset = stoker.StackDataset(Noisy(12), Pictures(12))
    arguments = {"batch_size": 4, "shuffle": True, "num_workers": 1}
    torch.manual_seed(0)
    expected = run(theirs.DataLoader(dataset, **arguments))
    torch.manual_seed(0)
    assert (
        run(stoker.DataLoader(dataset, **arguments, multiprocessing_context=method_or_skip(method)))
        == expected
    )


class Informed(Noisy):
    def __init__(self, size, ask):
        super().__init__(size)
        self.ask, self.marked = ask, collections.Counter()

    def __getitem__(self, index):
        info = self.ask()
        return info.id, info.num_workers, info.seed, info.dataset.marked[info.id]


@pytest.mark.parametrize(
    ("executor", "library"), [("processes", theirs), ("processes", stoker), ("threads", stoker)]
)
def test_workers_know_who_they_are_and_are_initialised_once(executor, library):
    def batches(loader, ask, **arguments):
        def mark(worker):
            ask().dataset.marked[worker] += 1

        torch.manual_seed(0)
        loader = loader(
            Informed(8, ask), 2, num_workers=2, worker_init_fn=mark, persistent_workers=True, **arguments
        )
        return run(loader), run(loader)

    expected = batches(theirs.DataLoader, theirs.get_worker_info)
    assert batches(stoker.DataLoader, library.get_worker_info, executor=executor) == expected
    assert stoker.get_worker_info() is None


class Batched(Noisy):
    def __getitem__(self, index):
        return -index

    def __getitems__(self, indices):
        assert type(indices) is list
        return indices


@pytest.mark.parametrize("home", HOMES)
def test_getitems_is_used_unless_fuse_is_off(home):
    dataset = theirs.Subset(Batched(6), [5, 4, 3])
    assert indices(stoker.DataLoader(dataset, 2, **HOMES[home])) == [5, 4, 3]
    assert indices(stoker.DataLoader(dataset, 2, fuse=False, **HOMES[home])) == [-5, -4, -3]


@pytest.mark.parametrize("home", HOMES)
def test_keys_need_not_be_integers(home):
    dataset = {"a": 1, "b": 2, ("c", 0): 3}
    sampler = stoker.SubsetRandomSampler(list(dataset))
    assert sorted(indices(stoker.DataLoader(dataset, 2, sampler=sampler, **HOMES[home]))) == [1, 2, 3]


@pytest.mark.parametrize("home", HOMES)
def test_a_batch_sampler_as_sampler_indexes_with_lists(home):
    dataset, sampler = np.arange(10.0), theirs.BatchSampler(range(10), 4, False)
    expected = run(theirs.DataLoader(dataset, None, sampler=sampler))
    assert run(stoker.DataLoader(dataset, None, sampler=sampler, **HOMES[home])) == expected


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_out_of_order_delivery_passes_a_slow_batch(executor, tmp_path):
    class Gated(Noisy):
        def __getitem__(self, index):
            while index == 0 and not (tmp_path / "open").exists():
                time.sleep(0.005)
            return index

    batches = iter(stoker.DataLoader(Gated(12), num_workers=2, in_order=False, executor=executor))
    early = indices(itertools.islice(batches, 3))
    (tmp_path / "open").touch()
    assert 0 not in early
    assert sorted(early + indices(batches)) == list(range(12))


def test_pin_memory_without_an_accelerator_warns_and_works():
    if torch.accelerator.is_available():
        pytest.skip("there is an accelerator")
    with pytest.warns(UserWarning, match="pin_memory"):
        assert indices(stoker.DataLoader(range(3), pin_memory=True)) == [0, 1, 2]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda loader: pickle.loads(pickle.dumps(loader))]
)
def test_a_running_loader_can_be_copied(clone):
    loader = stoker.DataLoader(
        range(9), 2, True, num_workers=1, persistent_workers=True, seed=1, distributed=True
    )
    batches = iter(loader)
    next(batches)
    twin = clone(loader)
    assert run(twin) == run(loader)
    twin.sampler.set_epoch(7)
    assert run(twin) != run(loader)


@pytest.mark.parametrize("home", HOMES)
def test_training_on_iris_ends_with_identical_weights(sample_data, home):
    rows = np.loadtxt(sample_data / "tables" / "iris.csv", str, delimiter=",", skiprows=1)
    features = torch.tensor(rows[:, :4].astype(np.float32))
    species = torch.tensor(np.unique(rows[:, 4], return_inverse=True)[1])

    def train(library, **arguments):
        torch.manual_seed(0)
        part, _ = library.random_split(library.TensorDataset(features, species), [0.8, 0.2])
        model = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.Dropout(0.1), torch.nn.Linear(16, 3))
        optimiser = torch.optim.SGD(model.parameters(), 0.05)
        loader = library.DataLoader(part, 16, shuffle=True, **arguments)
        for inputs, labels in itertools.chain.from_iterable([loader] * 3):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
            optimiser.step()
        return as_lists(list(model.parameters()))

    assert train(stoker, **HOMES[home]) == train(theirs, num_workers=HOMES[home].get("num_workers", 0))


@pytest.mark.parametrize("replacement", [True, False])
def test_weights_for_tens_of_millions_of_rows(replacement):
    weights = torch.zeros(2**24 + 10, dtype=torch.float64)
    heavy = random.Random(0).sample(range(len(weights)), 5)
    weights[heavy] = 1
    drawn = list(stoker.WeightedRandomSampler(weights, 200 if replacement else 5, replacement))
    assert set(drawn) == set(heavy)
