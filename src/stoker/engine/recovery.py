"""What happens when a worker process dies."""

import warnings
from collections import defaultdict

from stoker.engine.cursor import Cursor
from stoker.engine.diagnosis import describe_activity, describe_exit, task_at
from stoker.engine.executor import Executor
from stoker.engine.stats import Tally
from stoker.engine.task import STARTING, WHOLE_BATCH, Death, Job, Task

# A worker may be killed at any moment by chance, but hardly this often on one sample.
_DEATHS_OF_A_KILLER = 3


class Recovery:
    def __init__(self, job: Job, max_restarts: int, tally: Tally) -> None:
        self._job, self._max_restarts, self._tally = job, max_restarts, tally
        #: For each task, the places in it where workers have died.
        self._deaths: defaultdict[int, list[int]] = defaultdict(list)
        self._unexplained = 0

    def replace(self, death: Death, lost: list[Task], cursor: Cursor, executor: Executor) -> list[Task]:
        """Start a new worker, and give the tasks for it to run."""
        at = executor.whereabouts(death.worker)
        fatal = task_at(at, {task.number: task for task in lost})
        ending = describe_exit(death.exit_code)
        story = f"DataLoader worker {death.worker} {ending} while {describe_activity(self._job, at, fatal)}."
        if at.place == STARTING and death.exit_code >= 0:
            raise RuntimeError(f"{story} Its own output may say why.")
        self._unexplained += 1
        tasks = [self._learn(task, at.place, ending) if task is fatal else task for task in lost]
        if self._unexplained > self._max_restarts:
            raise RuntimeError(
                f"{story} More than max_restarts={self._max_restarts} workers have died in this epoch. "
                "If memory is short, lower batch_size, num_workers or prefetch_factor."
            )
        again = [found for task in tasks if (found := cursor.reissue(task)) is not None]
        if len(again) < len(tasks):
            raise RuntimeError(
                f"{story} Its stream cannot safely be read again. "
                "Give the dataset state_dict() and load_state_dict(), and a new worker will take over."
            )
        warnings.warn(f"{story} A new worker runs its tasks again.", RuntimeWarning, stacklevel=2)
        executor.restart(death.worker)
        self._tally.restarts += 1
        return again

    def _learn(self, task: Task, place: int, ending: str) -> Task:
        if task.stream is not None:
            return task
        places = self._deaths[task.number]
        places.append(place)
        if place >= 0 and places[-_DEATHS_OF_A_KILLER:] == [place] * _DEATHS_OF_A_KILLER:
            if place not in dict(task.killers):  # From here on it is a bad sample, which max_errors bounds.
                self._unexplained -= sum(died in (place, WHOLE_BATCH) for died in places)
            places.clear()
            story = f"This sample ended {_DEATHS_OF_A_KILLER} workers in a row. The last {ending}."
            return task._replace(careful=True, killers=(*task.killers, (place, story)))
        return task._replace(careful=task.careful or place == WHOLE_BATCH)
