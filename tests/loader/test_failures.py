"""Bad samples, dead workers and stalls."""

import ctypes
import os
import signal
import sys
import threading
import time

import psutil
import pytest
import torch
from loader_helpers import (
    HOMES,
    KILL,
    Counting,
    Faulty,
    Killer,
    Noisy,
    Resumable,
    first_time,
    indices,
    run,
)
from PIL import Image

import stoker
from stoker import datasets
from stoker import transforms as T
from stoker.engine import scheduler

pytestmark = pytest.mark.filterwarnings("ignore:DataLoader worker")


class Picky(Exception):
    def __init__(self, code, *, where):
        super().__init__(f"code {code} at {where}")
        self.code, self.lock = code, threading.Lock()


def local_error():
    class Local(LookupError):
        pass

    return Local("mine")


@pytest.mark.parametrize("home", HOMES)
@pytest.mark.parametrize(
    "make",
    [
        lambda: ValueError("boom"),
        lambda: KeyError("key"),
        lambda: IndexError(),
        lambda: FileNotFoundError(2, "No such file", "a.jpg"),
        lambda: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        pytest.param(lambda: Picky(4, where="here"), marks=pytest.mark.fork),
        pytest.param(local_error, marks=pytest.mark.fork),
    ],
)
def test_the_users_own_exception_arrives_with_the_index(make, home):
    error = make()
    text = str(error)
    with pytest.raises(type(error), match="sample 13") as caught:
        list(stoker.DataLoader(Faulty(20, {13}, error), 4, **HOMES[home]))
    assert caught.type is type(error)
    assert text in str(caught.value)
    assert "__getitem__" in str(caught.getrepr(style="native"))
    assert getattr(caught.value, "code", 4) == 4


@pytest.mark.parametrize("home", HOMES)
def test_stop_iteration_does_not_end_the_epoch_silently(home):
    with pytest.raises(RuntimeError, match=r"(?s)StopIteration.*sample 3"):
        list(stoker.DataLoader(Faulty(8, {3}, StopIteration()), 2, **HOMES[home]))


@pytest.mark.parametrize("home", ["threads", "processes"])
def test_exit_in_a_worker_does_not_end_the_trainer_silently(home):
    with pytest.raises(RuntimeError, match=r"(?s)SystemExit.*sample 3"):
        list(stoker.DataLoader(Faulty(8, {3}, SystemExit(0)), 2, **HOMES[home]))


@pytest.mark.parametrize("home", HOMES)
def test_the_loop_may_carry_on_after_an_error(home):
    batches = iter(stoker.DataLoader(Faulty(8, {1}), 2, **HOMES[home]))
    with pytest.raises(ValueError):
        next(batches)
    assert indices(batches) == list(range(2, 8))


@pytest.mark.parametrize("home", ["threads", "processes"])
def test_a_failing_worker_init_fn_is_reported(home):
    with pytest.raises(ZeroDivisionError, match="worker_init_fn"):
        list(stoker.DataLoader(range(4), worker_init_fn=lambda worker: 1 / 0, **HOMES[home]))


@pytest.mark.fork
def test_a_sample_that_cannot_be_pickled_is_named():
    with pytest.raises(TypeError, match="sample 2"):
        list(stoker.DataLoader([0, 1, threading.Lock(), 3], 2, num_workers=1, collate_fn=list))


@pytest.mark.plain_pickle
def test_what_spawn_cannot_pickle_is_named():
    dataset = Noisy(4)
    with pytest.raises(Exception, match="collate_fn cannot be pickled"):
        list(
            stoker.DataLoader(dataset, num_workers=1, multiprocessing_context="spawn", collate_fn=lambda s: s)
        )
    dataset.steps = [abs, lambda value: value]
    with pytest.raises(Exception, match=r"dataset\.steps\[1\] cannot be pickled"):
        list(stoker.DataLoader(dataset, num_workers=1, multiprocessing_context="spawn"))


class FaultyBatches(Faulty):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


@pytest.mark.parametrize("home", HOMES)
@pytest.mark.parametrize("kind", [Faulty, FaultyBatches])
def test_skipping_shortens_a_batch_and_leaves_an_empty_one_out(kind, home):
    loader = stoker.DataLoader(kind(8, {1, 4, 5}), 2, on_error="skip", max_errors=3, **HOMES[home])
    for _ in range(2):
        assert [batch.tolist() for batch in loader] == [[0], [2, 3], [6, 7]]
        assert [(index, type(error)) for index, _, error in loader.errors] == [
            (n, ValueError) for n in (1, 4, 5)
        ]


