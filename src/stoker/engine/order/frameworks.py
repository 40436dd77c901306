"""The samplers that a loader shows to frameworks.

Lightning and Fabric tell the epoch to samplers alone, and shard any that is not a `DistributedSampler`.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch.utils.data

from stoker.engine.config import Config
from stoker.samplers.stand_ins import EpochSampler, RankSampler, user_sampler


def stand_ins(config: Config, counts_epochs: bool, announce: Callable[[int], None]) -> dict[str, Any]:
    """The attributes that a loader needs for a framework's `set_epoch` to reach `announce`."""
    sampler, options = config.sampler, config.options
    if config.job.is_stream:
        return {"sampler": EpochSampler(sampler, announce)}
    if options.distributed and not isinstance(sampler, torch.utils.data.DistributedSampler):
        return {"sampler": RankSampler(sampler, options.process_group, announce)}
    if not counts_epochs or config.batch_sampler is None:
        return {}
    if config.job.batch_size is None:  # The batch sampler is the user's, and the sampler an unused default.
        return {"sampler": EpochSampler(sampler, announce)}
    batches = copy.copy(config.batch_sampler)  # Users seldom look inside this one.
    batches.sampler = EpochSampler(user_sampler(batches.sampler), announce)
    return {"batch_sampler": batches}
