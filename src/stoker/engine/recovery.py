"""What happens when a worker process or actor dies."""

import warnings
from typing import Any

from stoker.engine.config import Config
from stoker.engine.order.cursor import Cursor
from stoker.engine.recorder import StatsRecorder
from stoker.engine.task import Task, WorkerExit
from stoker.engine.workers.executor import Executor
from stoker.engine.workers.status import STARTING, WHOLE_BATCH, describe_exit

# A worker may be killed at any moment by chance, but hardly this often on one sample.
_DEATHS_OF_A_FATAL_SAMPLE = 3


class Recovery:
    def __init__(self, config: Config, cursor: Cursor[Any], executor: Executor, stats: StatsRecorder) -> None:
        self._config, self._cursor, self._executor, self._stats = config, cursor, executor, stats
        #: For each task, the places in it where workers have died.
        self._deaths: dict[int, list[int]] = {}
        self._unexplained = 0

    def replace(self, exit: WorkerExit, lost: dict[int, Task]) -> list[Task]:
        """Start a new worker, and give the tasks for it to run."""
        status, ending = self._executor.status(exit.worker), exit.ending or describe_exit(exit.exit_code)
        story = f"DataLoader worker {exit.worker} {ending} while {status.describe(self._config.job, lost)}."
        if status.place == STARTING and exit.exit_code >= 0:
            raise RuntimeError(f"{story} Its own output may say why.")
        self._unexplained += not exit.with_machine
        if (fatal := status.task(lost)) and not (self._config.job.is_stream or exit.with_machine):
            lost[fatal.number] = self._learn(fatal, status.place, ending)
        if self._unexplained > self._config.max_restarts:
            raise RuntimeError(
                f"{story} More than max_restarts={self._config.max_restarts} workers have died in this "
                "epoch. If memory is short, lower batch_size, num_workers or prefetch_factor."
            )
        if self._cursor.restart(exit.worker, lost) and status.unrepeatable == self._cursor.run:
            raise RuntimeError(
                f"{story} Its stream cannot safely be read again. "
                "Give its iterator state_dict() and load_state_dict(), and a new worker will take over."
            )
        warnings.warn(f"{story} A new worker runs its tasks again.", RuntimeWarning, stacklevel=2)
        self._executor.restart(exit.worker)
        self._stats.restarts += 1
        return list(lost.values())

    def _learn(self, task: Task, place: int, ending: str) -> Task:
        places = self._deaths.setdefault(task.number, [])
        places.append(place)
        if place >= 0 and places[-_DEATHS_OF_A_FATAL_SAMPLE:] == [place] * _DEATHS_OF_A_FATAL_SAMPLE:
            if place not in dict(task.fatal_samples):  # From here on, max_errors bounds it.
                self._unexplained -= sum(died in (place, WHOLE_BATCH) for died in places)
            places.clear()
            story = f"This sample ended {_DEATHS_OF_A_FATAL_SAMPLE} workers in a row. The last {ending}."
            return task._replace(per_sample=True, fatal_samples=(*task.fatal_samples, (place, story)))
        return task._replace(per_sample=task.per_sample or place == WHOLE_BATCH)
