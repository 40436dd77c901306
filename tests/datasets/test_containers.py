import warnings

import pytest
import torch
import torch.utils.data as theirs
from hypothesis import given
from hypothesis import strategies as st

from stoker import containers as ours


class Stream(theirs.IterableDataset):
    def __init__(self, *items):
        self.items = items

    def __iter__(self):
        return iter(self.items)

    def __len__(self):
        return len(self.items)


class Batched(list):
    def __getitems__(self, indices):
        return [-self[index] for index in indices]


class Short(list):
    def __getitems__(self, indices):
        return []


def outcome(action, module):
    try:
        return repr(action(module))
    except Exception as error:
        return type(error)


CASES = {
    "tensor row": lambda m: m.TensorDataset(torch.eye(3), torch.arange(3))[-1],
    "tensor slice": lambda m: m.TensorDataset(torch.eye(3), torch.arange(3))[1:],
    "tensors of two lengths": lambda m: m.TensorDataset(torch.eye(3), torch.arange(2)),
    "tensor without rows": lambda m: m.TensorDataset(torch.tensor(1)),
    "stack by position": lambda m: list(m.StackDataset([1, 2], "ab")),
    "stack by keyword": lambda m: list(m.StackDataset(a=[1, 2], b="ab")),
    "stack length": lambda m: len(m.StackDataset(a=[1, 2], b="ab")),
    "stack of batches": lambda m: m.StackDataset(Batched([1, 2]), "ab").__getitems__([1, 0]),
    "named stack of batches": lambda m: m.StackDataset(a=Batched([1, 2]), b="ab").__getitems__([1]),
    "stack of short batches": lambda m: m.StackDataset(Short([1, 2])).__getitems__([1]),
    "empty stack": lambda m: m.StackDataset(),
    "stack both ways": lambda m: m.StackDataset([1], a=[1]),
    "uneven stack": lambda m: m.StackDataset([1], [1, 2]),
    "empty concat": lambda m: m.ConcatDataset([]),
    "concat of a stream": lambda m: m.ConcatDataset([Stream(1)]),
    "concat sizes": lambda m: m.ConcatDataset(iter([[1], [], [2, 3]])).cumulative_sizes,
    "chain": lambda m: list(m.ChainDataset([Stream(1, 2), Stream(3)])),
    "chain length": lambda m: len(m.ChainDataset([Stream(1, 2), Stream(3)])),
    "chain of a list": lambda m: next(iter(m.ChainDataset([[1]]))),
    "subset": lambda m: list(m.Subset("abcd", [3, 0])),
    "subset by list": lambda m: m.Subset(torch.arange(5), [3, 0, 1])[[0, 2]],
    "subset of batches": lambda m: m.Subset(Batched([1, 2, 3]), [2, 0]).__getitems__([0, 1]),
}


@pytest.mark.parametrize("name", CASES)
def test_containers_give_torchs_results_and_error_types(name):
    assert outcome(CASES[name], ours) == outcome(CASES[name], theirs)


@pytest.mark.parametrize("name", ["TensorDataset", "StackDataset", "ConcatDataset", "ChainDataset", "Subset"])
def test_frameworks_see_torchs_classes(name):
    assert issubclass(getattr(ours, name), getattr(theirs, name))


@given(st.lists(st.lists(st.integers(), max_size=3), min_size=1, max_size=4), st.integers(-14, 14))
def test_concat_finds_what_torch_finds(parts, index):
    def read(module):
        return module.ConcatDataset(parts)[index]

    assert outcome(read, ours) == outcome(read, theirs)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=4), st.integers(0, 40), st.sampled_from("fcw"))
def test_random_split_deals_and_draws_as_torch_does(weights, size, kind):
    lengths = [weight / (sum(weights) or 1) for weight in weights] if kind == "f" else weights
    size = sum(weights) if kind == "c" else size

    def split(module):
        generator = torch.Generator().manual_seed(size)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            parts = module.random_split(range(size), lengths, generator)
        return [part.indices for part in parts], len(caught), torch.rand(1, generator=generator)

    assert outcome(split, ours) == outcome(split, theirs)


def test_a_negative_length_is_refused_where_torch_would_give_samples_twice():
    with pytest.raises(ValueError, match="negative"):
        ours.random_split(range(5), [4, -2, 3])


@pytest.mark.parametrize(("base", "args"), [(ours.Subset, ([1, 2], [1, 0])), (ours.StackDataset, ([1, 2],))])
def test_an_overridden_getitem_is_used_for_batches_too(base, args):
    class Own(base):
        def __getitem__(self, index):
            return "own"

    assert Own(*args).__getitems__([0, 1]) == ["own", "own"]