def test_replacing_keeps_batches_full_and_repeats_on_any_executor():
    loaders = [
        stoker.DataLoader(Faulty(12, {1, 4, 5}), 2, on_error="replace", seed=0, **home)
        for home in HOMES.values()
    ]
    results = [indices(loader) for loader in loaders]
    assert results[0] == results[1] == results[2]
    assert len(results[0]) == 12
    assert set(results[0]) == set(range(12)) - {1, 4, 5}
    assert [error.index for error in loaders[2].errors] == [1, 4, 5]


def test_a_replacement_never_comes_from_outside_the_sampler():
    sampler = stoker.SubsetRandomSampler(range(6))
    seen = indices(stoker.DataLoader(Faulty(1000, {0, 3}), sampler=sampler, on_error="replace"))
    assert len(seen) == 6
    assert set(seen) == {1, 2, 4, 5}


@pytest.mark.parametrize(("on_error", "message"), [("skip", "max_errors=5"), ("replace", "in its place")])
def test_a_dataset_that_is_all_bad_raises(on_error, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        list(stoker.DataLoader(Faulty(50, range(50)), 2, on_error=on_error, max_errors=5))


def test_running_out_of_memory_is_said_and_never_skipped():
    with pytest.raises(MemoryError, match="Out of memory"):
        list(stoker.DataLoader(Faulty(4, {1}, MemoryError()), on_error="skip"))


@pytest.mark.parametrize("home", HOMES)
@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_half_a_jpeg_is_named_and_skipped_alike_fused_or_not(tmp_path, on_error, home):
    (tmp_path / "class").mkdir()
    for number in range(6):
        Image.effect_noise((64, 64), 60).convert("RGB").save(tmp_path / "class" / f"{number}.jpg")
    cut = tmp_path / "class" / "4.jpg"
    cut.write_bytes(cut.read_bytes()[:1200])
    folder = datasets.ImageFolder(tmp_path, T.Compose([T.RandomResizedCrop(8), T.ToTensor()]))
    with pytest.raises(OSError, match=r"sample 4 \(.*4\.jpg"):
        list(stoker.DataLoader(folder, 3, **HOMES[home]))
    fused, plain = (
        stoker.DataLoader(folder, 3, on_error=on_error, seed=0, fuse=fuse, **HOMES[home])
        for fuse in (True, False)
    )
    assert fused.explain().fused
    assert run(fused) == run(plain)
    assert [error[:2] for error in fused.errors] == [(4, str(cut))]


def test_a_stream_skips_only_if_it_can_read_on():
    class Mapped(stoker.IterableDataset):
        def __iter__(self):
            return map(int, "12x4")

    class Generated(stoker.IterableDataset):
        def __iter__(self):
            yield from Mapped()

    loader = stoker.DataLoader(Mapped(), 2, on_error="skip")
    assert (indices(loader), len(loader.errors)) == ([1, 2, 4], 1)
    with pytest.raises(ValueError, match="batch 1 of the stream"):
        list(stoker.DataLoader(Generated(), 2, on_error="skip"))


@pytest.mark.parametrize("how", [KILL, signal.SIGSEGV, signal.SIGTERM])
def test_a_dead_worker_is_replaced_and_the_bytes_are_the_same(how, tmp_path):
    loader = stoker.DataLoader(Killer(30, {3, 17, 18}, tmp_path, how), 4, True, num_workers=2, seed=1)
    end = how.name if os.name == "posix" else f"code {how.value}"
    with pytest.warns(RuntimeWarning, match=f"{end}.*sample (3|17|18)"):
        assert run(loader) == run(stoker.DataLoader(Noisy(30), 4, True, seed=1))
    assert loader.stats().restarts == 3


def test_persistent_workers_killed_between_epochs_are_replaced():
    loader = stoker.DataLoader(
        Noisy(8), 2, num_workers=2, persistent_workers=True, collate_fn=lambda _: os.getpid()
    )
    for pid in (old := set(loader)):
        psutil.Process(pid).kill()
    new = list(loader)
    assert len(new) == 4
    assert not old & set(new)


class KillerBatches(Killer):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


@pytest.mark.parametrize("kind", [Killer, KillerBatches])
def test_a_sample_that_kills_every_worker_is_named_or_skipped(kind):
    with pytest.raises(RuntimeError, match=r"(?s)3 workers in a row.*(out of memory|code 15).*sample 13\."):
        list(stoker.DataLoader(kind(20, {13}), 4, num_workers=2))
    loader = stoker.DataLoader(kind(20, {5, 13, 14}), 4, num_workers=2, on_error="skip", max_restarts=4)
    assert indices(loader) == [n for n in range(20) if n not in (5, 13, 14)]
    assert [error.index for error in loader.errors] == [5, 13, 14]


def crash(_):
    if os.name == "posix":
        ctypes.string_at(0)
    ctypes.windll.kernel32.ExitProcess(0xC0000005)  # There, ctypes would make an exception of the fault.


def test_max_restarts_ends_a_collate_fn_that_always_crashes():
    batches = iter(stoker.DataLoader(range(4), 2, num_workers=1, max_restarts=2, collate_fn=crash))
    with pytest.raises(
        RuntimeError,
        match=r"(SIGSEGV|status 0xC0000005) while collating the batch of samples 0, 1.*max_restarts=2",
    ):
        next(batches)
    with pytest.raises(RuntimeError, match="stopped"):
        next(batches)


def test_a_worker_that_cannot_start_is_not_started_again():
    with pytest.raises(RuntimeError, match="code 3 while starting"):
        list(stoker.DataLoader(range(4), num_workers=1, worker_init_fn=lambda _: os._exit(3)))


def test_a_stream_with_a_state_survives_its_workers(tmp_path):
    def batches(*deaths):
        return run(stoker.DataLoader(Resumable(31, *deaths), 3, num_workers=2, seed=0))

    assert batches({0, 9, 10, 30}, tmp_path) == batches()


def test_a_stream_without_a_state_raises_when_its_worker_dies(tmp_path):
    def die_once(samples):
        if samples[0][0] == 4 and first_time(tmp_path, "died"):
            os.kill(os.getpid(), KILL)

    with pytest.raises(RuntimeError, match="state_dict"):
        list(stoker.DataLoader(Counting(10), 2, num_workers=1, collate_fn=die_once))


class Stuck(Noisy):
    def __init__(self, gate):
        super().__init__(8)
        self.gate = gate

    def __getitem__(self, index):
        return self.wait_for_the_gate() if index == 5 else index

    def wait_for_the_gate(self):
        while not self.gate.exists():
            time.sleep(0.01)
        return 5


@pytest.mark.parametrize("home", ["threads", "processes"])
def test_a_timeout_names_the_sample_and_shows_the_stack(home, tmp_path):
    batches, seen = iter(stoker.DataLoader(Stuck(tmp_path / "open"), 2, timeout=1, **HOMES[home])), []
    while True:  # Spawned workers take longer than the timeout to start.
        with pytest.raises(RuntimeError, match="timed out") as caught:
            seen.extend(batches)
        if len(seen) == 2 and "is starting" not in str(caught.value):
            break
    caught.match(r"(?s)Worker 0 is loading sample 5.*wait_for_the_gate.*1 is idle")
    (tmp_path / "open").touch()
    assert indices([*seen, *batches]) == list(range(8))


def test_a_long_stall_warns_once(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "STALL_SECONDS", 0.3)
    threading.Timer(1.5, (tmp_path / "open").touch).start()
    with pytest.warns(RuntimeWarning, match=r"(?s)waited.*Worker 0") as caught:
        assert torch.cat(list(stoker.DataLoader(Stuck(tmp_path / "open"), 2, num_workers=2))).tolist() == [
            *range(8)
        ]
    assert sum("waited" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_a_passing_error_in_getitems_costs_no_sample(on_error):
    class Flaky(Noisy):
        calls = 0

        def __getitems__(self, indices):
            self.calls += len(indices) > 1
            if len(indices) > 1 and self.calls in (2, 3):
                raise ConnectionError("reset")
            return indices

    loader = stoker.DataLoader(Flaky(12), 4, on_error=on_error)
    with pytest.warns(UserWarning, match="ConnectionError.*read again"):
        assert (indices(loader), loader.errors) == (list(range(12)), [])
    with pytest.raises(ConnectionError, match="samples 4, 5, 6, 7"):
        list(stoker.DataLoader(Flaky(12), 4))


def test_running_out_of_memory_is_not_skipped_under_another_name():
    error = OSError("Cannot decode a.png")
    error.__cause__ = MemoryError()
    with pytest.raises(MemoryError, match="sample 1"):
        list(stoker.DataLoader(Faulty(4, {1}, error), on_error="skip"))


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_an_exit_in_worker_init_fn_is_an_error(executor):
    loader = stoker.DataLoader(range(4), num_workers=1, executor=executor, worker_init_fn=sys.exit)
    with pytest.raises(RuntimeError, match=r"SystemExit\(0\) was raised in DataLoader worker 0"):
        list(loader)
