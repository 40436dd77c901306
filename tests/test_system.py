"""What each system's implementation must do alike."""

import contextlib
import errno
import mmap
import multiprocessing
import os
import socket
import subprocess
import sys
import time

import psutil
import pytest
from loader_helpers import KILL, Pictures, first_time

import stoker
from stoker import system
from stoker.engine import scheduler
from stoker.engine.transport.channel import Channel
from stoker.engine.transport.serialize import Mappings
from stoker.engine.workers.processes import ProcessExecutor
from stoker.storage.shared import SharedMemory, map_file


def test_writes_and_mappings_see_each_other_but_for_private_ones():
    memory = SharedMemory(1 << 17)
    private = map_file(memory.fd, 8, private=True)
    later = map_file(memory.fd, 8, offset=1 << 16, writable=False)
    assert system.write_at(memory.fd, [b"ab", memoryview(b"cd")], 1 << 16) == 4
    memory.array[0], private[1] = 1, 2
    assert later.tobytes() == b"abcd\0\0\0\0" and not later.flags.writeable
    assert system.read_at(memory.fd, 2, 0) == b"\1\0"
    assert system.read_at(memory.fd, 9, (1 << 17) - 2) == b"\0\0"
    assert system.read_at(memory.fd, 9, 1 << 18) == b""


def test_a_locked_file_excludes_a_second_opener_and_can_be_read_and_removed(tmp_path):
    first, second = (system.open_file(str(tmp_path / "été"), writable=True) for _ in range(2))
    assert system.lock_file(first) and not system.lock_file(second, wait=False)
    os.write(first, b"a\r\n\x1a\n")
    assert system.read_at(second, 9, 0) == b"a\r\n\x1a\n"
    system.unlock_file(first)
    assert system.lock_file(second, wait=False)
    os.remove(tmp_path / "été")
    os.close(first), os.close(second)
    with pytest.raises(FileNotFoundError):
        system.open_file(str(tmp_path / "été"))


def test_a_mapped_file_can_be_replaced_and_leaves_nothing_for_good(tmp_path):
    def replace(content):
        (tmp_path / "new").write_bytes(content)
        system.replace_file(str(tmp_path / "new"), str(tmp_path / "[a]"))

    replace(b"old")
    with open(tmp_path / "[a]", "rb") as file:
        old = map_file(file.fileno(), 3, writable=False)
    replace(b"new")
    assert (old.tobytes(), (tmp_path / "[a]").read_bytes()) == (b"old", b"new")
    del old
    replace(b"newer")
    assert os.listdir(tmp_path) == ["[a]"]


def hold_lock(memory, pipe):
    system.lock_byte(memory.fd, 3)
    pipe.send(None)
    time.sleep(300)


def test_the_lock_of_a_process_ends_with_it():
    memory, (ours, theirs) = SharedMemory(8), multiprocessing.Pipe()
    holder = multiprocessing.Process(target=hold_lock, args=(memory, theirs), daemon=True)
    holder.start()
    assert ours.poll(240)
    assert not system.lock_byte(memory.fd, 3, shared=True, wait=False)
    assert system.lock_byte(memory.fd, 4, wait=False)
    holder.kill()
    assert system.lock_byte(memory.fd, 3)
    holder.join()


def pass_memory(message):
    trainer, end = Channel.open()
    worker, memory, messages = Channel(end), SharedMemory(8), []
    memory.array[0] = 7
    end.setblocking(False)
    worker.send(message, [memory.fd])
    while not messages:
        worker.flush()
        messages = trainer.receive()
    assert messages == [message]
    assert SharedMemory(8, trainer.descriptors.pop()).array[0] == 7
    trainer.close(), worker.close()


def test_memory_travels_with_a_message_that_is_larger_than_the_sockets_buffer():
    pass_memory(os.urandom(1 << 20))


@pytest.mark.posix
def test_a_socket_that_is_too_full_for_descriptors_is_tried_again(monkeypatch):
    send, refusals = socket.send_fds, [OSError(errno.EMSGSIZE, "Message too long")] * 2

    def like_macos(*arguments):
        if refusals:
            raise refusals.pop()
        return send(*arguments)

    monkeypatch.setattr(socket, "send_fds", like_macos)
    pass_memory(b"batch")


