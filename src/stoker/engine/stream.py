"""Reading batches from an iterable dataset, and picking it up where an earlier reader stopped."""

import inspect
import pickle
from collections.abc import Callable, Iterator, MutableSequence
from dataclasses import replace
from typing import Any

from stoker.base.streams import StreamInfo, reading
from stoker.compat.hugging_face import for_one_pass
from stoker.engine.errors import is_out_of_memory, located, without_frames
from stoker.engine.seeding import derive_seed
from stoker.engine.stateful import is_stateful, open_at, state_of
from stoker.engine.task import PLACE, Job, Result, SampleError, Task

_UNSPLIT = (
    "{name} never asks which worker it is in, so each of the {count} workers yields all of it and every "
    "sample comes {count} times. Wrap what its __iter__ loops over in stoker.shard(...), which splits it by "
    "get_worker_info(), or use num_workers=0. If it asks torch, as Hugging Face's and webdataset's streams "
    "do, it needs executor='processes'."
)


class Stream:
    """One worker's pass over an iterable dataset."""

    def __init__(self, job: Job, task: Task, status: MutableSequence[int]) -> None:
        assert task.stream is not None
        self.run = task.run
        ranks = (job.rank, job.world_size) if job.distributed else (0, 1)
        job = replace(job, dataset=for_one_pass(job.dataset, *ranks, task.stream.state is not None))
        self._job, self._status, self._start = job, status, task.stream
        self._place = (job.rank, job.world_size, task.worker, max(job.num_workers, 1))
        self._info = StreamInfo(*self._place, self._start.epoch, self._start.seed, self._report)
        self._iterator: Iterator[Any] | None = None
        self._failures: list[SampleError] = []
        self._step = 0
        self._ended = task.stream.ended

    def read(self, task: Task, result: Result, reseed: Callable[[int | None], None]) -> list[Any]:
        """The samples of the next batch: none when the stream has ended."""
        outer, reading.info = reading.info, self._info
        try:
            first = self._iterator is None
            if first:
                self._open(task.seed, reseed)
            self._failures = result.failures
            samples = self._next_batch(task.seed, reseed)
            if first and task.worker == 1 and samples and not reading.asked:
                name = type(self._job.dataset).__name__
                result.warnings.append(_UNSPLIT.format(name=name, count=self._job.num_workers))
            result.stream_ended = self._ended
            return samples
        except Exception as error:
            where = f"While reading batch {max(self._step - 1, 0)} of the stream in worker {task.worker}."
            raise located(error, where)  # noqa: B904 - it is the same exception
        finally:
            result.stream_state = self._snapshot()  # After an error too: the trainer may carry on.
            reading.info = outer

    def _open(self, seed: int | None, reseed: Callable[[int | None], None]) -> None:
        self._iterator = iter(())  # What is left of a stream that fails to open.
        if self._ended:
            return
        reseed(seed)
        state = self._start.state and pickle.loads(self._start.state)
        self._iterator = open_at(self._job.dataset, state)
        if state:
            self._step = self._start.step
        while self._step < self._start.step:
            self._failures = []  # They were reported when these batches were delivered.
            self._next_batch(seed, reseed)

    def _next_batch(self, seed: int | None, reseed: Callable[[int | None], None]) -> list[Any]:
        assert self._iterator is not None
        reseed(None if seed is None else derive_seed(seed, self._step))
        self._step += 1
        size = self._job.batch_size or 1
        samples: list[Any] = []
        while len(samples) < size and not self._ended:
            self._status[PLACE] = len(samples)
            try:
                samples.append(next(self._iterator))
            except StopIteration:
                self._ended = True
            except Exception as error:
                # A generator that has raised is finished: going on would drop the rest of it silently.
                if inspect.isgenerator(self._iterator):
                    raise
                self._report(error, None)
        return [] if self._job.drop_last and len(samples) < size else samples

    def _report(self, error: Exception, file: str | None) -> None:
        gives_up = is_out_of_memory(error) or len(self._failures) > self._job.max_errors
        if self._job.on_error == "raise" or gives_up:
            raise error
        self._failures.append(SampleError(None, file, without_frames(error)))

    def _snapshot(self) -> bytes | None:
        if not (is_stateful(self._job.dataset) or is_stateful(self._iterator)):
            return None
        try:
            return pickle.dumps(state_of(self._job.dataset, self._iterator))
        except Exception:
            return None  # A program that never checkpoints must not fail here. One that does is warned.
