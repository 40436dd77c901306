import enum
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close
from torch.utils.data import default_collate as torch_collate

from stoker.base.context import current
from stoker.collate import Lists, Pad, Padded

SIDES = st.sampled_from(["left", "right"])


@dataclass(frozen=True, slots=True)
class Example:
    ids: object
    label: object

    def __post_init__(self):
        assert isinstance(self.label, int)


class Plain:
    def __init__(self, ids, inner=None):
        self.ids, self.inner = ids, inner


class Slotted:
    __slots__ = ("ids",)

    def __init__(self, ids):
        self.ids = ids


class Pair(NamedTuple):
    source: object
    target: object


class Colour(enum.Enum):
    RED = 1


@given(
    st.lists(st.lists(st.integers(1, 99), max_size=12), min_size=1, max_size=5),
    st.sampled_from([list, lambda row: np.array(row, np.int64), lambda row: torch.tensor(row).long()]),
    SIDES,
    SIDES,
    st.integers(1, 5),
    st.none() | st.integers(1, 8),
)
def test_sequences_are_cut_padded_measured_and_masked(rows, kind, side, truncate, multiple, most):
    pad = Pad(
        -1, side=side, truncate=truncate, multiple_of=multiple, max_length=most, lengths=True, masks=True
    )
    data, lengths, mask = pad([{"deep": (0, {"ids": kind(row)})} for row in rows])["deep"][1]["ids"]
    rows = [row[:most] if truncate == "right" else row[-(most or 99) :] for row in rows]
    width = -(-max(map(len, rows)) // multiple) * multiple
    fillers = [[-1] * (width - len(row)) for row in rows]
    assert data.tolist() == [r + f if side == "right" else f + r for r, f in zip(rows, fillers, strict=True)]
    assert data.dtype == torch.int64
    assert lengths.tolist() == [len(row) for row in rows]
    assert torch.equal(mask, data != -1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8, torch.bool])
def test_frames_are_padded_as_torch_pads_them(dtype):
    frames = [(torch.rand(length, 3) * 9).to(dtype) for length in (2, 5, 0)]
    assert_close(Pad(1)(frames), pad_sequence(frames, batch_first=True, padding_value=1))


def test_samples_of_one_shape_give_torchs_batch():
    samples = [(torch.rand(2, 3), {"a": np.ones(2), "b": 1.5, "c": np.int16(n)}, True) for n in range(3)]
    assert_close(Pad()(samples), torch_collate(samples))


def test_each_field_may_have_its_own_options():
    samples = [{"ids": [1] * n, "labels": [2] * n, "extra": {"ids": [3] * n}} for n in (1, 3)]
    pad = Pad({"labels": -100, ("extra", "ids"): 7}, masks={"labels": True}, side={"extra": "left"})
    batch = pad(samples)
    assert batch["ids"][0].tolist() == [1, 0, 0]
    assert batch["labels"].data[0].tolist() == [2, -100, -100]
    assert batch["labels"].lengths is None
    assert batch["extra"]["ids"][0].tolist() == [7, 7, 3]


def test_a_position_means_one_of_the_sample_itself():
    samples = [(Pair([1] * n, [2] * n), [3] * n) for n in (1, 2)]
    pair, last = Pad({1: 9})(samples)
    assert (pair.target[0].tolist(), last[0].tolist()) == ([2, 0], [3, 9])


@pytest.mark.parametrize("sizes", [[(5, 9), (7, 3)], [(7, 9)]])
def test_images_and_their_masks_stay_aligned(sizes):
    samples = [(torch.ones(3, *size), {"mask": torch.ones(size, dtype=torch.uint8)}) for size in sizes]
    images, target = Pad({"mask": 255}, multiple_of=4, lengths={0: True}, masks={0: True})(samples)
    assert images.data.shape == (len(sizes), 3, 8, 12)
    assert images.lengths.tolist() == [list(size) for size in sizes]
    assert torch.equal(images.mask, images.data[:, 0] == 1)
    assert torch.equal(images.mask, target["mask"] != 255)


def test_numpy_images_keep_their_channels_last():
    images = [np.ones((2, 5, 3), np.uint8)[:, ::-1], np.ones((3, 1, 3), np.uint8)]
    assert Pad(multiple_of=4)(images).shape == (2, 4, 8, 3)


def test_a_length_in_another_dimension_is_asked_for_rather_than_guessed():
    samples = [{"mel": torch.ones(4, frames)} for frames in (2, 6)]
    assert Pad()(samples)["mel"].shape == (2, 4, 6)
    with pytest.raises(ValueError, match=r"sample\['mel'\] differs .* dimension 1.*dims="):
        Pad(lengths=True)(samples)
    assert Pad(lengths=True, dims=-1, max_length=3)(samples)["mel"].lengths.tolist() == [2, 3]


def test_lists_of_lists_are_padded_at_both_levels():
    batch = Pad(-1)([{"words": [[1], [2, 3]]}, {"words": []}, {"words": [[4]]}])
    assert batch["words"].tolist() == [[[1, -1], [2, 3]], [[-1, -1], [-1, -1]], [[4, -1], [-1, -1]]]


def test_types_are_promoted_but_not_by_empty_samples():
    assert Pad()([torch.tensor([]), torch.ones(2, 4, dtype=torch.int32)]).dtype == torch.int32
    assert Pad()([torch.ones(1), torch.ones(2, dtype=torch.float64)]).dtype == torch.float64
    assert Pad()([[1], [0.5, 2]]).tolist() == [[1, 0], [0.5, 2]]


