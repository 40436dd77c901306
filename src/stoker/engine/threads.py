"""Workers as threads: nothing to copy and nothing to start, for work that releases the GIL."""

import copy
import dataclasses
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from queue import Empty, SimpleQueue

import torch

from stoker.engine.buffers import BufferPool
from stoker.engine.errors import located, unexpected_exit
from stoker.engine.executor import Executor, local_allocator
from stoker.engine.task import STARTING, WHOLE_BATCH, Job, Result, Task, Whereabouts
from stoker.engine.worker import Worker
from stoker.engine.worker_info import WorkerInfo, thread_worker

# A thread cannot be killed. One that is stuck in the user's code is left behind after this long.
_JOIN_SECONDS = 0.5
# The interpreter must not exit under a thread that is in the native core, which always returns.
_JOIN_FUSED_SECONDS = 5.0


def _own(job: Job) -> Job:
    """Each reader of a stream has its own position."""
    if not isinstance(job.dataset, torch.utils.data.IterableDataset):
        return job
    try:
        return dataclasses.replace(job, dataset=copy.copy(job.dataset))
    except Exception as error:
        located(error, "While copying the stream for a worker thread. executor='processes' needs no copy.")
        raise


class ThreadExecutor(Executor):
    def __init__(self, job: Job, base_seed: int, pinned: bool) -> None:
        workers = range(job.num_workers)
        self._results: SimpleQueue[Result] = SimpleQueue()
        self._queues: list[SimpleQueue[Task | None]] = [SimpleQueue() for _ in workers]
        self._statuses = [[0, 0, STARTING] for _ in workers]
        device = torch.accelerator.current_device_index() if pinned else None
        pool = BufferPool(shared=False, workers=job.num_workers)  # A pool each would hold more spares.
        self._threads = [
            threading.Thread(
                target=self._serve,
                args=(_own(job), n, base_seed + n, pool, device),
                name=f"stoker-{n}",
                daemon=True,
            )
            for n in workers
        ]
        for thread in self._threads:
            thread.start()

    def _serve(self, job: Job, number: int, seed: int, pool: BufferPool, device: int | None) -> None:
        if device is not None:
            torch.accelerator.set_device_index(device)  # Or pinning would open a context on device 0.
        thread_worker.info = WorkerInfo(number, job.num_workers, seed, job.dataset, worker_method="thread")
        worker = Worker(job, "threads", local_allocator(pool, device is not None), self._statuses[number])
        started = False
        while (task := self._queues[number].get()) is not None and not self.closed:
            pool.next_task()
            try:
                if not started:
                    worker.start(number, seed)
                    started = True
                self._results.put(worker.run(task))
            except BaseException as error:
                self._results.put(Result(task.run, task.number, error=unexpected_exit(error, number)))

    def submit(self, task: Task) -> None:
        self._queues[task.worker].put(task)

    def poll(self, timeout: float) -> Sequence[Result]:
        try:
            return (self._results.get(timeout=timeout),)
        except Empty:
            return ()

    def whereabouts(self, worker: int) -> Whereabouts:
        return Whereabouts(*self._statuses[worker])

    def stack(self, worker: int) -> str:
        frame = sys._current_frames().get(self._threads[worker].ident or 0)
        return "".join(traceback.format_stack(frame)) if frame else ""

    def close(self) -> None:
        self.closed = True
        for queue in self._queues:
            queue.put(None)
        started = time.monotonic()
        for number, thread in enumerate(self._threads):
            patience = _JOIN_FUSED_SECONDS if self.whereabouts(number).place == WHOLE_BATCH else _JOIN_SECONDS
            if thread is not threading.current_thread():  # Garbage collection may close us from a worker.
                thread.join(max(started + patience - time.monotonic(), 0))
