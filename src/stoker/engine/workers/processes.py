"""Workers as processes, seen from the trainer."""

import contextlib
import pickle
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from stoker import system
from stoker.base.attributes import parts
from stoker.base.timer import StageTimer
from stoker.engine.config import Config, Job
from stoker.engine.errors import located
from stoker.engine.seeding import derive_seed
from stoker.engine.task import Result, Task, WorkerExit
from stoker.engine.transport.channel import Channel
from stoker.engine.transport.serialize import Mappings
from stoker.engine.transport.spawn import SpawnPayload
from stoker.engine.workers import process_main
from stoker.engine.workers.executor import Executor
from stoker.engine.workers.status import PLACE, STARTING
from stoker.storage.shared import SharedMemory

_JOIN_SECONDS = 0.5
_STACK_SECONDS = 0.5
_DEEPEST_SEARCH = 8


class _Process:
    """One worker process, and what the trainer holds of it."""

    def __init__(self, context: Any, job: Job, payload: SpawnPayload, number: int, base_seed: int) -> None:
        self.memory = SharedMemory(process_main.STATUS_SIZE)
        self.status = process_main.status_words(self.memory)
        self.status[PLACE] = STARTING
        self.mappings = Mappings()
        self.channel, end = Channel.open()
        sent = job if context.get_start_method() == "fork" else payload
        self.process = context.Process(
            target=process_main.serve, args=(end, self.memory, sent, number, base_seed), daemon=True
        )
        try:
            self.process.start()
        except BaseException as error:
            self.channel.close()
            if isinstance(error, pickle.PicklingError | AttributeError | TypeError):
                located(error, _name_unpicklable(job, context.get_start_method()))
            raise
        finally:
            payload.pickled = None
            end.close()
            self.memory.close_descriptor()

    def result_in(self, data: bytearray) -> Result:
        started = time.perf_counter()
        run, number, packing_seconds, freed, message = pickle.loads(data)
        self.mappings.update(message, self.channel.descriptors, freed)
        try:
            result: Result = self.mappings.unpack(message)
        except Exception as error:
            failure = located(error, "While unpickling a batch that a worker sent.")
            result = Result(run, number, StageTimer(), error=failure)
        result.timer.add("hand-over", packing_seconds + time.perf_counter() - started)
        return result

    def reap(self, deadline: float) -> int:
        """Wait for the process to end, or end it, and give its exit code."""
        self.channel.close()
        self.process.join(max(deadline - time.monotonic(), 0))
        if self.process.exitcode is None:
            self.process.kill()
            self.process.join()
        code = self.process.exitcode or 0
        with contextlib.suppress(ValueError):  # Someone else's `wait` has taken the exit code.
            self.process.close()
        return code


def _unpicklable(candidates: Iterable[tuple[str, Any]]) -> tuple[str, Any] | None:
    for name, value in candidates:
        try:
            pickle.dumps(value)
        except RuntimeError:
            continue  # Queues and locks of multiprocessing pickle only while a process is being started.
        except Exception:
            return name, value
    return None


def _name_unpicklable(job: Job, method: str) -> str:
    roots = [(name, getattr(job, name)) for name in ("dataset", "collate_fn", "worker_init_fn")]
    found = _unpicklable(roots) or ("Something in the loader", None)
    for _ in range(_DEEPEST_SEARCH):
        found = _unpicklable(parts(*found)) or found
    return (
        f"{found[0]} cannot be pickled, which workers started by {method!r} need. Define functions and "
        "classes at the top level of a module and open files on first use, or use executor='threads'."
    )


class ProcessExecutor(Executor):
    def __init__(self, config: Config, base_seed: int) -> None:
        job, context = config.job, config.multiprocessing_context or torch.multiprocessing.get_context()
        self._job, self._base_seed, self._context = job, base_seed, context
        self._restarts, self._payload = 0, SpawnPayload(job)
        # Another thread may close us, as the main one does when it exits.
        self._lock = threading.RLock()
        self._workers: dict[int, _Process] = {}
        self._statuses = {}
        try:
            for number in range(job.num_workers):
                self._start(number, base_seed)
        except BaseException:
            self.close()
            raise

    def _start(self, number: int, seed: int) -> None:
        with self._lock:
            if not self.closed:
                self._workers[number] = _Process(self._context, self._job, self._payload, number, seed)
                self._statuses[number] = self._workers[number].status

    def submit(self, task: Task) -> None:
        with self._lock:
            if not self.closed:
                worker = self._workers[task.worker]
                returned = worker.mappings.returned
                worker.channel.send(pickle.dumps((task, [returned.popleft() for _ in range(len(returned))])))

    def poll(self, timeout: float) -> Sequence[Result | WorkerExit]:
        with self._lock:
            watched = [
                (worker.channel.socket.fileno(), bool(worker.channel.unsent), worker.process.sentinel)
                for worker in self._workers.values()
            ]
        ready = system.wait(watched, timeout)
        events: list[Result | WorkerExit] = []
        with self._lock:
            for number, worker in list(self._workers.items()):
                if worker.channel.socket.fileno() in ready:
                    worker.channel.flush()
                    events += map(worker.result_in, worker.channel.receive())
                    gone = worker.channel.ended
                else:
                    # A child of the worker may keep both descriptors open after its death.
                    gone = worker.process.sentinel in ready or (not ready and not worker.process.is_alive())
                if gone:
                    code = self._workers.pop(number).reap(time.monotonic() + _JOIN_SECONDS)
                    events.append(WorkerExit(number, code))
        return events

    def stack(self, worker: int) -> str:
        process = self._workers[worker]
        written = process.memory.array[process_main.STACK_OFFSET :]
        start = size = int(written.argmin())  # Each dump is appended, and ends where the zeros begin.
        system.request_stack(process.process.pid)
        deadline = time.monotonic() + _STACK_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.02)
            size, before = int(written.argmin()), size
            if start < size == before:
                break
        return written[start:size].tobytes().decode(errors="replace")

    def restart(self, worker: int) -> None:
        self._restarts += 1
        # With its first seed, the new worker would draw again what the old one drew.
        self._start(worker, derive_seed(self._base_seed, self._restarts))

    def close(self) -> None:
        with self._lock:
            workers, self.closed = self._workers.values(), True
            self._workers, self._statuses, self._payload = {}, {}, SpawnPayload(None)
        for worker in workers:
            worker.channel.close()
        deadline = time.monotonic() + _JOIN_SECONDS
        for worker in workers:
            worker.reap(deadline)
