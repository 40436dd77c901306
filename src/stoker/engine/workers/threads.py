"""Workers as threads: nothing to send and nothing to start, for work that releases the GIL."""

import ctypes
import dataclasses
import sys
import time
import traceback
import weakref
from collections.abc import Sequence
from queue import Empty, SimpleQueue
from threading import Thread, current_thread

import torch

from stoker.base.context import WorkerInfo, current
from stoker.base.copies import copy_setup
from stoker.base.streams import copy_stream
from stoker.engine.config import Config, Job
from stoker.engine.errors import located
from stoker.engine.task import Result, Task
from stoker.engine.transport.buffers import BufferPool
from stoker.engine.workers.executor import Executor, local_allocator
from stoker.engine.workers.status import IDLE, PLACE, STARTING, WHOLE_BATCH, Status, WorkerStatus
from stoker.engine.workers.worker import Worker

# A thread cannot be killed. One that is stuck in the user's code is left behind after this long.
_JOIN_SECONDS = 0.5
# The interpreter must not exit under a thread that is in native code, which nearly always returns.
_JOIN_NATIVE_SECONDS = 5.0

_running: "weakref.WeakKeyDictionary[Thread, Status]" = weakref.WeakKeyDictionary()


def stop_threads() -> None:
    """At exit: end the workers that were left behind. One that came back from torch later would abort it."""
    left = [thread for thread, status in list(_running.items()) if status[PLACE] not in (STARTING, IDLE)]
    for thread in left:
        ident = ctypes.c_ulong(thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(SystemExit))
    deadline = time.monotonic() + _JOIN_NATIVE_SECONDS
    for thread in left:
        thread.join(max(deadline - time.monotonic(), 0))


def _own(job: Job) -> Job:
    """Each reader of a stream has its own position."""
    try:
        return dataclasses.replace(job, dataset=copy_stream(job.dataset)) if job.is_stream else job
    except Exception as error:
        located(error, "While copying the stream for a worker thread. executor='processes' needs no copy.")
        raise


class ThreadExecutor(Executor):
    def __init__(self, config: Config, base_seed: int) -> None:
        job, workers = config.job, range(config.job.num_workers)
        if config.options.executor == "auto":  # The program expects processes, which see no later change.
            job = dataclasses.replace(job, dataset=copy_setup(job.dataset))
        self._results: SimpleQueue[Result] = SimpleQueue()
        self._queues: list[SimpleQueue[Task | None]] = [SimpleQueue() for _ in workers]
        self._statuses = {n: list(WorkerStatus()) for n in workers}
        self._workers: dict[int, Worker] = {}
        self._pool = BufferPool(shared=False, workers=len(workers))  # A pool each would hold more spares.
        self._allocate = local_allocator(self._pool, config)
        device = torch.accelerator.current_device_index() if config.pin_memory or config.feeds_gpu else None
        self._threads = [
            Thread(None, self._serve, f"stoker-{n}", (_own(job), n, base_seed + n, device), daemon=True)
            for n in workers
        ]
        _running.update(zip(self._threads, self._statuses.values(), strict=True))
        for thread in self._threads:
            thread.start()

    def _serve(self, job: Job, number: int, seed: int, device: int | None) -> None:
        if device is not None:
            torch.accelerator.set_device_index(device)  # Or pinning would open a context on device 0.
        current.context.worker = WorkerInfo(number, job.num_workers, seed, job.dataset, None, "thread")
        worker = Worker(job, "threads", self._allocate, self._statuses[number])
        worker.start(number, seed)
        self._workers[number] = worker
        while (task := self._queues[number].get()) is not None and not self.closed:
            self._results.put(self._run(task))
        self._workers.pop(number).close()

    def _run(self, task: Task) -> Result:
        self._pool.next_task()
        return self._workers[task.worker].run(task)

    def submit(self, task: Task) -> None:
        self._queues[task.worker].put(task)

    def poll(self, timeout: float) -> Sequence[Result]:
        try:
            return (self._results.get(timeout=timeout),)
        except Empty:
            return ()

    def stack(self, worker: int) -> str:
        frame = sys._current_frames().get(self._threads[worker].ident or 0)
        return "".join(traceback.format_stack(frame)) if frame else ""

    def close(self) -> None:
        self.closed = True
        for queue in self._queues:
            queue.put(None)
        started = time.monotonic()
        for number, thread in enumerate(self._threads):
            patience = _JOIN_NATIVE_SECONDS if self.status(number).place == WHOLE_BATCH else _JOIN_SECONDS
            if thread is not current_thread():  # Garbage collection may close us from a worker.
                thread.join(max(started + patience - time.monotonic(), 0))
