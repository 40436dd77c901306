"""Keeping workers supplied with a cursor's tasks, and waiting for their results."""

import threading
import time
import warnings

from stoker.engine.cursor import Cursor
from stoker.engine.diagnosis import describe_workers
from stoker.engine.executor import Executor
from stoker.engine.recovery import Recovery
from stoker.engine.task import Death, Job, Result, Task

#: With no `timeout`, a wait this long is reported once.
STALL_SECONDS = 30.0

_POLL_SECONDS = 1.0


def stopped() -> BaseException:
    if threading.current_thread().daemon and not threading.main_thread().is_alive():
        return SystemExit()  # The program is over, and this ends a prefetching thread without a traceback.
    return RuntimeError("This iterator's workers were stopped before its end. Start another.")


class Dispatch:
    def __init__(
        self, job: Job, cursor: Cursor, executor: Executor, recovery: Recovery, in_order: bool, timeout: float
    ) -> None:
        self.cursor, self.executor = cursor, executor
        self._job, self._recovery, self._in_order, self._timeout = job, recovery, in_order, timeout
        #: The tasks that were issued and not taken yet, oldest first, and the results that have come.
        self.tasks: dict[int, Task] = {}
        self._ready: dict[int, Result] = {}
        self._warned_of_stall = False
        #: Whether the latest wait ended in a timeout, so that a worker may be stuck.
        self.timed_out = False
        #: Set once a task, a result or a worker has been lost, so that waiting might never end.
        self.broken = False

    def fill(self, window: int) -> None:
        while len(self.tasks) < window and (task := self.cursor.issue(self._load())) is not None:
            self._submit(task)

    def _submit(self, task: Task) -> None:
        self.tasks[task.number] = task
        try:
            self.executor.submit(task)
        except Exception:
            self.broken = True
            raise

    def _load(self) -> list[int] | None:
        if self._in_order:
            return None
        busy = [task.worker for number, task in self.tasks.items() if number not in self._ready]
        return [busy.count(worker) for worker in range(self._job.num_workers)]

    def peek(self) -> Result | None:
        """The next result, if it can be had without waiting for a worker."""
        if self.tasks and self._due() is None:
            self._collect(0)
        return self._due() if self.tasks else None

    def forget_results(self) -> None:
        self._ready.clear()

    def _due(self) -> Result | None:
        """The result that is to be delivered next, if it has come."""
        if self._in_order:
            return self._ready.get(next(iter(self.tasks)))
        return next(iter(self._ready.values()), None)

    def take(self) -> tuple[Task, Result]:
        waiting_since, self.timed_out = time.monotonic(), False
        while (result := self._due()) is None:
            if self._collect(min(self._timeout or STALL_SECONDS, _POLL_SECONDS)):
                waiting_since = time.monotonic()
            else:
                self._check_wait(time.monotonic() - waiting_since)
        del self._ready[result.number]
        return self.tasks.pop(result.number), result

    def _collect(self, seconds: float) -> bool:
        try:
            events = self.executor.poll(seconds)
            for event in events:
                if isinstance(event, Death):
                    self._replace(event)
                elif event.run == self.cursor.run and event.number in self.tasks:
                    self._ready[event.number] = event
        except Exception:
            self.broken = True
            raise
        return bool(events)

    def _replace(self, death: Death) -> None:
        theirs = [task for task in self.tasks.values() if task.worker == death.worker]
        # A stream can only be picked up where it was last delivered, so it loses what has come since.
        lost = [task for task in theirs if task.stream or task.number not in self._ready]
        for task in self._recovery.replace(death, lost, self.cursor, self.executor):
            self._ready.pop(task.number, None)
            self._submit(task)

    def _check_wait(self, waited: float) -> None:
        if self.executor.closed:
            raise stopped()
        if self._timeout and waited >= self._timeout:
            workers = describe_workers(self._job, self.executor, self.tasks)
            self.timed_out = True
            raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds.\n{workers}")
        if not self._timeout and waited >= STALL_SECONDS and not self._warned_of_stall:
            self._warned_of_stall = True
            workers = describe_workers(self._job, self.executor, self.tasks)
            message = (
                f"DataLoader has waited {waited:.0f} seconds for a batch, and goes on waiting.\n{workers}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
