"""What runs behind `DataLoader`. docs/architecture.md follows one batch through it."""

from stoker.engine.autotune import choose_num_workers, trial_usage, usable_cpus
from stoker.engine.config import Config, Distributed, Job, OnError, Options, State
from stoker.engine.epoch import Epoch, EpochIterator
from stoker.engine.order.batching import Batching, length_of
from stoker.engine.order.epochs import EpochState, Start
from stoker.engine.order.frameworks import stand_ins, user_sampler
from stoker.engine.order.index_cursor import IndexCursor
from stoker.engine.order.ranks import Ranks
from stoker.engine.stats import Stats, StatsRecorder
from stoker.engine.task import SampleError
from stoker.engine.workers.pool import EXECUTORS, WorkerPool, choose_executor

__all__ = [
    "EXECUTORS",
    "Batching",
    "Config",
    "Distributed",
    "Epoch",
    "EpochIterator",
    "EpochState",
    "IndexCursor",
    "Job",
    "OnError",
    "Options",
    "Ranks",
    "SampleError",
    "Start",
    "State",
    "Stats",
    "StatsRecorder",
    "WorkerPool",
    "choose_executor",
    "choose_num_workers",
    "length_of",
    "stand_ins",
    "trial_usage",
    "usable_cpus",
    "user_sampler",
]
