"""The life of a worker on a Ray node."""

import json
import os
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import Any

import torch

from stoker.base.context import WorkerInfo, allocate_plainly
from stoker.collate.default import stack_tensors
from stoker.compat import ray_store
from stoker.compat.torch_data import become_worker
from stoker.engine.errors import located
from stoker.engine.seeding import seed_as_torch_worker
from stoker.engine.task import Task
from stoker.engine.transport.buffers import BufferPool
from stoker.engine.workers.ray.cluster import ray
from stoker.engine.workers.ray.messages import Message, pack, unpack
from stoker.engine.workers.status import HANDING_OVER, IDLE, PLACE, UNREPEATABLE, WorkerStatus
from stoker.engine.workers.worker import Worker
from stoker.storage.exceptions import PicklableError

# A task that has run this long has its status published, in case the trainer times out.
_REPORT_SECONDS = 0.25


class _PublishedStatus(list[int]):
    """Publishing takes a round trip, so only what the trainer needs after a death is published at once."""

    def __init__(self, key: str) -> None:
        super().__init__(WorkerStatus())
        self._key = key
        self.names_samples = False

    def __setitem__(self, field: Any, value: Any) -> None:
        has_changed = self[field] != value
        super().__setitem__(field, value)
        if has_changed and (field == UNREPEATABLE or (field == PLACE and self.names_samples)):
            self.publish()

    def publish(self, stack: str = "") -> None:
        ray_store.put(self._key, json.dumps([self, stack]).encode())


class Actor:
    def __init__(self, number: int, key: str) -> None:
        self._number, self._status = number, _PublishedStatus(key)
        node = ray.get_runtime_context().get_node_id()
        self._name = f"{socket.gethostname()} ({ray.util.get_node_ip_address()}, id {node[:8]})"
        self._pool = BufferPool(shared=False)
        self._start_error: BaseException | None = None
        self._busy_since: float | None = None

    def name(self) -> str:
        return self._name

    def start(self, message: Message, base_seed: int, folder: str) -> bool:
        with suppress(OSError):  # Relative paths mean what they mean to the trainer, where that can be.
            os.chdir(folder)
        torch.set_num_threads(1)
        try:
            job = unpack(message, allocate_plainly)
        except Exception as error:
            where = "While unpickling the dataset. Each node needs the trainer's packages and files."
            self._start_error = located(error, where)
            self._status[PLACE] = IDLE
            return True
        seed = base_seed + self._number
        seed_as_torch_worker(base_seed, self._number)
        become_worker(
            WorkerInfo(self._number, job.num_workers, seed, job.dataset, None, "ray"), stack_tensors
        )
        threading.Thread(target=self._report, args=(threading.get_ident(),), daemon=True).start()
        self._busy_since = time.monotonic()
        self._worker = Worker(job, "processes", self._pool.allocate, self._status)
        self._worker.start(self._number, seed)
        self._status.publish()  # If the first task kills us, Ray may lose this call's answer.
        self._busy_since = None
        return True

    def run(self, task: Task) -> Message:
        self._pool.next_task()
        self._status.names_samples, self._busy_since = task.per_sample, time.monotonic()
        result = self._worker.run(task) if self._start_error is None else task.failed(self._start_error)
        self._status[PLACE] = HANDING_OVER
        result.failures = tuple(
            each._replace(exception=self._sendable(each.exception)) for each in result.failures
        )
        result.error = None if result.error is None else self._sendable(result.error)
        try:
            return pack(result)
        except Exception as error:
            failure = located(error, "While sending a batch to the trainer. It must be picklable.")
            result.batch, result.size, result.error = None, 0, self._sendable(failure)
            return pack(result)
        finally:
            self._busy_since = None

    def _sendable(self, error: BaseException) -> Any:
        where = f"On the Ray node {self._name}."
        if isinstance(error, FileNotFoundError | PermissionError):
            where = f"The Ray node {self._name} cannot see this file. Use a shared folder or a URL."
        # An error of the start is sent for each task.
        is_told = any(where in text for text in (str(error), *getattr(error, "__notes__", ())))
        return PicklableError(error if is_told else located(error, where), self._number)

    def _report(self, thread: int) -> None:
        while True:
            time.sleep(_REPORT_SECONDS)
            if (since := self._busy_since) is not None and time.monotonic() - since > _REPORT_SECONDS:
                self._status.publish("".join(traceback.format_stack(sys._current_frames()[thread])))
