"""What programs written for torch's loader do, beyond giving it arguments."""

import dataclasses
import gc
import itertools
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pytest
import torch
import torch.utils.data as theirs
import torchvision
from dataset_helpers import write_photos
from loader_helpers import HOMES, Counting, Faulty, Noisy, indices, run
from torchvision import transforms as T

import stoker
from stoker.engine.transport import serialize


def test_a_subclass_keeps_its_own_attributes_under_our_names():
    class Own(stoker.DataLoader):
        def __init__(self, dataset):
            self.device, self.executor = "meta", None
            super().__init__(dataset, 2, num_workers=1)
            self.seed, self.errors, self.distributed = "mine", 0, "ddp"

    loader = Own(range(4))
    loader.load_state_dict(loader.state_dict())
    assert indices(loader) == [0, 1, 2, 3]
    assert (loader.device, loader.executor, loader.seed, loader.errors) == ("meta", None, "mine", 0)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_subclass_that_repeats_its_sampler_for_ever(workers):
    class Repeat:
        def __init__(self, sampler):
            self.sampler = sampler

        def __iter__(self):
            return itertools.chain.from_iterable(itertools.repeat(self.sampler))

    def batches(library):
        class Endless(library.DataLoader):
            def start(self):
                object.__setattr__(self, "batch_sampler", Repeat(self.batch_sampler))
                return self._get_iterator()

        torch.manual_seed(0)
        iterator = Endless(Noisy(7), 3, shuffle=True, num_workers=workers).start()
        assert type(iterator).__module__.startswith(library.__name__)
        return indices(itertools.islice(iterator, 7))

    assert batches(stoker) == batches(theirs)


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_an_old_iterator_leaves_persistent_workers_to_the_new_one(executor):
    loader = stoker.DataLoader(range(12), num_workers=2, persistent_workers=True, executor=executor)
    for _ in range(3):
        batches = iter(loader)  # The one before is dropped only now.
        assert indices(batches) == list(range(12))


class Slow(Noisy):
    def __getitem__(self, index):
        time.sleep(0.001)
        return index


