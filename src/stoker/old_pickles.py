"""What a loader that was pickled by version 0.1.0 holds in place of today's attributes."""

from typing import Any

from stoker.engine import EpochState, Options, Start


class Placement:
    pass


class Progress:
    """The pickled samplers refer to its methods. The loader replaces those samplers."""

    announce = announce_epoch = set_epoch = None


ReadAhead = Progress


def upgraded(placement: Any, progress: Any) -> dict[str, Any]:
    loaded = progress.pending and {"progress": progress.pending}
    epochs = EpochState(progress.seed, Start(progress.next_epoch, loaded, progress.epoch_was_set))
    return {"_options": Options(**vars(placement)), "_epochs": epochs}
