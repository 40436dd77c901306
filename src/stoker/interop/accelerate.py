"""A loader for Hugging Face Accelerate, whose own `prepare` would swap it for torch's."""

import copy
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, Self

import torch
import torch.utils.data

from stoker.base.extras import require_framework
from stoker.base.ranks import Ranks
from stoker.engine import Batching, IndexCursor, Start, State, length_of
from stoker.loader import DataLoader

__all__ = ["PreparedLoader", "prepare"]

_END = object()


def prepare(accelerator: Any, loader: DataLoader[Any]) -> "PreparedLoader":
    """Do for a Stoker loader what `accelerator.prepare` does for torch's. Call it on every rank.

    The result is sharded over the ranks, delivers to the accelerator's device, and is part of `save_state`
    and `load_state`. `loader` itself is left as it is.
    """
    if isinstance(loader, PreparedLoader):
        return loader
    if not isinstance(loader, DataLoader):
        kind = type(loader)
        raise TypeError(
            f"This prepares a stoker.DataLoader, not a {kind.__module__}.{kind.__name__}. "
            "Give everything else to accelerator.prepare."
        )
    prepared = PreparedLoader(adapt(accelerator, loader), accelerator.gradient_state)
    accelerator.register_for_checkpointing(prepared)
    return prepared


def adapt(accelerator: Any, loader: DataLoader[Any], shard: bool = True) -> DataLoader[Any]:
    """A copy of the loader with the accelerator's ranks and device, and with a seed."""
    require_framework("accelerate")
    _check_setup(accelerator, loader)
    own = copy.copy(loader)
    distributed, device = own._options.distributed or shard, own._options.device
    if device is None and accelerator.device_placement and accelerator.device.type != "cpu":
        device = accelerator.device
    own._options = dataclasses.replace(own._options, distributed=distributed, device=device)
    own.distributed, own.device = distributed, device
    if own._epochs.seed is None:
        # The order then follows `set_seed`, and a run that resumes by skipping batches finds it again.
        seed, ranks = (
            (own.generator or torch.default_generator).initial_seed(),
            Ranks.of(own._options.process_group),
        )
        own.seed = own._epochs.seed = ranks.from_first(seed) if ranks.size > 1 else seed
    return own


def _check_setup(accelerator: Any, loader: DataLoader[Any]) -> None:
    if accelerator.split_batches:
        raise ValueError(
            "split_batches=True is not supported. Leave it off, and divide batch_size by the number of ranks."
        )
    mesh = accelerator.torch_device_mesh
    others = [name for name in mesh.mesh_dim_names if not name.startswith("dp")] if mesh is not None else []
    if others and loader.process_group is None:
        raise ValueError(
            f"The ranks along {others} must get the same batches. Give the loader distributed=True, and the "
            "data-parallel ranks as process_group=."
        )


class PreparedLoader(torch.utils.data.DataLoader[Any]):
    """What `prepare` returns. It has the loader's attributes, and tells Accelerate when an epoch ends.

    Nothing of the base class runs. Accelerate looks for that type, to fill in DeepSpeed's "auto" batch size.
    """

    _is_accelerate_prepared = True

    def __init__(self, loader: DataLoader[Any], gradient_state: Any) -> None:
        self._loader, self._gradient_state = loader, gradient_state
        self._to_skip = 0
        #: Accelerate reads these two: whether this batch is the last, and then how many samples of all
        #: ranks' batches are no padding. With zero, all are real.
        self.end_of_dataloader, self.remainder = False, 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"'PreparedLoader' object has no attribute {name!r}")
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        skipped, self._to_skip = self._to_skip, 0
        batches = self._stream_batches if self._loader._is_stream else self._indexed_batches
        self.end_of_dataloader, self.remainder = False, 0
        self._gradient_state._add_dataloader(self)
        try:
            yield from batches(skipped)
        finally:
            self._gradient_state._remove_dataloader(self)

    def _indexed_batches(self, skipped: int) -> Iterator[Any]:
        loader = self._loader
        if skipped:
            for _ in itertools.islice(_RankBatches(loader), skipped):
                pass
            if _cursor(loader).finished:
                return
            loader.load_state_dict(loader.state_dict())
        batching = Batching.of(loader._config())
        for batch in loader:
            cursor = _cursor(loader)
            self.end_of_dataloader = cursor.finished
            units = cursor.latest_step() if self.end_of_dataloader else ()
            if loader.distributed is True and len(units) % batching.ranks.size:
                self.remainder = sum(
                    1 if batching.unit == "index" else length_of(unit) or 1 for unit in units
                )
            yield batch

    def _stream_batches(self, skipped: int) -> Iterator[Any]:
        """Only reading ahead shows that a stream's batch is its last."""
        epochs = self._loader._epochs
        if skipped:
            epochs.next = Start(epochs.next.epoch)
        batches = itertools.islice(self._loader, skipped, None)
        batch = next(batches, _END)
        epochs.reads_ahead = True
        while batch is not _END:
            following = next(batches, _END)
            self.end_of_dataloader = following is _END
            yield batch
            batch = following

    @property
    def batch_sampler(self) -> "_RankBatches | None":  # type: ignore[override]
        loader = self._loader
        return None if loader.batch_sampler is None or loader._is_stream else _RankBatches(loader)

    def skip_first_batches(self, count: int) -> Self:
        """Have the next epoch start after its first `count` batches. Only a stream has to read them."""
        if count < 0:
            raise ValueError(f"count cannot be negative, as {count} is.")
        self._to_skip = count
        return self

    def state_dict(self) -> State:
        return self._loader.state_dict()

    def load_state_dict(self, state_dict: State) -> None:
        self._loader.load_state_dict(state_dict)


class _RankBatches:
    """This rank's indices for the next epoch, from its start.

    `accelerate.skip_first_batches` builds a torch loader on these, which so gets the right samples.
    """

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader
        self.set_epoch = loader.set_epoch

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        epochs, config = self._loader._epochs, self._loader._config()
        epochs.next = Start(epochs.next.epoch)
        cursor = epochs.begin(config)
        assert isinstance(cursor, IndexCursor)
        epochs.use_up(cursor, config)
        while (task := cursor.issue(None)) is not None:
            cursor.take(task)
            cursor.counted, cursor.batches = cursor.taken, cursor.batches + 1
            yield task.listed()


def _cursor(loader: DataLoader[Any]) -> IndexCursor:
    cursor = loader._epochs.newest
    assert isinstance(cursor, IndexCursor)
    return cursor
