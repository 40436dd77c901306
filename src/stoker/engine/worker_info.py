"""Which worker the calling code runs in."""

import threading
from dataclasses import dataclass
from typing import Any

import torch.utils.data

from stoker.base.streams import reading


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any
    rng: None = None
    worker_method: str = "multiprocessing"

    def __getattribute__(self, name: str) -> Any:
        reading.asked = True  # A stream that looks here is taken to split itself among the workers.
        return super().__getattribute__(name)


class _ThreadWorker(threading.local):
    info: WorkerInfo | None = None


thread_worker = _ThreadWorker()


def get_worker_info() -> Any:
    """The calling worker's `id`, `num_workers`, `seed` and `dataset`, or None outside a worker."""
    return thread_worker.info or torch.utils.data.get_worker_info()
