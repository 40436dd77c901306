"""Reading batches from an iterable dataset, and picking it up where an earlier reader stopped."""

import contextlib
import itertools
import pickle
import warnings
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any

from stoker.base.context import StreamInfo, current
from stoker.base.digest import ItemsDigest, digest_of
from stoker.base.generators import GLOBAL_GENERATORS, fingerprint
from stoker.base.listener import tell_epoch
from stoker.base.states import borrowed_globals, generator_state, set_generator_state
from stoker.base.streams import (
    epoch_takers,
    is_stateful,
    map_parts,
    open_at,
    shards_itself,
    state_of,
    survives_errors,
)
from stoker.compat.hugging_face import for_one_pass
from stoker.compat.hugging_face_state import has_shuffle_buffer, is_hugging_face_stream
from stoker.engine.config import Job
from stoker.engine.errors import located, out_of_memory, without_frames
from stoker.engine.seeding import derive_seed
from stoker.engine.task import SMALL_STATE, Result, SampleError, Snapshot, StreamPosition, Task
from stoker.engine.workers.generators import Generators
from stoker.engine.workers.status import PLACE, UNREPEATABLE, Status

# A large state is taken again once reading has taken so many times as long as taking it did.
_SNAPSHOT_SPACING = 200
_COMPARED_CALLS = 64
_UNSPLIT = (
    "{name} never asks which worker it is in, so each of the {count} workers yields all of it and every "
    "sample comes {count} times. Wrap what its __iter__ loops over in stoker.shard(...), which splits it by "
    "get_worker_info(), or use num_workers=0. If it asks torch, as Hugging Face's and webdataset's streams "
    "do, it needs executor='processes'."
)
_REPLAYED = (
    "{name} has no state_dict() that holds its whole position, so it resumes by replay: it is read from its "
    "start, and what was delivered is dropped. That is right only if it repeats."
)
_DIVERGED = (
    "{name} gave other samples when its latest batches were read again, so some may be lost or repeated. "
    "That is harmless if only their augmentation differs. Put its random generators into its state_dict()."
)
_NO_STATE = "The state_dict() of {name} cannot be saved, so a resume reads on from an earlier one: {error!r}"
_DREW = (
    "{name} draws random numbers before it calls stoker.shard, and with seed= those differ between ranks. "
    "If it shuffles its items so, some are read twice and others never: use shard(items, shuffle=True)."
)
_MAY_BE_CUT = "{name} ended right after an error. If it wraps a generator, the rest of that is lost."
_FINISHED = (
    "{name} is read through a generator, and a generator that has raised cannot go on, so its other samples "
    "cannot be read in this epoch. Catch the error inside __iter__, or return an iterator with a __next__."
)