@pytest.mark.parametrize("home", HOMES)
def test_threads_may_share_one_iterator(home):
    batches, got = iter(stoker.DataLoader(Slow(60), 2, **HOMES[home])), []
    threads = [threading.Thread(target=lambda: got.extend(indices(batches))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(got) == list(range(60))


@pytest.mark.parametrize("home", ["threads", "processes"])
@pytest.mark.fork
def test_closing_from_another_thread_ends_a_wait(home):
    release = threading.Event()
    loader = stoker.DataLoader(range(1), collate_fn=lambda _: release.wait(60), **HOMES[home])
    batches, closer = iter(loader), threading.Timer(0.05, loader.close)
    closer.start()
    with pytest.raises(RuntimeError, match="stopped"):
        next(batches)
    release.set()
    closer.join()


def test_a_dataset_may_be_a_list_that_loads():
    class Loading(list):
        def __getitem__(self, index):
            return super().__getitem__(index) + 1

    assert indices(stoker.DataLoader(Loading([1, 2]), num_workers=1)) == [2, 3]


def test_a_batch_sampler_may_give_sets():
    assert indices(stoker.DataLoader(Slow(4), batch_sampler=[{1, 2}, {3}])) == [1, 2, 3]


def test_a_float_subclass_is_not_narrowed():
    class Score(float):
        pass

    assert run([stoker.default_collate([Score(0.1)])]) == run([theirs.default_collate([Score(0.1)])])


def test_what_a_process_returns_can_be_changed_in_place():
    def collate(_):
        return np.frombuffer(b"ab", np.uint8), torch.ones(3, 3, dtype=torch.bfloat16)[:1, 0]

    ((array, column),) = stoker.DataLoader(range(1), collate_fn=collate, num_workers=1)
    array += 1
    assert (array.tolist(), column.detach_().tolist()) == ([98, 99], [1])


def test_a_large_batch_is_no_view():
    (batch,) = stoker.DataLoader([torch.ones(1 << 19)])
    assert batch.detach_()._base is None


@pytest.mark.parametrize("home", HOMES)
@pytest.mark.fork
def test_a_frozen_exception_arrives(home):
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    with pytest.raises(Frozen, match="sample 1") as caught:
        list(stoker.DataLoader(Faulty(2, {1}, Frozen(3)), **HOMES[home]))
    assert caught.value.code == 3


def test_recorded_errors_keep_their_traceback_but_no_samples():
    made = []

    class Sometimes(Noisy):
        def __getitem__(self, index):
            sample = torch.ones(1)
            made.append(weakref.ref(sample))
            return sample if index % 2 else {}["absent"]

    loader = stoker.DataLoader(Sometimes(8), 4, on_error="skip")
    assert len(list(loader)) == 2
    gc.collect()
    assert [ref() for ref in made] == [None] * 8
    assert "in __getitem__" in "".join(loader.errors[0].exception.__notes__)


@pytest.mark.parametrize("home", HOMES)
def test_memory_that_torch_cannot_get_is_no_bad_sample(home):
    class Greedy(Noisy):
        def __getitem__(self, index):
            return torch.empty(1 << 58)

    with pytest.raises(RuntimeError, match="Out of memory"):
        list(stoker.DataLoader(Greedy(2), on_error="skip", **HOMES[home]))


def test_a_batch_that_the_trainer_cannot_map_is_not_waited_for(monkeypatch):
    def refuse(*_):
        raise MemoryError("Out of memory")

    monkeypatch.setattr(serialize, "SharedMemory", refuse)
    batches = iter(stoker.DataLoader([torch.ones(1 << 16)], num_workers=1))
    with pytest.raises(MemoryError):
        next(batches)
    with pytest.raises(RuntimeError, match="stopped"):
        next(batches)


def test_a_stream_that_threads_cannot_copy_is_refused():
    class Single(Counting):
        def __copy__(self):
            raise TypeError("one of a kind")

    with pytest.raises(TypeError, match="executor='processes'"):
        iter(stoker.DataLoader(Single(4), **HOMES["threads"]))


SPAWNING = """
import os, threading, time
import numpy as np, stoker, torch

class Rows:
    def __init__(self, context):
        self.large, self.array = torch.arange(1 << 20), np.zeros(1 << 20)
        self.view, self.small = self.large[1:], [torch.tensor(n) for n in range(500)]
        self.shared, self.lock = torch.zeros(2).share_memory_(), context.Lock()

    def __len__(self):
        return 2

    def __getitem__(self, index):
        with self.lock:
            self.shared[index] = 1
            self.array[0] += 1
        self.large[1] = 7
        return self.large[-1], self.view[0], self.small[-1], self.array[0]

if __name__ == "__main__":
    if os.name == "posix":
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    context = torch.multiprocessing.get_context("spawn")
    rows = Rows(context)
    for batch in stoker.DataLoader(rows, num_workers=2, multiprocessing_context=context):
        print(*map(int, batch))
    print(rows.shared.tolist(), rows.large.is_shared())

    for workers in (0, 2):  # Threads that are still prefetching at exit print nothing.
        batches = iter(stoker.DataLoader(range(10**9), num_workers=workers))
        threading.Thread(target=lambda batches=batches: sum(1 for _ in batches), daemon=True).start()
    time.sleep(0.1)
"""


def test_spawned_workers_need_no_dev_shm_and_exit_is_quiet(tmp_path):
    (tmp_path / "train.py").write_text(SPAWNING)
    done = subprocess.run([sys.executable, tmp_path / "train.py"], capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout.splitlines() == ["1048575 7 499 1"] * 2 + ["[1.0, 1.0] False"]


@pytest.mark.parametrize("edit", ["transform", "step", "list"])
def test_the_default_threads_see_no_edit_in_mid_epoch(tmp_path, edit):
    steps = T.Compose([T.CenterCrop(4), T.ToTensor()])
    folder = torchvision.datasets.ImageFolder(write_photos(tmp_path), steps)
    loader = stoker.DataLoader(theirs.Subset(folder, [0] * 40), num_workers=2)
    assert loader.explain().executor == "threads"
    batches = iter(loader)
    if edit == "transform":
        folder.transform = T.Compose([T.CenterCrop(2), T.ToTensor()])
    elif edit == "step":
        steps.transforms[0].size = (2, 2)
    else:
        steps.transforms.insert(1, T.CenterCrop(2))
    assert {images.shape[-1] for images, _ in batches} == {4}
    assert {images.shape[-1] for images, _ in loader} == {2}


BUSY_THREADS = """
import torch, stoker

def busy(samples):
    while samples[0]:
        torch.ones(200, 200) @ torch.ones(200, 200)

for batch in stoker.DataLoader(range(9), num_workers=2, executor="threads", collate_fn=busy):
    break
"""


def test_a_program_ends_well_under_threads_that_are_busy_in_torch():
    done = subprocess.run([sys.executable, "-c", BUSY_THREADS], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
