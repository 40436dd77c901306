"""The life of a worker process."""

import faulthandler
import functools
import gc
import os
import pickle
import signal
import socket
import time
from typing import Any, cast

import torch

from stoker import system
from stoker.base.context import TaskContext, WorkerInfo, current
from stoker.collate.default import stack_tensors
from stoker.compat.torch_data import become_worker
from stoker.engine.config import Job
from stoker.engine.errors import located, name_batch, out_of_memory
from stoker.engine.seeding import seed_as_torch_worker
from stoker.engine.task import Result, SampleError, Task
from stoker.engine.transport import serialize
from stoker.engine.transport.buffers import BufferPool
from stoker.engine.transport.channel import Channel
from stoker.engine.workers.status import HANDING_OVER, IDLE, PLACE, Status, WorkerStatus
from stoker.engine.workers.worker import Worker
from stoker.storage.exceptions import PicklableError, survives_pickling
from stoker.storage.shared import SharedMemory

#: A worker's status lies in shared memory, where it outlives the worker. Its stack is written after it.
STACK_OFFSET = 64
STATUS_SIZE = 1 << 16

# An idle worker leaves by itself in this time, flushing its files.
_GRACE_SECONDS = 0.25
_WATCH_SECONDS, _PAUSE_SECONDS = 1.0, 0.01


def status_words(memory: SharedMemory) -> Status:
    return cast(Status, memory.array.data.cast("q")[: len(WorkerStatus._fields)])


def serve(end: socket.socket, memory: SharedMemory, job: Job, number: int, base_seed: int) -> None:
    gc.freeze()  # A collection writes to each object, which would copy the memory shared with the trainer.
    end.setblocking(True)
    _leave_signals_to_the_trainer(memory)
    system.start_background_thread(lambda: _exit_with_the_trainer(end))
    torch.set_num_threads(1)
    seed_as_torch_worker(base_seed, number)
    current.context = TaskContext()  # The fork may have been made inside another loader's task.
    become_worker(WorkerInfo(number, job.num_workers, base_seed + number, job.dataset), stack_tensors)

    channel, pool, status = Channel(end), BufferPool(shared=True), status_words(memory)
    worker = Worker(job, "processes", pool.allocate, status)
    worker.start(number, base_seed + number)
    while not channel.ended:
        messages = [pickle.loads(message) for message in channel.receive()]
        for _, returned in messages:
            pool.returned += returned
        for task, _ in messages:
            if system.has_hung_up(end, 0):
                return
            freed, result = pool.next_task(), worker.run(task)
            status[PLACE] = HANDING_OVER
            _send(task, result, freed, job, pool, channel)
            status[PLACE] = IDLE
            del result  # Its buffers must be free for the next task.


def _send(task: Task, result: Result, freed: list[int], job: Job, pool: BufferPool, channel: Channel) -> None:
    started = time.perf_counter()
    sendable: Any = functools.partial(PicklableError, worker=task.worker)
    result.error = None if result.error is None else sendable(result.error)
    result.failures = tuple(SampleError(i, file, sendable(error)) for i, file, error in result.failures)
    try:
        message, memories = serialize.pack(result, pool)
    except Exception as error:
        where = "While sending a batch to the trainer."
        if not (out_of_memory(error) or isinstance(error, OSError)):
            where = f"While sending {_unsendable(task, job)} to the trainer. It must be picklable."
        result.batch, result.size, result.error = None, 0, sendable(located(error, where))
        message, memories = serialize.pack(result, pool)
    header = (task.run, task.number, time.perf_counter() - started, freed, message)
    channel.send(pickle.dumps(header), [memory.fd for memory in memories])
    for memory in memories:
        memory.close_descriptor()


def _unsendable(task: Task, job: Job) -> str:
    if job.is_stream:
        return f"a batch of the stream in worker {task.worker}"
    for index in task.listed():
        try:
            sample = job.dataset[index]
        except Exception:
            continue
        if not survives_pickling(sample):
            return f"sample {index!r}"
    return f"what collate_fn made of {name_batch(task.listed())}"


def _leave_signals_to_the_trainer(memory: SharedMemory) -> None:
    # Ctrl-C reaches the whole group, and the trainer closes us. Programs that we start would inherit SIG_IGN.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A forked worker must not run the trainer's handler.
    signal.set_wakeup_fd(-1)
    faulthandler.disable()  # The trainer reports a crash.
    os.lseek(memory.fd, STACK_OFFSET, os.SEEK_SET)
    system.dump_stack_on_request(memory.fd)


def _exit_with_the_trainer(end: socket.socket) -> None:
    while not system.has_hung_up(end, _WATCH_SECONDS):
        time.sleep(_PAUSE_SECONDS)  # On macOS, an unread message ends that wait at once.
    time.sleep(_GRACE_SECONDS)
    os._exit(0)