class StreamReader:
    """One worker's pass over an iterable dataset."""

    def __init__(self, job: Job, task: Task, status: Status, generators: Generators) -> None:
        assert task.start is not None
        self._start = start = task.start
        self._snapshot = start.snapshot or Snapshot()
        if has_shuffle_buffer(job.dataset) and self._snapshot.state:  # Version 0.1.0 took that state.
            self._snapshot = Snapshot()
        if task.epoch_to_tell is not None:  # Hugging Face's streams keep theirs in shared memory.
            for part in itertools.filterfalse(is_hugging_face_stream, epoch_takers(job.dataset)):
                tell_epoch(part, task.epoch_to_tell)
        ranks = (job.rank, job.world_size) if job.distributed else (0, 1)
        dataset = map_parts(lambda part: for_one_pass(part, *ranks, bool(self._snapshot.state)), job.dataset)
        self._job, self._dataset, self._task = job, dataset, task
        self._status, self._generators, self._repeats = status, generators, shards_itself(dataset)
        self._iterator: Iterator[Any] = iter(())
        self._step, self._raised = self._snapshot.step, start.raised
        self._is_open, self._ended, self._has_just_raised = False, start.ended, False
        #: Whether the stream gave a state when it was last asked, and how long to read until it is again.
        self._has_state, self._seconds_to_snapshot = True, 0.0
        self._result: Result | None = None
        self._before_draws: list[Any] = []
        self._sharded: list[int] = []

    def read(self, task: Task, result: Result) -> tuple[list[Any], tuple[()]]:
        """The samples of the next batch: none when the stream has ended."""
        self._result, known, started = result, self._snapshot if self._is_open else None, perf_counter()
        samples: list[Any] = []
        try:
            if not self._is_open:
                self._open()
            samples = self._next_batch()
            if known is None and task.worker == 1 and samples and not current.context.asked_place:
                self._warn(_UNSPLIT, count=self._job.num_workers)
        except Exception as error:
            self._step, self._raised = max(self._step, self._start.step + 1), self._raised + 1
            self._seconds_to_snapshot = 0  # The error may not come again in a replay.
            where = f"While reading batch {self._step - 1} of the stream in worker {task.worker}."
            raise located(error, where)  # noqa: B904 - it is the same exception
        finally:
            self._seconds_to_snapshot -= perf_counter() - started
            if self._seconds_to_snapshot <= 0 or result.failures:
                self._take_snapshot()
            kind, snapshot, digest = self._generators.kind, self._snapshot, self._digest(samples)
            sent = None if kind == "processes" and snapshot is known else snapshot
            result.position = StreamPosition(self._step, self._ended, sent, digest, self._raised)
            result.snapshot_at = self._snapshot_at if kind == "inline" else None
            self._result = None
        return samples, ()

    def close(self) -> None:
        self._iterator, self._ended = iter(()), True

    def _open(self) -> None:
        job, task, start, snapshot = self._job, self._task, self._start, self._snapshot
        place = (job.rank, job.world_size, task.worker, max(job.num_workers, 1))
        hooks = (self._report, self._note_items)
        current.context.stream = StreamInfo(*place, task.epoch, task.loader_seed, *hooks)
        self._is_open = True
        if self._ended:
            return
        self._generators.seed(task.seed)
        if not start.step:
            self._snapshot = Snapshot(0, None, self._generator_states())
        state = snapshot.state and pickle.loads(snapshot.state)
        borrows = self._generators.kind == "inline" and snapshot.generators and task.seed is None
        with borrowed_globals() if borrows else contextlib.nullcontext():
            self._set_generators(snapshot.generators)
            self._before_draws = self._global_states()
            self._ended = True  # Should it fail to open.
            self._iterator, self._ended = open_at(self._dataset, state), False
            if not (is_stateful(self._dataset) or is_stateful(self._iterator)):
                self._note_state(False)
            if state:
                self._set_generators(snapshot.generators)
            self._replay()

    def _replay(self) -> None:
        assert self._result is not None
        start, samples, raised = self._start, None, 0
        while self._step < start.step:
            try:
                samples = self._next_batch()
            except Exception:
                if (raised := raised + 1) > start.raised:
                    self._ended = True  # Reading on would repeat batches.
                    raise
            self._result.failures = ()  # They were reported when these batches were delivered.
        if samples is None:
            return
        self._take_snapshot()
        if not self._has_state:
            self._warn(_REPLAYED)
        if start.digest not in (None, digest_of(samples[-1]) if samples else -1):
            self._warn(_DIVERGED)

    def _next_batch(self) -> list[Any]:
        seed, iterator, size = self._task.seed, self._iterator, self._job.batch_size or 1
        if seed is not None:
            self._generators.seed(derive_seed(seed, self._step))
            if not self._step and self._before_draws:
                self._before_draws = self._global_states()
        self._step += 1
        if self._has_just_raised and not survives_errors(iterator):
            self._has_just_raised = False
            raise RuntimeError(_FINISHED.format(name=type(self._dataset).__name__))
        samples: list[Any] = []
        while len(samples) < size and not self._ended:
            self._status[PLACE] = len(samples)
            try:
                samples.append(next(iterator))
                self._has_just_raised = False
            except StopIteration:
                self._ended = True
                if self._has_just_raised and not self._repeats:
                    self._warn(_MAY_BE_CUT)
            except Exception as error:
                self._has_just_raised = True
                if not survives_errors(iterator):
                    if self._job.on_error != "raise":
                        error.add_note(_FINISHED.format(name=type(self._dataset).__name__))
                    raise
                self._report(error, None)
        return [] if self._job.drop_last and len(samples) < size else samples

    def _report(self, error: Exception, file: str | None) -> None:
        result = self._result
        if result is None or self._job.on_error == "raise" or len(result.failures) > self._job.max_errors:
            raise error
        if shortage := out_of_memory(error):
            raise shortage
        result.failures += (SampleError(None, file, without_frames(error)),)

    def _warn(self, message: str, **values: Any) -> None:
        message = message.format(name=type(self._dataset).__name__, **values)
        if self._result is None:
            warnings.warn(message, stacklevel=2)
        else:
            self._result.warnings += (message,)

    def _note_items(self, items: Sequence[Any]) -> None:
        """After a resume, readers may be at different calls of `shard`, and cannot be compared."""
        if self._result is None or self._start.step or len(self._sharded) == _COMPARED_CALLS:
            return
        if not self._sharded and self._step <= 1 and self._before_draws != self._global_states():
            self._warn(_DREW)
        self._result.sharded = self._result.sharded or ItemsDigest()
        self._result.sharded.add(items, self._sharded)

    def _global_states(self) -> list[Any]:
        """Ranks that are not kept in step cannot compare their items, so there a draw is all that shows."""
        is_unchecked = self._job.world_size > 1 and self._job.distributed is not True
        return [*map(fingerprint, GLOBAL_GENERATORS.values())] if is_unchecked and self._task.seed else []

    def _generator_states(self) -> dict[str, Any]:
        found = {} if self._repeats else self._generators.unseeded(self._task.seed is not None)
        return {name: generator_state(generator) for name, generator in found.items()}

    def _set_generators(self, states: dict[str, Any] | None) -> None:
        if states:
            found = self._generators.unseeded(self._task.seed is not None)
            for name in states.keys() & found.keys():
                set_generator_state(found[name], states[name])

    def _digest(self, samples: list[Any]) -> int | None:
        """Only a replay needs it. Other ranks may hear of a snapshot late, and then replay too."""
        if self._repeats or self._status[UNREPEATABLE] == self._task.run or not samples:
            return None
        return digest_of(samples[-1]) if self._snapshot.step < self._step or self._job.distributed else None

    def _note_state(self, has_state: bool) -> None:
        self._has_state = has_state
        is_repeatable = has_state or self._repeats or has_shuffle_buffer(self._dataset)
        self._status[UNREPEATABLE] = 0 if is_repeatable else self._task.run

    def _take_snapshot(self) -> None:
        if self._ended or self._snapshot.step == self._step:
            return
        started = perf_counter()
        try:
            state = state_of(self._dataset, self._iterator)
            pickled = pickle.dumps(state)
        except Exception as error:  # A program that never checkpoints must not fail here.
            self._warn(_NO_STATE, error=error)
            self._seconds_to_snapshot = 1.0
            return self._note_state(False)
        self._note_state(bool(state))
        is_large = len(pickled) > SMALL_STATE
        if state:
            self._snapshot = Snapshot(self._step, pickled, self._generator_states() if is_large else None)
        self._seconds_to_snapshot = _SNAPSHOT_SPACING * (perf_counter() - started) if is_large else 0
        if not (state or is_stateful(self._iterator)):
            self._seconds_to_snapshot = float("inf")

    def _snapshot_at(self, step: int) -> Snapshot | None:
        if step == self._step and self._result is None and self._has_state:
            self._take_snapshot()
        return self._snapshot if self._snapshot.step <= step else None
