"""The records that pass between the trainer and its workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stoker.base.digest import ItemsDigest
from stoker.base.timer import StageTimer

#: A stream's state of up to this many bytes is taken after every batch, and told to other ranks at once.
SMALL_STATE = 2048


class Snapshot(NamedTuple):
    """A point from which one worker's stream can be read again."""

    step: int = 0
    #: The stream's pickled state, or None for its start.
    state: bytes | None = None
    #: The states of the random generators that a replay from here draws from, by name.
    generators: dict[str, Any] | None = None


class StreamPosition(NamedTuple):
    """How far one worker has read. To get there, load the snapshot and replay the batches after it."""

    step: int = 0
    ended: bool = False
    #: None in a result from another process, if it is the one that was sent before.
    snapshot: Snapshot | None = None
    #: A checksum of the latest sample, which shows whether a replay has come to the same place.
    digest: int | None = None
    #: How many batches have raised. A replay passes over as many.
    raised: int = 0


class Task(NamedTuple):
    #: Tells this iterator's tasks from those of an abandoned one on the same workers.
    run: int
    number: int
    worker: int
    seed: int | None
    #: The loader's epoch number and its own `seed=`.
    epoch: int
    loader_seed: int | None
    #: None for a stream.
    indices: Any
    #: Where a stream begins, in the first task that its worker gets.
    start: StreamPosition | None = None
    #: For the `set_epoch` of a persistent worker's copy of the stream, which the trainer cannot reach.
    epoch_to_tell: int | None = None
    #: Where to look for a replacement of a failed sample.
    fallback_indices: Sequence[Any] = ()
    #: Set once workers have died on the task: read sample by sample, so that a death names one.
    per_sample: bool = False
    #: The places in `indices` of samples that are known to kill their worker, each with its error message.
    fatal_samples: tuple[tuple[int, str], ...] = ()

    def listed(self) -> Any:
        return self.indices.tolist() if type(self.indices) is np.ndarray else self.indices

    def failed(self, error: BaseException) -> "Result":
        return Result(self.run, self.number, StageTimer(), error=error)


class SampleError(NamedTuple):
    """A sample that was skipped or replaced. A stream's samples have no index."""

    index: Any
    file: str | None
    exception: BaseException


@dataclass(slots=True)
class Result:
    run: int
    number: int
    timer: StageTimer
    batch: Any = None
    #: The number of samples. With none there is no batch.
    size: int = 0
    error: BaseException | None = None
    failures: tuple[SampleError, ...] = ()
    warnings: tuple[str, ...] = ()
    position: StreamPosition | None = None
    sharded: ItemsDigest | None = None
    #: Of a stream that is read inline: gives the snapshot after a step, if the stream still stands there.
    snapshot_at: Callable[[int], Snapshot | None] | None = None
    #: Whether the dataset drew random numbers, if the batch was watched for that.
    draws: bool | None = None


class WorkerExit(NamedTuple):
    worker: int
    exit_code: int
    #: How it ended, where no exit code tells.
    ending: str = ""
    #: Whether its whole machine is gone, which is no fault of the worker or its samples.
    with_machine: bool = False
