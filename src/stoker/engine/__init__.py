"""What runs behind `DataLoader`. docs/architecture.md follows one batch through it."""

from stoker.engine.autotune import ChosenWorkers, choose_num_workers, trial_usage
from stoker.engine.config import Config, Distributed, Job, OnError, Options, State
from stoker.engine.epoch import Epoch, EpochIterator
from stoker.engine.errors import name_sample
from stoker.engine.order.batching import Batching, length_of
from stoker.engine.order.epochs import EpochState, Start
from stoker.engine.order.frameworks import stand_ins
from stoker.engine.order.index_cursor import IndexCursor
from stoker.engine.recorder import StatsRecorder
from stoker.engine.task import SampleError
from stoker.engine.workers.pool import EXECUTORS, WorkerPool, choose_executor
from stoker.engine.workers.quick import WORTH_A_WORKER_SECONDS

__all__ = [
    "EXECUTORS", "WORTH_A_WORKER_SECONDS", "Batching", "ChosenWorkers", "Config", "Distributed", "Epoch",
    "EpochIterator", "EpochState", "IndexCursor", "Job", "OnError", "Options", "SampleError", "Start",
    "State", "StatsRecorder", "WorkerPool", "choose_executor", "choose_num_workers", "length_of",
    "name_sample", "stand_ins", "trial_usage",
]  # fmt: skip
