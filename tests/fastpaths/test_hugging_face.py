import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from record_helpers import assert_same, make_rows

from stoker import ConcatDataset, DataLoader, Subset, collate

datasets = pytest.importorskip("datasets")


@pytest.fixture(scope="module")
def table():
    rows = [
        row
        | {
            "score": n / 3,
            "flag": n % 2 == 0,
            "pair": [n, 0.1],
            "words": ["a"] * (n % 3),
            "gap": n % 5 or None,
        }
        for n, row in enumerate(make_rows(40))
    ]
    rows[3]["input_ids"] = rows[4]["input_ids"] = []
    whole = datasets.concatenate_datasets(
        [datasets.Dataset.from_list(part) for part in (rows[:17], rows[17:])]
    )
    return whole.cast_column("input_ids", datasets.List(datasets.Value("int32")))


def assert_like_torch(dataset, collate_fn, batch_size=6, fused=True):
    options = {"batch_size": batch_size, "shuffle": True, "collate_fn": collate_fn}
    ours = DataLoader(dataset, generator=torch.Generator().manual_seed(0), **options)
    theirs = torch.utils.data.DataLoader(dataset, generator=torch.Generator().manual_seed(0), **options)
    assert_same(list(ours), list(theirs))
    assert ours.explain().fused == fused
    assert not ours.explain().usage.failures


VIEWS = {
    "plain": lambda table: table,
    "shuffled": lambda table: table.shuffle(seed=0).select(range(3, 30)),
    "sliced": lambda table: table.select(range(5, 31)),
    "torch": lambda table: table.with_format("torch"),
    "some tensors": lambda table: table.with_format("torch", ["score", "id"], output_all_columns=True),
    "some columns": lambda table: table.with_format(None, ["text", "id"]),
    "nested": lambda table: Subset(ConcatDataset([table, table.shuffle(seed=1)]), range(70, 10, -2)),
}


@pytest.mark.parametrize("view", VIEWS)
def test_batches_are_torchs(table, view):
    assert_like_torch(VIEWS[view](table), collate.Pad())
    assert_like_torch(VIEWS[view](table), list, fused=False)
    assert_like_torch(VIEWS[view](table.select_columns(["id", "text", "score", "flag", "pair"])), None)


@settings(max_examples=50)
@given(
    st.fixed_dictionaries(
        {
            "value": st.sampled_from([0, -100, {"input_ids": 7}]),
            "side": st.sampled_from(["left", "right"]),
            "truncate": st.sampled_from(["left", "right"]),
            "multiple_of": st.integers(1, 8),
            "max_length": st.none() | st.integers(1, 8),
            "lengths": st.booleans(),
            "masks": st.sampled_from([False, True, {"pair": True}]),
            "dims": st.sampled_from([None, None, -1]),
        }
    ),
    st.sampled_from([None, "torch"]),
    st.sampled_from([1, 5]),
)
def test_padding_from_offsets_is_padding_of_the_samples(table, options, kind, batch_size):
    dataset = table.select(range(10)).with_format(kind, ["id", "input_ids", "pair"])
    assert_like_torch(dataset, collate.Pad(**options), batch_size)


def test_pad_gives_the_batches_of_the_usual_padding_collator():
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "<pad>": 1}, "?"))
    usual = transformers.DataCollatorWithPadding(
        transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    )
    rows = [
        {"input_ids": row["input_ids"], "attention_mask": [1] * len(row["input_ids"]), "labels": row["id"]}
        for row in make_rows(20)
    ]
    dataset = datasets.Dataset.from_list(rows)
    ours = DataLoader(dataset, 8, collate_fn=collate.Pad({"input_ids": 1}), num_workers=2)
    assert_same(
        list(ours), [dict(batch) for batch in torch.utils.data.DataLoader(dataset, 8, collate_fn=usual)]
    )


def test_what_datasets_converts_itself_is_left_to_it(table):
    numbers = table.select_columns(["id", "pair"])
    assert_like_torch(
        numbers.with_transform(lambda batch: {"id": [-n for n in batch["id"]]}), None, fused=False
    )
    assert_like_torch(numbers.with_format("numpy"), None, fused=False)
    assert_like_torch(numbers.with_format("torch", dtype=torch.float64), None, fused=False)
    assert_like_torch(numbers, collate.Pad().register(list, len), fused=False)
    images = datasets.Dataset.from_dict({"image": [Image.fromarray(np.eye(3, dtype=np.uint8))] * 4})
    assert_like_torch(images.with_format("torch"), None, fused=False)


def test_a_change_of_format_between_epochs_is_followed(table):
    dataset = table.select_columns(["score"])
    loader = DataLoader(dataset, 40)
    assert next(iter(loader))["score"].dtype is torch.float64
    dataset.set_format("torch")
    assert next(iter(loader))["score"].dtype is torch.float32


def test_errors_of_padding_name_the_field(table):
    with pytest.raises(ValueError, match=r"Cannot pad sample\['input_ids'\]: the value 0.5 does not fit"):
        list(DataLoader(table, 8, collate_fn=collate.Pad(0.5)))
    with pytest.raises(ValueError, match="names the field 'labels'"):
        list(DataLoader(table, 8, collate_fn=collate.Pad({"labels": -100})))
