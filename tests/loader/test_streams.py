"""The stream protocol: state, errors, chains and `shard`."""

import itertools
import os
import pickle
import random
from unittest import mock

import pytest
import torch
from loader_helpers import HOMES, KILL, Resumable, first_time, indices
from rank_helpers import forked_ranks, gathered, lists

import stoker
from stoker import DataLoader
from stoker.base.ranks import Ranks
from stoker.datasets import TarShards, write_shards
from stoker.engine import autotune

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:DataLoader worker")


def stop_after(loader, steps):
    batches = iter(loader)
    return indices(itertools.islice(batches, steps)), loader.state_dict(), batches


def resumed(loader, state):
    loader.load_state_dict(state)
    return indices(loader)


def die_once(folder):
    if stoker.get_worker_info() and first_time(folder, "died"):
        os.kill(os.getpid(), KILL)


class Packer(stoker.IterableDataset):
    """Mixes documents in a buffer, by a generator that its state leaves out."""

    def __init__(self, size=600, buffer=200, draw=random.randrange, markers=None):
        self.size, self.buffer, self.draw, self.markers = size, buffer, draw, markers
        self.start = (0, [])

    def __iter__(self):
        (self.read, self.held), self.start = self.start, (0, [])
        numbers = list(stoker.shard(range(self.size)))
        while self.held or self.read < len(numbers):
            while len(self.held) < self.buffer and self.read < len(numbers):
                self.held.append((numbers[self.read], [numbers[self.read]] * 50))
                self.read += 1
            if self.markers and self.read == self.buffer + 30:
                die_once(self.markers)
            yield self.held.pop(self.draw(len(self.held)))[0]

    def state_dict(self):
        return {"read": self.read, "held": list(self.held)}

    def load_state_dict(self, state):
        self.start = state["read"], state["held"]


@pytest.fixture
def rare_snapshots(monkeypatch):
    """However slowly the test runs."""
    monkeypatch.setattr("stoker.engine.workers.stream._SNAPSHOT_SPACING", 1e9)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.fork
def test_a_large_state_is_not_taken_after_every_batch(workers):
    class Counted(Packer):
        taken = torch.zeros(()).share_memory_()

        def state_dict(self):
            self.taken += 1
            return super().state_dict()

    assert len(list(DataLoader(Counted(2000, 900), 2, num_workers=workers))) == 1000
    assert 1 <= Counted.taken < 100


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_large_state_resumes_with_each_sample_once(workers, seed, rare_snapshots):
    def make():
        return DataLoader(Packer(), 4, num_workers=workers, seed=seed)

    loader, seen = make(), []
    for numbers in itertools.islice(batches := iter(loader), 21):
        seen += numbers.tolist()
        random.random()  # The trainer draws too.
    state = loader.state_dict()
    assert ("snapshot" in state["progress"]["ranks"]["0"]["streams"][0]) == bool(workers)
    rest = resumed(make(), state)
    assert sorted(seen + rest) == list(range(600))
    assert rest == indices(batches) or not (workers or seed)


def test_a_dead_worker_is_replayed_from_its_last_snapshot(tmp_path, rare_snapshots):
    loader = DataLoader(Packer(markers=tmp_path), 4, num_workers=2)
    assert sorted(indices(loader)) == list(range(600))
    assert loader.stats().restarts == 1


@pytest.mark.fork
def test_a_replay_that_goes_another_way_is_reported(rare_snapshots):
    def make():
        return DataLoader(Packer(5000, 4000, random.SystemRandom().randrange), 4, num_workers=2)

    state = stop_after(make(), 20)[1]
    with pytest.raises(UserWarning, match="other samples when its latest batches were read again"):
        resumed(make(), state)


@pytest.mark.parametrize("home", HOMES)
def test_a_state_dict_that_raises_is_reported(home):
    class Broken(Resumable):
        def state_dict(self):
            return 1 / 0

    with pytest.warns(UserWarning, match="Broken") as caught:
        _, state, batches = stop_after(DataLoader(Broken(12), 2, **HOMES[home]), 3)
        assert resumed(DataLoader(Broken(12), 2, **HOMES[home]), state) == indices(batches) != []
    assert "ZeroDivisionError" in str(caught[0].message)


