"""A batch is the user's, whatever route it took."""

import gc
import multiprocessing
import os

import numpy as np
import psutil
import pytest
import torch
from loader_helpers import HOMES, Noisy, Pictures

import stoker
from stoker.engine.transport import serialize

VIEWS = {
    "slice": lambda batch: batch[1:],
    "detach": torch.Tensor.detach,
    "data": lambda batch: batch.data,
    "numpy": lambda batch: batch.numpy()[::2],
    "dlpack": torch.from_dlpack,
    "storage": lambda batch: torch.empty(0).set_(batch.untyped_storage()),
}


@pytest.mark.parametrize("home", HOMES)
def test_a_batch_is_never_overwritten_while_any_view_of_it_lives(home):
    kept = []
    for step, (pictures, _) in enumerate(stoker.DataLoader(Pictures(8 * 30), 8, **HOMES[home])):
        if step < len(VIEWS):
            view = list(VIEWS.values())[step](pictures)
            kept.append((view, torch.as_tensor(view).clone()))
    gc.collect()
    assert all(torch.equal(torch.as_tensor(view), copy) for view, copy in kept)


@pytest.mark.parametrize("home", HOMES)
def test_autograd_keeps_its_saved_batch(home):
    weight = torch.ones((), requires_grad=True)
    loader = stoker.DataLoader(Pictures(8 * 12), 8, **HOMES[home])
    sum((pictures * weight).mean() for pictures, _ in loader).backward()
    assert weight.grad == pytest.approx(sum(range(96)) / 8)


@pytest.mark.parametrize("home", HOMES)
def test_buffers_are_recycled_though_labels_are_kept(home):
    loader = stoker.DataLoader(Pictures(8 * 60), 8, **HOMES[home])
    places, labels = zip(*((pictures.data_ptr(), labels) for pictures, labels in loader), strict=True)
    assert len(set(places)) <= 16
    assert torch.cat(labels).tolist() == list(range(480))


def test_a_batch_that_the_collate_fn_keeps_is_not_overwritten():
    history = []

    def with_an_old_batch(samples):
        history.append(stoker.default_collate(samples)[0])
        return history[-1], history[0]

    for step, (now, first) in enumerate(
        stoker.DataLoader(Pictures(40), 2, num_workers=1, collate_fn=with_an_old_batch)
    ):
        assert (now[0].unique().tolist(), first[0].unique().tolist()) == ([2 * step], [0])


@pytest.mark.linux
def test_keeping_more_batches_than_mappings_costs_only_memory(monkeypatch):
    monkeypatch.setattr(serialize, "_MOST_LEASES", 3)
    batches = list(stoker.DataLoader(Pictures(30), num_workers=2))
    assert [pictures.unique().item() for pictures, _ in batches] == list(range(30))
    with open("/proc/self/maps") as maps:
        assert maps.read().count("memfd:stoker") < 15


class Marked(torch.Tensor):
    pass


def odd_values(scale):
    block = torch.arange(24.0 * scale).reshape(2, 3, 4, scale)
    marked = block.as_subclass(Marked)
    marked.note = "kept"
    return {
        "channels last": block.contiguous(memory_format=torch.channels_last),
        "strided": block[:, ::2],
        "expanded": block[:1].expand(3, -1, -1, -1),
        "bfloat16": block.bfloat16(),
        "complex": block.to(torch.complex64).conj(),
        "bool": block > 5,
        "scalar": torch.tensor(3),
        "empty": torch.ones(0, 4),
        "sparse": torch.eye(3).to_sparse(),
        "needs grad": block.clone().requires_grad_(),
        "subclass": marked,
        "array": block.numpy(),
        "fortran": np.asfortranarray(block.numpy()),
        "gapped array": block.numpy()[:, ::2],
        "many": [block + n for n in range(40)],
        "text": "x" * 100 * scale,
    }


