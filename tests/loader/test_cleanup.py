"""However a loop ends, nothing is left behind."""

import contextlib
import functools
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from loader_helpers import HOMES, Faulty, Pictures

import stoker


def footprint():
    me = psutil.Process()
    # The other methods keep helper processes of their own.
    workers = (
        me.children() if multiprocessing.get_start_method() == "fork" else multiprocessing.active_children()
    )
    return {
        "processes": {child.pid for child in workers},
        "threads": {thread for thread in threading.enumerate() if thread.name.startswith("stoker")},
        "descriptors": me.num_fds() if os.name == "posix" else None,
        "mappings": sys.platform == "linux" and Path("/proc/self/maps").read_text().count("memfd:stoker"),
    }


def finish(loader):
    list(loader)


def leave_early(loader):
    for _ in loader:
        break


def drop_unused(loader):
    iter(loader)


def close_under_an_iterator(loader):
    batches = iter(loader)
    loader.close()
    with pytest.raises(RuntimeError, match="stopped"):
        next(batches)


@functools.cache
def start_helpers():
    """multiprocessing keeps a descriptor for each of its helper processes, from their first use on."""
    list(stoker.DataLoader(range(1), num_workers=1))


@pytest.fixture(autouse=True)
def _no_garbage_collection():
    """Reference counts alone must do, and other tests' garbage must not vanish in the middle of one."""
    if multiprocessing.get_start_method() != "fork":
        start_helpers()
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("home", ["threads", "processes"])
@pytest.mark.parametrize("ending", [finish, leave_early, drop_unused, close_under_an_iterator])
def test_the_end_of_a_loop_leaves_nothing(ending, home, capfd):
    before, loader = footprint(), stoker.DataLoader(Pictures(40), 4, **HOMES[home])
    ending(loader)
    assert footprint() == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("home", ["threads", "processes"])
def test_an_exception_that_is_still_held_keeps_no_workers(home):
    before, loader = footprint(), stoker.DataLoader(Faulty(40, {9}), 4, **HOMES[home])
    with pytest.raises(ValueError) as held:
        for _ in loader:
            pass
    assert footprint() == before
    assert held.traceback


def test_persistent_workers_end_with_their_loader():
    before, loader = footprint(), stoker.DataLoader(Pictures(8), 4, num_workers=2, persistent_workers=True)
    finish(loader)
    assert len(footprint()["processes"] - before["processes"]) == 2
    del loader
    assert footprint() == before


@pytest.mark.posix
def test_all_batches_can_be_kept_under_a_low_descriptor_limit():
    import resource

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 32, limits[1]))
    try:
        batches = list(stoker.DataLoader(Pictures(300), num_workers=2))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert [pictures[0, 0, 0, 0] for pictures, _ in batches] == list(range(300))


TRAINER = """
import os, sys, time, stoker, torch

torch.multiprocessing.set_start_method("fork")

class Slow:
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        time.sleep(0 if index < 4 else 60)
        return torch.zeros(100_000)

def train(leave):
    batches = iter(stoker.DataLoader(Slow(), 2, num_workers=2, persistent_workers=True))
    next(batches)
    print(os.getpid(), flush=True)
    if leave:
        sys.stdin.readline()
        return batches
    try:
        list(batches)
    except KeyboardInterrupt:
        pass

for ending in sys.stdin:  # One import of torch serves every way to end.
    if not os.fork():
        os.setpgid(0, 0)
        kept = train(leave=ending == "exit\\n")
        break
    os.wait()
"""


def alive(processes):
    def running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if running(process)]


@pytest.mark.fork
def test_ctrl_c_exit_and_a_killed_trainer_leave_no_worker_and_print_nothing():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", TRAINER], text=True, **pipes) as parent:
        endings = {
            "interrupt": lambda pid: os.killpg(pid, signal.SIGINT),
            "exit": lambda pid: print(file=parent.stdin, flush=True),
            "kill": lambda pid: os.kill(pid, signal.SIGKILL),
        }
        for name, end in endings.items():
            print(name, file=parent.stdin, flush=True)
            trainer = psutil.Process(int(parent.stdout.readline()))
            processes = [trainer, *trainer.children()]
            assert len(processes) == 3
            time.sleep(0.2)
            end(trainer.pid)
            deadline = time.monotonic() + 20  # Far below the minute that the workers are asleep for.
            while alive(processes) and time.monotonic() < deadline:
                time.sleep(0.02)
            assert alive(processes) == []
        assert parent.communicate() == ("", "")


@pytest.mark.linux
def test_a_tiny_dev_shm_is_enough():
    isolate = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=64k tmpfs /dev/shm"
    if subprocess.run([*isolate, mount], capture_output=True).returncode:
        pytest.skip("cannot make a mount namespace here")
    program = """
import stoker, torch
torch.multiprocessing.set_start_method("fork")
for collate_fn in (None, list, lambda samples: torch.utils.data.default_collate(samples)):
    print(len(list(stoker.DataLoader([torch.ones(10**6)] * 8, 2, num_workers=2, collate_fn=collate_fn))))
"""
    done = subprocess.run(
        [*isolate, f'{mount} && "$0" -c "$1"', sys.executable, program], capture_output=True
    )
    assert (done.stdout.split(), done.stderr) == ([b"4"] * 3, b"")


@pytest.mark.fork
@pytest.mark.linux
def test_collecting_garbage_in_a_worker_does_not_copy_the_trainers_objects():
    def growth(_):
        before = psutil.Process().memory_full_info().uss
        gc.collect()
        return psutil.Process().memory_full_info().uss - before

    records = [[number] for number in range(500_000)]  # 40 MB that the collector would write to.
    (grown,) = stoker.DataLoader(records, sampler=[0], num_workers=1, collate_fn=growth, executor="processes")
    assert grown < 8e6