@pytest.fixture
def urls(tmp_path):
    rows = ({"id": n, "json": b"{broken" if n == 5 else b"1"} for n in range(40))
    return write_shards(rows, tmp_path / "shards", max_samples=10, progress=False)


def carrying_on(loader):
    batches, seen, errors = iter(loader), [], []
    while True:
        try:
            seen += indices([next(batches)])
        except StopIteration:
            return sorted(seen), errors
        except (ValueError, OSError, RuntimeError) as error:
            errors.append(error)


@pytest.mark.parametrize("shuffle", [0, 7])
@pytest.mark.parametrize("home", HOMES)
def test_shards_go_on_after_an_error_that_was_caught(urls, home, shuffle):
    os.remove(urls[2])
    seen, errors = carrying_on(DataLoader(TarShards(urls, shuffle, fields=("id", "json")), **HOMES[home]))
    assert seen == [n for n in range(40) if n != 5 and n // 10 != 2]
    assert len(errors) == 2


@pytest.mark.parametrize("home", HOMES)
def test_a_generator_that_has_raised_says_that_it_cannot_go_on(home):
    class Generated(stoker.IterableDataset):
        def __iter__(self):
            yield from map(int, stoker.shard("12x456"))

    _, (error, said) = carrying_on(DataLoader(Generated(), **HOMES[home]))
    assert type(error) is ValueError and "generator that has raised cannot go on" in str(said)
    with pytest.raises(ValueError, match="cannot go on"):
        list(DataLoader(Generated(), on_error="skip", **HOMES[home]))


def test_a_generator_that_is_wrapped_does_not_end_silently():
    class Wrapped(stoker.IterableDataset):
        def __iter__(self):
            return map(abs, (int(text) for text in "12x4"))

    with pytest.raises(UserWarning, match="ended right after an error"):
        list(DataLoader(Wrapped(), on_error="skip"))


def chain(urls, join=stoker.ChainDataset, **options):
    return join([TarShards(part, 4, fields=("id",), **options) for part in (urls[:2], urls[2:])])


@pytest.mark.parametrize("join", [stoker.ChainDataset, lambda parts: parts[0] + parts[1]])
@pytest.mark.parametrize("home", ["inline", "threads"])
def test_a_chain_of_shards_resumes_exactly_without_replay(urls, home, join):
    for steps in range(1, 8):
        _, state, batches = stop_after(DataLoader(chain(urls, join), 5, **HOMES[home]), steps)
        assert resumed(DataLoader(chain(urls, join), 5, **HOMES[home]), state) == indices(batches) != []
    for url in urls[:2]:
        os.truncate(url, 0)
    assert len(resumed(DataLoader(chain(urls, join), 5, **HOMES[home]), state)) == 5


def test_a_chain_of_shards_keeps_its_workers(urls, tmp_path, monkeypatch):
    def deadly(number):
        return die_once(tmp_path) if number == 33 and not (tmp_path / "died").exists() else number

    monkeypatch.setattr(autotune, "usable_cpus", lambda: 2)
    loader = DataLoader(chain(urls, transform=deadly), 3, num_workers="auto")
    assert sorted(indices(loader)) == list(range(40))
    assert (loader.num_workers, loader.stats().restarts) == (2, 1)


def test_a_chain_of_a_thousand_streams():
    stream = Resumable(1)
    for _ in range(999):
        stream += Resumable(1)
    assert len(indices(DataLoader(stream, 100))) == 1000


def test_another_loader_on_the_same_shards_leaves_a_checkpoint_alone(urls):
    stream = TarShards(urls, fields=("id",))
    loader = DataLoader(stream, 5)
    batches = iter(loader)
    next(batches)
    list(DataLoader(stream, 50))
    next(batches)
    assert resumed(DataLoader(stream, 5), loader.state_dict()) == list(range(10, 40))


@pytest.mark.parametrize("keeps_iterator", [True, False])
@pytest.mark.parametrize("home", HOMES)
def test_a_checkpoint_after_the_last_batch_adds_no_epoch(urls, home, keeps_iterator):
    first, second = (DataLoader(TarShards(urls, 8, fields=("id",)), 5, **HOMES[home]) for _ in range(2))
    batches = iter(first)
    list(itertools.islice(batches, 8))
    batches = batches if keeps_iterator else None
    second.load_state_dict(state := first.state_dict())
    assert sum(1 for _ in range(state["epoch"], 3) for _ in second) == 16
    assert state["epoch"] == 1 or not keeps_iterator


def test_a_shuffled_hugging_face_stream_loses_nothing_of_its_buffer(tmp_path):
    datasets = pytest.importorskip("datasets", "3")  # tests/datasets imports too, without a version.

    def make(step=None):
        stream = datasets.Dataset.from_dict({"x": range(60)}).to_iterable_dataset(4).shuffle(0, buffer_size=8)
        return DataLoader(
            stream.map(step), 2, num_workers=2, collate_fn=lambda rows: [torch.tensor([r["x"] for r in rows])]
        )

    seen, state, batches = stop_after(make(), 7)
    expected = seen + indices(batches)
    with pytest.warns(UserWarning, match="resumes by replay"):
        assert seen + resumed(make(), state) == expected
        assert indices(make(lambda row: (row["x"] == expected[30] and die_once(tmp_path)) or row)) == expected
    assert sorted(expected) == list(range(60))


class Files(stoker.IterableDataset):
    def __init__(self, shuffles_itself=False):
        self.shuffles_itself = shuffles_itself

    def __iter__(self):
        files = list(range(64))
        if self.shuffles_itself:
            random.shuffle(files)
        yield from stoker.shard(files, shuffle=not self.shuffles_itself)


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("home", HOMES)
def test_shard_shuffles_alike_for_all_readers_and_anew_each_epoch(home, seed):
    loader = DataLoader(Files(), 4, seed=seed, **HOMES[home])
    first, second = indices(loader), indices(loader)
    assert sorted(first) == sorted(second) == list(range(64)) != first != second


def test_shard_shuffles_under_torchs_loader():
    loader = torch.utils.data.DataLoader(Files(), 4, num_workers=2)
    first, second = indices(loader), indices(loader)
    assert sorted(first) == sorted(second) == list(range(64)) != first != second


def test_workers_that_disagree_on_the_items_are_caught():
    with pytest.raises(RuntimeError, match=r"different orders.*shuffle=True"):
        list(DataLoader(Files(shuffles_itself=True), 4, num_workers=2, seed=0))


def test_ranks_that_disagree_on_the_items_are_caught():
    def on_a_rank():
        with pytest.raises(RuntimeError, match="different orders"):
            list(DataLoader(Files(shuffles_itself=True), 4, seed=0, distributed=True))
        with pytest.raises(UserWarning, match=r"draws random numbers before it calls stoker\.shard"):
            list(DataLoader(Files(shuffles_itself=True), 4, seed=0, distributed="exact"))
        return lists(DataLoader(Files(), 4, seed=0, distributed="exact"))

    assert sorted(gathered(forked_ranks(2, on_a_rank))) == list(range(64))


def test_what_ranks_exchange_does_not_grow_with_the_buffer_and_any_checkpoint_serves_all(tmp_path):
    urls = write_shards(({"id": n} for n in range(2400)), tmp_path, max_samples=600, progress=False)

    def on_a_rank():
        def make(shuffle):
            return DataLoader(TarShards(urls, shuffle, fields=("id",)), 20, distributed=True, seed=0)

        most = []
        for shuffle in (10, 1000):
            with mock.patch.object(
                Ranks, "gather_bytes", autospec=True, side_effect=Ranks.gather_bytes
            ) as gather:
                _, state, batches = stop_after(make(shuffle), 30)
            most.append(max(max(len(call.args[1]), call.args[2]) for call in gather.call_args_list))
            torch.distributed.broadcast_object_list(box := [state], 0)
            assert resumed(make(shuffle), box[0]) == indices(batches) != []
        assert most[0] == most[1] < len(pickle.dumps(state)) / 5
        return box[0]["progress"]["ranks"]["1"]["streams"][0]["snapshot"][0]

    assert all(forked_ranks(2, on_a_rank))  # The replay does not begin at the start.


def test_a_stream_that_is_split_in_worker_init_fn_gets_no_warning():
    class Halved(stoker.IterableDataset):
        def __iter__(self):
            return iter(range(self.first, 6, 2))

    def split(worker):
        torch.utils.data.get_worker_info().dataset.first = worker

    assert indices(DataLoader(Halved(), num_workers=2, worker_init_fn=split)) == list(range(6))


def test_a_chain_with_a_part_that_has_no_state_says_that_it_replays():
    def make():
        return DataLoader(stoker.ChainDataset([Files(), Files()]), 2, seed=0)

    _, state, batches = stop_after(make(), 5)
    with pytest.warns(UserWarning, match="resumes by replay"):
        assert resumed(make(), state) == indices(batches)


class Sharded(stoker.IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return stoker.shard(self.items())


def shuffled():
    return random.sample(range(64), 64)


@pytest.mark.parametrize(
    "stream",
    [
        Sharded(lambda: torch.randperm(2000)),
        Sharded(lambda: dict(enumerate(shuffled())).values()),
        Sharded(lambda: iter(shuffled())),
        Sharded(lambda: enumerate(shuffled())),
        Files() + Sharded(shuffled),
    ],
    ids=["tensor", "values", "iterator", "pairs", "later call"],
)
def test_items_of_any_kind_that_readers_disagree_on_are_caught(stream):
    with pytest.raises((RuntimeError, UserWarning), match=r"readers gave stoker\.shard"):
        list(DataLoader(stream, 4, num_workers=2, seed=0))


def test_readers_may_augment_what_they_shard_and_come_to_their_calls_in_any_order():
    class Mixed(stoker.IterableDataset):
        def __iter__(self):
            yield from (number for number, _ in stoker.shard((n, torch.rand(2)) for n in range(4)))
            for start in (4, 8, 8, 12)[:: -1 if stoker.get_worker_info().id else 1]:
                yield from stoker.shard(list(range(start, start + 4)))
            yield from stoker.shard([16, 17])

    class Opened(Mixed):
        def __iter__(self):
            return itertools.chain(stoker.shard([18, 19]), super().__iter__())

    assert set(indices(DataLoader(Opened(), 4, num_workers=2, executor="threads"))) == set(range(20))


class Told(stoker.IterableDataset):
    told = 0

    def set_epoch(self, epoch):
        self.told = epoch

    def __iter__(self):
        return stoker.shard([self.told] * 2)


@pytest.mark.parametrize("home", HOMES)
def test_the_epoch_reaches_the_parts_of_a_chain_and_persistent_workers(home):
    parts = [Told(), Told()]
    chained = stoker.ChainDataset(parts)
    with DataLoader(chained, seed=0, persistent_workers=home != "inline", **HOMES[home]) as loader:
        assert [indices(loader) for _ in range(2)] == [[0] * 4, [1] * 4]
        for part in parts:
            part.set_epoch(7)
        assert [indices(loader) for _ in range(2)] == [[7] * 4, [8] * 4]


def test_chained_hugging_face_streams_split_over_ranks_and_are_whole_after_a_resumed_epoch():
    datasets = pytest.importorskip("datasets", "3")  # tests/datasets imports too, without a version.
    parts = [datasets.Dataset.from_dict({"x": range(n, n + 12)}).to_iterable_dataset(2) for n in (0, 12)]

    def make(**options):
        return DataLoader(
            stoker.ChainDataset(parts),
            3,
            collate_fn=lambda rows: torch.tensor([r["x"] for r in rows]),
            **options,
        )

    _, state, _ = stop_after(loader := make(), 2)
    assert [resumed(loader, state), indices(loader)] == [list(range(6, 24)), list(range(24))]
    assert sorted(gathered(forked_ranks(2, lambda: lists(make(distributed=True))))) == list(range(24))
