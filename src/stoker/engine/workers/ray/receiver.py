"""Taking results from Ray in threads, so that they cross the network while the trainer computes."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from queue import SimpleQueue
from threading import Thread, current_thread
from typing import NamedTuple

import torch

from stoker.engine.config import Config
from stoker.engine.errors import located
from stoker.engine.task import Result, Task
from stoker.engine.transport.buffers import BufferPool
from stoker.engine.workers.executor import local_allocator
from stoker.engine.workers.ray.messages import Message, unpack

# The interpreter must not exit under a thread that is in native code.
_JOIN_SECONDS = 5.0


class Expected(NamedTuple):
    task: Task
    message: "Future[Message]"
    #: Called with the result, or with Ray's error if there is none.
    deliver: Callable[[Result | Exception], None]


class Receiver:
    """A thread for each worker, which keeps that worker's results in order."""

    def __init__(self, config: Config) -> None:
        workers = config.job.num_workers
        # Images travel as uint8 in any case. A device finishes them later, and otherwise we do.
        self._scales = not config.job.defer_scaling
        self._pool = BufferPool(shared=False, workers=workers)
        self._allocate = local_allocator(self._pool, config)
        self._queues: list[SimpleQueue[Expected | None]] = [SimpleQueue() for _ in range(workers)]
        device = torch.accelerator.current_device_index() if config.pin_memory or config.feeds_gpu else None
        self._threads = [
            Thread(None, self._serve, f"stoker-ray-{number}", (queue, device), daemon=True)
            for number, queue in enumerate(self._queues)
        ]
        for thread in self._threads:
            thread.start()

    def expect(self, expected: Expected) -> None:
        self._queues[expected.task.worker].put(expected)

    def _serve(self, queue: "SimpleQueue[Expected | None]", device: int | None) -> None:
        if device is not None:
            torch.accelerator.set_device_index(device)  # Or pinning would open a context on device 0.
        while (expected := queue.get()) is not None:
            try:
                expected.deliver(self._unpack(expected.task, expected.message.result()))
            except CancelledError:
                pass
            except Exception as error:
                expected.deliver(error)
            del expected  # It holds a place in Ray's store.

    def _unpack(self, task: Task, message: Message) -> Result:
        started = time.perf_counter()
        self._pool.next_task()
        try:
            result: Result = unpack(message, self._allocate, self._scales)
        except Exception as error:
            return task.failed(located(error, "While unpickling a batch from a Ray node."))
        result.timer.add("hand-over", time.perf_counter() - started)
        return result

    def close(self) -> None:
        """Cancel what is expected first."""
        for queue in self._queues:
            queue.put(None)
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            if thread is not current_thread():  # Garbage collection may close us from one of them.
                thread.join(max(deadline - time.monotonic(), 0))
