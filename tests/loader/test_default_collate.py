import collections
import enum
import types

import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from hypothesis import given, settings
from hypothesis import strategies as st
from loader_helpers import HOMES, as_lists
from PIL import Image

import stoker

Pair = collections.namedtuple("Pair", "left right")
Colour = enum.IntEnum("Colour", "RED GREEN")

LEAVES = [
    lambda n: n,
    lambda n: n / 2,
    lambda n: n % 2 == 0,
    lambda n: n if n % 2 else n / 2,
    lambda n: n / 2 if n % 2 else n,
    lambda n: n % 2 == 0 or n,
    lambda n: n if n < 2 else None,
    lambda n: 2**70,
    lambda n: Colour(n % 2 + 1),
    lambda n: str(n),
    lambda n: bytes([n]),
    lambda n: None,
    lambda n: range(n, n + 2),
    lambda n: [0] * (n % 2),
    lambda n: np.float32(n),
    lambda n: np.float64(n),
    lambda n: np.uint8(n),
    lambda n: np.bool_(n),
    lambda n: np.str_(n),
    lambda n: np.array(n),
    lambda n: np.array([str(n)]),
    lambda n: np.zeros((0, 2)),
    lambda n: np.arange(6).reshape(2, 3).T + n,
    lambda n: np.arange(8)[:: n % 2 + 1][:4],
    lambda n: np.arange(400.0) + n,
    lambda n: np.ones(n + 1),
    lambda n: np.ones((2, n + 1)),
    lambda n: np.ones(2, [np.int64, np.float32][n % 2]),
    lambda n: np.ones(2) if n < 2 else [1.0, 2.0],
    lambda n: torch.tensor(n),
    lambda n: torch.ones(n + 1),
    lambda n: torch.full((2,), n, dtype=torch.bfloat16),
    lambda n: torch.ones(2, dtype=[torch.float32, torch.float64][n % 2]),
    lambda n: torch.ones(2) if n < 2 else 1.0,
    lambda n: torch.ones(2, requires_grad=True),
    lambda n: torch.eye(2).to_sparse(),
]
NESTINGS = [
    lambda a, b: (a, b),
    lambda a, b: [a, b],
    lambda a, b: {"a": a, 1: b},
    Pair,
    lambda a, b: collections.OrderedDict(a=a, b=b),
    lambda a, b: collections.defaultdict(list, a=a, b=b),
    lambda a, b: collections.deque([a, b]),
    lambda a, b: types.MappingProxyType({"a": a, "b": b}),
]


def nest(nesting, left, right):
    return lambda n: nesting(left(n), right(n))


SAMPLES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds(nest, st.sampled_from(NESTINGS), inner, inner),
    max_leaves=3,
)


def outcome(function, value):
    def describe(value):
        if isinstance(value, collections.abc.Mapping | collections.deque | list | tuple):
            pairs = value.items() if isinstance(value, collections.abc.Mapping) else enumerate(value)
            return type(value), [(key, describe(item)) for key, item in pairs]
        return type(value), getattr(value, "dtype", None), repr(value)

    try:
        return describe(function(value))
    except Exception as error:
        return type(error)


@settings(max_examples=300)
@given(SAMPLES, st.integers(1, 3))
def test_nested_samples_are_collated_and_converted_as_by_torch(sample, count):
    samples = [sample(n) for n in range(count)]
    assert outcome(stoker.default_collate, samples) == outcome(theirs.default_collate, samples)
    assert outcome(stoker.default_convert, samples[0]) == outcome(theirs.default_convert, samples[0])


@pytest.mark.parametrize("leaf", LEAVES)
def test_each_kind_of_leaf_is_collated_as_by_torch(leaf):
    samples = [leaf(n) for n in range(3)]
    assert outcome(stoker.default_collate, samples) == outcome(theirs.default_collate, samples)


@pytest.mark.parametrize("home", HOMES)
@pytest.mark.parametrize("collate_fn", [None, lambda samples: theirs.default_collate(samples)])
def test_mixed_dtypes_are_never_narrowed(home, collate_fn):
    samples = [torch.ones(1), torch.tensor([1 + 1e-12], dtype=torch.float64)]
    (batch,) = stoker.DataLoader(samples, 2, collate_fn=collate_fn, **HOMES[home])
    assert as_lists(batch) == (torch.float64, [[1.0], [1 + 1e-12]])


def first_batch(samples):
    return next(iter(stoker.DataLoader([None] * 7 + samples, 2, sampler=[7, 8])))


def test_a_key_that_the_first_sample_lacks_is_not_dropped():
    with pytest.raises(KeyError, match=r"\['extra'\] is in sample 8 but not in sample 7"):
        first_batch([{"a": 1}, {"a": 1, "extra": 2}])


def test_ragged_tensors_name_the_field_both_shapes_and_the_remedy():
    with pytest.raises(RuntimeError, match=r"'ids'.*\[2\] in sample 7.*\[3\] in sample 8.*collate\.Pad"):
        first_batch([{"ids": torch.ones(2)}, {"ids": torch.ones(3)}])


@pytest.mark.parametrize(
    ("value", "remedy"), [(Image.new("L", (2, 2)), "ToTensor"), (None, "None"), (object(), "collate.Lists")]
)
def test_what_cannot_be_stacked_is_named_with_a_remedy(value, remedy):
    with pytest.raises(TypeError, match=rf"sample\['x'\]\[1\].*{remedy}"):
        first_batch([{"x": (0, value)}] * 2)


def test_a_sample_that_contains_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nested more than 100"):
        stoker.default_collate([endless])


def test_types_registered_with_torch_are_honoured(monkeypatch):
    registry = theirs._utils.collate.default_collate_fn_map
    monkeypatch.setitem(registry, set, lambda batch, collate_fn_map: set().union(*batch))
    assert first_batch([[{1}], [{2}]]) == [{1, 2}]
