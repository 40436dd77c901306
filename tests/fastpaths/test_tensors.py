import functools

import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from dataset_helpers import assert_fused_as_read, assert_same
from hypothesis import given
from hypothesis import strategies as st

import stoker
from stoker import containers as ours
from stoker.base.context import TaskContext, current
from stoker.fastpaths import find_fusion, path_of
from stoker.fastpaths.nesting import MAX_PARTS

ROWS = torch.arange(60.0).reshape(10, 6)
COLUMNS = {
    "floats": ROWS,
    "labels": torch.arange(10),
    "flags": ROWS > 20,
    "bfloat16": ROWS.bfloat16(),
    "strided": ROWS[:, ::2],
    "transposed": ROWS.reshape(6, 10).T,
    "expanded": torch.ones(1, 3).expand(10, 3),
    "conjugate": (ROWS * 1j).conj(),
    "empty rows": torch.empty(10, 0),
    "large": torch.arange(200_000.0).reshape(10, 2, -1),
    "with gradients": ROWS.clone().requires_grad_(),
}
MODULES = st.sampled_from([ours, theirs])


@pytest.mark.parametrize("module", [ours, theirs])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_gather_gives_what_stacking_rows_gives(module, name):
    dataset = module.TensorDataset(COLUMNS[name], COLUMNS["labels"])
    assert_fused_as_read(dataset, [3, 9, -1, 3, -10])
    assert find_fusion(dataset).batch(np.array([1, 2]))[0].is_contiguous()
    for outside in 10, -11:
        with pytest.raises(IndexError):
            find_fusion(dataset).batch(np.array([0, outside]))


@st.composite
def nested(draw, depth=3):
    module = draw(MODULES)
    kind = draw(st.sampled_from(["tensors", "subset", "concat"] if depth else ["tensors"]))
    if kind == "concat":
        return module.ConcatDataset(draw(st.lists(nested(depth - 1), min_size=1, max_size=3)))
    if kind == "subset":
        inner = draw(nested(depth - 1))
        indices = draw(st.lists(st.integers(-len(inner), len(inner) - 1), min_size=1, max_size=8))
        return module.Subset(inner, draw(st.sampled_from([list, tuple, np.array, torch.tensor]))(indices))
    size, dtype = draw(st.integers(1, 10)), draw(st.sampled_from([torch.float32] * 3 + [torch.float64]))
    return module.TensorDataset(ROWS[:size].to(dtype) + draw(st.integers(0, 99)), torch.arange(size))


@given(nested(), MODULES, st.sampled_from(["bare", "tuple", "dict"]), st.data())
def test_any_nesting_is_read_in_whole_batches(dataset, module, stack, data):
    if stack != "bare":
        dataset = module.StackDataset(*[dataset] * 2) if stack == "tuple" else module.StackDataset(x=dataset)
    indices = data.draw(st.lists(st.integers(-len(dataset), len(dataset) - 1), min_size=1, max_size=8))
    assert_fused_as_read(dataset, indices)


@pytest.mark.parametrize(("index", "error"), [(20, IndexError), (-21, ValueError)])
def test_an_index_outside_a_concat_raises_as_in_torch(index, error):
    dataset = theirs.ConcatDataset([theirs.TensorDataset(ROWS)] * 2)
    with pytest.raises(error):
        find_fusion(dataset).batch(np.array([0, index]))


def test_parts_of_different_shapes_raise_as_when_collated():
    dataset = ours.ConcatDataset([ours.TensorDataset(ROWS), ours.TensorDataset(ROWS[:, :1])])
    with pytest.raises(RuntimeError, match="shape"):
        find_fusion(dataset).batch(np.array([0, 10]))


def test_large_rows_are_written_into_the_workspaces_memory(monkeypatch):
    buffer = torch.empty(2, 2, 10_000)
    monkeypatch.setattr(current, "context", TaskContext(lambda shape, dtype: buffer))
    assert find_fusion(ours.TensorDataset(COLUMNS["large"])).batch(np.array([1, 2]))[0] is buffer


