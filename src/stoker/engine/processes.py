"""Workers as processes, seen from the trainer."""

import contextlib
import os
import pickle
import select
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any

from stoker.base.attributes import parts
from stoker.engine import child
from stoker.engine.channel import Channel
from stoker.engine.errors import located
from stoker.engine.executor import Executor
from stoker.engine.luggage import Hold, Luggage
from stoker.engine.seeding import derive_seed
from stoker.engine.task import PLACE, STARTING, Death, Job, Result, Task, Whereabouts
from stoker.engine.wire import Mappings, Parcel
from stoker.storage.shared import SharedMemory

_JOIN_SECONDS = 0.5
_STACK_SECONDS = 0.5
_DEEPEST_BLAME = 8


class _Process:
    """One worker process, and what the trainer holds of it."""

    def __init__(self, context: Any, job: Job, hold: Hold, number: int, base_seed: int) -> None:
        self.memory = SharedMemory(child.STATUS_SIZE)
        self.status = child.status_words(self.memory)
        self.status[PLACE] = STARTING
        self.mappings = Mappings()
        self.channel, end = Channel.open()
        sent = job if context.get_start_method() == "fork" else Luggage(job, hold)
        self.process = context.Process(
            target=child.serve, args=(end, self.memory, sent, number, base_seed), daemon=True
        )
        try:
            self.process.start()
        except BaseException as error:
            self.channel.close()
            if isinstance(error, pickle.PicklingError | AttributeError | TypeError):
                located(error, _blame(job, context.get_start_method()))
            raise
        finally:
            end.close()
            self.memory.close_descriptor()

    def receive(self) -> list[Result]:
        return [self._open(message) for message in self.channel.receive()]

    def _open(self, message: bytearray) -> Result:
        started = time.perf_counter()
        run, number, packing_seconds, freed, fields = pickle.loads(message)
        parcel = Parcel(*fields)
        self.mappings.update(parcel, self.channel.descriptors, freed)
        try:
            result: Result = self.mappings.unpack(parcel)
        except Exception as error:
            return Result(run, number, error=located(error, "While unpickling a batch that a worker sent."))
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


def _blame(job: Job, method: str) -> str:
    def unpicklable(candidates: Iterable[tuple[str, Any]]) -> tuple[str, Any] | None:
        for name, value in candidates:
            try:
                pickle.dumps(value)
            except RuntimeError:
                continue  # Queues and locks of multiprocessing pickle only while a process is being started.
            except Exception:
                return name, value
        return None

    roots = [(name, getattr(job, name)) for name in ("dataset", "collate_fn", "worker_init_fn")]
    found = unpicklable(roots) or ("Something in the loader", None)
    for _ in range(_DEEPEST_BLAME):
        found = unpicklable(parts(*found)) or found
    return (
        f"{found[0]} cannot be pickled, which workers started by {method!r} need. Define functions and "
        "classes at the top level of a module and open files on first use, or use executor='threads'."
    )


class ProcessExecutor(Executor):
    def __init__(self, job: Job, base_seed: int, context: Any) -> None:
        self._job, self._base_seed, self._context = job, base_seed, context
        self._restarts, self._hold = 0, Hold()
        # Another thread may close us, as the main one does when it exits.
        self._lock = threading.RLock()
        self._workers: dict[int, _Process] = {}
        self._dead: dict[int, Whereabouts] = {}
        try:
            for number in range(job.num_workers):
                self._workers[number] = _Process(context, job, self._hold, number, base_seed)
        except BaseException:
            self.close()
            raise

    def submit(self, task: Task) -> None:
        with self._lock:
            if not self.closed:
                worker = self._workers[task.worker]
                returned = worker.mappings.returned
                worker.channel.send(pickle.dumps((task, [returned.popleft() for _ in range(len(returned))])))

    def poll(self, timeout: float) -> Sequence[Result | Death]:
        watch = select.poll()
        with self._lock:
            for worker in self._workers.values():
                writing = select.POLLOUT if worker.channel.unsent else 0
                watch.register(worker.channel.socket, select.POLLIN | writing)
                watch.register(worker.process.sentinel, select.POLLIN)
        ready = dict(watch.poll(timeout * 1000))
        with self._lock:
            return self._events(ready)

    def _events(self, ready: dict[int, int]) -> list[Result | Death]:
        events: list[Result | Death] = []
        for number, worker in list(self._workers.items()):
            if worker.channel.socket.fileno() in ready:
                worker.channel.flush()
                events += worker.receive()
                gone = worker.channel.ended
            else:
                # A child of the worker may keep both descriptors open after its death.
                gone = worker.process.sentinel in ready or (not ready and not worker.process.is_alive())
            if gone:
                self._dead[number] = self.whereabouts(number)
                events.append(Death(number, self._workers.pop(number).reap(time.monotonic() + _JOIN_SECONDS)))
        return events

    def whereabouts(self, worker: int) -> Whereabouts:
        if worker not in self._workers:
            return self._dead[worker]
        return Whereabouts(*self._workers[worker].status[: PLACE + 1])

    def stack(self, worker: int) -> str:
        process = self._workers[worker]
        written = process.memory.array[child.STACK_OFFSET :]
        start = size = int(written.argmin())  # Each dump is appended, and ends where the zeros begin.
        os.kill(process.process.pid, child.STACK_SIGNAL)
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
        seed = derive_seed(self._base_seed, self._restarts)
        with self._lock:
            if not self.closed:
                self._workers[worker] = _Process(self._context, self._job, self._hold, worker, seed)

    def close(self) -> None:
        with self._lock:
            workers, self._workers, self._hold, self.closed = self._workers.values(), {}, Hold(), True
        for worker in workers:
            worker.channel.close()
        deadline = time.monotonic() + _JOIN_SECONDS
        for worker in workers:
            worker.reap(deadline)
