import functools
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from record_helpers import WRITERS, as_lines, assert_same, documents_in, make_rows, pa, pq, write_parquet

from stoker import ConcatDataset, DataLoader, Subset
from stoker.datasets import MixedDataset, PackedDataset, RecordDataset


def numbered(sizes):
    """Documents in which no token comes twice."""
    ends = np.cumsum([1, *sizes]).tolist()
    return [list(range(end, end + size)) for end, size in zip(ends, sizes, strict=False)]


@settings(max_examples=60)
@given(
    st.lists(st.integers(0, 40), max_size=40),
    st.integers(1, 24),
    st.sampled_from(["split", "truncate", "drop"]),
)
def test_no_token_is_lost_and_no_document_is_predicted_from_another(sizes, length, too_long):
    documents = numbered([1, *sizes])
    expected = {
        "split": [tokens[n : n + length] for tokens in documents for n in range(0, len(tokens), length)],
        "truncate": [tokens[:length] for tokens in documents if tokens],
        "drop": [tokens for tokens in documents if 0 < len(tokens) <= length],
    }[too_long]
    packed = PackedDataset([{"input_ids": tokens} for tokens in documents], length, too_long=too_long)
    rows = list(packed)
    assert sorted(piece for row in rows for piece in documents_in(row)) == expected
    for row in rows:
        assert {name: (value.shape, value.dtype) for name, value in row.items()} == dict.fromkeys(
            ["input_ids", "labels", "position_ids"], ((length,), torch.int64)
        )
        labels = [label for piece in documents_in(row) for label in [-100, *piece[1:]]]
        assert row["labels"].tolist() == labels + [-100] * (length - len(labels))
    assert packed.fill == sum(map(len, expected)) / (len(rows) * length)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.integers(1, 100, 8000),
        lambda rng: rng.integers(90, 111, 4000),
        lambda rng: rng.integers(100, 256, 3000),
        lambda rng: rng.lognormal(5, 1, 3000).astype(int),
        lambda rng: np.sort(rng.integers(1, 100, 8000))[::-1] + rng.integers(0, 20, 8000),
    ],
    ids=["uniform", "alike", "middling", "long tail", "sorted"],
)
def test_rows_are_99_percent_full(draw):
    sizes = draw(np.random.default_rng(0))
    assert sizes.sum() / (len(PackedDataset([np.ones(size, int) for size in sizes], 1024)) * 1024) >= 0.99


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_model_sees_each_document_as_if_it_were_alone(attention):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 16, "initializer_range": 0.5}
    config = transformers.LlamaConfig(
        num_hidden_layers=2, num_attention_heads=2, use_cache=False, attn_implementation=attention, **sizes
    )
    model, documents = transformers.LlamaForCausalLM(config).eval(), numbered([5, 9, 3, 12, 7, 4, 2])
    (batch,) = DataLoader(PackedDataset(documents, 24), 8)
    with torch.no_grad():
        packed = model(**batch)
        alone = [model(torch.tensor([tokens]), labels=torch.tensor([tokens])) for tokens in documents]
        leaking = model(batch["input_ids"]).logits
    for tokens, output in zip(documents, alone, strict=True):
        places = torch.isin(batch["input_ids"], torch.tensor(tokens))
        torch.testing.assert_close(packed.logits[places], output.logits[0], atol=1e-4, rtol=1e-4)
    assert not torch.allclose(leaking, packed.logits, atol=0.1)
    targets = [len(tokens) - 1 for tokens in documents]
    assert packed.loss.item() == pytest.approx(np.average([o.loss for o in alone], weights=targets), rel=1e-5)


def test_labels_of_the_documents_are_kept_and_class_labels_are_not(tmp_path):
    chats = [{"input_ids": [5, 6, 7], "labels": [-100, -100, 7]}, {"input_ids": [8, 9], "labels": [8, 9]}]
    write_parquet(tmp_path / "a.parquet", chats)
    for source in (chats, RecordDataset(tmp_path)):
        (row,) = PackedDataset(source, 6, pad_token_id=2)
        assert row["input_ids"].tolist() == [5, 6, 7, 8, 9, 2]
        assert row["labels"].tolist() == [-100, -100, 7, -100, 9, -100]
    assert PackedDataset([{"ids": [5, 6], "labels": 1}], 2, "ids")[0]["labels"].tolist() == [-100, 6]


