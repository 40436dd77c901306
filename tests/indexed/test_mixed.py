import io
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from record_helpers import assert_same, make_rows, write_arrow, write_parquet

from stoker import ConcatDataset, DataLoader, Subset, TensorDataset, collate, transforms
from stoker.datasets import ImageFolder, MixedDataset, PackedDataset, RecordDataset, TokenDataset
from stoker.datasets.indexed.shares import Shares
from stoker.fastpaths import path_of


def sources_of(*sizes):
    return [range(1000 * source, 1000 * source + size) for source, size in enumerate(sizes)]


def assert_gone_through_before_repeated(seen, sources):
    for source in sources:
        own = [sample for sample in seen if sample in source]
        for start in range(0, len(own), len(source)):
            assert len(set(part := own[start : start + len(source)])) == len(part)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(1, 30), st.integers(0, 9)), max_size=5), st.integers(1, 70), st.booleans()
)
def test_each_source_gets_its_share_and_is_gone_through_before_it_repeats(others, size, shuffle):
    sizes, weights = zip((7, 3), *others, strict=True)
    sources, seen = sources_of(*sizes), []
    loader = DataLoader(MixedDataset(sources, weights, size), 16, shuffle=shuffle)
    for _ in range(4):
        epoch = torch.cat(list(loader)).tolist()
        counts = Counter(sample // 1000 for sample in epoch)
        assert len(epoch) == size
        assert all(
            abs(counts[n] - Fraction(size * weight, sum(weights))) < 1 for n, weight in enumerate(weights)
        )
        seen += epoch
    assert_gone_through_before_repeated(seen, sources)


@pytest.mark.parametrize("shuffle", [False, True])
def test_every_batch_has_about_the_shares(shuffle):
    mixed = MixedDataset(sources_of(900, 900, 900), [0.6, 0.3, 0.1], 6000)
    for batch in DataLoader(mixed, 20, shuffle=shuffle):
        assert abs(np.bincount(batch // 1000, minlength=3) - [12, 6, 2]).max() <= 1


def test_a_share_of_less_than_a_sample_gets_its_turns():
    mixed, seen = MixedDataset(sources_of(9, 9), [0.99, 0.01], 10), []
    for epoch in range(1000, 1100):
        mixed.set_epoch(epoch)
        seen += mixed
    assert sum(sample >= 1000 for sample in seen) in (9, 10, 11)


def test_places_are_exact_in_a_trillion_samples():
    shares, size = Shares(np.array([0.5, 0.3, 0.2]), 10**12), 10**12
    sources, counts = shares.locate(np.arange(size - 100, size), 0)
    for source, total in enumerate(shares.counts(0)):
        own = counts[sources == source].tolist()
        assert own == list(range(total - len(own), total))


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 2, "executor": "threads"},
        {"fuse": False},
    ],
    ids=["persistent", "threads", "unfused"],
)
@pytest.mark.filterwarnings("ignore:A Subset of a MixedDataset")
def test_the_epoch_reaches_every_worker_through_any_wrapper(options):
    mixed = MixedDataset(sources_of(50, 7), [3, 1], 20)
    with DataLoader(Subset(mixed + mixed, range(20)), 20, **options) as loader:
        for epoch in range(3):
            seen = next(iter(loader)).tolist()
            mixed.set_epoch(epoch)
            assert seen == list(mixed)
            mixed.set_epoch(0)


def test_the_seed_is_the_mixtures_or_else_the_loaders():
    def first(mixture_seed, loader_seed):
        mixed = MixedDataset(sources_of(500, 500), None, 20, seed=mixture_seed)
        return set(next(iter(DataLoader(mixed, 20, shuffle=True, seed=loader_seed))).tolist())

    assert first(None, 1) == first(1, 2) == first(1, None) != first(None, 2)


def test_a_mixture_in_a_mixture_keeps_its_own_pace():
    sources = sources_of(11, 5, 40)
    inner = MixedDataset(sources[:2], [1, 1], 6)
    loader = DataLoader(MixedDataset([inner, sources[2]], [2, 1], 27), 9, shuffle=True, seed=0)
    seen = [sample for _ in range(6) for batch in loader for sample in batch.tolist()]
    assert Counter(sample // 1000 for sample in seen) == {0: 54, 1: 54, 2: 54}
    assert_gone_through_before_repeated(seen, sources)


def fused_sources(kind, folder):
    if kind == "tensors":
        return [TensorDataset(torch.arange(n, 2 * n)) for n in (10, 30)]
    if kind == "tokens":
        np.save(folder / "a.npy", np.arange(400) % 7)
        return [TokenDataset(folder, 8, overlap=n, eos_token_id=0) for n in range(2)]
    if kind == "images":
        for number in range(8):
            (folder / f"{number % 2}/{number % 4}").mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (8, 8), (number,) * 3).save(folder / f"{number % 2}/{number % 4}/{number}.png")
        return [ImageFolder(folder / name, transforms.ToTensor()) for name in "01"]
    write_parquet(folder / "a.parquet", make_rows(60))
    write_arrow(folder / "b.arrow", make_rows(25, 60))
    records = [RecordDataset(folder / name) for name in ("a.parquet", "b.arrow")]
    if kind == "tokens and packed":
        return [PackedDataset(records[0], 8), fused_sources("tokens", folder)[0]]
    return records if kind == "records" else [PackedDataset(source, 16) for source in records]


@pytest.mark.parametrize("kind", ["tensors", "tokens", "images", "records", "packed", "tokens and packed"])
def test_nested_mixtures_are_read_in_whole_batches(tmp_path, kind):
    first, second = fused_sources(kind, tmp_path)
    mixed = MixedDataset(
        [MixedDataset([first, second], [1, 3], 7), ConcatDataset([second, first])], [2, 1], 50
    )
    join = collate.Pad() if kind == "records" else None
    loader = DataLoader(mixed, 16, collate_fn=join)
    for epoch in range(2):
        mixed.set_epoch(epoch)
        assert_same(list(loader), list(torch.utils.data.DataLoader(mixed, 16, collate_fn=join)))
        assert loader.explain().fused
        assert not loader.explain().usage.failures


def test_an_error_names_the_file_behind_the_mixture(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": 0}\n{"id": 1}\n{')
    loader = DataLoader(MixedDataset([RecordDataset(tmp_path)], None, 3), 3, on_error="skip")
    for _ in range(3):
        assert sorted(next(iter(loader))["id"].tolist()) == [0, 1]
        assert [error.file for error in loader.errors] == [f"{tmp_path}/a.jsonl, line 3"]
    assert path_of(loader.dataset, 0) is None  # Outside a task, it would be the file of another epoch.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], []), "at least one"),
        (([[1], [2]], [1]), "must be 2 numbers"),
        (([[1], [2]], [1, -1]), "not negative"),
        (([[1], [2]], [1, float("nan")]), "finite"),
        (([[1], []], [1, 1]), "Dataset 1 is empty"),
        (([[1]], [1], 0), "num_samples"),
        (([[1]], [1], 10**13), "at most"),
        (([io.BytesIO()], [1]), "is a stream"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MixedDataset(*arguments)


def test_a_split_of_a_mixture_warns_and_a_mixture_of_splits_does_not(recwarn):
    DataLoader(MixedDataset([Subset(source, range(5)) for source in sources_of(10, 10)]), shuffle=True)
    assert not recwarn
    with pytest.warns(UserWarning, match="training sees the held-out ones"):
        DataLoader(Subset(MixedDataset(sources_of(10, 10)), range(5)), shuffle=True)
