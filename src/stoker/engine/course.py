"""What an epoch of a loader holds, whichever epoch it is."""

from dataclasses import dataclass
from typing import Any

import torch.utils.data

from stoker.engine import checkpoint
from stoker.engine.batching import Batching, inner_samplers, length_of
from stoker.engine.draws import find_draw
from stoker.engine.task import Job, State

_WHOLE_DATASET_SAMPLERS = (
    torch.utils.data.SequentialSampler,
    torch.utils.data.RandomSampler,
    torch.utils.data.DistributedSampler,
)


@dataclass(frozen=True)
class Course:
    job: Job
    #: None for a stream.
    batching: Batching | None

    @property
    def shards_itself(self) -> bool:
        """Whether the dataset is a stream of ours, which deals itself out by the epoch's number."""
        return getattr(self.job.dataset, "shards_itself", False) is True

    def listener(self) -> Any:
        """The sampler or stream that wants to be told the epoch, if any."""
        candidates = inner_samplers(self.batching.source) if self.batching else [self.job.dataset]
        return next((found for found in candidates if hasattr(found, "set_epoch")), None)

    def spares(self) -> range | None:
        """Stand-ins for bad samples: None if none are needed, empty if only the sampler knows any."""
        if not self.batching or not (self.job.on_error == "replace" or self.job.refill):
            return None
        source = self.batching.source
        if not (isinstance(source, _WHOLE_DATASET_SAMPLERS) and find_draw(self.batching)):
            return range(0)
        return range(length_of(getattr(source, "data_source", getattr(source, "dataset", None))) or 0)

    def layout(self) -> State:
        if self.batching:
            return checkpoint.index_layout(self.job.dataset, self.batching)
        return checkpoint.stream_layout(self.job.dataset, self.job.batch_size, self.job.drop_last)

    def placement(self) -> State:
        """What must stay the same within an epoch of a stream, each part of which one worker reads."""
        return {"num_workers": self.job.num_workers, "world size": self.job.world_size}

    def check(self, state: State) -> None:
        """Raise unless this rank can continue the checkpoint."""
        checkpoint.check(state, self.layout())
        if not (progress := state["progress"]):
            return
        if self.batching:
            if progress.get("ahead") and self.batching.ranks.size > 1:
                raise ValueError(
                    "The checkpoint is of one process with in_order=False, which ranks cannot share."
                )
            return
        checkpoint.check_layout(progress["placement"], self.placement())
        readings = progress["ranks"]
        has_begun = any(stream["step"] for reading in readings.values() for stream in reading["streams"])
        if has_begun and str(self.job.rank) not in readings:
            raise ValueError(
                f"The checkpoint holds nothing of rank {self.job.rank}'s stream. Save one on each "
                "rank, or use distributed=True, with which any rank's checkpoint serves all."
            )