def test_a_batch_is_a_copy_and_sees_later_changes():
    dataset = theirs.TensorDataset(ROWS.clone())
    find_fusion(dataset).batch(np.array([0]))[0].zero_()
    assert_same(dataset.tensors[0], ROWS)
    dataset.tensors = (-ROWS,)
    assert_same(find_fusion(dataset).batch(np.array([1])), [-ROWS[1:2]])


class OwnItem(theirs.TensorDataset):
    def __getitem__(self, index):
        return 0


class OwnItems(theirs.TensorDataset):
    def __getitems__(self, indices):
        return indices


class Forwarding:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def __getitem__(self, index):
        return 0


def patched_instance():
    dataset = theirs.TensorDataset(ROWS)
    dataset.__getitems__ = list
    return dataset


@pytest.mark.parametrize(
    ("dataset", "reason"),
    [
        (OwnItem(ROWS), "OwnItem has a `__getitem__`"),
        (OwnItems(ROWS), "OwnItems has a `__getitems__`"),
        (Forwarding(theirs.TensorDataset(ROWS)), "Forwarding"),
        (patched_instance(), "replaced"),
        ([1, 2], "list"),
        (ours.Subset(OwnItems(ROWS), [0]), "OwnItems"),
        (ours.Subset(ours.TensorDataset(ROWS), [[0, 1]]), "integers"),
        (ours.ConcatDataset([ours.TensorDataset(ROWS), OwnItem(ROWS)]), "OwnItem"),
        (ours.ConcatDataset([ours.TensorDataset(ROWS)] * (MAX_PARTS + 1)), "more than"),
        (ours.StackDataset(OwnItem(ROWS)), "StackDataset"),
    ],
)
def test_other_behaviour_ends_the_fast_path_and_says_why(dataset, reason):
    fusion = find_fusion(dataset)
    assert (fusion.batch, fusion.sample) == (None, None)
    assert reason in " ".join(fusion.reasons)
    assert path_of(dataset, 0) is None


def test_a_patched_class_ends_the_fast_path_even_behind_functools_wraps(monkeypatch):
    class Plain(theirs.TensorDataset):
        pass

    assert find_fusion(Plain(ROWS)).batch is not None
    patch = functools.wraps(theirs.TensorDataset.__getitem__)(lambda self, index: 0)
    monkeypatch.setattr(theirs.TensorDataset, "__getitem__", patch)
    assert find_fusion(Plain(ROWS)).batch is None


@pytest.mark.parametrize("library", [stoker, torch.utils.data])
@pytest.mark.parametrize("named", [False, True])
def test_a_stack_of_bare_tensors_arrays_and_numbers_is_fused(library, named):
    columns = {"x": torch.rand(9, 3), "y": np.arange(9, dtype=np.int16), "z": [0.5] * 9}
    stack = library.StackDataset(**columns) if named else library.StackDataset(*columns.values())
    loader = stoker.DataLoader(stack, 4)
    assert loader.explain().fused
    torch.testing.assert_close(list(loader), list(torch.utils.data.DataLoader(stack, 4)), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("parts", "wrapped", "fused"), [(200, False, True), (400, False, False), (150, True, False)]
)
def test_datasets_that_are_joined_one_at_a_time(parts, wrapped, fused):
    joined = torch.utils.data.TensorDataset(torch.zeros(2))
    for number in range(1, parts):
        joined += torch.utils.data.TensorDataset(torch.full((number % 3,), float(number)))
        joined = torch.utils.data.Subset(joined, range(len(joined))) if wrapped else joined
    loader = stoker.DataLoader(joined, 50)
    assert loader.explain().fused == fused
    torch.testing.assert_close(list(loader), list(torch.utils.data.DataLoader(joined, 50)), rtol=0, atol=0)