@pytest.mark.parametrize(
    "join", [MixedDataset, ConcatDataset, lambda parts: Subset(sum(parts[1:], parts[0]), range(21))]
)
@pytest.mark.parametrize("step", [1, -1])
def test_labels_are_kept_beside_a_source_that_has_none(tmp_path, join, step):
    write_parquet(tmp_path / "chats.parquet", [{"input_ids": [5, 6, 7], "labels": [-100, -100, 7]}])
    write_parquet(tmp_path / "texts.parquet", [{"input_ids": [1, 2, 3]}] * 20)
    sources = [RecordDataset(tmp_path / f"{name}.parquet") for name in ("chats", "texts")]
    (batch,) = DataLoader(PackedDataset(join(sources[::step]), 3), 32)
    assert sorted(batch["labels"].tolist()) == [[-100, -100, 7]] + [[-100, 2, 3]] * 20


def test_one_document_with_faulty_labels_is_an_error_and_the_others_keep_theirs():
    chats = [{"input_ids": [5, 6, 7], "labels": labels} for labels in [[7]] + [[-100, -100, 7]] * 3]
    packed = PackedDataset(chats, 3)
    assert packed[1]["labels"].tolist() == [-100, -100, 7]
    with pytest.raises(ValueError, match="Document 0 has 1 labels for 3 input_ids"):
        packed[0]


