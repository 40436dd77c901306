"""Saying what a worker was doing, for a timeout, a stall or a death."""

import signal
import textwrap
from collections.abc import Mapping

from stoker.engine.errors import name_batch, name_sample
from stoker.engine.executor import Executor
from stoker.engine.fetch import listed
from stoker.engine.task import COLLATING, HANDING_OVER, IDLE, STARTING, WHOLE_BATCH, Job, Task, Whereabouts

_VERBS = {WHOLE_BATCH: "loading", COLLATING: "collating", HANDING_OVER: "handing over"}


def task_at(at: Whereabouts, tasks: Mapping[int, Task]) -> Task | None:
    task = tasks.get(at.number)
    return task if task and task.run == at.run and at.place not in (STARTING, IDLE) else None


def describe_activity(job: Job, at: Whereabouts, task: Task | None) -> str:
    if task is None:
        return {STARTING: "starting", IDLE: "idle"}.get(at.place, "working for an earlier iterator")
    if task.stream is not None:
        batch = f"batch {task.stream.step} of its stream"
        return f"{_VERBS[at.place]} {batch}" if at.place < 0 else f"reading sample {at.place} of {batch}"
    indices = listed(task.indices)
    if not 0 <= at.place < len(indices):
        return f"{_VERBS.get(at.place, 'loading')} {name_batch(indices)}"
    return f"loading {name_sample(indices[at.place], job.path_of(job.dataset, indices[at.place]))}"


def describe_workers(job: Job, executor: Executor, tasks: Mapping[int, Task]) -> str:
    lines = []
    for worker in range(job.num_workers):
        at = executor.whereabouts(worker)
        lines.append(f"Worker {worker} is {describe_activity(job, at, task_at(at, tasks))}.")
        if at.place != IDLE:
            lines.append(textwrap.indent(executor.stack(worker).rstrip(), "  "))
    return "\n".join(lines)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited unexpectedly with code {code}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    hint = " (which is how the kernel ends a process when it is out of memory)" if name == "SIGKILL" else ""
    return f"was killed by {name}{hint}"
