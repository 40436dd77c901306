"""Threads that leave quick batches to the thread that asks for them, under `executor="auto"`."""

from collections import deque
from collections.abc import Sequence

from stoker.engine.config import Config
from stoker.engine.task import Result, Task
from stoker.engine.workers.threads import ThreadExecutor

#: Handing a batch over takes about this long, so a worker saves nothing on a quicker one.
WORTH_A_WORKER_SECONDS = 5e-4
_MOST_LOST_SECONDS = 0.02


class QuickOrThreadExecutor(ThreadExecutor):
    """Each `Worker` still runs its own tasks in their order, so the batches are the same either way."""

    def __init__(self, config: Config, base_seed: int) -> None:
        super().__init__(config, base_seed)
        self._kept: deque[Task] = deque()
        self._with_threads = 0
        self._is_quick = False
        #: How much longer than a hand-over the latest batches here have taken.
        self._lost_seconds = 0.0
        #: In batches. Each try that fails puts the next one off for longer.
        self._until_try = self._pause = 16

    def submit(self, task: Task) -> None:
        self._kept.append(task)
        if not self._is_quick:
            self._hand_over()

    def _hand_over(self) -> None:
        while self._kept:
            self._with_threads += 1
            super().submit(self._kept.popleft())

    def poll(self, timeout: float) -> Sequence[Result]:
        if self._with_threads or not self._kept:
            results = super().poll(timeout)
            self._with_threads -= len(results)
        else:
            results = [self._run(self._kept.popleft())]
        for result in results:
            self._judge(sum(result.timer.seconds.values()))
        return results

    def _judge(self, seconds: float) -> None:
        if not self._is_quick:
            # Threads that wait for Python's lock make each other look slow, so one quick batch earns a try.
            self._until_try -= 1
            is_due = self._until_try <= 0 and len(self._workers) == len(self._threads)
            self._is_quick = is_due and seconds < WORTH_A_WORKER_SECONDS
        elif not self._with_threads:
            self._lost_seconds = max(self._lost_seconds + seconds - WORTH_A_WORKER_SECONDS, 0)
            if self._lost_seconds > _MOST_LOST_SECONDS:
                self._until_try = self._pause = 4 * self._pause
                self._is_quick, self._lost_seconds = False, 0.0
                self._hand_over()