@pytest.mark.parametrize("kind", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"])
def test_tokens_of_any_type_keep_their_values(tmp_path, kind):
    extremes = [int(np.iinfo(kind).max), int(np.iinfo(kind).min)]
    pq.write_table(
        pa.table({"input_ids": pa.array([extremes], pa.list_(pa.type_for_alias(kind)))}), tmp_path / "a.pq"
    )
    (batch,) = DataLoader(PackedDataset(RecordDataset(tmp_path), 3, pad_token_id=-1), 2, sampler=[0, 0])
    assert batch["input_ids"].tolist() == [[*extremes, -1]] * 2
    assert batch["position_ids"].tolist() == [[0, 1, 0]] * 2


@pytest.mark.parametrize("suffix", ["parquet", "arrows", "jsonl"])
def test_files_pack_as_their_rows_do_under_any_reader(tmp_path, suffix):
    rows = make_rows(300, longest=30)
    WRITERS[suffix](tmp_path / f"a.{suffix}", rows)
    packed = PackedDataset(Subset(RecordDataset(tmp_path), range(299, 9, -1)), 32)
    assert sorted(piece for row in packed for piece in documents_in(row)) == [
        r["input_ids"] for r in rows[10:]
    ]
    loader = DataLoader(packed, 7, num_workers=2)
    assert_same(list(loader), list(torch.utils.data.DataLoader(pickle.loads(pickle.dumps(packed)), 7)))
    assert loader.explain().fused == (suffix != "jsonl")
    assert not loader.explain().usage.failures


def test_documents_are_measured_once_until_the_files_or_the_transform_change(tmp_path, capsys):
    (tmp_path / "a.jsonl").write_bytes(as_lines(make_rows(50)))
    shift = 0

    def measures(transform):
        packed = PackedDataset(RecordDataset(tmp_path, transform=transform), 32)
        expected = map(transform, RecordDataset(tmp_path))
        assert sorted(piece for row in packed for piece in documents_in(row)) == sorted(expected)
        return "Measuring" in capsys.readouterr().err

    def tokenise(row):
        return [byte + shift for byte in row["text"].encode()]

    assert measures(tokenise)
    assert not measures(tokenise)
    assert measures(lambda row: list(row["text"].encode())[:8])
    shift = 1
    assert measures(tokenise)
    (tmp_path / "a.jsonl").write_bytes(as_lines(make_rows(60)))
    assert measures(tokenise)


def cut(row, most=0):
    return row["input_ids"][:most]


class Cut:
    def __init__(self, most):
        self.most = most

    def __call__(self, row):
        return cut(row, self.most)


@pytest.mark.parametrize(
    "make",
    [
        Cut,
        lambda most: Cut(most).__call__,
        lambda most: functools.partial(cut, most=most),
        lambda most: lambda row: cut(row, most),
        lambda most: lambda row, most=most: cut(row, most),
        lambda most: eval("lambda row: [cut(row, MOST) for _ in 'a'][0]", {"cut": cut, "MOST": most}),
    ],
    ids=["object", "method", "partial", "closure", "default", "global"],
)
def test_documents_are_measured_again_when_a_setting_of_the_transform_changes(tmp_path, capsys, make):
    """The first documents are too short to show the change."""
    (tmp_path / "a.jsonl").write_bytes(as_lines([{"input_ids": [1]}] * 20 + [{"input_ids": [2] * 9}]))
    for most, is_measured in ((4, True), (6, True), (4, False)):
        (row,) = PackedDataset(RecordDataset(tmp_path, transform=make(most)), 32)
        assert (row["input_ids"] == 2).sum() == most
        assert ("Measuring" in capsys.readouterr().err) == is_measured


def test_a_document_that_has_changed_is_an_error():
    documents = numbered([3, 4, 5])
    packed = PackedDataset(documents, 16)
    documents[1].append(99)
    with pytest.raises(ValueError, match="Document 1 has 5 input_ids, but had 4 when the rows were packed"):
        packed[0]


def test_a_bad_document_follows_on_error_and_takes_no_other_with_it(tmp_path):
    rows = make_rows(40)
    (tmp_path / "a.jsonl").write_bytes(b"{oops\n" + as_lines(rows))
    packed = PackedDataset(RecordDataset(tmp_path), 32)
    with pytest.raises(ValueError, match="line 1: it is not JSON"):
        list(DataLoader(packed))
    loader = DataLoader(packed, None, on_error="skip")
    assert sorted(piece for row in loader for piece in documents_in(row)) == [
        row["input_ids"] for row in rows
    ]
    assert [error.file for error in loader.errors] == [f"{tmp_path}/a.jsonl, line 1"]


def test_mistakes_are_named():
    with pytest.raises(KeyError, match=r"no 'input_ids', only \['text'\]"):
        PackedDataset([{"text": "a"}], 8)
    with pytest.raises(TypeError, match="list of integers, but is a str"):
        PackedDataset([{"text": "a"}], 8, "text")
    with pytest.raises(ValueError, match="Document 1 has 9 tokens"):
        PackedDataset(numbered([2, 9]), 8, too_long="raise")
    with pytest.raises(ValueError, match="too_long cannot be 'cut'"):
        PackedDataset([[1]], 8, too_long="cut")
    with pytest.raises(ValueError, match="nothing to pack"):
        PackedDataset([[]], 8)
    with pytest.raises(ValueError, match="documents are padded"):
        PackedDataset([{"input_ids": [5, 0], "attention_mask": [1, 0]}], 8)
    with pytest.raises(TypeError, match="is a stream"):
        PackedDataset(iter([[1]]), 8)


@pytest.mark.parametrize("stored", [False, True])
def test_a_packed_mixture_goes_on_through_its_sources_in_later_epochs(tmp_path, stored):
    sources = [make_rows(200, longest=20), make_rows(30, 200, longest=20)]
    if stored:
        for number, rows in enumerate(sources):
            write_parquet(tmp_path / f"{number}.parquet", rows)
        sources = [RecordDataset(tmp_path / f"{number}.parquet", buffer_size=1) for number in range(2)]
    mixed = MixedDataset(sources, [0.5, 0.5], 60)
    loader = DataLoader(PackedDataset(mixed, 32), 4, shuffle=True, seed=3)
    epochs = [
        [
            piece[0] - 1
            for batch in loader
            for row in zip(*batch.values(), strict=True)
            for piece in documents_in(dict(zip(batch, row, strict=True)))
        ]
        for _ in range(9)
    ]
    assert Counter(epochs[0]) == Counter(row["id"] for row in mixed)
    early = [number for epoch in epochs[:5] for number in epoch if number < 200]
    assert len(set(early)) == len(early) > 130
    assert {number for epoch in epochs for number in epoch} == set(range(230))


def test_packed_rows_get_worker_processes_however_they_are_nested(tmp_path):
    write_parquet(tmp_path / "a.parquet", [{"input_ids": tokens} for tokens in numbered([3] * 40)])
    packed = PackedDataset(RecordDataset(tmp_path / "a.parquet"), 8)
    for dataset in packed, Subset(packed, [0, 1]), MixedDataset([packed, packed], [1, 1]):
        explanation = DataLoader(dataset, 2, num_workers=2).explain()
        assert explanation.fused and explanation.executor == "processes"
