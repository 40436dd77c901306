"""A loader's workers: started for an iterator, and kept between iterators if they are persistent."""

import atexit
import os
import weakref
from dataclasses import dataclass
from typing import Any

import torch

from stoker.engine.executor import Executor, InlineExecutor
from stoker.engine.processes import ProcessExecutor
from stoker.engine.seeding import derive_seed
from stoker.engine.task import Job
from stoker.engine.threads import ThreadExecutor
from stoker.engine.worker import Home

_crews: "weakref.WeakSet[Crew]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for crew in list(_crews):
        crew.close()


@dataclass(frozen=True)
class Staffing:
    home: Home
    num_workers: int
    context: Any = None
    pinned: bool = False
    persistent: bool = False


class Crew:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._busy: dict[Executor, Staffing] = {}
        self._idle: tuple[Executor, Staffing] | None = None
        self._starts = 0
        #: Persistent workers keep the seed that their first iterator drew.
        self.base_seed: int | None = None
        _crews.add(self)

    def hire(self, job: Job, staffing: Staffing, base_seed: int) -> Executor:
        """Workers for one iterator alone. A second live iterator gets others."""
        if self._pid != os.getpid():  # A fork has copied us, but not our workers.
            self._pid, self._busy, self._idle = os.getpid(), {}, None
        idle, self._idle = self._idle, None
        if idle and idle[1] == staffing:
            executor = idle[0]
        else:
            if idle:
                idle[0].close()
            executor = self._start(job, staffing, base_seed)
        self._busy[executor] = staffing
        return executor

    def _start(self, job: Job, staffing: Staffing, base_seed: int) -> Executor:
        if staffing.persistent:
            if base_seed == self.base_seed:  # These must not draw again what the first ones drew.
                self._starts += 1
                base_seed = derive_seed(base_seed, "crew", self._starts)
            elif self.base_seed is None:
                self.base_seed = base_seed
        if staffing.home == "inline":
            return InlineExecutor(job, staffing.pinned)
        if staffing.home == "threads":
            return ThreadExecutor(job, base_seed, staffing.pinned)
        return ProcessExecutor(job, base_seed, staffing.context or torch.multiprocessing.get_context())

    def dismiss(self, executor: Executor, sound: bool) -> None:
        staffing = self._busy.pop(executor, None)
        if staffing is None or self._pid != os.getpid():
            return
        if sound and staffing.persistent and self._idle is None:
            self._idle = (executor, staffing)
        else:
            executor.close()

    def close(self) -> None:
        if self._idle:
            self._busy[self._idle[0]] = self._idle[1]
            self._idle = None
        for executor in list(self._busy):
            self.dismiss(executor, sound=False)

    __del__ = close
