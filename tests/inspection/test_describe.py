import collections
import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from stoker import describe, tv_tensors
from stoker.inspection import ranges


def rows(batch):
    return {row.name: row for row in describe(batch).rows}


def test_a_batch_prints_as_a_table():
    batch = {"image": torch.tensor([[0.0, 1.0], [2.0, 5.0]]), "meta": (np.array([3, 4]), "cat")}
    assert repr(describe(batch)).splitlines() == [
        "batch    dict     2 items",
        "  image  Tensor   (2, 2)    float32  0 to 5, mean 2",
        "  meta   tuple    2 items",
        "    [0]  ndarray  (2,)      int64    3 to 4, mean 3.5",
        "    [1]  str      length 3           'cat'",
    ]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_nan_and_inf_are_counted_and_kept_out_of_the_range(dtype):
    row = rows(torch.tensor([1, 3, torch.nan, torch.inf, -torch.inf], dtype=dtype))["batch"]
    assert (row.values, row.warning) == ("1 to 3, mean 2", "! 1 NaN, 2 inf")


@pytest.mark.filterwarnings("ignore")
def test_unusual_values():
    boxes = tv_tensors.BoundingBoxes([[1, 1, 1, 1]], format="XYWH", canvas_size=(4, 4))
    cases = [
        (torch.zeros(0, 4), "empty"),
        (torch.tensor(7), "7"),
        (torch.full((2,), torch.nan), ""),
        (torch.tensor([True, False, True]), "2 of 3 true"),
        (torch.tensor([2**62 + 1]), str(2**62 + 1)),
        (torch.tensor([65535], dtype=torch.uint16), "65535"),
        (torch.tensor([3 + 4j]), "5, of magnitudes"),
        (torch.ones(2, requires_grad=True), "all 1, requires grad"),
        (torch.ones(2, device="meta"), "on meta"),
        (torch.eye(3).to_sparse(), "all 1, sparse, of the stored values"),
        (torch.ones(1, 3, 2, 2).to(memory_format=torch.channels_last), "all 1, channels last"),
        (torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged), "all 1, nested"),
        (boxes, "all 1, XYWH"),
        (np.array(["a", "b"]), "['a', 'b']"),
        (np.ma.array([1, 99], mask=[0, 1]), "1"),
        (np.float32(0.5), "0.5"),
        (Image.new("L", (3, 2), 9), "all 9"),
        (10**5000, "of up to 16610 bits"),
        (Path("a.jpg"), "'a.jpg'"),
        (None, ""),
        (iter([1]), ""),
        (object(), ""),
    ]
    assert [rows(value)["batch"].values for value, _ in cases] == [text for _, text in cases]


def test_a_long_list_is_described_as_a_whole():
    targets = [{"boxes": torch.ones(n, 4)} for n in range(20)]
    targets[13]["boxes"][0, 0] = torch.nan
    targets[5]["extra"] = 1
    found = rows([*targets, None])
    assert (found["boxes"].shape, found["boxes"].warning) == ("(0..19, 4)", "! 1 NaN")
    assert found["[*] (1 of 21)"].kind == "NoneType"
    assert "extra (1 of 20)" in found


def test_named_tuples_dataclasses_and_objects_show_their_fields():
    @dataclasses.dataclass
    class Record:
        inner: object

    class Plain:
        def __init__(self):
            self.pair = collections.namedtuple("Pair", "left right")(1, 2)

    assert list(rows(Record(Plain()))) == ["batch", "inner", "pair", "left", "right"]


def test_cycles_and_huge_batches_end_and_say_what_is_left_out():
    cycle = {}
    cycle["self"] = cycle
    assert rows(cycle)["self"].warning == "contains itself"
    deep, wide = [], []
    for _ in range(2000):
        deep, wide = [deep], [wide] * 4
    assert "nested too deeply" in repr(describe(deep))
    assert "only the first 300 rows" in repr(describe(wide))
    assert "the first 10,000 are read" in repr(describe(range(10**12)))
    assert "the first 50 are shown" in repr(describe(dict.fromkeys(range(1000))))


def test_users_text_stays_text():
    described = describe({"<b>\x1b[2J": "<script>\n\x07"})
    assert all(line.isprintable() for line in repr(described).split("\n"))
    assert len(repr(described).splitlines()) == 2
    assert "<script>" not in described._repr_html_()
    assert "&lt;b&gt;" in described._repr_html_()


@given(arrays.arrays(np.float32, arrays.array_shapes(min_dims=0, max_dims=3, min_side=0)), st.integers(1, 30))
def test_a_range_taken_in_pieces_is_that_of_the_whole(values, piece):
    found, finite = ranges.Range(), values[np.isfinite(values)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranges, "_PIECE", piece)
        found.include(torch.from_numpy(values))
    assert (found.nans, found.infinities) == (np.isnan(values).sum(), np.isinf(values).sum())
    assert (found.low, found.high) == (finite.min(initial=np.inf), finite.max(initial=-np.inf))
    assert found.finite == finite.size


def test_another_librarys_array_gives_its_shape_and_is_not_read():
    class Lazy:
        __slots__ = ()
        shape, dtype = (5, 2), "int8"

        def __array__(self):
            raise AssertionError

    assert describe(Lazy()).rows[0][2:5] == ("Lazy", "(5, 2)", "int8")
