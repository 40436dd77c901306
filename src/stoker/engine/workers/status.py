"""What a worker is doing, and how to say that in a timeout, a stall or a death."""

import signal
from collections.abc import Mapping, MutableSequence
from typing import NamedTuple

from stoker.engine.config import Job
from stoker.engine.errors import name_batch, name_sample
from stoker.engine.task import Task

RUN, NUMBER, PLACE, UNREPEATABLE = range(4)
STARTING, IDLE, WHOLE_BATCH, COLLATING, HANDING_OVER = range(-5, 0)

#: The fields of a `WorkerStatus`, where the worker writes them.
Status = MutableSequence[int]

# Windows has no signals. It reports a crash as an exit code, which is looked up in hexadecimal.
_FIRST_CRASH_CODE = 0xC0000000
_VERBS = {WHOLE_BATCH: "loading", COLLATING: "collating", HANDING_OVER: "handing over"}


class WorkerStatus(NamedTuple):
    """A worker writes these as it goes, into a list or into memory that outlives it."""

    run: int = 0
    number: int = 0
    #: The place of the sample in its batch, or one of the constants above.
    place: int = STARTING
    #: The run whose stream it has opened, if no other worker could safely read that again.
    unrepeatable: int = 0

    def task(self, tasks: Mapping[int, Task]) -> Task | None:
        task = tasks.get(self.number)
        return task if task and task.run == self.run and self.place not in (STARTING, IDLE) else None

    def describe(self, job: Job, tasks: Mapping[int, Task]) -> str:
        place, task = self.place, self.task(tasks)
        if task is None:
            return {STARTING: "starting", IDLE: "idle"}.get(place, "working for an earlier iterator")
        if job.is_stream:
            return f"{_VERBS.get(place, f'reading sample {place} of')} a batch of its stream"
        indices = task.listed()
        if not 0 <= place < len(indices):
            return f"{_VERBS.get(place, 'loading')} {name_batch(indices)}"
        return f"loading {name_sample(indices[place], job.path_of(job.dataset, indices[place]))}"


def describe_exit(code: int) -> str:
    if code >= _FIRST_CRASH_CODE:
        return f"crashed with status 0x{code:08X}"
    if code >= 0:
        return f"exited unexpectedly with code {code}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    hint = " (which is how the kernel ends a process when it is out of memory)" if name == "SIGKILL" else ""
    return f"was killed by {name}{hint}"