def test_token_ids_stored_in_16_bits_keep_their_type():
    batch = Pad()([np.array([50_000], np.uint16), np.array([1, 2], np.uint16)])
    assert (batch.dtype, batch.tolist()) == (torch.uint16, [[50_000, 0], [1, 2]])


def test_gradients_flow_through_padding():
    weights = torch.ones(3, requires_grad=True)
    Pad()([weights, weights[:1]]).sum().backward()
    assert weights.grad.tolist() == [2, 1, 1]


def test_objects_come_back_as_their_own_class():
    batch = Pad()([Plain([1] * n, Pair(Example([2] * n, n), Slotted([3] * n))) for n in (1, 2)])
    assert (type(batch), type(batch.inner.source), type(batch.inner.target)) == (Plain, Example, Slotted)
    assert batch.inner.source.label.tolist() == [1, 2]
    assert batch.inner.source.ids.tolist() == [[2, 0], [2, 2]]
    assert batch.inner.target.ids.tolist() == [[3, 0], [3, 3]]


@pytest.mark.parametrize("collate", [Pad(), Lists(), Lists("label")])
@pytest.mark.parametrize(
    "values",
    [
        [None, None],
        [torch.ones(2), None],
        [Image.new("RGB", (2, 3)), Image.new("L", (4, 1))],
        ["a", "b"],
        [Path("a"), Path("b")],
        [Colour.RED, Colour.RED],
        [np.array(["a"]), np.array(["b", "c"])],
    ],
)
def test_what_is_not_numeric_stays_a_list(collate, values):
    kept = collate([{"x": value, "label": 0} for value in values])["x"]
    assert type(kept) is list
    assert all(ours is theirs for ours, theirs in zip(kept, values, strict=True))


@pytest.mark.parametrize("values", [[["a"], ["b"]], [[], ["b", "c"]], [[{"id": 1}], []]])
def test_lists_of_words_or_records_stay_with_their_sample(values):
    assert Pad()([{"x": value} for value in values])["x"] == values


def first_ids(values):
    return [value.ids[0] for value in values]


@pytest.mark.parametrize("make", [Pad, Lists])
def test_a_registered_type_is_joined_by_its_function_also_after_pickling(make):
    class Derived(Plain):
        pass

    collate = pickle.loads(pickle.dumps(make().register(Plain, first_ids)))
    assert collate([(0, Derived([4])), (1, Plain([5, 6]))])[1] == [4, 5]
    assert make()([(0, Plain([4]))])[1] != [4]


def test_batches_are_made_in_the_workspace(monkeypatch):
    made = []

    def allocate(shape, dtype):
        made.append(torch.ones(shape, dtype=dtype))
        return made[-1]

    monkeypatch.setattr(current.context, "allocate", allocate)
    batch = Pad(masks=True)([[5], [6, 7]])
    assert isinstance(batch, Padded)
    assert batch.data is made[0] and batch.mask is made[1]
    assert batch.data.tolist() == [[5, 0], [6, 7]]


def test_lists_keeps_detection_samples_apart():
    samples = [(torch.ones(3, n, n), {"boxes": torch.ones(n, 4)}) for n in (1, 2)]
    assert_close(Lists()(samples), [list(column) for column in zip(*samples, strict=True)])
    assert Lists()([Example([1], 0), Example([], 1)]).ids == [[1], []]


def test_lists_stacks_the_fields_that_are_not_named():
    images, target = Lists("boxes")([(torch.ones(2), {"boxes": torch.ones(n, 4), "id": n}) for n in (1, 2)])
    assert images.shape == (2, 2)
    assert target["id"].tolist() == [1, 2]
    assert [len(boxes) for boxes in target["boxes"]] == [1, 2]


def containing_itself():
    sample = Plain([1])
    sample.inner = sample
    return sample


@pytest.mark.parametrize(
    ("collate", "values", "error", "message"),
    [
        (Pad(), [torch.ones(2), torch.ones(2, 2)], RuntimeError, r"\['x'\] has shape \[2, 2\] in sample 1"),
        (Pad(-100), [np.ones(1, "u1"), np.ones(2, "u1")], ValueError, r"\['x'\].*-100 does not fit"),
        (Pad(0.5), [[1], [1, 2]], ValueError, r"\['x'\].*0.5 does not fit"),
        (Pad(), [[1], [2**70]], ValueError, r"\['x'\] of sample 1"),
        (Pad(), [torch.ones(1), "text"], TypeError, r"\['x'\] is a str in sample 1"),
        (Pad(), [{"a": 1}, {"a": 1, "b": 2}], KeyError, r"\['x'\]\['b'\]"),
        (Pad(), [Plain([1]), Slotted([1])], TypeError, r"\['x'\] is a Plain .* Slotted"),
        (Pad(), [containing_itself()], ValueError, "nested more than"),
        (Pad(), [("a",), ("a", "b")], RuntimeError, r"\['x'\] is a tuple.*Give a list"),
        (Pad(dims=1), [[1]], ValueError, r"\['x'\] has 1 dimensions"),
        (Pad({"label": -1}), [[1]], ValueError, r"names the field 'label'.*sample\['x'\]"),
        (Lists("y"), [1], ValueError, "names the field 'y'"),
        (Lists(), [], ValueError, "no samples"),
    ],
)
def test_errors_name_the_field(collate, values, error, message):
    with pytest.raises(error, match=message):
        collate([{"x": value} for value in values])


@pytest.mark.parametrize(
    "options",
    [{"side": "top"}, {"multiple_of": 0}, {"max_length": {"a": -1}}, {"value": "0"}, {"masks": ["a"]}],
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Pad(**options)
