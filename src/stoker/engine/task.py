"""The records that pass between the trainer and its workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from stoker.base.fusion import Fusion
from stoker.base.timer import StageTimer

OnError = Literal["raise", "skip", "replace"]
#: Part of a checkpoint: plain data only.
State = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """What every task of a loader has in common. Each worker gets it once."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    worker_init_fn: Callable[[int], None] | None
    num_workers: int
    #: False with `batch_size=None`: a task is then one sample, which `collate_fn` gets bare.
    batched: bool
    #: Only streams need these two. The task of a map-style dataset lists its indices.
    batch_size: int | None
    drop_last: bool
    #: None with `fuse=False`.
    find_fusion: Callable[[Any], Fusion] | None
    path_of: Callable[[Any, Any], str | None]
    on_error: OnError
    max_errors: int
    #: Whether a batch that skipping has emptied is filled again, to keep ranks in step.
    refill: bool
    defer_scaling: bool
    rank: int
    world_size: int
    distributed: bool = False


class StreamStep(NamedTuple):
    epoch: int
    #: The loader's own `seed=`.
    seed: int | None
    #: How many batches of this worker's stream come before this one.
    step: int
    #: The stream's pickled state after those batches, for a worker that has not read them.
    state: bytes | None = None
    ended: bool = False


class Task(NamedTuple):
    #: Tells this iterator's tasks from those of an abandoned one on the same workers.
    run: int
    number: int
    worker: int
    seed: int | None
    indices: Any = ()
    stream: StreamStep | None = None
    #: Where to look for a replacement of a failed sample.
    spares: Sequence[Any] = ()
    #: Set once workers have died on the task: read sample by sample, so that a death names one.
    careful: bool = False
    #: The places in `indices` of samples that are known to kill their worker, each with the story.
    killers: tuple[tuple[int, str], ...] = ()


class SampleError(NamedTuple):
    """A sample that was skipped or replaced. A stream's samples have no index."""

    index: Any
    file: str | None
    exception: BaseException


@dataclass(slots=True)
class Result:
    run: int
    number: int
    batch: Any = None
    #: The number of samples. With none there is no batch.
    size: int = 0
    error: BaseException | None = None
    failures: list[SampleError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    timer: StageTimer = field(default_factory=StageTimer)
    #: A stream's pickled state after this batch, if it keeps one, and whether it has ended.
    stream_state: bytes | None = None
    stream_ended: bool = False


class Death(NamedTuple):
    worker: int
    exit_code: int


class Whereabouts(NamedTuple):
    """What a worker last wrote in its status: the task, and the place of the sample or one of the below."""

    run: int
    number: int
    place: int


RUN, NUMBER, PLACE = range(3)
STARTING, IDLE, WHOLE_BATCH, COLLATING, HANDING_OVER = range(-5, 0)
