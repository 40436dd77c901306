"""A loader's workers: started for an iterator, and kept between iterators if they are persistent."""

import atexit
import os
import weakref
from collections.abc import Callable
from typing import Any

from stoker.engine.config import Config
from stoker.engine.seeding import derive_seed
from stoker.engine.workers.executor import Executor, InlineExecutor
from stoker.engine.workers.processes import ProcessExecutor
from stoker.engine.workers.quick import QuickOrThreadExecutor
from stoker.engine.workers.threads import ThreadExecutor, stop_threads


def _thread_executor(config: Config, base_seed: int) -> Executor:
    return (QuickOrThreadExecutor if config.options.executor == "auto" else ThreadExecutor)(config, base_seed)


def _ray_executor(config: Config, base_seed: int) -> Executor:
    from stoker.engine.workers.ray.executor import RayExecutor  # Late, since Ray is optional.

    return RayExecutor(config, base_seed)


#: What `executor=` may name, besides "auto".
EXECUTORS: dict[str, Callable[[Config, int], Executor]] = {
    "processes": ProcessExecutor,
    "threads": _thread_executor,
    "ray": _ray_executor,
}

_pools: "weakref.WeakSet[WorkerPool]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for pool in list(_pools):
        pool.close()
    stop_threads()


def choose_executor(config: Config) -> str:
    job = config.job
    if not job.num_workers:
        return "inline"
    if config.options.executor != "auto":
        return config.options.executor
    wants_processes = job.worker_init_fn or config.timeout or config.multiprocessing_context
    wants_processes = wants_processes or job.concurrency > 1  # Each request takes Python's lock for a while.
    return "processes" if wants_processes or not job.suits_threads() else "threads"


class WorkerPool:
    def __init__(self) -> None:
        self._pid = os.getpid()
        #: Executors, each with the settings that it was started with if it may be kept, or else None.
        self._busy: dict[Executor, Any] = {}
        self._idle: dict[Executor, Any] = {}
        self._starts = 0
        #: Persistent workers keep the seed that their first iterator drew.
        self.base_seed: int | None = None
        _pools.add(self)

    def acquire(self, config: Config, base_seed: int) -> Executor:
        """Workers for one iterator alone. A second live iterator gets others."""
        if self._pid != os.getpid():  # A fork has copied us, but not our workers.
            self._pid, self._busy, self._idle = os.getpid(), {}, {}
        kind, settings = choose_executor(config), None
        if config.persistent_workers and kind != "inline":
            settings = (kind, config.job.num_workers, config.multiprocessing_context, config.pin_memory)
        if settings in self._idle.values():
            executor, _ = self._idle.popitem()
        else:
            self._close_idle()
            seed = self._persistent_seed(base_seed) if settings else base_seed
            executor = EXECUTORS.get(kind, InlineExecutor)(config, seed)
        self._busy[executor] = settings
        return executor

    def _persistent_seed(self, base_seed: int) -> int:
        if self.base_seed is None:
            self.base_seed = base_seed
        elif base_seed == self.base_seed:  # These must not draw again what the first ones drew.
            self._starts += 1
            return derive_seed(base_seed, "crew", self._starts)  # Another label would change the draws.
        return base_seed

    def release(self, executor: Executor, reusable: bool) -> None:
        if executor in self._busy and self._pid == os.getpid():
            if (settings := self._busy.pop(executor)) and reusable and not self._idle:
                self._idle[executor] = settings
            else:
                executor.close()

    def _close_idle(self) -> None:
        while self._idle and self._pid == os.getpid():
            self._idle.popitem()[0].close()

    def renew(self) -> None:
        """Give the next iterator new workers. Those that are busy finish their work."""
        self._close_idle()
        self._busy = dict.fromkeys(self._busy)

    def close(self) -> None:
        self._close_idle()
        for executor in list(self._busy):
            self.release(executor, reusable=False)

    __del__ = close
