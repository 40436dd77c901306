"""Keeping workers supplied with a cursor's tasks, and waiting for their results."""

import textwrap
import threading
import time
import warnings
from typing import Any

from stoker.engine.config import Config
from stoker.engine.order.cursor import Cursor
from stoker.engine.recorder import StatsRecorder
from stoker.engine.recovery import Recovery
from stoker.engine.task import Result, Task, WorkerExit
from stoker.engine.workers.executor import InlineExecutor
from stoker.engine.workers.pool import WorkerPool
from stoker.engine.workers.status import IDLE

#: With no `timeout`, a wait this long is reported once.
STALL_SECONDS = 30.0

_POLL_SECONDS = 1.0
# A stream that has ended says so sooner than this.
_LOOK_AHEAD_SECONDS = 5.0


class Scheduler:
    """It has the workers to itself, from when it is made until it is closed."""

    def __init__(self, config: Config, cursor: Cursor[Any], pool: WorkerPool, stats: StatsRecorder) -> None:
        self._job, self._cursor, self._pool = config.job, cursor, pool
        self._executor = executor = pool.acquire(config, cursor.worker_seed)
        stats.cpus = executor.cpus
        self._window, self._timeout = config.window, config.timeout
        # One rank's checkpoint can stand for all only if they deliver in one order.
        self._in_order = config.in_order or not self._job.num_workers or bool(self._job.distributed)
        self._run_now = executor.run if isinstance(executor, InlineExecutor) and not self._window else None
        self._recovery = Recovery(config, cursor, executor, stats)
        #: The tasks that were issued and not taken yet, oldest first, and the results that have come.
        self.tasks: dict[int, Task] = {}
        self._ready: dict[int, Result] = {}
        #: After a timeout a worker may be stuck, so the workers are not kept unless a later wait succeeds.
        self._timed_out = self._warned_of_stall = False
        #: Set once a task, a result or a worker has been lost, so that waiting might never end.
        self.broken = False
        #: Set once the workers are released. Persistent ones may then work for another iterator.
        self._closed = False

    def fill(self, window: int) -> None:
        while len(self.tasks) < window:
            load = None if self._in_order else [len(self._tasks_of(n)) for n in range(self._job.num_workers)]
            if (task := self._cursor.issue(load)) is None:
                return
            self.tasks[task.number], self.broken = task, True
            self._executor.submit(task)
            self.broken = False

    def _tasks_of(self, worker: int) -> dict[int, Task]:
        """Those that it has not answered yet."""
        return {n: task for n, task in self.tasks.items() if task.worker == worker and n not in self._ready}

    def take(self) -> tuple[Task, Result] | None:
        """The next task that is due, with its result. None at the end of the epoch."""
        if self._closed or self._executor.closed:
            if not self.tasks and self._cursor.issue(None) is None:
                return None
            raise _stopped()
        if self._run_now and not self.tasks:
            if (task := self._cursor.issue(None)) is None:
                return None
            self._cursor.receive(task, result := self._run_now(task))
            return task, result
        self.fill(1)
        if not self.tasks:
            return None
        due = self._wait()
        self.fill(self._window + 1)
        del self._ready[due.number]
        return self.tasks.pop(due.number), due

    def _due(self) -> Result | None:
        """The result that is to be delivered next, if it has come."""
        if self._in_order:
            return self._ready.get(next(iter(self.tasks)))
        return next(iter(self._ready.values()), None)

    def peek(self) -> Result | None:
        """The next result, if it can be had without waiting for a worker."""
        if self.tasks and self._due() is None:
            self._collect(0)
        return self._due() if self.tasks else None

    def has_more(self) -> bool:
        """Whether another batch or an error will come. It waits for results, and says yes if in doubt."""
        deadline = time.monotonic() + _LOOK_AHEAD_SECONDS
        while not any(result.size or result.error for result in self._ready.values()):
            if self.broken or self._executor.closed or time.monotonic() > deadline:
                break
            if len(self._ready) == len(self.tasks):
                self.fill(len(self.tasks) + 1)
            if len(self._ready) == len(self.tasks):
                return False
            self._collect(_POLL_SECONDS)
        return True

    def _wait(self) -> Result:
        since, self._timed_out = time.monotonic(), False
        while (result := self._due()) is None:
            if self._collect(min(self._timeout or STALL_SECONDS, _POLL_SECONDS)):
                since = time.monotonic()
            elif self._executor.closed:
                raise _stopped()
            elif (waited := time.monotonic() - since) >= (self._timeout or STALL_SECONDS):
                self._report_stall(waited)
        return result

    def _collect(self, seconds: float) -> bool:
        self.broken = True  # Until the end: an interrupt too may cut a message in two.
        for event in (events := self._executor.poll(seconds)):
            if isinstance(event, WorkerExit):
                for task in self._recovery.replace(event, self._tasks_of(event.worker)):
                    self.tasks[task.number] = task
                    self._executor.submit(task)
            elif event.run == self._cursor.run and event.number in self.tasks:
                self._cursor.receive(self.tasks[event.number], event)
                self._ready[event.number] = event
        self.broken = False
        return bool(events)

    def _report_stall(self, waited: float) -> None:
        if self._timeout:
            self._timed_out = True
            raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds.\n{self._describe()}")
        if not self._warned_of_stall:
            self._warned_of_stall = True
            message = f"DataLoader has waited {waited:.0f} seconds for a batch, and goes on waiting."
            warnings.warn(f"{message}\n{self._describe()}", RuntimeWarning, stacklevel=2)

    def _describe(self) -> str:
        lines = []
        for worker in range(self._job.num_workers):
            status = self._executor.status(worker)
            lines.append(f"Worker {worker} is {status.describe(self._job, self.tasks)}.")
            if status.place != IDLE:
                lines.append(textwrap.indent(self._executor.stack(worker).rstrip(), "  "))
        return "\n".join(lines)

    def close(self, reusable: bool) -> None:
        if not self._closed:
            self._closed, self._ready = True, {}
            self._pool.release(self._executor, reusable and not (self._timed_out or self.broken))


def _stopped() -> BaseException:
    if threading.current_thread().daemon and not threading.main_thread().is_alive():
        return SystemExit()  # The program is over, and this ends a prefetching thread without a traceback.
    return RuntimeError("This iterator's workers were stopped before its end. Start another.")