def test_a_worker_sees_the_trainer_hang_up_behind_unread_messages():
    trainer, end = Channel.open()
    trainer.send(b"task")
    assert not system.has_hung_up(end, 0)
    trainer.close()
    assert any(system.has_hung_up(end, 0.1) for _ in range(100))
    end.close()


def test_a_worker_that_dies_while_it_starts_leaves_no_copy_of_its_socket():
    trainer, end = Channel.open()
    worker = multiprocessing.get_context("spawn").Process(target=print, args=(end,))
    worker.start()
    worker.kill()
    worker.join()
    end.close()
    assert system.wait([(trainer.socket.fileno(), False, trainer.socket.fileno())], 20)
    assert trainer.receive() == [] and trainer.ended
    trainer.close()


@pytest.mark.linux
def test_shared_memory_is_no_file_where_python_lacks_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    memory = SharedMemory(mmap.PAGESIZE)
    assert os.readlink(f"/proc/self/fd/{memory.fd}").startswith("/memfd:stoker")


def test_a_workers_buffers_are_recycled(monkeypatch):
    fresh, update = [], Mappings.update

    def count(self, message, descriptors, freed):
        fresh.append(len(descriptors) > 0)
        update(self, message, descriptors, freed)

    monkeypatch.setattr(Mappings, "update", count)
    loader = stoker.DataLoader(Pictures(120), 2, num_workers=1)
    assert [pictures[1].unique().item() for pictures, _ in loader] == list(range(1, 120, 2))
    assert 0 < sum(fresh) < 12


ORPHANING = """
import os, time, stoker

class Slow:
    def __len__(self):
        return 9

    def __getitem__(self, index):
        time.sleep(index and 600)
        return os.getpid()

if __name__ == "__main__":
    batches = iter(stoker.DataLoader(Slow(), None, num_workers=1, multiprocessing_context="spawn"))
    print(next(batches), flush=True)
    os._exit(0)
"""


def test_a_spawned_worker_ends_in_mid_sample_when_its_trainer_is_gone(tmp_path):
    (tmp_path / "train.py").write_text(ORPHANING)
    # The output ends only when the worker, which has inherited it, does.
    done = subprocess.run([sys.executable, tmp_path / "train.py"], capture_output=True, timeout=280)
    worker, deadline = int(done.stdout), time.monotonic() + 60
    with contextlib.suppress(psutil.NoSuchProcess):
        while psutil.Process(worker).status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)


class Fragile(Pictures):
    """Kills its first worker at sample 9, and waits at sample 20 until a file is there."""

    def __init__(self, folder):
        super().__init__(24)
        self.folder = folder

    def __getitem__(self, index):
        if index == 9 and first_time(self.folder, "died"):
            os.kill(os.getpid(), KILL)
        while index == 20 and not (self.folder / "go on").exists():
            time.sleep(0.01)
        return super().__getitem__(index)


def test_a_worker_is_replaced_shows_its_stack_and_leaves_its_cache(tmp_path, monkeypatch):
    def release(self, worker, stack=ProcessExecutor.stack):
        found = stack(self, worker)
        (tmp_path / "go on").touch()
        return found

    dataset, seen = stoker.datasets.CachedDataset(Fragile(tmp_path), "10MB"), []
    loader = stoker.DataLoader(dataset, 2, num_workers=1, persistent_workers=True)
    monkeypatch.setattr(scheduler, "STALL_SECONDS", 1e9)  # A slow start must not use up the one warning.
    batches = iter(loader)
    with pytest.warns(RuntimeWarning, match="sample 9"):
        seen += [next(batches) for _ in range(10)]
    monkeypatch.setattr(ProcessExecutor, "stack", release)
    monkeypatch.setattr(scheduler, "STALL_SECONDS", 1)
    with pytest.warns(RuntimeWarning, match=r"(?s)loading sample 20.*in __getitem__"):
        seen += batches
    assert [pictures[0].unique().item() for pictures, _ in seen] == list(range(0, 24, 2))
    assert loader.stats().restarts == 1
    dataset.dataset.folder = None  # Samples 9 and 20 now come from the cache, or fail.
    assert (dataset[9][1], dataset[20][1]) == (9, 20)