@pytest.mark.parametrize("scale", [1, 3000])
def test_any_value_crosses_from_a_process_unchanged(scale):
    loader = stoker.DataLoader(Noisy(3), num_workers=1, collate_fn=lambda _: odd_values(scale))
    expected = odd_values(scale)
    for got in list(loader):
        assert got.pop("text") == expected["text"]
        for name, value in got.items():
            assert type(value) is type(expected[name])
            torch.testing.assert_close(value, expected[name], rtol=0, atol=0)
        assert got["channels last"].stride() == expected["channels last"].stride()
        assert got["needs grad"].requires_grad
        assert got["subclass"].note == "kept"
        assert got["array"].flags.writeable


def test_large_tasks_and_large_results_do_not_block_each_other():
    batches = [list(range(start, start + 100_000)) for start in range(12)]
    loader = stoker.DataLoader(
        range(200_000),
        batch_sampler=batches,
        num_workers=1,
        prefetch_factor=12,
        collate_fn=lambda s: "x" * 60_000,
    )
    assert [len(batch) for batch in loader] == [60_000] * 12


@pytest.mark.fork
def test_a_batch_is_not_overwritten_while_a_forked_child_may_hold_it():
    fork = multiprocessing.get_context("fork")
    done = fork.Event()
    for step, (pictures, _) in enumerate(stoker.DataLoader(Pictures(80), 2, num_workers=2)):
        if step == 0:
            child = fork.Process(target=lambda: os._exit(done.wait() and int(pictures.numpy().max())))  # noqa: B023
            child.start()
    done.set()
    child.join()
    assert child.exitcode == 1


@pytest.mark.parametrize("images", [1, 50])
@pytest.mark.linux
def test_keeping_one_field_keeps_no_other(images):
    def mapped():
        return sum(m.size for m in psutil.Process().memory_maps(grouped=False) if "memfd:stoker" in m.path)

    def collate(_):
        return [torch.ones(1 << 21).chunk(images)[0].clone() for _ in range(images)], torch.ones(1 << 15)

    before = mapped()
    kept = [batch[1] for batch in stoker.DataLoader(range(8), num_workers=1, collate_fn=collate)]
    assert mapped() - before < 2 * sum(labels.nbytes for labels in kept)


DTYPES = {kind for kind in vars(torch).values() if isinstance(kind, torch.dtype) and "qint" not in str(kind)}


@pytest.mark.filterwarnings("ignore:.*is experimental")
@pytest.mark.parametrize("route", ["process", "cache"])
def test_every_dtype_passes_empty_or_not(route):
    def tensors():
        for dtype in sorted(DTYPES - {torch.quint8, torch.quint4x2, torch.quint2x4}, key=str):
            for rows in (0, 3, 5000):
                raw = (torch.arange(rows * 32) % 2).to(torch.uint8).view(rows, 32)
                whole = raw.view(dtype) if rows else torch.empty(0, 2, dtype=dtype)
                yield from (whole, whole[::2], whole.T)

    def content(tensor):
        raw = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
        size, strides = tensor.dtype.itemsize, [stride * tensor.dtype.itemsize for stride in tensor.stride()]
        return (
            tensor.dtype,
            tensor.shape,
            raw.as_strided((*tensor.shape, size), (*strides, 1)).numpy().tobytes(),
        )

    if route == "cache":
        cached = stoker.datasets.CachedDataset([list(tensors())], "100MB")
        arrived = [cached[0], cached[0]][1]
    else:
        (arrived,) = stoker.DataLoader([0], num_workers=1, collate_fn=lambda _: list(tensors()))
    assert list(map(content, arrived)) == list(map(content, tensors()))


@pytest.mark.parametrize(("count", "growth"), [(5, 0), (40, 0), (40, 1000)])
def test_fields_of_like_size_do_not_overwrite_each_other(count, growth):
    def collate(samples):
        return [torch.full((20_000 + growth * field,), 100 * samples[0] + field) for field in range(count)]

    for step, batch in enumerate(stoker.DataLoader(range(8), num_workers=1, collate_fn=collate)):
        assert all(map(torch.equal, batch, collate([step])))
